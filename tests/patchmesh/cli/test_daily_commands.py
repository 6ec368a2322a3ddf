"""The commands of daily use, as a user runs them."""

import json
import shutil
import subprocess

import pytest

from tests.patchmesh.cli.test_review import CHECK
from tests.support import SLUG, TASK, Cli


async def test_dirty_apply_and_review(team, repo):
    names = ("PATCHMESH_NATS_URL", "PATCHMESH_REDIS_URL")
    cli = Cli(repo.path, dict(zip(names, team.urls, strict=True)))
    repo.write({"draft": "x", ".env": "SECRET=1"})
    done = await cli("run", TASK, "--dirty", "--check", CHECK)
    assert "(main, with your uncommitted work)" in done.stderr
    assert "hidden from git: .env" in done.stderr

    repo.write({"slug.py": SLUG.replace("a-z", "A-Z")})
    done = await cli("apply", "last", "--json")
    assert (done.returncode, json.loads(done.stdout)["conflicts"]) == (1, ["slug.py"])
    repo.write({"slug.py": SLUG})
    assert (await cli.json("apply", "last"))["files"] == ["slug.py"]

    done = await cli("review", *repo.branches(), "--check", CHECK)
    assert done.returncode == 0, done.stderr
    assert f"  No regression: no failure in `{CHECK}`" in done.stdout
    assert (await cli("review", "main")).returncode == 5


ASKING = {
    "bash": "COMP_WORDS=(patchmesh run --dir); COMP_CWORD=2; _shtab_patchmesh; echo $COMPREPLY",
    "fish": "complete -C 'patchmesh run --dir'",
    "zsh": "print -l $_shtab_patchmesh_run_options",
}


@pytest.mark.parametrize("shell", ASKING)
async def test_each_shell_learns_the_options(tmp_path, shell):
    if not shutil.which(shell):
        pytest.skip(f"{shell} is not installed")
    (tmp_path / "script").write_text((await Cli(tmp_path)("completion", shell)).stdout)
    argv = [shell, "-c", f"source ./script; {ASKING[shell]}"]
    assert b"--dirty" in subprocess.run(argv, cwd=tmp_path, capture_output=True).stdout
