"""Keeps a team role's changes within the paths that the role may write."""

import os
import shlex
from collections.abc import Iterable

from patchmesh_domain.task.project import FileChange
from patchmesh_domain.team.scopes import Scope
from patchmesh_domain.text import printable
from patchmesh_workspace.checkouts.checkout import Checkout


class WriteScope:
    """Applies a role's scope to its changes. A role with no scope may write every path."""

    def __init__(self, scope: Scope | None) -> None:
        self._allows = scope.writes if scope else lambda _: True

    def filter(self, changes: Iterable[FileChange]) -> list[FileChange]:
        return [change for change in changes if self._allows(os.fsdecode(change.path))]

    def new_files_outside(self, checkout: Checkout) -> list[str]:
        """Return the new files that the role may not commit, such as a server's database."""
        changes = checkout.changes.so_far
        denied = (path for path in changes if not self._allows(path) and path not in checkout.tree)
        return [printable(path) for path in denied if changes[path].kind != "gone"]

    async def revert_others(self, checkout: Checkout, changes: Iterable[FileChange]) -> list[str]:
        """Undo the changes to other roles' files, and return their paths."""
        paths = (os.fsdecode(change.path) for change in changes)
        if denied := [path for path in paths if not self._allows(path) and path in checkout.tree]:
            listing = await checkout.keep_output("put-back", b"\0".join(map(os.fsencode, denied)))
            await checkout.run(
                f"git --literal-pathspecs restore --source={checkout.commit} "
                f"--pathspec-from-file={shlex.quote(str(listing))} --pathspec-file-nul",
                timeout=60,
            )
        return denied
