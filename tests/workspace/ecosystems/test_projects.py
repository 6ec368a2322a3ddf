"""Projects in subfolders: finding them, and choosing those that a change can affect."""

import pytest

from patchmesh_domain.task.project import Check
from patchmesh_workspace.ecosystems.projects.affected import checks_for_change, required_checks
from patchmesh_workspace.ecosystems.projects.commands import split_check
from tests.workspace.ecosystems.surveys import NODE, PACKAGE, PYTEST, PYTHON, detect, under

GO = {"go.mod": "", "a_test.go": ""}
CARGO = "cargo test --workspace --no-fail-fast"
OWN_VENV = 'export PATH="$PWD/.venv/bin:$PATH"'


@pytest.mark.parametrize(
    ("files", "tests"),
    [
        (
            under("api", PYTHON) | under("my web", NODE),
            [f"cd api && {PYTEST}", "cd 'my web' && npm test"],
        ),
        (GO | under("sdk", GO), ["go test ./...", "cd sdk && go test ./..."]),
        (PYTHON | under("ui", NODE), [PYTEST, "cd ui && npm test"]),
        (
            under("api", GO) | {"Makefile": "test:\n\tdocker compose run api"},
            ["cd api && go test ./..."],
        ),
        (
            under("a", PYTHON) | under("b", PACKAGE),
            [f"cd a && {OWN_VENV} && {PYTEST}", f"cd b && {OWN_VENV} && {PYTEST}"],
        ),
        (
            PACKAGE | under("tool", PACKAGE | {"uv.lock": ""}),
            [f"{PYTEST} '--ignore=tool'", f"cd tool && {OWN_VENV} && {PYTEST}"],
        ),
        # An outer project already tests these.
        (PACKAGE | under("plugin", PACKAGE), [PYTEST]),
        (NODE | under("packages/a", NODE), ["npm test"]),
        ({"Cargo.toml": "[workspace]", "a/Cargo.toml": ""}, [CARGO]),
        (
            {"Cargo.toml": "[workspace]\nexclude = ['a']", "a/Cargo.toml": ""},
            [CARGO, f"cd a && {CARGO}"],
        ),
        # These are no projects, or have no tests.
        *(
            (GO | under(folder, NODE), ["go test ./..."])
            for folder in (
                "examples/a",
                "a/test_data",
                "docs",
                "third_party/a",
                ".ci",
                "$(a)",
                "-a",
            )
        ),
        (GO | {"tools/go.mod": ""}, ["go test ./..."]),
    ],
)
def test_the_tests_of_each_project(files, tests):
    assert detect(files).commands.test == tests


def test_each_project_is_set_up_in_its_folder():
    found = detect(under("api", PYTHON) | under("cli", GO))
    assert found.names == ["pip in api", "go in cli"]
    assert f"cd api && {OWN_VENV} && pip install -q -r requirements.txt" in found.commands.setup[1]
    assert all(command.startswith(("cd api && ", "cd cli && ")) for command in found.commands.setup)
    assert found.commands.new_lock_files == ["cli/go.sum"]


@pytest.mark.parametrize(
    ("root", "inner", "install", "test"),
    [
        (
            {"requirements.txt": ""},
            {"manage.py": "", "shop/tests.py": ""},
            "pip install -q -r requirements.txt",
            "python3 manage.py test",
        ),
        (
            {"uv.lock": "", "pyproject.toml": "[tool.uv.workspace]\nmembers = ['app']"},
            PACKAGE,
            "uv sync --frozen --all-packages",
            PYTEST,
        ),
    ],
)
def test_a_project_may_use_the_environment_of_the_root(root, inner, install, test):
    commands = detect(root | under("app", inner)).commands
    assert commands.test == [f"cd app && {test}"]
    assert any(command.startswith(install) for command in commands.setup)
    assert not any(command.startswith("cd ") for command in commands.setup)


def test_projects_over_the_limit_are_named():
    found = detect({path: "" for number in range(10, 24) for path in under(f"m{number}", GO)})
    assert len(found.commands.test) == 12
    assert found.notices == ["These projects are too many to be checked: m22, m23"]


