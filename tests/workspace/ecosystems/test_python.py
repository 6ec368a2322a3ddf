"""What is installed for a Python project, when its lists are unusual or cannot all be installed."""

import pytest

from tests.workspace.ecosystems.projects import checked_out, private_registry
from tests.workspace.ecosystems.surveys import PACKAGE, PYTEST, PYTHON, detect, under
from tests.workspace.sandbox.test_network import tarball, wheel

BUILD_SYSTEM = "[build-system]\nrequires = []\nbuild-backend = 'backend'\nbackend-path = ['.']"


def first_install(files):
    setup = detect(files | {"tests/test_a.py": ""}).commands.setup
    return next(command for command in setup if " install " in command).split(" || ")


def test_a_package_that_only_setup_cfg_describes_is_installed():
    files = {"pyproject.toml": BUILD_SYSTEM, "setup.cfg": "[metadata]\nname = a"}
    assert first_install(files)[0] == "pip install -q -e ."
    assert "-e ." not in str(first_install(files | {"setup.cfg": "[flake8]"}))


def test_requirements_for_development_are_optional_beside_those_for_tests():
    files = {f"requirements/{name}.txt": "" for name in ("base", "local", "production", "test")}
    assert first_install(files)[:2] == [
        "pip install -q -r requirements/base.txt -r requirements/local.txt "
        "-r requirements/test.txt",
        "pip install -q -r requirements/base.txt -r requirements/test.txt",
    ]


def test_an_optional_poetry_group_for_tests_is_installed():
    groups = (
        "[tool.poetry.group]\ntest.optional = true\ndocs.optional = true\ndev.dependencies = {}"
    )
    (command,) = first_install({"pyproject.toml": groups})
    assert command.endswith("--compile --with test")


def test_uv_falls_back_on_the_python_that_was_chosen():
    attempts = detect(PACKAGE | {"uv.lock": "", ".python-version": "3.99"}).commands.setup[0]
    assert attempts == "uv sync --frozen || uv sync --frozen --python python3"


def test_a_workspace_gets_what_its_members_list_for_their_tests():
    root = {"uv.lock": "", "pyproject.toml": "[tool.uv.workspace]\nmembers = ['*']"}
    member = PACKAGE | {"pyproject.toml": "[project.optional-dependencies]\ntest = []"}
    files = root | under("a", member) | under("b", member | {"requirements-test.txt": ""})
    assert detect(files).commands.setup[-2:] == [
        "uv sync --frozen --inexact --python .venv --all-packages --extra test || true",
        "uv pip install -q -r b/requirements-test.txt || true",
    ]


@pytest.mark.parametrize(
    ("paths", "test"),
    [
        (["tests/settings.py"], "python3 -m django test --settings=tests.settings"),
        (["tests/settings.py", "tests/runtests.py"], "python3 tests/runtests.py"),
        (["tests/settings.py", "tests/conftest.py"], PYTEST),
        ([], PYTEST),
    ],
)
def test_a_reusable_django_application_with_no_ci(paths, test):
    files = dict.fromkeys(["tests/__init__.py", "tests/test_a.py", *paths], "")
    assert detect(files | {"setup.py": "install_requires=['Django']"}).commands.test == [test]


@pytest.mark.slow
@pytest.mark.parametrize("hook", ["get_requires_for_build_wheel", "build_wheel"])
async def test_a_package_that_cannot_be_built_is_left_out_and_named(workspace, tmp_path, hook):
    backend = f"""
import pathlib
def prepare_metadata_for_build_wheel(folder, config_settings=None):
    (info := pathlib.Path(folder, "my_driver-2.0.dist-info")).mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\\nName: my-driver\\nVersion: 2.0")
    return info.name
def {hook}(*arguments, **options):
    raise SystemExit("libdriver was not found")
"""
    source = {"my_driver-2.0/pyproject.toml": BUILD_SYSTEM, "my_driver-2.0/backend.py": backend}
    files = PYTHON | {
        "requirements.txt": "inhouse\nMy-Driver==2.0\n",
        "manage.py": "import unittest; unittest.main(None, argv=['', 'discover', '-v', 'tests'])",
        "tests/test_a.py": "import unittest\nclass A(unittest.TestCase):\n"
        "    def test_plain(self): import inhouse\n    def test_driver(self): import my_driver\n",
    }
    with private_registry(tmp_path) as index:
        index.private = False
        packages = {
            "inhouse-1.0-py3-none-any.whl": wheel(),
            "my_driver-2.0.tar.gz": tarball(source),
        }
        index.pages |= {f"/{name}": content for name, content in packages.items()}
        index.pages["/links/"] = "".join(f'<a href="/{name}">x</a>' for name in packages).encode()
        user = index.user | {"PIP_INDEX_URL": f"{index.url}/simple"}
        user["PIP_FIND_LINKS"] = f"{index.url}/links/"
        async with checked_out(workspace, tmp_path, files, user) as (checkout, run):
            result = await run()
            installed = (await checkout.run("pip list", 60)).text
    assert result.having("passed") == {"test_a.py::A::test_plain"}
    assert "my_driver could not be built" in result.output
    assert "libdriver was not found" in result.output
    assert "driver" not in installed
