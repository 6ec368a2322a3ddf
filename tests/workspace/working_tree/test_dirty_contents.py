"""What `--dirty` takes from a working tree that has git filters or environments."""

import pytest

from patchmesh import UsageError
from patchmesh_workspace.git.repository import Repository
from patchmesh_workspace.working_tree.snapshot import snapshot


async def test_a_filter_is_applied_or_the_work_is_refused(repo):
    repo.commit({".gitattributes": "vault/** filter=crypt\n"})
    repo.write({"vault/key": "secret"})
    with pytest.raises(UsageError, match=r"vault/key .* 'crypt'"):
        await snapshot(Repository(repo.path), 0)
    repo.git("config", "filter.crypt.clean", "tr a-z A-Z")
    taken = await snapshot(Repository(repo.path), 0)
    assert repo.show(taken.commit, "vault/key") == b"SECRET"


async def test_an_environment_of_any_name_is_left_out(repo):
    repo.write({"env/pyvenv.cfg": "", "env/bin/tool": "", "new.py": ""})
    taken = await snapshot(Repository(repo.path), 0)
    assert repo.changed(taken.commit) == ["new.py"]
    assert taken.left_out == ["env/bin/tool", "env/pyvenv.cfg"]
