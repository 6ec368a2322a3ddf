"""Deleting what a worker keeps of repositories, once no step has used it for a while."""

import os
import time
from contextlib import suppress
from pathlib import Path

from patchmesh_workspace.git.commands import GitError, is_commit_id, line
from patchmesh_workspace.git.mirror import Mirror
from patchmesh_workspace.system.locks import try_lock
from patchmesh_workspace.system.scratch import Scratch

_COPIES = ("templates/*/*", "installs/*")  # a checkout holds a lock on those that it uses


async def prune(repos: Path, scratch: Scratch, seconds: float) -> None:
    before = time.time() - seconds
    scratch.sweep()
    for home in list(repos.glob("*")):
        # Another process may be at it too. A damaged mirror is rebuilt when it is next used.
        with suppress(FileNotFoundError, GitError):
            unused = home.stat().st_mtime < before
            for path in _copies(home):
                if path.stat().st_mtime < before:
                    scratch.discard(path)
            if unused and not _copies(home):
                scratch.discard(home)
            elif (lock := try_lock(home)) is not None:
                try:
                    await _thin(Mirror("", home, scratch), before)
                finally:
                    os.close(lock)


def _copies(home: Path) -> list[Path]:
    return [path for pattern in _COPIES for path in home.glob(pattern)]


async def _thin(mirror: Mirror, before: float) -> None:
    """A mirror that is in use gains objects with every task."""
    marks = [path for path in mirror.path.glob("have/*") if is_commit_id(path.name)]
    kept = {path.name for path in _copies(mirror.home) if is_commit_id(path.name)}
    kept |= {mark.name for mark in marks if mark.stat().st_mtime >= before}
    kept |= {mark.name for mark in marks if (mirror.path / "submodules" / mark.name).exists()}
    if not (old := [mark for mark in marks if mark.name not in kept]):
        return
    for mark in old:
        if mark.stat().st_mtime < before:
            mark.unlink()
        else:
            kept.add(mark.name)
    refs = set(line(await mirror.git("for-each-ref", "--format=%(refname)", "refs/bases")).split())
    wanted = {f"refs/bases/{commit}": commit for commit in kept}
    orders = [f"delete {ref}\n" for ref in refs - wanted.keys()]
    orders += [f"update {ref} {commit}\n" for ref, commit in wanted.items() if ref not in refs]
    await mirror.git("update-ref", "--stdin", input="".join(orders).encode())
    await mirror.git("gc", "--quiet", f"--prune=@{before:.0f} +0000")
