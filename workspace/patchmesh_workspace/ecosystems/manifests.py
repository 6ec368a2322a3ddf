"""Finding the manifests of a commit, and deciding whether a change needs a new install."""

from collections.abc import Iterable

from patchmesh_domain.text import read_text
from patchmesh_workspace.ecosystems.catalog import collect, merge, name_pattern
from patchmesh_workspace.ecosystems.project_files import parse_settings, value_at
from patchmesh_workspace.git.mirror import Mirror


def manifests_among(paths: Iterable[str]) -> list[str]:
    """Return the paths that are manifests or lock files, at any depth."""
    locks, manifest = tuple(collect(lambda e: e.lock_files)), name_pattern(lambda e: e.manifests)
    return [path for path in paths if path.endswith(locks) or manifest.fullmatch(path)]


async def dependencies_differ(mirror: Mirror, old: str, new: str) -> bool:
    """Return whether the commit `new` needs a different install than the commit `old`."""
    changed = await mirror.changed(old, new) if old != new else ()
    for path in manifests_among(changed):
        keys = merge(lambda e: e.dependency_keys).get(path.rpartition("/")[2])
        if keys is None:
            return True
        before, after = [parse_settings(path, await _read(mirror, c, path)) for c in (old, new)]
        if any(value_at(before, key) != value_at(after, key) for key in keys):
            return True
    return False


async def _read(mirror: Mirror, commit: str, path: str) -> str:
    return read_text(await mirror.read(commit, path) or b"", "", strict=False)