@pytest.mark.parametrize(
    ("command", "folder", "runner"),
    [
        ("pytest", "", "pytest"),
        ("cd ./api/ && go test ./...", "api", "go test ./..."),
        (f"cd 'a b' && {OWN_VENV} A='x && y' && (make x || true) && pytest", "a b", "pytest"),
        ("cd api && make test && pytest", "api", "make test && pytest"),
        ("cd api && pytest ../tests", "", None),
        ("cd api && pytest; pytest", "", None),
        ("cd a && pytest && cd b && pytest", "", None),
        ("cd /tmp && pytest", "", None),
    ],
)
def test_splitting_a_check(command, folder, runner):
    parts = split_check(command)
    assert (parts.folder, parts.runner) == (folder, runner or command)
    assert parts.preparation + parts.runner == command


@pytest.mark.parametrize(
    ("changed", "with_root", "affected"),
    [
        (["web/a.js", "README.md"], False, ["web"]),
        (["api/a.py"], False, ["api", "web"]),
        (["libs/core/a.py"], False, ["api", "libs/core", "web"]),
        (["schema.json"], False, ["api", "cli", "libs/core", "web"]),
        (["README.md"], False, ["api", "cli", "libs/core", "web"]),
        (["main.go"], True, []),
        (["data/a.json"], True, ["cli"]),
    ],
)
async def test_the_checks_that_a_change_can_affect(workspace, repo, changed, with_root, affected):
    base = repo.commit(
        {
            "api/requirements.txt": "-e ../libs/core",
            "cli/a_test.go": 'read("../data/a.json")',
            "libs/core/a.py": "",
            "web/a.js": 'require("../api/openapi.json")',
        }
    )
    commit = repo.commit(dict.fromkeys(changed, "changed"))
    await workspace.mirror(repo.project().repo, base)
    mirror = await workspace.mirror(repo.project().repo, commit)
    root = [Check("test")] * with_root
    checks = [*root, *(Check(f"cd {f} && test") for f in ("api", "cli", "libs/core", "web"))]
    chosen = await checks_for_change(mirror, checks, [base], commit)
    assert chosen == (*root, *(Check(f"cd {folder} && test") for folder in affected))


def test_a_subproject_has_to_work_only_if_nothing_else_does():
    root, api, web = checks = [Check("test"), Check("cd api && test"), Check("cd web && test")]
    assert required_checks(checks, [web]) == [root, web]
    assert required_checks([api, web], []) == [api, web]


def test_a_package_is_installed_with_the_packages_of_the_repository_that_it_needs():
    def package(name, *needed):
        return PACKAGE | {
            "pyproject.toml": f"[project]\nname = '{name}'\ndependencies = {[*needed]}"
        }

    base = {"setup.py": "setup(\n    name='acme_base',\n    install_requires=['six'],\n)\n"}
    files = under("libs/base", base) | under("libs/core", package("acme-core", "Acme.Base==2.dev0"))
    setup = detect(
        files | under("web", package("acme-web", "acme-core[fast]", "six"))
    ).commands.setup
    assert [command for command in setup if "--no-deps" in command] == [
        f"cd web && {OWN_VENV} && pip install -q --no-deps "
        "-e ./../libs/core -e ./../libs/base || true",
        f"cd libs/core && {OWN_VENV} && pip install -q --no-deps -e ./../base || true",
    ]


def test_tests_that_need_a_browser_are_left_out_beside_others():
    web = NODE | {"package.json": '{"scripts": {"test": "npx playwright test"}}'}
    root = {"package.json": '{"workspaces": ["web"], "scripts": {"test": "npm test -w web"}}'}
    for files in (under("web", web), root | under("web", web)):
        found = detect(files | under("api", PYTHON))
        assert found.commands.test == [f"cd api && {PYTEST}"]
        assert "package.json need a browser" in found.notices[0]
        assert detect(files).commands.test[0].endswith("npm test")
    assert "npm test" in detect(root | under("web", NODE) | under("api", PYTHON)).commands.test
