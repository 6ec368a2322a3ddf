"""Finding the programs that a local mesh needs."""

import os
import shutil
import sys

from patchmesh_domain.errors import UsageError

# Debian puts nats-server in /usr/sbin, which is not on a user's PATH.
_EXTRA_FOLDERS = ("/usr/local/sbin", "/usr/sbin", "/opt/homebrew/bin")

# The system package that provides each program.
PACKAGES = {
    "git": "git",
    "nats-server": "nats-server",
    "redis-server": "redis-server",
    "rg": "ripgrep",
    **({"bwrap": "bubblewrap"} if sys.platform == "linux" else {}),
}


def find_program(name: str) -> str | None:
    """Return a program's path, from PATH or the usual folders of servers, or None."""
    return shutil.which(name, path=os.pathsep.join([os.environ.get("PATH", ""), *_EXTRA_FOLDERS]))


def require_program(name: str) -> str:
    if path := find_program(name):
        return path
    raise UsageError(f"{name} is not installed; run `patchmesh setup`")
