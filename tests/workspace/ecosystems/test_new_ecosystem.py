"""An ecosystem is added with one record and one row of the table."""

import subprocess
import sys

import pytest
from msgspec.structs import replace

from patchmesh_domain.task.project import Check
from patchmesh_workspace.checks.definitions import touched_definitions
from patchmesh_workspace.checks.running import run_checks
from patchmesh_workspace.ecosystems import catalog
from patchmesh_workspace.ecosystems.manifests import dependencies_differ
from patchmesh_workspace.ecosystems.projects.survey import read_survey
from patchmesh_workspace.ecosystems.record import Commands, Ecosystem, PackageManager
from patchmesh_workspace.ecosystems.runners.results import lazy_parser
from patchmesh_workspace.ecosystems.toolchains import toolchain_variables

INSTALL = 'mkdir "$BREW_STORE"; echo "$(cat Brewlist) from $BREW_INDEX" >"$BREW_STORE/installed"'
RUNNER = """\
cat "$BREW_STORE/installed"; echo "offline=$BREW_OFFLINE"
mkdir -p kettle; cp recorded/brew-1.xml kettle/brew-2.xml
exit 1
"""
REPORT = """<testsuite>
<testcase classname="Pot" name="fills"/>
<testcase classname="Pot" name="boils"><failure message="no such leaf: mint"/></testcase>
<testcase classname="Pot" name="pours"><skipped/></testcase>
</testsuite>"""
PROJECT = {"Brewlist": "sencha", "run.sh": RUNNER, "recorded/brew-1.xml": REPORT}


def read_registry(settings):
    settings.export("BREW_INDEX", [settings.register(settings.environment["BREW_INDEX"])])


ECOSYSTEM = Ecosystem(
    package_managers=[
        PackageManager(
            "brew",
            lambda files: "sencha" in files.text("Brewlist"),
            lambda files: Commands(setup=[INSTALL], test=["sh run.sh"]),
        )
    ],
    detection_files=["Brewlist"],
    manifests="Brewlist",
    build_output="kettle",
    offline_variables={"BREW_OFFLINE": "yes"},
    tool_folders={"BREW_STORE": "brew"},
    registry_readers={"brew": read_registry},
    test_files=r"[^/]*\.taste",
    report_files=["*/brew-*.xml"],
    parsers=[lazy_parser("junit")],
    missing_dependency="no such leaf",
)


@pytest.fixture(autouse=True)
def registered(monkeypatch, repo):
    monkeypatch.setitem(catalog.TABLE, __name__, ["BREW_HOME"])
    repo.commit(PROJECT)


async def test_it_is_detected_and_set_up_and_its_tests_are_read(workspace, repo):
    mirror = await workspace.mirror(str(repo.path), repo.head)
    survey = await read_survey(mirror, repo.head)
    assert survey.names == ["brew"]
    project = repo.project().with_installed_dependencies()
    project = replace(project, checks=(*map(Check, survey.commands.test), Check("true")))
    user = {"BREW_INDEX": "https://ada:s3cret@pkgs.example.com/tea"}

    async with workspace.checkout(project, repo.head, user) as checkout:
        await checkout.run_or_raise("mkdir kettle; cp recorded/brew-1.xml kettle/brew-stale.xml")
        run, next_run = await run_checks(checkout, project.checks, 60)
        await checkout.run_or_raise("touch kettle/steam")
        assert await checkout.changes.collect() == []

    assert run.output.splitlines() == ["sencha from https://pkgs.example.com/tea", "offline=yes"]
    assert run.tests == {"Pot::fills": "passed", "Pot::boils": "failed", "Pot::pours": "skipped"}
    assert run.missing_dependency == ("Pot::boils",)
    assert next_run.tests is None


async def test_its_manifests_and_test_files_are_recognized(workspace, repo):
    project = repo.project()
    commit = repo.commit({"Brewlist": "sencha mint", "pot.taste": ""})
    mirror = await workspace.mirror(str(repo.path), commit)
    assert await dependencies_differ(mirror, project.base, commit)
    assert (await touched_definitions(mirror, project, commit)).tests == ["pot.taste"]


def test_its_toolchain_variables_are_passed_on():
    assert toolchain_variables({"BREW_HOME": "/pot", "BREW_TOKEN": "x"}) == {"BREW_HOME": "/pot"}


def test_submitting_a_task_imports_no_record():
    script = (
        "import sys; from patchmesh_workspace.ecosystems.toolchains import toolchain_variables; "
        "toolchain_variables({}); print(*sorted(m for m in sys.modules if '.ecosystems.' in m))"
    )
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert [module.rpartition(".")[2] for module in loaded] == ["catalog", "toolchains"]
