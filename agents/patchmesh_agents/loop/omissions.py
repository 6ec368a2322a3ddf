"""Tracks the files that a step leaves out of its commit, such as ignored or oversized ones."""

import os
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from patchmesh_domain.task.project import FileChange, Omission
from patchmesh_domain.text import list_names, printable


class OmissionNotice(NamedTuple):
    """A message that tells the agent which files are left out."""

    text: str
    needs_attention: bool  # the agent should read it before it finishes


class Omissions:
    """A step's omissions, and which of them the agent and the journal already have."""

    def __init__(self, journaled: Iterable[FileChange]) -> None:
        """`journaled` are the changes of earlier workers in this step."""
        self.present: list[Omission] = []  # those that exist in the checkout now
        self._past = {
            path: Omission(path, change.left_out)
            for change in journaled
            if change.left_out and (path := os.fsdecode(change.path))
        }
        self._announced: set[Omission] = set()
        self._routine_announced = False
        self._journaled = set(self._past.values())

    @property
    def all(self) -> list[Omission]:
        return list((self._past | {each.path: each for each in self.present}).values())

    def remember(self, omissions: Iterable[Omission]) -> None:
        """Record omissions permanently, even if their files are not in the checkout."""
        self._past |= {omission.path: omission for omission in omissions}

    def take_notice(self) -> OmissionNotice:
        """Return a notice of new omissions. Routine ones, such as caches, appear once per step."""
        new = [each for each in self.present if each not in self._announced]
        self._announced.update(new)
        if self._routine_announced:
            new = [each for each in new if not each.routine]
        self._routine_announced |= any(each.routine for each in new)
        listing = describe({each.path: each.reason for each in new})
        text = f"[Left out of the commit: {listing}]" if new else ""
        return OmissionNotice(text, not all(each.routine for each in new))

    def unjournaled(self) -> list[Omission]:
        """Return the omissions that are not in the journal yet, each only once."""
        new = [each for each in self.all if not each.routine and each not in self._journaled]
        self._journaled.update(new)
        return new


def describe(reasons: Mapping[str, str]) -> str:
    """Format a mapping from path to reason as a few example paths for each reason."""
    by_reason: dict[str, list[str]] = {}
    for path, reason in reasons.items():
        by_reason.setdefault(reason, []).append(path)
    return printable("; ".join(f"{list_names(paths)} ({why})" for why, paths in by_reason.items()))
