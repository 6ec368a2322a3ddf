"""Starting a set-up with what an earlier one downloaded, so that it fetches only what is new."""

import asyncio
import shlex
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import msgspec

from patchmesh_workspace.checkouts.checkout import Checkout
from patchmesh_workspace.ecosystems.catalog import collect
from patchmesh_workspace.ecosystems.record import TOOLS
from patchmesh_workspace.environments.dependencies import Dependencies
from patchmesh_workspace.environments.lineage import lineage
from patchmesh_workspace.git.mirror import Mirror


async def nearest_install(
    installs: Iterable[Path], mirror: Mirror, base: str, made_with: str
) -> Path | None:
    """Return the install with downloads that was made on the base, or closest before it.

    Code on another branch, or another set-up command, could have altered the downloads.
    """
    by_commit = {}
    for path in filter(_download_caches, installs):
        with suppress(OSError, msgspec.DecodeError):
            about = msgspec.json.decode((path / "about.json").read_bytes(), type=Dependencies)
            if about.made_with == made_with:
                by_commit[about.commit] = path
    trusted = await lineage(mirror, base) if by_commit else ()
    return next((by_commit[commit] for commit in trusted if commit in by_commit), None)


async def copy_downloads(install: Path, checkout: Checkout) -> None:
    """Copy an install's downloads into a set-up's checkout, before any command has run there."""
    for name, source in _download_caches(install).items():
        copy = checkout.tmp / "downloads"
        try:
            await asyncio.to_thread(shutil.copytree, source, copy, symlinks=True)
        except OSError:  # the set-up downloads them again
            await asyncio.to_thread(shutil.rmtree, copy, ignore_errors=True)
            return
        target = f'"$PATCHMESH_TOOLS"/{shlex.quote(name)}'
        inside = shlex.quote(str(checkout.tmp_inside / copy.name))
        await checkout.run_or_raise(f'mkdir -p "$(dirname {target})" && mv {inside} {target}')


def _download_caches(install: Path) -> dict[str, Path]:
    tools = install.resolve() / "files" / TOOLS
    folders = {name: tools / name for name in collect(lambda e: e.download_caches)}
    # A link that the set-up left could lead to any folder of this machine.
    return {
        name: path for name, path in folders.items() if path.is_dir() and path.resolve() == path
    }
