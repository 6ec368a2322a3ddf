"""Checks for optional dependencies."""

from importlib.util import find_spec

from patchmesh_domain.errors import UsageError


def require_extra(extra: str, *modules: str) -> None:
    """Raise `UsageError`, naming the pip extra to install, if any of `modules` is missing."""
    if missing := [module for module in modules if find_spec(module) is None]:
        raise UsageError(
            f"the [search] settings need {missing[0]}: pip install 'patchmesh[{extra}]'"
        )
