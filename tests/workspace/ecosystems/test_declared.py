"""What is taken from a project's CI workflows, task runners and container files."""

import json
import random
import subprocess
import sys

import pytest

from tests.workspace.ecosystems.surveys import NODE, PACKAGE, PYTEST, PYTHON, detect, under

DJANGO = "python3 -m django test --settings=tests.settings"
WORKFLOW = ".github/workflows/ci.yml"
POSTGRES = {
    "image": "postgres:16",
    "env": {"POSTGRES_USER": "app", "POSTGRES_DB": "shop"},
    "ports": ["5433:5432"],
}


def workflow(*steps, **job):
    listed = [{"run": step} if isinstance(step, str) else step for step in steps]
    return {WORKFLOW: json.dumps({"on": "push", "jobs": {"test": {"steps": listed, **job}}})}


SOURCES = {
    "tox": {
        "tox.ini": "[testenv]\nsetenv =\n  MODE = {env:MODE:ci}\n  old: MODE = old\ndeps = six\n"
        "commands =\n  coverage run --source a -m django test \\\n"
        "    --settings=tests.settings {posargs}\n  coverage report"
    },
    "tox in TOML": {
        "tox.toml": "[env_run_base]\nset_env = {MODE = 'ci'}\ndeps = ['six>=1']\ncommands = [["
        "'django-admin', 'test', '--settings', 'tests.settings', {replace = 'posargs'}]]"
    },
    "nox": {
        "noxfile.py": "def tests(session):\n session.install('six')\n session.run('python', '-m', "
        "'django', 'test', '--settings=tests.settings', *session.posargs, env={'MODE': 'ci'})"
    },
    "Hatch": {
        "hatch.toml": "[envs.default]\ndependencies = ['six']\nenv-vars = {MODE = 'ci'}\n"
        "scripts = {test = 'django-admin test --settings=tests.settings {args}'}"
    },
    "just": {
        "justfile": 'export MODE := "ci"\ndeps:\n    pip install six\n'
        "test *args: deps\n    uv run django-admin test --settings=tests.settings {{ args }}\n"
    },
    "make": {
        "Makefile": "PY ?= python3.11\ndeps:\n\t$(PY) -m pip install six\ntest: deps\n"
        "\t@MODE=ci $(PY) -Wa -m django test --settings=tests.settings 2>&1 | tee log\n"
    },
    "GitHub": workflow(
        "sudo apt-get install gettext\npip install -U pip tox 'six==${{ matrix.six }}'",
        {"run": "django-admin test --settings=other", "if": "matrix.os == 'windows-latest'"},
        "django-admin test --settings=${{ matrix.settings }} --parallel 4",
        "twine upload dist/*",
        env={"MODE": "ci", "TOKEN": "${{ secrets.TOKEN }}"},
        strategy={
            "matrix": {
                "os": ["windows-latest", "ubuntu"],
                "six": ["1"],
                "settings": ["tests.settings"],
            }
        },
    ),
    "a script that CI calls": workflow("bash scripts/test.sh ${{ github.sha }}", env={"MODE": "ci"})
    | {"scripts/test.sh": f'pip install six\nif [ -n "$X" ]; then\n pytest\nfi\n{DJANGO} "$@"'},
    "GitLab": {
        ".gitlab-ci.yml": ".base: &base\n  variables: {MODE: ci}\n.python:\n  <<: *base\n"
        "  before_script: [pip install six, !reference [.other, script]]\n"
        f"unit:\n  extends: .python\n  script: {DJANGO}\n"
    },
}


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("source", SOURCES)
def test_every_source_gives_the_command_with_its_variables_and_packages(source, newline):
    found = detect(PYTHON | {p: text.replace("\n", newline) for p, text in SOURCES[source].items()})
    assert found.commands.test == [DJANGO]
    assert found.variables == {"MODE": "ci"}
    assert [each.split(" || ")[0] for each in found.commands.setup if "six" in each] in (
        ["pip install -q 'six'"],
        ["pip install -q six"],
    )
    assert not any(word in str(found.commands) for word in ("sudo", "twine", "tox"))


