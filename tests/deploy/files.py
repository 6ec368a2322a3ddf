"""The deployment's files, and the programs that read them. `make checkers` installs those."""

import json
import os
import shutil
import subprocess

import pytest

from patchmesh.cli.parser import build_parser
from patchmesh.local.protocol import ORCHESTRATOR
from tests.support import ROOT

DEPLOY = ROOT / "deploy"


def program(name):
    return shutil.which(name) or pytest.skip(f"{name} is not installed")


def run(name, *args, **more):
    done = subprocess.run([program(name), *args], capture_output=True, text=True, **more)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def roles_of(arguments):
    """As the real parser reads a container's command."""
    given = build_parser().parse_args(arguments)
    return {"worker": getattr(given, "roles", ()), "orchestrator": [ORCHESTRATOR]}.get(
        given.command, []
    )


class Clone:
    """What an operator has, before `make secrets`."""

    def __init__(self, path):
        self.path = path
        shutil.copytree(DEPLOY, path / "deploy")
        for name in ("Makefile", "docker-compose.yml"):
            shutil.copy(ROOT / name, path)
        self.env = path / ".env"

    def make_secrets(self, **more):
        run("make", "secrets", cwd=self.path)
        with self.env.open("a") as file:
            file.writelines(f"{name}={value}\n" for name, value in more.items())

    def secret(self, name):
        return self.env.read_text().rpartition(f"\n{name}=")[2].partition("\n")[0]

    def services(self):
        bare = {"PATH": os.environ["PATH"], "HOME": str(self.path)}
        text = run("docker-compose", "config", "--format", "json", cwd=self.path, env=bare)
        return json.loads(text.replace("$$", "$"))["services"]
