"""Build output that is kept from a run on the base, with real compilers."""

import asyncio
import shutil

import pytest
from msgspec.structs import replace

from patchmesh_domain.settings.schema import Grants
from patchmesh_domain.team.scopes import Scope
from patchmesh_workspace.checkouts import build_caches
from patchmesh_workspace.checkouts.layout import Isolation
from patchmesh_workspace.ecosystems import catalog
from patchmesh_workspace.ecosystems.record import BuildCache, Ecosystem
from tests.workspace.sandbox.overlays import needs_overlays

ECOSYSTEM = Ecosystem(
    build_caches=[BuildCache("Makefile", "out"), BuildCache("Makefile", "~/.kept")]
)
MAKEFILE = "out/%: %.txt\n\t@mkdir -p out; cp $< $@; echo made $*\n"
MAKE = "make -s out/a out/b && cat out/a out/b"


@pytest.fixture(autouse=True)
def project_with_a_makefile(monkeypatch, repo):
    monkeypatch.setitem(catalog.TABLE, __name__, [])
    monkeypatch.setattr(build_caches, "_MIN_RUN_NANOSECONDS", 0)
    repo.commit({"Makefile": MAKEFILE, "a.txt": "a1\n", "b.txt": "b1\n"})


async def run(workspace, project, commit, command=MAKE, timeout=120):
    """Run a command and offer its output for keeping. Returns the lines that it printed."""
    await workspace.mirror(project.repo, commit)
    async with workspace.checkout(project, commit) as checkout:
        done = await checkout.run(command, timeout)
        await checkout.save_build_caches()
    return done.text.splitlines()


@pytest.mark.parametrize("overlays", [pytest.param(True, marks=needs_overlays), False])
async def test_only_what_differs_is_built_again(workspace, repo, overlays):
    if not overlays:
        workspace._isolation = Isolation("bubblewrap")
    project = repo.project()
    await run(workspace, project, project.base, f"{MAKE}; mkdir ~/.kept; echo kept >~/.kept/file")
    change = repo.commit({"a.txt": "a2\n"})
    assert await run(workspace, project, change) == ["made a", "a2", "b1"]
    await run(workspace, project, change, "echo forged | tee out/b ~/.kept/file")
    assert await run(workspace, project, project.base, f"{MAKE} ~/.kept/*") == ["a1", "b1", "kept"]
    async with workspace.checkout(project, change) as checkout:
        await checkout.run_or_raise(f"{MAKE} && rm -r out && {MAKE}")
        assert (await checkout.changes.collect(), checkout.changes.left_out) == ([], [])


async def test_a_file_that_is_as_in_an_older_template_is_still_newer_than_the_cache(
    workspace, repo
):
    await run(workspace, repo.project(), repo.head, "true")
    repo.commit({"a.txt": "a2\n", "b.txt": "b2\n"})
    project = repo.project()
    await run(workspace, project, project.base)
    assert await run(workspace, project, repo.commit({"a.txt": "a1\n"})) == ["made a", "a1", "b2"]


async def test_output_that_a_later_base_did_not_rebuild_stays_out_of_date(workspace, repo):
    await run(workspace, repo.project(), repo.head)
    repo.commit({"a.txt": "a2\n", "b.txt": "b2\n"})
    await run(workspace, repo.project(), repo.head, "make out/a")
    assert await run(workspace, repo.project(), repo.head) == ["made b", "a2", "b2"]


async def test_output_from_a_file_that_the_checks_rewrote_is_built_again(workspace, repo):
    await run(workspace, repo.project(), repo.head, f"echo other >a.txt; {MAKE}")
    assert await run(workspace, repo.project(), repo.head) == ["made a", "a1", "b1"]