@pytest.mark.parametrize(
    ("files", "command", "test"),
    [
        (PYTHON, "pytest -x -n auto --cov a tests/unit -k fast", PYTEST),
        (PYTHON, "python -m unittest discover", PYTEST),
        (PYTHON, "docker run app django-admin test", PYTEST),
        (PYTHON, "django-admin test --settings=${{ secrets.SETTINGS }}", PYTEST),
        (PYTHON, "pytest --ds tests.settings", f"{PYTEST} --ds=tests.settings"),
        (PYTHON | {"examples/test_b.py": ""}, "pytest tests/", f"{PYTEST} tests"),
        (PYTHON | {"manage.py": ""}, "poetry run py.test", PYTEST),
        (PYTHON | {"runtests.py": ""}, "./runtests.py --testrunner x.Y", "python3 runtests.py"),
        ({"setup.py": "", "test.py": ""}, "python test.py", "python3 test.py"),
        (NODE, "npm run build && npm run test:ci", "npm test"),
        ({"package.json": '{"scripts": {"test:ci": "x"}}'}, "npm run test:ci", "npm run test:ci"),
        ({"go.mod": ""}, "go test -race -tags integration ./a", "go test ./..."),
    ],
)
def test_the_default_command_is_replaced_only_if_it_cannot_work(files, command, test):
    assert detect(files | workflow(command)).commands.test == [test]


def test_tests_that_pytest_would_not_collect():
    (test,) = detect({"requirements.txt": "", "app.py": "", "tests.py": ""}).commands.test
    assert test == f"{PYTEST} -o 'python_files=test_*.py *_test.py tests.py *_tests.py'"
    assert detect(PYTHON | {"product/tests.py": ""}).commands.test == [PYTEST]


def test_static_files_are_collected_if_the_storage_needs_that():
    files = {"manage.py": "", "requirements.txt": "", "test_a.py": "", "site/settings.py": ""}
    assert detect(files).commands.test == ["python3 manage.py test"]
    expected = ["(python3 manage.py collectstatic --noinput || true) && python3 manage.py test"]
    storage = {
        "site/settings.py": "'django.contrib.staticfiles.storage.ManifestStaticFilesStorage'"
    }
    assert detect(files | storage).commands.test == expected
    declared = workflow("python manage.py collectstatic", "./manage.py test")
    assert detect(files | declared).commands.test == expected


@pytest.mark.parametrize(("test", "builds"), [("a.test.js", True), ("src/a.test.ts", False)])
def test_a_build_comes_first_if_the_tests_use_its_output(test, builds):
    manifest = json.dumps({"main": "./dist/a.js", "scripts": {"build": "tsc", "test": "mocha"}})
    found = detect({"package.json": manifest, test: ""} | workflow("npm run build", "npm test"))
    assert found.commands.test == ["(npm run build || true) && " * builds + "npm test"]


def test_only_packages_of_the_default_index_are_added():
    installs = (
        "pip install -e '.[yaml]' -r ci.txt -r /etc/passwd -c limits.txt git+https://a/b 'a;b'",
        "pip install --index-url https://example.com/simple private",
    )
    found = detect(PACKAGE | {"ci.txt": ""} | workflow(*installs, "pytest"))
    first, *_, last = found.commands.setup[-1].split(" || ")
    assert (first, last) == ("pip install -q -e '.[yaml]' -r ci.txt", "true")


def test_variables_that_steer_the_sandbox_or_its_tools_are_not_taken():
    names = "PATH LD_PRELOAD BASH_ENV HTTPS_PROXY PIP_INDEX_URL PATCHMESH_REPORTS GIT_DIR a-b TZ"
    found = detect(PYTHON | workflow("pytest", env=dict.fromkeys(names.split(), "UTC")))
    assert found.variables == {"TZ": "UTC"}


