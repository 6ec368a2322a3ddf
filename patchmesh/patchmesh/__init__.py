"""patchmesh takes a task and a git repository, and returns a tested, reviewed branch.

The public names are imported on first use, so that the command line starts quickly.
"""

from importlib import import_module

TYPE_CHECKING = False  # `typing` is slow to import, and every command starts here
if TYPE_CHECKING:
    from patchmesh.client.mesh import Mesh, connect
    from patchmesh.client.task_handle import TaskHandle
    from patchmesh_domain.errors import PatchmeshError, UsageError
    from patchmesh_domain.settings.callers import TryLater
    from patchmesh_workspace.working_tree.apply import Conflict

__all__ = ["Conflict", "Mesh", "PatchmeshError", "TaskHandle", "TryLater", "UsageError", "connect"]

_MODULES = {
    "Conflict": "patchmesh_workspace.working_tree.apply",
    "Mesh": "patchmesh.client.mesh",
    "connect": "patchmesh.client.mesh",
    "TaskHandle": "patchmesh.client.task_handle",
    "TryLater": "patchmesh_domain.settings.callers",
    "PatchmeshError": "patchmesh_domain.errors",
    "UsageError": "patchmesh_domain.errors",
}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module 'patchmesh' has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), name)
