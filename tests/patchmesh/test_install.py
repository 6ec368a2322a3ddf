"""patchmesh works away from its checkout, on the Pythons that its metadata admits."""

import os
import re
import shutil
import subprocess
import sys
import tomllib
from importlib.metadata import distributions

import httpx2
import pytest
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from patchmesh_models.scripted import Call, by_role
from tests.support import DONE, FIX, PASS, ROOT, SLUG_TESTS, TASK, Cli, Repo, write

NEWEST_PYTHON = ROOT / ".tools/newest-python/bin/python"
METADATA = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
LISTED_PYTHONS = re.findall(r"Python :: (3\.\d+)", " ".join(METADATA["classifiers"]))
TESTS_WITH_DIGITS = (
    SLUG_TESTS + '\n\ndef test_digits():\n    assert slugify("Top 10") == "top-10"\n'
)


def uv(*args):
    """With no C compiler, which a user need not have."""
    subprocess.run(["uv", "--quiet", *args], check=True, env={**os.environ, "CC": "false"})


def install(folder, source, python, *options):
    """Installs a copy of this checkout into a new venv, and returns its `patchmesh` program."""
    copy = folder / "source"
    for name in Repo(ROOT).git("ls-files", "-co", "--exclude-standard").splitlines():
        if (ROOT / name).exists():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name)
    Repo(copy, {})
    if source == "wheel":
        uv("build", "--out-dir", folder / "dist", copy)  # by way of the source distribution
        (wanted,) = (folder / "dist").glob("*.whl")
    else:
        wanted = f"git+file://{copy}"
    uv("venv", "--python", python, folder / "venv")
    uv("pip", "install", "--python", folder / "venv", *options, wanted)
    shutil.rmtree(copy)
    return folder / "venv/bin/patchmesh"


def test_the_metadata_admits_only_the_pythons_that_it_lists():
    admitted = SpecifierSet(METADATA["requires-python"])
    assert list(admitted.filter(f"3.{minor}" for minor in range(100))) == LISTED_PYTHONS


@pytest.mark.parametrize("source", ["wheel", pytest.param("git", marks=pytest.mark.slow)])
async def test_the_demo_passes_when_installed(tmp_path, source):
    program = install(tmp_path, source, sys.executable, "-c", ROOT / "constraints.txt")
    done = await Cli(tmp_path, program=program).json("demo")
    assert done["status"] == "passed"


@pytest.mark.wheel
@pytest.mark.timeout(600)
async def test_the_newest_python_with_the_newest_dependencies(tmp_path, cli, repo, model):
    show_version = "import sys; print('%d.%d' % sys.version_info[:2], end='')"
    version = subprocess.check_output([NEWEST_PYTHON, "-c", show_version], text=True)
    assert version in LISTED_PYTHONS, f"Python {version} is out: test it, then list it"
    cli.program = install(tmp_path, "wheel", NEWEST_PYTHON)
    await check_daily_commands(cli, repo, model)


@pytest.mark.wheel
@pytest.mark.timeout(600)
async def test_the_oldest_dependencies(tmp_path, cli, repo, model):
    if sys.version_info[:2] != (3, 11):
        pytest.skip("the oldest dependencies have no wheels for a newer Python than 3.11")
    # Named here too, since uv lowers only the versions of what it is given directly.
    oldest = ("--resolution", "lowest-direct", *METADATA["dependencies"])
    cli.program = install(tmp_path, "wheel", sys.executable, *oldest)
    await check_daily_commands(cli, repo, model)


async def check_daily_commands(cli, repo, model):
    """Runs a task on a mesh of its own, `doctor`, and then a task through the other SDK on `up`."""
    coder = [
        Call("Search", query="slugifying"),
        FIX,
        write("test_slug.py", TESTS_WITH_DIGITS),
        DONE,
    ]
    model.script = by_role({"coder": coder, "reviewer": [PASS]})
    first = await cli.json("run", TASK)
    assert first["status"] == "passed", first["detail"]
    assert b"[a-z0-9]+" in repo.show(first["branch"], "slug.py")
    assert "def slugify" in model.requests[1].results[0].text

    examined = await cli("doctor")
    assert examined.returncode == 0, examined.stdout + examined.stderr

    status = await cli.json("up", "--detach")
    async with httpx2.AsyncClient(trust_env=False) as client:
        assert "<title>patchmesh" in (await client.get(status["http_url"])).text
    second = await cli.json("run", TASK, env=model.env("anthropic") | {"PATCHMESH_MODEL": ""})
    assert second["status"] == "passed", second["detail"]
    listed = await cli.json("list")
    assert [task["id"] for task in listed] == [second["id"], first["id"]]


def test_every_pinned_package_installs_on_the_oldest_supported_python():
    pins = dict(re.findall(r"(?m)^([\w.-]+)==([^\s;]+)$", (ROOT / "constraints.txt").read_text()))
    installed = [d for d in distributions() if pins.get(canonicalize_name(d.name)) == d.version]
    required = {d.name: SpecifierSet(d.metadata.get("Requires-Python", "")) for d in installed}
    assert "nats-py" in required
    assert [name for name, versions in required.items() if "3.11.0" not in versions] == []
