"""Reading files that the user wrote or named, with errors that the user can act on."""

from pathlib import Path
from typing import TypeVar

from patchmesh_domain.errors import UsageError
from patchmesh_domain.settings.parsing import MAX_FILE_BYTES, parse
from patchmesh_domain.settings.schema import OPERATOR_FILE, OperatorSettings, ProjectSettings

S = TypeVar("S", bound=ProjectSettings)


def read_start(path: Path, size: int) -> bytes:
    """Return the first `size` bytes of a file. Raises UsageError if it cannot be read."""
    try:
        with path.open("rb") as file:
            return file.read(size)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None


def read_settings(path: Path, kind: type[S]) -> S:
    return parse(read_start(path, MAX_FILE_BYTES + 1), kind, str(path))


def operator_settings(home: Path) -> OperatorSettings:
    """Return the operator's settings from the patchmesh home, or the defaults if there are none."""
    path = home / OPERATOR_FILE
    return read_settings(path, OperatorSettings) if path.exists() else OperatorSettings()
