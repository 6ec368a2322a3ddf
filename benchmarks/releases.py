"""Measures how many published Python releases run their tests with no settings and no model.

    python -m benchmarks.releases FOLDER [NAME==VERSION ...]

Each source distribution is unpacked into a git repository in FOLDER, and tried as `doctor` would,
without the linters. If that is not all green, the suite is also run by hand, with no sandbox and no
repository. The release then counts only if as many tests pass in the sandbox.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path

import uvloop

from benchmarks.rig import git
from patchmesh.submission.repo_location import locate
from patchmesh.submission.requests import make_request
from patchmesh_agents.executor.environment_trial import Attempt, Trial
from patchmesh_agents.executor.prepare import read_project
from patchmesh_domain.settings.schema import OperatorSettings
from patchmesh_domain.settings.submission import Submission
from patchmesh_workspace.workspace import Workspace

# For each release, what its own instructions install for the tests, and pytest's arguments.
RELEASES = {
    "attrs==25.3.0": ("-e .[tests]", ""),
    "blinker==1.9.0": ("-e . -r requirements/tests.txt", ""),
    "colorama==0.4.6": ("-e .", ""),
    "flask==3.1.1": ("-e . --group tests", ""),
    "h11==0.16.0": ("-e .", ""),
    "humanize==4.12.3": ("-e .[tests]", ""),
    "idna==3.10": ("-e .", ""),
    "jinja2==3.1.6": ("-e . -r requirements/tests.txt", ""),
    "marshmallow==4.0.0": ("-e .[tests]", ""),
    "pathspec==0.12.1": ("-e .", ""),
    "platformdirs==4.3.8": ("-e .[test]", ""),
    "pluggy==1.6.0": ("-e .[testing]", ""),
    "pyjwt==2.10.1": ("-e .[tests,crypto]", ""),
    "python-dateutil==2.9.0.post0": ("-e . -r requirements-dev.txt", ""),
    "python-dotenv==1.1.0": ("-e . -r requirements.txt", ""),
    "six==1.17.0": ("-e .", ""),
    "sqlparse==0.5.3": ("-e .", ""),
    "tabulate==0.9.0": ("-e .[widechars]", ""),
    "toolz==1.0.0": ("-e .", ""),
    "typing-extensions==4.14.0": ("-e .", "src"),
}
_SECONDS = 300


def unpack(archive: Path, target: Path) -> None:
    """Unpack a tar archive that has one top folder, which becomes `target`."""
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch, tarfile.open(archive) as tar:
        tar.extractall(scratch, filter="data")
        (top,) = Path(scratch).iterdir()
        top.rename(target)


def fetch_sdist(release: str, target: Path) -> None:
    """Download a release's source distribution with pip, and unpack it as `target`."""
    with tempfile.TemporaryDirectory() as scratch:
        options = ["-q", "--no-deps", "--no-binary", release.partition("==")[0], "-d", scratch]
        subprocess.run(["python3", "-m", "pip", "download", *options, release], check=True)
        (archive,) = Path(scratch).iterdir()
        unpack(archive, target)


def _repository(folder: Path, release: str) -> Path:
    repo = folder / release.replace("==", "-")
    if not repo.exists():
        fetch_sdist(release, repo)
        for command in (["init", "-q", "-b", "main"], ["add", "-A"], ["commit", "-qm", release]):
            git(repo, *command)
    return repo


async def _try(workspace: Workspace, repo: Path) -> Attempt:
    location = await locate(str(repo), os.environ)
    request = await make_request(Submission("examine"), location)
    project = await read_project(workspace, request, OperatorSettings(), location.secrets)
    return await Trial(workspace, location.secrets, _SECONDS).run(project)


def _by_hand(repo: Path, release: str) -> tuple[int, str]:
    """Return how many tests pass in a new virtual environment, and pytest's last line."""
    install, arguments = RELEASES.get(release, ("-e .", ""))
    script = f"""set -ef; python3 -m venv ../venv; . ../venv/bin/activate
        pip install -qU pip; pip install -q pytest {install}
        python -m pytest --continue-on-collection-errors {arguments}"""
    with tempfile.TemporaryDirectory() as scratch:
        copy = shutil.copytree(repo, Path(scratch, "copy"), ignore=shutil.ignore_patterns(".git"))
        done = subprocess.run(["bash", "-c", script], cwd=copy, capture_output=True, text=True)
    last = (done.stdout or done.stderr).strip().rpartition("\n")[2].strip("= ")
    passed = re.search(r"(\d+) passed", last)
    return int(passed[1]) if passed else 0, last


async def _measure(workspace: Workspace, folder: Path, release: str) -> bool:
    repo, started = _repository(folder, release), time.monotonic()
    attempt = await _try(workspace, repo)
    seconds, runs = time.monotonic() - started, attempt.runs.values()
    passed, failed = (sum(len(run.having(s)) for run in runs) for s in ("passed", "failed"))
    output = "\n".join(f"$ {check.command}\n{run.output}" for check, run in attempt.runs.items())
    (folder / f"{repo.name}.log").write_text(output or attempt.tried.problem)
    is_good, by_hand = attempt.tried.known is not None, ""
    if not is_good or any(run.exit_code for run in runs):
        expected, by_hand = _by_hand(repo, release)
        is_good = is_good and 0 < expected <= passed
    cells = (release, "yes" if is_good else "NO", passed, failed, f"{seconds:.0f}", by_hand)
    print("|", " | ".join(map(str, cells)), "|", flush=True)
    return is_good


async def main(folder: Path, releases: list[str]) -> None:
    print("| Release | As green as by hand | Passed | Failed | Seconds | By hand |")
    print("|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as home:
        os.environ["PATCHMESH_HOME"] = home
        async with Workspace(Path(home)) as workspace:
            results = [await _measure(workspace, folder, release) for release in releases]
    print(f"\n{sum(results)} of {len(results)}. The output of each run is in {folder}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("releases", nargs="*", default=list(RELEASES))
    given = parser.parse_args()
    given.folder.mkdir(parents=True, exist_ok=True)
    # Otherwise a project would borrow the packages of patchmesh's own virtual environment.
    ours = str(Path(sys.executable).parent)
    os.environ["PATH"] = ":".join(p for p in os.environ["PATH"].split(":") if p != ours)
    os.environ.pop("VIRTUAL_ENV", None)
    uvloop.run(main(given.folder.resolve(), given.releases))
