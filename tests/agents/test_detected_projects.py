"""Whole tasks with no settings, on projects in subfolders and on those that declare their needs."""

import json
import shutil

import pytest

from patchmesh_domain.task.evidence import Evidence, Waivers
from patchmesh_domain.task.evidence_text import describe_evidence
from tests.agents.evidence.stories import install_nothing, outcome
from tests.support import write

needs_npm = pytest.mark.skipif(not shutil.which("npm"), reason="npm is not installed")
ADD = 'require("node:test")("add", () => require("assert").equal(require("./add").add(1, 2), 3));\n'
FRONTEND = {
    "frontend/package.json": json.dumps({"scripts": {"test": "node --test"}}),
    "frontend/add.js": "exports.add = (a, b) => a + b;\n",
    "frontend/add.test.js": ADD,
}
BREAK_FRONTEND = write("frontend/add.js", "exports.add = (a, b) => a - b;\n")
TWICE = "from twice import twice\n\n\ndef test_two():\n    assert twice(2) == 4\n"
BACKEND = {
    "backend/requirements.txt": "",
    "backend/twice.py": "def twice(n):\n    return n + 2\n",
    "backend/test_twice.py": TWICE,
}
FIX_BACKEND = (
    write("backend/twice.py", "def twice(n):\n    return n * 2\n"),
    write("backend/test_twice.py", TWICE + "\n\ndef test_three():\n    assert twice(3) == 6\n"),
)
RIGHT, WRONG = "def add(a, b):\n    return a + b\n", "def add(a, b):\n    return a - b\n"
UNITTEST = """\
import unittest, app
class T(unittest.TestCase):
    def test_a(self):
        self.assertEqual(app.add(1, 2), 3)
"""


def only(repo, files):
    repo.git("rm", "-r", ".")
    repo.commit(files)


@needs_npm
async def test_a_change_that_breaks_a_subproject_is_refused(team):
    only(team.repo, BACKEND | FRONTEND)
    install_nothing(team.repo)
    assert "`cd frontend && npm test` failed" in await outcome(team, BREAK_FRONTEND, check=None)


@needs_npm
async def test_only_the_affected_project_is_checked_and_the_others_are_named(team):
    unusable = {"cli/package.json": '{"scripts": {"test": "not-installed"}}', "cli/a.test.js": ""}
    only(team.repo, BACKEND | FRONTEND | unusable)
    install_nothing(team.repo)
    report = await outcome(team, *FIX_BACKEND, check=None)
    assert report.status == "passed"
    assert [each.check.command for each in report.checks] == ["cd backend && python3 -m pytest"]
    assert report.proof.shown_by == ("backend/test_twice.py::test_three",)
    last = describe_evidence(Evidence("", report.checks, report.proof), Waivers())[-1]
    assert last.text.endswith("does not affect were not checked: cli, frontend")


async def test_unittest_cases_in_a_tests_module(team):
    only(team.repo, {"requirements.txt": "", "app.py": RIGHT, "tests.py": UNITTEST})
    install_nothing(team.repo)
    edits = write("app.py", WRONG), write("test_x.py", "def test_x():\n    pass\n")
    assert "tests.py::T::test_a" in await outcome(team, *edits, check=None)


async def test_tests_get_the_variables_of_the_workflow(team):
    steps = [{"run": "pytest", "env": {"FACTOR": "2"}}]
    workflow = json.dumps({"on": "push", "jobs": {"test": {"steps": steps}}})
    test = "import os\nfrom app import add\n\ndef test_a():\n"
    test += "    assert add(1, 1) == int(os.environ['FACTOR'])\n"
    files = {"app.py": WRONG, "test_app.py": test, ".github/workflows/ci.yml": workflow}
    only(team.repo, files | {"pyproject.toml": "[project]\nrequires-python = '>=3.99'"})
    install_nothing(team.repo)
    report = await outcome(team, write("app.py", RIGHT), check=None)
    assert (report.status, report.checks[0].fixed) == ("passed", ("test_app.py::test_a",))
    assert "pyproject.toml asks for Python >=3.99, which was not found" in str(report)


DJANGO_TEST = """\
from django.test import TestCase
from django.contrib.contenttypes.models import ContentType
from django.templatetags.static import static
import app
class T(TestCase):
    def test_a(self):
        ContentType.objects.count(), static("s.css")
        self.assertEqual(app.add(1, 2), 3)
"""
SETTINGS = """\
SECRET_KEY = "x"
INSTALLED_APPS = ["django.contrib.contenttypes", "django.contrib.staticfiles"]
DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3"}}
STATIC_URL, STATIC_ROOT, STATICFILES_DIRS = "/s/", "staticfiles", ["static"]
"""
STORAGE = "django.contrib.staticfiles.storage.ManifestStaticFilesStorage"
DJANGO = {"requirements.txt": "Django", "static/s.css": "a{}", "app.py": WRONG}
INSTALLED = {
    "the command is in tox.ini": DJANGO
    | {
        "tox.ini": "[testenv]\ncommands = python -m django test --settings=tests.settings",
        "tests/__init__.py": "",
        "tests/settings.py": SETTINGS,
        "tests/test_app.py": DJANGO_TEST,
    },
    "static files must be collected": DJANGO
    | {
        "manage.py": "import os\nfrom django.core import management\n"
        "os.environ['DJANGO_SETTINGS_MODULE'] = 'settings'\n"
        "management.execute_from_command_line()\n",
        "settings.py": f"{SETTINGS}STORAGES = {{'staticfiles': {{'BACKEND': '{STORAGE}'}}}}\n",
        "test_app.py": DJANGO_TEST,
    },
    "each subproject has its own requirements": {
        "backend/requirements.txt": "inflection",
        "backend/app.py": WRONG,
        "backend/tests/test_app.py": f"import inflection\n{UNITTEST}",
        "another/requirements.txt": "",
        "another/test_a.py": "def test_a():\n    pass\n",
    },
}


@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.parametrize("name", INSTALLED)
async def test_a_project_that_needs_an_install(team, name):
    only(team.repo, INSTALLED[name])
    source = next(path for path in INSTALLED[name] if path.rpartition("/")[2] == "app.py")
    report = await outcome(team, write(source, RIGHT), check=None)
    assert report.status == "passed"
    assert report.proof.shown_by[0].endswith("test_app.py::T::test_a")
