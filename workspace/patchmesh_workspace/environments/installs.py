"""Running a project's set-up with the network on, and keeping what it made."""

import asyncio
import hashlib
import os
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from pathlib import Path

import msgspec

from patchmesh_domain.errors import EnvironmentProblem
from patchmesh_domain.task.project import FileChange
from patchmesh_domain.text import clip
from patchmesh_workspace.checkouts.checkout import Checkout
from patchmesh_workspace.checkouts.factory import CheckoutFactory
from patchmesh_workspace.ecosystems.catalog import collect, combine, merge, recognize
from patchmesh_workspace.ecosystems.ecosystem import Commands
from patchmesh_workspace.ecosystems.manifests import Manifests, manifests_among
from patchmesh_workspace.environments.dependencies import Dependencies
from patchmesh_workspace.git.tree import Tree
from patchmesh_workspace.system.integrity import SealedFolders
from patchmesh_workspace.system.processes import call

_KEPT = 3
_MAX_ITEMS = 2000
_NOT_KEPT = (".git", "__pycache__")


class InstallFailed(EnvironmentProblem):
    pass


class Installs:
    def __init__(self, site: CheckoutFactory, secrets: Mapping[str, str]) -> None:
        self._site = site
        self._secrets = secrets
        self._root = site.mirror.home / "installs"
        self._folders = SealedFolders(self._root, "seal", site.mirror.schedule, site.scratch)

    async def commands(self, commit: str) -> Commands:
        found = combine(recognize(await Manifests.of(self._site.mirror, commit)).values())
        given = self._site.project.settings.setup
        if given is None:
            return found
        return found._replace(setup=[*collect(lambda e: e.before_custom_setup(given)), *given])

    @asynccontextmanager
    async def of(self, commit: str) -> AsyncIterator[Dependencies]:
        """The commit's dependencies, which stay in place while the block runs."""
        commands = await self.commands(commit)
        path = self._root / await self._key(commit, commands)

        async def make() -> Path:
            if not path.exists():
                await self._install(commit, commands, path)
            return path

        _, hold = await self._folders.hold(path, make)
        try:
            os.utime(path)
            yield msgspec.json.decode((path / "about.json").read_bytes(), type=Dependencies)
        finally:
            os.close(hold)

    async def lock(self, commit: str) -> list[FileChange]:
        """The changes that bring the commit's lock files up to date."""
        commands = await self.commands(commit)
        if not commands.lock:
            return []
        async with self._ran(commit, [*commands.tool, *commands.lock]) as checkout:
            names = collect(lambda e: e.lock_files)
            locks = [p for p in checkout.tree.paths if p.rpartition("/")[2] in names]
            wanted = {os.fsencode(p) for p in [*locks, *commands.new_lock_files]}
            return [change for change in await checkout.changes.collect() if change.path in wanted]

    async def _key(self, commit: str, commands: Commands) -> str:
        site = self._site
        found = await Manifests.of(site.mirror, commit)
        inputs = manifests_among(found.tree.paths) + found.compiled_by_setup(found.tree.paths)
        ids = await site.mirror.git("ls-tree", commit, "--", *inputs) if inputs else b""
        # What an agent's files installed is never given to a task that starts from elsewhere.
        origin = None if commit == site.project.base else site.project.base
        facts = (
            ids,
            origin,
            commands.tool,
            commands.setup,
            site.project.settings.env,
            site.identity,
        )
        return hashlib.sha256(msgspec.json.encode(facts)).hexdigest()[:24]

    async def _install(self, commit: str, commands: Commands, path: Path) -> None:
        scratch = self._site.scratch
        with scratch.folder() as folder:
            kept = folder / "install/files"
            kept.mkdir(parents=True)
            async with self._ran(commit, [*commands.tool, *commands.setup]) as checkout:
                await checkout.end()
                folders, files = await asyncio.to_thread(
                    _take_untracked, checkout.changed_files, checkout.tree, kept
                )
            made_at = str(checkout.root) if self._site.confinement != "bubblewrap" else ""
            mentions = await _mentions(kept, made_at) if made_at else ()
            about = Dependencies(str(path / "files"), folders, files, True, made_at, mentions)
            (kept.parent / "about.json").write_bytes(msgspec.json.encode(about))
            for old in sorted(self._root.iterdir(), key=lambda p: -p.stat().st_mtime)[_KEPT - 1 :]:
                scratch.discard(old)
            # A seal shows sizes and times, which can reach the disk before the contents do.
            await call("sync", "-f", kept)
            await self._folders.seal(kept.parent, path)

    @asynccontextmanager
    async def _ran(self, commit: str, commands: Sequence[str]) -> AsyncIterator[Checkout]:
        from patchmesh_workspace.sandbox.network.gateway import open_gateway

        site, nothing_yet = self._site, Dependencies(installed=True)
        async with AsyncExitStack() as stack:
            enter = stack.enter_async_context
            gateway_for = partial(open_gateway, merge(lambda e: e.registry_readers), self._secrets)
            if site.confinement == "bubblewrap":
                checkout = await enter(site.checkout(commit, nothing_yet))
                gateway = await enter(
                    gateway_for(checkout.pid, checkout.control, checkout.control_inside)
                )
            else:  # Seatbelt must be told the gateway's port when it starts
                folder = stack.enter_context(site.scratch.folder())
                gateway = await enter(gateway_for(None, folder, folder))
                checkout = await enter(site.checkout(commit, nothing_yet, [gateway.port], [folder]))
            await checkout.must(
                'mkdir -p "$PATCHMESH_TOOLS/bin"; echo "*" >"$PATCHMESH_TOOLS/.gitignore"'
            )
            await checkout.export(site.project.settings.env | gateway.variables)
            for command in commands:
                done = await checkout.run(command, site.project.settings.check_timeout)
                if done.exit_code:
                    raise InstallFailed(
                        _explain(command, done.text, done.cut_short, gateway.refused)
                    )
            yield checkout


def _explain(command: str, output: str, cut_short: str | None, refused: Sequence[str]) -> str:
    ending = "ran out of time" if cut_short == "timeout" else "failed"
    text = f"the set-up command `{command}` {ending}:\n{clip(output.strip(), 3000)}"
    if refused:
        text += (
            f"\nIt may not reach {', '.join(refused[:5])}: private, and not a registry of yours."
        )
    return text


def _take_untracked(source: Path, tree: Tree, kept: Path) -> tuple[tuple[str, ...], ...]:
    folders, files, todo = list[str](), list[str](), [""]
    while todo:
        prefix = todo.pop()
        for entry in list(os.scandir(source / prefix)):
            path, is_folder = prefix + entry.name, entry.is_dir(follow_symlinks=False)
            if tree.has_folder(path):
                todo += [f"{path}/"] if is_folder else []
            elif path not in tree and entry.name not in _NOT_KEPT and path.isprintable():
                (kept / prefix).mkdir(parents=True, exist_ok=True)
                os.rename(entry.path, kept / path)
                (folders if is_folder else files).append(path)
    if len(folders) + len(files) > _MAX_ITEMS:
        raise InstallFailed(
            f"the set-up left over {_MAX_ITEMS:,} untracked files among tracked ones"
        )
    return tuple(folders), tuple(files)


async def _mentions(folder: Path, path: str) -> tuple[str, ...]:
    script = """cd "$1" || exit
        find . -type f -size -20000k ! -name '*.pyc' -exec grep -lF --null -e "$2" {} +
        find . -type l -lname "$2/*" -print0"""
    found = (await call("sh", "-c", script, "sh", folder, path)).output
    return tuple(name[2:] for name in found.decode(errors="ignore").split("\0") if name)
