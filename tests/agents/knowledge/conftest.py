import pytest

from patchmesh_workspace.sandbox.network import routes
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
    is_local = routes.is_local
    monkeypatch.setattr(routes, "is_local", lambda a, own: str(a) != PUBLIC and is_local(a, own))
    with serving(PUBLIC) as site:
        yield site
