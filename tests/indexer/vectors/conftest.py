import pytest

from patchmesh_workspace.system.user_files import operator_settings


@pytest.fixture
def configure(home):
    def configure(**search):
        home.mkdir(exist_ok=True)
        lines = (f"{key} = {value!r}" for key, value in search.items())
        (home / "config.toml").write_text("\n".join(["[search]", *lines]))
        return operator_settings(home)

    return configure
