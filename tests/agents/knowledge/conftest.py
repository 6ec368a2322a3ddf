import pytest

from patchmesh_agents.knowledge import download
from tests.agents.knowledge.web import PUBLIC, serving


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    for name in ("ELICIT_API_KEY", "OPENALEX_API_KEY"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def intranet():
    with serving() as site:
        yield site


@pytest.fixture
def internet(monkeypatch):
    is_local = download.is_local
    monkeypatch.setattr(download, "is_local", lambda a: str(a) != PUBLIC and is_local(a))
    with serving(PUBLIC) as site:
        yield site
