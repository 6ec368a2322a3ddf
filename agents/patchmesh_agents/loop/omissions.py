"""What a step leaves out of its commit, and what its agent has been told of that."""

import os
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from patchmesh_domain.task.evidence import some
from patchmesh_domain.task.project import FileChange, Omission
from patchmesh_domain.text import printable


class News(NamedTuple):
    text: str
    needs_attention: bool  # the agent should read it before it finishes


class Omissions:
    def __init__(self, journaled: Iterable[FileChange]) -> None:
        """`journaled` are the changes of earlier workers in this step."""
        self._present: list[Omission] = []
        self._past = {
            path: Omission(path, change.left_out)
            for change in journaled
            if change.left_out and (path := os.fsdecode(change.path))
        }
        self._told: set[Omission] = set()
        self._told_of_routine = False
        self._journaled = set(self._past.values())

    @property
    def all(self) -> list[Omission]:
        return list((self._past | {each.path: each for each in self._present}).values())

    def update(self, present: Iterable[Omission]) -> None:
        """Say what is left out of the checkout as it is now."""
        self._present = list(present)

    def remember(self, omissions: Iterable[Omission]) -> None:
        """Keep these on record, though the checkout has no trace of them."""
        self._past |= {omission.path: omission for omission in omissions}

    def new_events(self) -> News:
        """What the agent has not heard yet. It hears of routine caches once in a step."""
        new = [each for each in self._present if each not in self._told]
        self._told.update(new)
        if self._told_of_routine:
            new = [each for each in new if not each.routine]
        self._told_of_routine |= any(each.routine for each in new)
        listing = describe({each.path: each.reason for each in new})
        text = f"[Left out of the commit: {listing}]" if new else ""
        return News(text, not all(each.routine for each in new))

    def unjournaled(self) -> list[Omission]:
        """Those that a successor would not know of. Each is returned once."""
        new = [each for each in self.all if not each.routine and each not in self._journaled]
        self._journaled.update(new)
        return new


def describe(reasons: Mapping[str, str]) -> str:
    """A few of the paths for each reason."""
    by_reason: dict[str, list[str]] = {}
    for path, reason in reasons.items():
        by_reason.setdefault(reason, []).append(path)
    return printable("; ".join(f"{some(paths)} ({why})" for why, paths in by_reason.items()))