def test_services_are_mapped_to_the_built_in_ones():
    env = {"DATABASE_URL": "postgres://postgres:postgres@postgres:5433/shop", "DB_HOST": "postgres"}
    files = PYTHON | workflow("pytest", env=env, services={"postgres": POSTGRES})
    found = detect(files)
    (postgres,) = found.services.values()
    assert (postgres.port, found.variables) == (5433, {"DB_HOST": "127.0.0.1"})
    assert postgres.env["DATABASE_URL"] == "postgres://postgres:postgres@127.0.0.1:{port}/shop"
    without = detect(files, built_in=lambda name: None)
    assert (without.services, without.variables) == ({}, {})
    assert without.notices[0].endswith("the tests run without them: postgres")


def test_the_job_that_needs_no_server_is_preferred():
    jobs = {
        "postgres": {
            "services": {"db": POSTGRES},
            "env": {"DB": "pg"},
            "steps": [{"run": "pytest"}],
        },
        "sqlite": {"env": {"DB": "sqlite"}, "steps": [{"run": "pytest"}]},
    }
    found = detect(PYTHON | {WORKFLOW: json.dumps({"on": ["push"], "jobs": jobs})})
    assert (found.services, found.variables) == ({}, {"DB": "sqlite"})


def test_compose_files_count_if_ci_or_the_development_container_starts_them():
    app = {"environment": ["CACHE=redis://cache:6379/1"]}
    services = {"app": app, "cache": {"image": "redis:${TAG:-7}"}, "db": POSTGRES}
    files = PYTHON | {"compose.yml": json.dumps({"services": services})}
    assert detect(files).services == {}
    assert list(detect(files | workflow("docker compose up -d db", "pytest")).services) == [
        "postgres"
    ]
    settings = '{"dockerComposeFile": "../compose.yml", "service": "app", // a comment\n}'
    found = detect(files | {".devcontainer/devcontainer.json": settings})
    assert list(found.services) == ["redis", "postgres"]
    assert found.services["redis"].env == {"CACHE": "redis://127.0.0.1:{port}/1"}


def test_a_subproject_keeps_its_variables_to_itself():
    step = {"run": "npm test", "working-directory": "./web", "env": {"TITLE": "a 'b'"}}
    found = detect(PYTHON | under("web", NODE) | workflow(step))
    assert found.variables == {}
    assert found.commands.test[1] == """cd web && export TITLE='a '"'"'b'"'"'' && npm test"""


@pytest.mark.parametrize(
    "files",
    [
        {WORKFLOW: "test: " + "[" * 100_000},
        {WORKFLOW: "on: push\njobs: {test: {steps: [1, [], {run: {}}], services: [], env: 1}}"},
        {".gitlab-ci.yml": "a: {extends: [a, a], script: [[[x]]], services: [[]]}"},
        {
            "Makefile": "A = xx\n"
            + "A = $(A)$(A)\n" * 99
            + "test: test\n\tmake test test; make test\n"
        },
        {"noxfile.py": "(" * 1000, "tox.ini": "\0[", ".devcontainer.json": "[" * 100_000},
    ],
)
def test_malformed_files_leave_the_default(files):
    assert detect(PYTHON | files).commands.test == [PYTEST]


def test_damaged_files_never_raise():
    generator = random.Random(1)
    for files in [*SOURCES.values()] * 40:
        path, text = generator.choice(list(files.items()))
        start = generator.randrange(len(text))
        insert = generator.choice(["", "'", '"', "[", "{", "$", "\n", ": ", " && ", "\0", "\\"])
        damaged = text[:start] + insert + text[start + generator.randrange(12) :]
        (test,) = detect(PYTHON | files | {path: damaged}).commands.test
        assert test.startswith("python3 ")


def test_no_reader_is_imported_for_a_project_without_such_files():
    script = (
        "import sys; from tests.workspace.ecosystems.surveys import *; detect(PACKAGE);"
        "print([name for name in sys.modules if name == 'yaml' or '.candidates' in name])"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"