async def test_two_runs_on_the_base_are_merged(workspace, repo):
    project = repo.project()
    async with (
        workspace.checkout(project, repo.head) as tests,
        workspace.checkout(project, repo.head) as linters,
    ):
        await tests.run_or_raise("make out/a")
        await linters.run_or_raise("make out/b")
        await asyncio.gather(tests.save_build_caches(), linters.save_build_caches())
    assert await run(workspace, project, repo.head) == ["a1", "b1"]


async def test_nothing_is_kept_from_agents_work_or_with_secrets_or_after_a_kill(workspace, repo):
    first = repo.head
    repo.commit({"notes": ""})
    project, grants = repo.project(), Grants(variables=("KEY",))
    workspace.trust(project.repo).grant(grants)
    await run(workspace, replace(project, first_base=first), repo.head)
    await run(
        workspace, replace(project, settings=replace(project.settings, grants=grants)), repo.head
    )
    await run(workspace, project, repo.head, f"{MAKE}; sleep 60", timeout=0.3)
    assert "made a" in await run(workspace, project, repo.head)


async def test_a_cache_is_not_for_other_branches_settings_scopes_or_deletions(workspace, repo):
    older = repo.project()
    repo.commit({"secret": ""})
    project = repo.project()
    await run(workspace, project, repo.head)
    exists = "test -e out && echo kept"
    assert await run(workspace, project, repo.head, exists) == ["kept"]
    assert await run(workspace, older, repo.commit({"more": ""}), exists) == []
    other_settings = replace(project.settings, env={"CFLAGS": "-O3"})
    for other in (
        replace(project, settings=other_settings),
        replace(project, scope=Scope("qa", "PRD.md")),
    ):
        assert await run(workspace, other, project.base, exists) == []
    repo.git("rm", "b.txt")
    assert await run(workspace, project, repo.commit({}), exists) == []


async def test_caches_are_verified_bounded_and_pruned(workspace, repo, home):
    for number in range(6):
        await run(workspace, repo.project(), repo.head, f"{MAKE}; touch out/{number}")
    kept = list(home.glob("work/repos/*/builds/*"))
    assert len(kept) == 4
    mirror = await workspace.mirror(str(repo.path), repo.head)
    for path in kept:
        (path / "tree/out/a").write_text("")
        mirror.schedule.expire(path)
    assert await run(workspace, repo.project(), repo.head) == ["made a", "made b", "a1", "b1"]
    await workspace.prune(-1)
    assert not list(home.glob("work/repos/*/builds/*"))


@pytest.mark.skipif(not shutil.which("cargo"), reason="needs Cargo")
async def test_cargo_compiles_only_the_changed_crate(workspace, repo):
    files = {"Cargo.toml": '[workspace]\nmembers = ["one", "two"]\nresolver = "2"\n'}
    for name in ("one", "two"):
        files[f"{name}/Cargo.toml"] = f'[package]\nname = "{name}"\nedition = "2021"\n'
        files[f"{name}/src/lib.rs"] = "pub const N: u8 = 1;\n"
    repo.commit(files)
    project = repo.project()
    await run(workspace, project, project.base, "cargo build")
    change = repo.commit({"two/src/lib.rs": "pub const N: u8 = 2;\n"})
    lines = await run(workspace, project, change, "cargo build")
    assert [line.split()[1] for line in lines if "Compiling" in line] == ["two"]


@pytest.mark.slow  # the first run compiles Go's standard library
@pytest.mark.skipif(not shutil.which("go"), reason="needs Go")
async def test_go_keeps_what_it_compiled_but_runs_the_tests_again(workspace, repo):
    test = 'package demo\nimport "testing"\nfunc TestIt(t *testing.T) {}\n'
    repo.commit({"go.mod": "module demo\ngo 1.18\n", "demo_test.go": test})
    await run(workspace, repo.project(), repo.head, "go test ./...", timeout=600)
    output = "\n".join(await run(workspace, repo.project(), repo.head, "go test -x ./..."))
    assert "ok  \tdemo" in output
    assert "(cached)" not in output
    assert "/compile " not in output
