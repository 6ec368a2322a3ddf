import os

import pytest

from patchmesh_agents.executor.forge import connection
from patchmesh_forges import rest
from tests.forges.github.standin import NAME, GitHub
from tests.support import Repo


@pytest.fixture
def github(repo, tmp_path, monkeypatch):
    """The repository's `origin`. Name it before `team`, which copies the environment."""
    repo.git("clone", "-q", "--bare", ".", str(tmp_path / f"github/{NAME}.git"))
    monkeypatch.setattr(rest, "FIRST_PAUSE", 0.01)
    monkeypatch.setattr(connection, "FIRST_PAUSE", 0.01)
    with GitHub(tmp_path / "github") as github:
        repo.git("remote", "add", "origin", github.clone_url)
        for name, value in github.env().items():
            monkeypatch.setitem(os.environ, name, value)
        yield github


@pytest.fixture
def colleague(github, tmp_path):
    """Someone else's clone."""
    github.git.git("clone", "-q", ".", str(tmp_path / "colleague"))
    return Repo(tmp_path / "colleague")
