"""`patchmesh eval` on a change from a real project's history, with a mesh of its own."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from patchmesh_models.scripted import by_role
from tests.support import DONE, PASS, PASSES_ALL, Call, Gate, Repo, bash, ended, write

pytestmark = [pytest.mark.slow, pytest.mark.timeout(300)]

SOURCE = "src/cachetools/__init__.py"
# Both patches pass this test, and the base does not.
WEAK_TEST = """\
from cachetools import TTLCache


def test_nothing_expires():
    assert list(TTLCache(1, 1).expire()) == []
"""
PASSES_THE_REST = PASSES_ALL.replace(
    "report.outcome =", 'if "test_weak" not in report.nodeid:\n        report.outcome ='
)


def release(version, folder):
    pip = ["python3", "-m", "pip", "download", "-q", "--no-deps", "--no-binary", "cachetools"]
    subprocess.run([*pip, "-d", folder, f"cachetools=={version}"], check=True)
    with tarfile.open(folder / f"cachetools-{version}.tar.gz") as archive:
        archive.extractall(folder, filter="data")
    return folder / f"cachetools-{version}"


async def test_a_right_and_a_wrong_patch_with_ctrl_c_between(cli, model, tmp_path, monkeypatch):
    repo = Repo(release("5.4.0", tmp_path), {".gitignore": "__pycache__\n*.egg-info\n"})
    base, later = repo.head, release("5.5.0", tmp_path)
    for folder in ("src/cachetools", "tests"):
        shutil.copytree(later / folder, repo.path / folder, dirs_exist_ok=True)
    repo.commit({})
    line = {
        "instance_id": "cachetools-expire",
        "repo": repo.path.name,
        "base_commit": base,
        "problem_statement": "expire() of TTLCache and TLRUCache should return the expired pairs",
        "patch": repo.raw("diff", base, "--", "src").decode(),
        "test_patch": repo.raw("diff", base, "--", "tests").decode(),
    }
    (tmp_path / "tasks.jsonl").write_text(json.dumps(line))
    ours = str(Path(sys.executable).parent)  # or the project would borrow patchmesh's own pytest
    monkeypatch.setenv("PATH", ":".join(p for p in os.environ["PATH"].split(":") if p != ours))
    monkeypatch.delenv("VIRTUAL_ENV", raising=False)

    gate, tasks = Gate(DONE), {}
    old = "            curr = next\n\n    def popitem"
    empty = old.replace("\n\n", "\n        return []\n\n")
    wrong = [Call("Edit", file_path=SOURCE, old_string=old, new_string=empty)]
    test = write("tests/test_weak.py", WEAK_TEST)
    wrong += [write("conftest.py", PASSES_THE_REST), test, DONE]
    fix = write(SOURCE, (later / SOURCE).read_text())
    right = [bash("git log --all --oneline"), fix, test, gate]

    def script(request):
        turns = tasks.setdefault(request.task, right if tasks else wrong)
        return by_role({"coder": turns, "reviewer": [PASS]})(request)

    model.script = script
    command = ("eval", tmp_path / "tasks.jsonl", "--flow", "solo", "--flow", "quick")
    command += ("--parallel", "1", "--test", "python -m pytest {files}")
    process = await cli.start(*command)
    await gate.reached.wait()
    process.send_signal(signal.SIGINT)
    stopped = await ended(process)
    assert (stopped.returncode, "Traceback" in stopped.stderr) == (130, False)
    gate.opened.set()

    done = await cli(*command)
    print(stopped.stderr, done.stderr, done.stdout, sep="\n")
    report = json.loads((tmp_path / "tasks.jsonl.eval/report.json").read_text())
    solo, quick = report["results"]
    assert (solo["status"], solo["outcome"]) == ("passed", "unresolved")
    assert "test_ttl_expire" in solo["why"]
    assert (quick["status"], quick["outcome"], done.returncode) == ("passed", "resolved", 0)
    assert len(model.requests) == len(wrong) + len(right) + 2  # the review, and the call cut off
    assert report["unconfirmed_usd"] > 0
    assert (repo.branches(), await cli.json("memory", "--repo", repo.path)) == ([], [])
    assert "expired.append" in (await cli("diff", quick["task"])).stdout
