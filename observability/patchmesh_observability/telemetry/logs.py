"""Process logging: one line for each event on standard error, with secrets redacted."""

import logging

from patchmesh_domain.redaction import redact
from patchmesh_domain.text import printable


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return printable(redact(super().format(record)))


def start_logging() -> None:
    """Log patchmesh's messages from INFO up, and libraries' from WARNING up."""
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s"))
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    logging.getLogger("patchmesh").setLevel(logging.INFO)
