"""Giving a checkout what a person has trusted its repository with."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from pathlib import Path

from patchmesh_domain.task.project import Project
from patchmesh_workspace.checkouts.checkout import Checkout
from patchmesh_workspace.environments.dependencies import copy_files


@asynccontextmanager
async def granted(
    checkout: Checkout, project: Project, secrets: Mapping[str, str]
) -> AsyncIterator[None]:
    grants = project.settings.grants
    await checkout.export({name: secrets[name] for name in grants.variables if name in secrets})
    if Path(project.repo).is_absolute():
        untracked = [path for path in grants.files if path not in checkout.tree]
        await copy_files(project.repo, untracked, checkout.files)
    if grants.ports and checkout.pid:
        from patchmesh_workspace.sandbox.network.ports import forward_ports

        async with forward_ports(checkout.pid, grants.ports):
            yield
    else:
        yield
