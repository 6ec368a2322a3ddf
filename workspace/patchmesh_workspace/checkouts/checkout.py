"""One step's private files, and the sandbox that its commands run in."""

import asyncio
from collections.abc import Iterable, Mapping
from pathlib import Path

from patchmesh_domain.errors import EnvironmentProblem
from patchmesh_workspace.checkouts.changes import Changes
from patchmesh_workspace.checkouts.layout import Layout
from patchmesh_workspace.git.tree import Tree
from patchmesh_workspace.sandbox.limits import DiskMeter, Exceeded
from patchmesh_workspace.sandbox.shell import Completed, Launch, Shell
from patchmesh_workspace.system.files import Files


class Checkout:
    _shell: Shell
    files: Files
    changes: Changes

    def __init__(self, launch: Launch, layout: Layout, commit: str, tree: Tree) -> None:
        self._launch = launch
        self._limits = layout.limits
        self._disk = DiskMeter(layout.folder, layout.limits.disk)
        self._ended_for: Exceeded | None = None
        self._running = False
        self._exported: dict[str, str] = {}
        self.control = launch.pipes  # commands can read it, and not write
        self.control_inside = launch.pipes_inside
        self.root = layout.root  # as commands see it
        self.changed_files = layout.changed_files
        self.commit = commit
        self.tree = tree
        self.tmp = layout.folder / "tmp"
        self.tmp_inside = Path(launch.env["TMPDIR"])

    async def start(self) -> None:
        self._shell = Shell(self._launch, self._limits, self._disk)
        try:
            await self._shell.ready()
            # Through the runner's own view, the tools see the very mounts that commands see.
            view = f"/proc/{self._shell.pid}/root" if self._launch.namespaced else ""
            self.files = Files(Path(f"{view}{self.root}"), self.root)
        except BaseException:
            await self._shell.end()
            raise
        self._running = True
        await self.export(self._exported)

    @property
    def pid(self) -> int | None:
        """Of a process in the sandbox's own network, if it has one."""
        return self._shell.pid if self._launch.namespaced else None

    async def export(self, variables: Mapping[str, str]) -> None:
        if variables:
            self._exported = self._exported | dict(variables)
            await self._shell.export(self._exported)

    async def watch(self, foreign: Iterable[str]) -> None:
        self.changes = Changes(self.changed_files, lambda: self.files, self.tree, foreign)
        await self.changes.start()

    async def run(self, command: str, timeout: float) -> Completed:
        if not self._shell.alive:
            ended_for = self._shell.ended_for
            await self.end()
            if ended_for:
                self._ended_for = ended_for
                await self._disk.tolerate()
            await self.start()
        return await self._shell.run(command, timeout)

    def take_notice(self) -> str:
        """A line that says, once, that a limit ended the background processes; or nothing."""
        ended_for, self._ended_for = self._ended_for, None
        return f"[the background processes were ended because {ended_for}]\n" if ended_for else ""

    async def must(self, command: str) -> None:
        done = await self.run(command, timeout=600)
        if done.exit_code:
            raise EnvironmentProblem(f"cannot prepare a checkout: {done.text.strip()[-600:]}")

    async def keep_output(self, name: str, content: bytes) -> Path:
        """Put a file where commands can read it, and return the path that they use."""
        await asyncio.to_thread((self.control / name).write_bytes, content)
        return self.control_inside / name

    async def end(self) -> None:
        if self._running:
            self._running = False
            # First, so that the sandbox's exit does the unmounting, which can take a while.
            self.files.close()
            await self._shell.end()
