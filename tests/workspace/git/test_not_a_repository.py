import pytest

from patchmesh_domain.errors import UsageError
from patchmesh_workspace.git.repository import NotARepository, Repository


async def test_only_a_folder_outside_every_repository_raises_not_a_repository(tmp_path):
    with pytest.raises(NotARepository, match="not in a git repository"):
        await Repository.containing(tmp_path)
    with pytest.raises(UsageError, match="is not a folder") as raised:
        await Repository.containing(tmp_path / "missing")
    assert not isinstance(raised.value, NotARepository)
