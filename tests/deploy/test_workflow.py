"""The GitHub Actions workflow's installation step, run by bash with its programs stood in for."""

import subprocess

import yaml

from tests.deploy.files import DEPLOY

RECORDER = '#!/bin/sh\necho "${0##*/} $*" >>"$CALLS"\n'


def test_the_workflow_leaves_the_system_packages_to_patchmesh_setup(tmp_path):
    (job,) = yaml.safe_load((DEPLOY / "github/patchmesh.yml").read_text())["jobs"].values()
    (step,) = [step for step in job["steps"] if "PACKAGE" in step.get("env", {})]
    for name in ("sudo", "pipx", "python", "patchmesh"):
        (tmp_path / name).write_text(RECORDER)
        (tmp_path / name).chmod(0o755)
    env = {"PATH": str(tmp_path), "CALLS": str(tmp_path / "calls"), "PACKAGE": "./package"}
    subprocess.run(["/bin/bash", "-e", "-c", step["run"]], env=env, check=True)

    *earlier, install, setup = (tmp_path / "calls").read_text().splitlines()
    assert install == f"pipx install --python {tmp_path}/python ./package"
    assert setup == "patchmesh setup"
    assert [call for call in earlier if "apt" in call] == []
