"""The script through which `make test` installs the tests' programs, with apt stood in for."""

import shutil
import subprocess

import pytest

from tests.deploy.files import ROOT

APT_CACHE_WITHOUT_CHROMIUM = '[ "$2" = chromium ] || echo "$2 | 1.0"'


@pytest.fixture
def install(tmp_path):
    """Runs the script as an ordinary user who has only the given programs. Returns its output."""

    def install(programs):
        for name in ("bash", "grep", "xargs", "echo"):
            (tmp_path / name).symlink_to(shutil.which(name))
        for name, script in {"id": "echo 1000", **programs}.items():
            (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
            (tmp_path / name).chmod(0o755)
        script, env = ROOT / "tests/install-programs.sh", {"PATH": str(tmp_path)}
        done = subprocess.run([script], env=env, capture_output=True, text=True, check=True)
        return done.stderr.splitlines()

    return install


def test_each_sudo_is_announced_and_an_unavailable_package_is_left_out(install):
    names = ("curl", "fish", "git-lfs", "initdb", "openssl", "prometheus", "ps")
    present = dict.fromkeys((*names, "bundle", "rake", "rspec", "composer", "phpunit"), "")
    apt = {"apt-get": "", "apt-cache": APT_CACHE_WITHOUT_CHROMIUM, "sudo": 'echo "ran $*" >&2'}
    announcement = "Running (sudo may ask for your password): sudo"
    assert install(present | apt)[:4] == [
        f"{announcement} apt-get -qq update",
        "ran apt-get -qq update",
        f"{announcement} apt-get -qq install -y --no-install-recommends zsh",
        "ran apt-get -qq install -y --no-install-recommends zsh",
    ]


@pytest.mark.parametrize(
    "programs",
    [{}, {"apt-get": ""}, {"apt-get": "", "sudo": "exit 1"}],
    ids=["no apt", "no sudo", "sudo refuses"],
)
def test_what_cannot_be_installed_is_named_and_is_no_error(install, programs):
    assert "the tests that need them are skipped: chromium curl" in install(programs)[-1]
