"""Keeps a team role's changes within the paths that the role may write."""

import os
import shlex
from collections.abc import Iterable

from patchmesh_domain.task.project import FileChange
from patchmesh_domain.team.scopes import Scope
from patchmesh_domain.text import printable
from patchmesh_workspace.checkouts.checkout import Checkout


def within_scope(scope: Scope | None, changes: Iterable[FileChange]) -> list[FileChange]:
    return [each for each in changes if scope is None or scope.writes(os.fsdecode(each.path))]


def new_files_out_of_scope(scope: Scope, checkout: Checkout) -> list[str]:
    """Return the new files that the role may not commit, such as a server's database."""
    changes = checkout.changes.so_far
    new = (path for path in changes if path not in checkout.tree and changes[path].kind != "gone")
    return [printable(path) for path in new if not scope.writes(path)]


async def revert_out_of_scope(
    scope: Scope, checkout: Checkout, changes: Iterable[FileChange]
) -> list[str]:
    """Undo the changes to other roles' files, and return their paths."""
    paths = [os.fsdecode(change.path) for change in changes]
    if not (denied := [path for path in paths if path in checkout.tree and not scope.writes(path)]):
        return []
    listing = await checkout.keep_output("put-back", b"\0".join(map(os.fsencode, denied)))
    await checkout.run(
        f"git --literal-pathspecs restore --source={checkout.commit} "
        f"--pathspec-from-file={shlex.quote(str(listing))} --pathspec-file-nul",
        timeout=60,
    )
    return denied
