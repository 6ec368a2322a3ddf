"""An in-memory listing of one commit's files, with lookups by path, name and content."""

import hashlib
import os
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from functools import cached_property

ATTRIBUTES_FILE = ".gitattributes"


class Tree:
    """The sorted file paths of a git tree.

    `submodules` maps a submodule's path to its commit, and `attribute_files` maps the path of each
    .gitattributes file to its blob.
    """

    def __init__(self, listing: bytes) -> None:
        """Parse the output of `git ls-tree -r -z`, whose rows are "MODE TYPE ID<tab>PATH"."""
        rows = [row.partition("\t") for row in os.fsdecode(listing).split("\0")[:-1]]
        self.paths = sorted(path for _, _, path in rows)
        # A submodule's mode is 160000, and a regular file's starts with 10.
        self.submodules = {path: info.split()[2] for info, _, path in rows if info[:2] == "16"}
        self.attribute_files = {
            path: info.split()[2]
            for info, _, path in rows
            if (path.endswith("/.gitattributes") or path == ATTRIBUTES_FILE) and info[:2] == "10"
        }
        self._listing = listing

    @classmethod
    def of_paths(cls, paths: Iterable[str]) -> "Tree":
        """Return a listing that has only paths, such as those of one folder."""
        tree = cls(b"")
        tree.paths = sorted(paths)
        return tree

    def inside(self, folder: str) -> "Tree":
        """Return the paths inside a folder, relative to it. The root's name is ""."""
        return self.of_paths(p[len(folder) + 1 :] for p in self.under(folder)) if folder else self

    def __contains__(self, path: str) -> bool:
        at = bisect_left(self.paths, path)
        return self.paths[at : at + 1] == [path]

    def under(self, folder: str) -> list[str]:
        """Return the paths inside a folder, at any depth."""
        return self.paths[slice(*self._span(folder))]

    def has_folder(self, folder: str) -> bool:
        start, end = self._span(folder)
        return start < end

    def named(self, path: str) -> Iterator[str]:
        """Return the paths that equal `path` when letter case is ignored."""
        wanted = path.lower()
        return (p for p in self.paths if len(p) == len(wanted) and p.lower() == wanted)

    def with_component(self, name: str) -> list[str]:
        """Return the paths in which a file or folder has this name."""
        return self._by_component.get(name, [])

    def with_content(self, content: bytes) -> list[str]:
        """Return the paths that have this content, as it is or with CRLF converted to LF."""
        paths: list[str] = []
        algorithm = "sha256" if len(next(iter(self._by_blob), "")) == 64 else "sha1"
        for form in dict.fromkeys([content, content.replace(b"\r\n", b"\n")]):
            blob = hashlib.new(algorithm, b"blob %d\0%b" % (len(form), form)).hexdigest()
            paths += self._by_blob.get(blob, ())
        return paths

    @cached_property
    def _by_component(self) -> dict[str, list[str]]:
        index: dict[str, list[str]] = {}
        for path in self.paths:
            for name in set(path.split("/")):
                index.setdefault(name, []).append(path)
        return index

    @cached_property
    def _by_blob(self) -> dict[str, list[str]]:
        index: dict[str, list[str]] = {}
        for row in os.fsdecode(self._listing).split("\0")[:-1]:
            info, _, path = row.partition("\t")
            index.setdefault(info.rpartition(" ")[2], []).append(path)
        return index

    def _span(self, folder: str) -> tuple[int, int]:
        # "0" is the character after "/".
        return bisect_left(self.paths, folder + "/"), bisect_left(self.paths, folder + "0")
