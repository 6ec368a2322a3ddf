"""The AppArmor profile that lets bubblewrap create user namespaces on Ubuntu 23.10 and later.

It has the form that Ubuntu's release notes give for such programs.
"""

import os
import re
from contextlib import suppress
from pathlib import Path

NAME = "patchmesh-bwrap"
FOLDER = "etc/apparmor.d"
_RESTRICTION = "proc/sys/kernel/apparmor_restrict_unprivileged_userns"


def lacks_profile(bwrap: str, root: Path) -> bool:
    """Whether user namespaces are restricted, and no profile is attached to this program.

    Ubuntu 25.04 ships one, and a second would conflict with it. A container sees its host's
    restriction, but has no profiles of its own to manage.
    """
    try:
        restricted = (root / _RESTRICTION).read_text().strip() == "1"
    except OSError:
        return False
    if not restricted or not (root / FOLDER / "abi/4.0").exists():
        return False
    attached = re.compile(rf'^\s*(profile\s+\S+\s+)?"?{re.escape(bwrap)}"?\s.*\{{', re.MULTILINE)
    for path in (root / FOLDER).iterdir():
        with suppress(OSError):
            disabled = os.path.lexists(root / FOLDER / "disable" / path.name)
            if not disabled and attached.search(path.read_text(errors="replace")):
                return False
    return True


def profile(bwrap: str) -> str:
    """Return the text of the profile for the bubblewrap program at this path."""
    return f"""\
# Written by `patchmesh setup`. It lets bubblewrap create user namespaces, and confines nothing.
abi <abi/4.0>,
include <tunables/global>

profile {NAME} "{bwrap}" flags=(unconfined) {{
  userns,

  include if exists <local/{NAME}>
}}
"""
