"""Choosing the checks that a change can affect, in a repository with several projects."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress

from patchmesh_domain.task.project import Check
from patchmesh_workspace.ecosystems.manifests import manifests_among
from patchmesh_workspace.ecosystems.projects.commands import folder_of
from patchmesh_workspace.ecosystems.projects.discovery import is_inside
from patchmesh_workspace.git.commands import GitError, names
from patchmesh_workspace.git.mirror import Mirror

_DOCUMENTS = (".md", ".rst", ".adoc")
_MAX_PARTS = 20


def affected_checks(
    checks: Sequence[Check], changed: Iterable[str], users: Mapping[str, Collection[str]]
) -> tuple[Check, ...]:
    """Return the root's checks, and those of the projects that the changed paths can affect.

    `users` gives the folders of the projects that refer to each of the `changed_parts`, or to
    another project's folder. If no test would be left, every check is returned.
    """
    folders = _subfolders(checks)
    affected = list(changed_parts(changed, folders))
    has_root = any(check.kind == "test" and not folder_of(check.command) for check in checks)
    if not (has_root or folders.issuperset(affected)):
        return tuple(checks)  # files that belong to no project are there to be shared
    for part in affected:
        affected += set(users.get(part, ())).difference(affected)
    chosen = tuple(check for check in checks if folder_of(check.command) in ("", *affected))
    return chosen if any(check.kind == "test" for check in chosen) else tuple(checks)


def changed_parts(changed: Iterable[str], folders: Collection[str]) -> set[str]:
    """Return the projects that contain the paths or, outside of all, their first component.

    A document outside of every project is taken to affect none.
    """
    parts: set[str] = set()
    for path in changed:
        owners = [folder for folder in folders if is_inside(path, folder)]
        parts.update(owners or ([] if path.endswith(_DOCUMENTS) else [path.partition("/")[0]]))
    return parts


def required_checks(checks: Sequence[Check], working: Collection[Check]) -> list[Check]:
    """Return the detected checks that must be able to run before any work can begin.

    If some test works, a subproject's does not have to: the change may be in another project.
    """
    if not any(check.kind == "test" for check in working):
        return list(checks)
    return [check for check in checks if check in working or not folder_of(check.command)]


async def checks_for_change(
    mirror: Mirror, checks: Sequence[Check], bases: Iterable[str], commit: str
) -> tuple[Check, ...]:
    """Return the checks that can be affected by what differs between a commit and its bases."""
    if not (folders := _subfolders(checks)):
        return tuple(checks)
    changed = [path for base in bases for path in await mirror.changed(base, commit)]
    parts, users = changed_parts(changed, folders), dict[str, set[str]]()
    while len(chosen := affected_checks(checks, changed, users)) < len(checks):
        if not (unread := (parts | _subfolders(chosen)) - users.keys()):
            break
        if len(unread) > _MAX_PARTS:
            return tuple(checks)
        for part in unread:
            users[part] = await _users(mirror, commit, part, folders - _subfolders(chosen))
    return chosen


def _subfolders(checks: Iterable[Check]) -> set[str]:
    return {folder_of(check.command) for check in checks} - {""}


async def _users(mirror: Mirror, commit: str, part: str, others: Collection[str]) -> set[str]:
    """Return the projects that name a part in a manifest, or in a path that leaves their folder.

    A manifest with a path to a folder above it, such as `../..`, counts as naming every part.
    """
    name = re.sub(r"[^A-Za-z0-9]+", "[^A-Za-z0-9]+", part.rpartition("/")[2])
    tree, users = await mirror.tree(commit), set[str]()
    manifests = manifests_among(path for other in others for path in tree.under(other))
    searches = (
        (rf"(^|[^[:alnum:]])({name}([^[:alnum:]]|$)|\.\./?([\"' ,[:cntrl:]]|$))", manifests),
        (rf"(\.\.[/\"']|\.parents?[^a-z]).*{name}", others),
    )
    for pattern, paths in searches:
        with suppress(GitError):  # git grep fails when it finds nothing
            search = ("grep", "-lzIE", "-e", pattern, commit, "--", *paths)
            found = (
                [row.partition(":")[2] for row in names(await mirror.git(*search))] if paths else []
            )
            users.update(other for other in others for path in found if is_inside(path, other))
    return users
