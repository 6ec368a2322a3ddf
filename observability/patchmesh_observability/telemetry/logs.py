"""Process logs: one line an event on standard error, with no secret in it."""

import logging

from patchmesh_domain.redaction import redact
from patchmesh_domain.text import printable


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return printable(redact(super().format(record)))


def start_logging() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s"))
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    logging.getLogger("patchmesh").setLevel(logging.INFO)
