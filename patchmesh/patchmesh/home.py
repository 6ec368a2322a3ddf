"""Finds the folder for local state (PATCHMESH_HOME), and the servers of a deployed mesh."""

import os
from pathlib import Path

from patchmesh_domain.errors import UsageError


def find_home() -> Path:
    """Return PATCHMESH_HOME or the user's data folder, creating it if necessary."""
    if not (folder := os.environ.get("PATCHMESH_HOME")):
        from platformdirs import user_data_dir

        folder = user_data_dir("patchmesh")
    home = Path(folder).expanduser().resolve()
    try:
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        # These hold the servers' passwords and every task's code, so they must be private even if
        # the user created the home folder with wider permissions.
        for private in ("mesh", "work"):
            (home / private).mkdir(mode=0o700, exist_ok=True)
    except OSError as error:
        raise UsageError(f"cannot use {home} as PATCHMESH_HOME: {error.strerror}") from None
    return home


def configured_servers() -> tuple[str, str] | None:
    """Return the NATS and Redis URLs of a deployed mesh, or None to use a local one."""
    nats, redis = os.environ.get("PATCHMESH_NATS_URL"), os.environ.get("PATCHMESH_REDIS_URL")
    if nats and redis:
        return nats, redis
    if nats or redis:
        given, missing = ("NATS", "REDIS") if nats else ("REDIS", "NATS")
        raise UsageError(f"PATCHMESH_{given}_URL is set; set PATCHMESH_{missing}_URL too")
    return None
