"""Checking that changed files can be committed as their git attributes require.

Git itself converts line endings, `ident` and `working-tree-encoding`, and the mirror handles LFS.
Any other filter (git-crypt, for example) is a program on the user's machine, which patchmesh never
runs. A change that would need such a filter is refused, because committing it unfiltered could
corrupt the file or expose its plain text.
"""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from patchmesh_domain.errors import UsageError
from patchmesh_domain.task.project import FileChange
from patchmesh_workspace.git.commands import GitRunner, listed, names
from patchmesh_workspace.git.scratch_index import ScratchIndex
from patchmesh_workspace.git.tree import ATTRIBUTES_FILE, Tree
from patchmesh_workspace.system.encodings import why_not_encoded
from patchmesh_workspace.system.scratch import Scratch

_RELEVANT = re.compile(rb"filter=(?!lfs(\s|$))|working-tree-encoding=")
_NO_VALUE = ("unspecified", "unset", "set")
_MAX_CACHED_FILES = 2000

_Rules = Mapping[str, bytes]  # the content of each .gitattributes file, by its path


class Attributes(NamedTuple):
    """A path's `filter` and `working-tree-encoding` attributes. Each is "" if it has no value."""

    filter: str = ""  # other than LFS
    encoding: str = ""


def why_not_filtered(name: str) -> str:
    """Return the reason to give for refusing a file that has the filter `name`."""
    return f"git stores it through the filter {name!r}, which patchmesh cannot run"


class AttributeReader:
    """Looks up attributes with `git check-attr`. If no rule is relevant, git is not run."""

    def __init__(self, git: GitRunner, scratch: Scratch) -> None:
        self._git = git
        self._scratch = scratch
        self._contents: dict[str, bytes] = {}

    async def of(self, tree: Tree, changes: Sequence[FileChange], path: str) -> Attributes:
        """Return a path's attributes after the changes. A filter that they remove still counts."""
        old_rules, new_rules = await self._rules(tree, changes)
        old = new = (await self._look_up(old_rules, [path]))[path]
        if new_rules != old_rules:
            new = (await self._look_up(new_rules, [path]))[path]
        return new._replace(filter=new.filter or old.filter)

    async def refusals(self, tree: Tree, changes: Sequence[FileChange]) -> dict[str, str]:
        """Return the reason, by path, for each change that cannot be committed correctly.

        The remaining changes can be committed together.
        """
        old_rules, new_rules = await self._rules(tree, changes)
        if not any(map(_RELEVANT.search, [*old_rules.values(), *new_rules.values()])):
            return {}
        changed = {os.fsdecode(change.path): change for change in changes}
        written = {p: c.content for p, c in changed.items() if c.kind in ("file", "executable")}
        sources = {path: tree.with_content(content) for path, content in written.items()}
        untouched = [p for p in tree.paths if p not in changed] if new_rules != old_rules else []
        paths = [*written, *untouched]
        old = await self._look_up(old_rules, {*paths, *(p for ps in sources.values() for p in ps)})
        new = await self._look_up(new_rules, paths)
        refused = {}
        for path, content in written.items():
            stored_by = {old[source].filter for source in sources[path]}
            moved_from = [old[s].filter for s in sources[path] if s in changed and s not in written]
            if name := new[path].filter:
                # Content that the same filter produced may be moved, copied or given another mode.
                reason = "" if name in stored_by else why_not_filtered(name)
            elif name := old[path].filter:
                reason = why_not_filtered(name)
            elif content and moved_from and all(stored_by):
                reason = f"it was moved away from the filter {moved_from[0]!r}, which decodes it"
            else:
                reason = why_not_encoded(content, new[path].encoding)
            if reason:
                refused[path] = reason
        edited_rules = [p for p in changed if old_rules.get(p) != new_rules.get(p)]
        for path in (p for p in untouched if old[p].filter != new[p].filter):
            name = old[path].filter or new[path].filter
            reason = (
                f"it changes whether {path} has the filter {name!r}, which patchmesh cannot run"
            )
            for rules in edited_rules:
                if path.startswith(rules.removesuffix(ATTRIBUTES_FILE)):
                    refused.setdefault(rules, reason)
        if refused.keys() & edited_rules:  # the other files were checked against the refused rules
            rest = [change for path, change in changed.items() if path not in refused]
            refused |= await self.refusals(tree, rest)
        return refused

    async def _rules(self, tree: Tree, changes: Sequence[FileChange]) -> tuple[_Rules, _Rules]:
        """Return the .gitattributes files before the changes, and after them."""
        if len(self._contents) > _MAX_CACHED_FILES:
            self._contents = {}
        contents, old = self._contents, {}
        for path, blob in tree.attribute_files.items():
            if blob not in contents:
                contents[blob] = await self._git("cat-file", "blob", blob)
            old[path] = contents[blob]
        new = dict(old)
        for change in changes:
            if (path := os.fsdecode(change.path)).rpartition("/")[2] == ATTRIBUTES_FILE:
                new.pop(path, None)
                if change.kind in ("file", "executable"):
                    new[path] = change.content
        return old, new

    async def _look_up(self, rules: _Rules, paths: Iterable[str]) -> dict[str, Attributes]:
        attributes = dict.fromkeys(paths, Attributes())
        if not (attributes and any(map(_RELEVANT.search, rules.values()))):
            return attributes
        with self._scratch.folder() as folder:
            index = ScratchIndex(self._git, folder)
            files = [FileChange(os.fsencode(p), "file", content) for p, content in rules.items()]
            await index.write_files(files)
            args = ("check-attr", "-z", "--stdin", "filter", "working-tree-encoding")
            answer = await index.git(*args, input=listed(attributes))
        values = ["" if value in _NO_VALUE else value for value in names(answer)[2::3]]
        rows = zip(attributes, values[::2], values[1::2], strict=True)
        return {p: Attributes("" if name == "lfs" else name, codec) for p, name, codec in rows}


async def require_filters(git: GitRunner, paths: Sequence[str]) -> None:
    """Raise UsageError if one of the paths has a filter that the user's git does not define.

    Git would silently skip that filter, and store the unfiltered content.
    """
    rows = names(await git("check-attr", "-z", "--stdin", "filter", input=listed(paths)))
    examples = dict(zip(rows[2::3], rows[::3], strict=True))
    for name in examples.keys() - {*_NO_VALUE, "lfs"}:
        keys = (f"filter.{name}.clean", f"filter.{name}.process")
        if not any([(await git("config", "--default=", key)).strip() for key in keys]):
            raise UsageError(
                f"{examples[name]} has uncommitted changes and the git filter {name!r}, which is "
                "not set up in this repository. Set it up, or leave out --dirty"
            )
