"""An agent's checkout through its step: restored after a takeover, remade after an install."""

import asyncio
import os
import posixpath
from collections.abc import Iterable
from contextlib import AsyncExitStack, suppress
from pathlib import PurePosixPath
from typing import Self

from patchmesh_agents.extensions.frontmatter import read_body
from patchmesh_agents.knowledge.task_documents import TaskDocuments
from patchmesh_agents.loop.omissions import Omissions, describe
from patchmesh_agents.loop.retrieval import Retrieval, show
from patchmesh_agents.team.write_scope import put_back, strays, within_scope
from patchmesh_agents.tools.tool import ToolError
from patchmesh_agents.worker.step_context import StepContext
from patchmesh_domain.events import StepEnded
from patchmesh_domain.task.evidence import Baseline, some
from patchmesh_domain.task.journal import ToolsRan, net_changes
from patchmesh_domain.task.project import FileChange, Omission, Project
from patchmesh_domain.text import printable
from patchmesh_workspace.checkouts.checkout import Checkout
from patchmesh_workspace.ecosystems.manifests import dependencies_differ, manifests_among
from patchmesh_workspace.environments.installs import InstallFailed
from patchmesh_workspace.git.attributes import Attributes
from patchmesh_workspace.git.mirror import Mirror
from patchmesh_workspace.git.tree import ATTRIBUTES_FILE

_OUT_OF_SCOPE = "the role may not write it"
_JOURNALED_OMISSIONS = 200  # in one turn


