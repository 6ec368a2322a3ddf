"""Running only some of a Rust project's tests."""

from patchmesh_workspace.ecosystems.record import CheckSandbox, Selection


async def select(sandbox: CheckSandbox, command: str, selection: Selection) -> str | None:
    return None
