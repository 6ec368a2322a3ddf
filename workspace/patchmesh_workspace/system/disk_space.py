"""Room on the disk."""

import shutil
from pathlib import Path

_LEAST_MB = 16


def shortage(folder: Path) -> str:
    """What to tell the person if there is too little, or else nothing."""
    if shutil.disk_usage(folder).free >= _LEAST_MB << 20:
        return ""
    return f"the disk of {folder} is full: free at least {_LEAST_MB} MB. Your tasks are kept"