class AgentWorkspace:
    checkout: Checkout

    def __init__(
        self,
        context: StepContext,
        project: Project,
        mirror: Mirror,
        start: str,
        retrieval: Retrieval,
        shelf: TaskDocuments,
    ) -> None:
        self.room = 0  # how many characters of a tool's output the model is shown
        self.scope = project.scope
        self._context = context
        self._project = project
        self._mirror = mirror
        self._start = start
        self._retrieval = retrieval
        self._shelf = shelf
        self._manifests = start  # the commit whose dependencies the checkout has
        self._locked = start  # the last one whose lock files are taken to match its manifests
        self._stack = AsyncExitStack()
        self._unreported: list[FileChange] = []
        self._refused: dict[str, str] = {}  # changes that the git attributes do not allow
        self.omissions = Omissions(net_changes(context.journal_entries))
        self._outputs = {
            b for act in context.journal_entries if isinstance(act, ToolsRan) for b in act.outputs
        }

    async def __aenter__(self) -> Self:
        self._opening = asyncio.create_task(self._restore())  # while the model thinks
        return self

    async def __aexit__(self, *_: object) -> None:
        self._opening.cancel()
        await asyncio.gather(self._opening, return_exceptions=True)
        await self._stack.aclose()

    async def ready(self) -> None:
        await self._opening
        ends = (event.result for event in self._context.new_events if isinstance(event, StepEnded))
        better = any(isinstance(result, Baseline) and result.installed for result in ends)
        if better and not self._project.environment.installed:
            self._project = self._project.with_installed_dependencies()
            await self._open(self.changes, self._manifests)

    @property
    def changes(self) -> list[FileChange]:
        """What the commit gets."""
        so_far = self.checkout.changes.so_far.items()
        allowed = (c for path, c in so_far if not c.left_out and path not in self._refused)
        return within_scope(self.scope, allowed)

    @property
    def obstacle(self) -> str:
        """What the agent must undo before it can finish. Leaving it out could lose a file."""
        if not (refused := self._refused | self.checkout.changes.lost):
            return ""
        return (
            f"these changes cannot be committed: {describe(refused)}. Correct them, or undo them "
            "with `git checkout HEAD -- PATH`, `mv` or `rm`."
        )

    async def collect(self) -> list[FileChange]:
        """The changes that are not in the journal yet."""
        await self.look_over()
        found, self._unreported = self._unreported, []
        latest = {os.fsdecode(c.path): c for c in within_scope(self.scope, found)}
        for path in latest.keys() & self._refused.keys():
            latest[path] = FileChange(latest[path].path, "gone", left_out=self._refused[path])
        if omissions := self.omissions.unjournaled()[:_JOURNALED_OMISSIONS]:
            tree = self.checkout.tree
            made = {c.path for c in self.changes if c.kind != "gone" or os.fsdecode(c.path) in tree}
            for omission in omissions:
                # The journal keeps a path's last entry, so this must not replace a real change.
                if (name := os.fsencode(omission.path)) not in made:
                    latest[omission.path] = FileChange(name, "gone", left_out=omission.reason)
        return list(latest.values())

    async def look_over(self) -> str:
        """Take note of what has changed. Returns what to tell an agent that has overstepped."""
        self._unreported += (found := await self.checkout.changes.collect())
        if theirs := await put_back(self.scope, self.checkout, found) if self.scope else []:
            self._unreported += await self.checkout.changes.collect()
            self.omissions.remember(Omission(path, _OUT_OF_SCOPE) for path in theirs)
        if found:
            await self._check_attributes()
        outside = strays(self.scope, self.checkout) if self.scope else []
        self.omissions.update(
            [*self.checkout.changes.left_out, *(Omission(path, _OUT_OF_SCOPE) for path in outside)]
        )
        if not theirs:
            return ""
        return f"[Put back, since your role may not change them: {printable(some(theirs))}]"

    async def attributes(self, path: str) -> Attributes:
        """By the checkout's `.gitattributes` files as they are now."""
        files, tree = self.checkout.files, self.checkout.tree
        above = (str(folder / ATTRIBUTES_FILE) for folder in PurePosixPath(path).parents)
        rules = [files.entry(name) for name in above if name in tree or files.exists(name)]
        return await self._mirror.attributes(self._start, rules, path)

    def note_refused(self, path: str, reason: str) -> None:
        """Say that a tool refused to write a file, so that the user hears of it too."""
        self.omissions.remember([Omission(path, reason)])

    async def keep(self, output: bytes) -> tuple[str, str]:
        """Store a long output. Returns its blob, and the path where commands can read it."""
        blob = await self._context.bus.blobs.put(output)
        self._outputs.add(blob)
        return blob, await _show(self.checkout, blob, output)

    async def search(self, query: str) -> str:
        await self.look_over()
        found = await self._retrieval.find(query, self.changes)
        if found.problem:
            raise ToolError(f"{found.problem}; use Grep")
        return show(found.passages, self.room // 2, in_full=3)

    async def consult(self, question: str, document: int | None, passage: int | None) -> str:
        return await self._shelf.answer(question, document, passage, self.room)

    async def skill(self, name: str) -> str:
        """As the base has it, so that no agent can write another's instructions."""
        skills = self._project.skills
        if (found := skills.get(name.lower().lstrip("/"))) is None:
            raise ToolError(f"there is no skill {name[:100]!r}; there are {', '.join(skills)}")
        seen = self._context.workspace.seen_in(self.scope, self._mirror)
        body = await read_body(seen, await seen.of(self._project.trusted), found.path)
        return f"[The files of this skill are in {posixpath.dirname(found.path)}]\n{body}"

    async def install(self, *, asked: bool = False) -> bool:
        """Update the lock files and dependencies. Returns False if they needed nothing.

        When it is `asked` for, even the locks that an earlier step or a merge left are doubted.
        """
        await self.look_over()
        edited = manifests_among(os.fsdecode(change.path) for change in self.changes)
        if self._project.settings.setup == () or not (asked or edited):
            return False
        if self.obstacle:
            raise ToolError(self.obstacle)
        wanted = await self._snapshot(self.changes)
        known = {self._locked, self._project.base} if asked else {self._locked}
        if not any([await dependencies_differ(self._mirror, old, wanted) for old in known]):
            return False
        context = self._context
        await context.tell("installing dependencies")
        try:
            locks = await context.workspace.update_locks(self._project, wanted, context.secrets)
            changes = list({change.path: change for change in self.changes + locks}.values())
            await self._open(changes, await self._snapshot(changes))
        except InstallFailed as error:
            raise ToolError(str(error)) from None
        self._locked = self._manifests
        self._unreported += locks
        return True

    async def _check_attributes(self) -> None:
        so_far = self.checkout.changes.so_far
        refused = await self._mirror.refusals(
            self._start, within_scope(self.scope, so_far.values())
        )
        # A change to .gitattributes alters the verdict on files that did not change with it.
        self._unreported += [
            so_far[p] for p in refused.keys() ^ self._refused.keys() if p in so_far
        ]
        self._refused = refused
        self.omissions.remember(Omission(path, reason) for path, reason in refused.items())

    async def _restore(self) -> None:
        changes = [
            change for change in net_changes(self._context.journal_entries) if not change.left_out
        ]
        if manifests_among(change.path.decode(errors="replace") for change in changes):
            with suppress(InstallFailed):  # the agent may have been half way through an edit
                return await self._open(changes, await self._snapshot(changes))
        if await dependencies_differ(self._mirror, self._project.base, self._start):
            with suppress(InstallFailed):  # mending that may be this very step's job
                return await self._open(changes, self._start)
            return await self._open(changes, self._project.base)
        return await self._open(changes, self._start)

    async def _open(self, changes: list[FileChange], manifests: str) -> None:
        """The old checkout stays until the new one is whole."""
        context = self._context
        async with AsyncExitStack() as stack:
            opened = context.workspace.checkout(
                self._project, self._start, context.secrets, manifests
            )
            checkout = await stack.enter_async_context(opened)
            if changes:
                await checkout.changes.restore(changes)
            for blob in self._outputs:
                await _show(checkout, blob, await context.bus.blobs.get(blob))
            old, self._stack = self._stack, stack.pop_all()
        self.checkout, self._manifests = checkout, manifests
        self.omissions.remember(self.omissions.all)  # the new checkout lacks them
        await old.aclose()

    async def _snapshot(self, changes: Iterable[FileChange]) -> str:
        tree = await self._mirror.write_tree(self._start, list(changes))
        return await self._mirror.commit(tree, self._start, "So far", self._project.author, 0)


async def _show(checkout: Checkout, blob: str, output: bytes) -> str:
    return str(await checkout.keep_output(f"output-{blob[:12]}.txt", output))
