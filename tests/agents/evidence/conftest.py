import pytest


@pytest.fixture(autouse=True)
def quick_pytest(repo):
    """These tests start pytest hundreds of times, and its plugins take most of that time."""
    repo.commit({"pytest.ini": "[pytest]\naddopts = --disable-plugin-autoload\n"})
