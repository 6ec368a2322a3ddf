"""`patchmesh setup` on a stand-in for Ubuntu's /proc and /etc. No profile is ever loaded."""

import os
import subprocess
from pathlib import Path

import pytest

from patchmesh.cli.commands.setup import allow_user_namespaces
from patchmesh.local import apparmor
from patchmesh.local.programs import find_program
from patchmesh_domain.errors import PatchmeshError

BWRAP = Path("/usr/bin/bwrap")
RESTRICTION = "proc/sys/kernel/apparmor_restrict_unprivileged_userns"
INSTALLED = "etc/apparmor.d/patchmesh-bwrap"


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


@pytest.fixture
def ubuntu(tmp_path, monkeypatch):
    parser = f'#!/bin/sh\necho loading >&2; cat "$3" >>{tmp_path}/loaded\n'
    write(tmp_path, {RESTRICTION: "1\n", "etc/apparmor.d/abi/4.0": ""})
    write(tmp_path, {"bin/sudo": '#!/bin/sh\nexec "$@"\n', "bin/apparmor_parser": parser})
    for program in (tmp_path / "bin").iterdir():
        program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    return tmp_path


async def test_it_says_so_and_then_installs_the_profile_once(ubuntu, capfd):
    for _ in range(2):
        await allow_user_namespaces(BWRAP, ubuntu)
    said = capfd.readouterr().err
    assert said.index(f"Installing {ubuntu / INSTALLED}") < said.index("loading")
    assert (ubuntu / INSTALLED).read_text() == (ubuntu / "loaded").read_text()
    assert '"/usr/bin/bwrap" flags=(unconfined) {\n  userns,' in (ubuntu / INSTALLED).read_text()


@pytest.mark.parametrize(
    "files",
    [
        {RESTRICTION: "0\n"},
        {"etc/apparmor.d/bwrap-userns-restrict": "profile bwrap /usr/bin/bwrap flags=(x) {\n}\n"},
    ],
)
async def test_a_machine_that_needs_none_is_left_alone(ubuntu, files):
    write(ubuntu, files)
    await allow_user_namespaces(BWRAP, ubuntu)
    assert not (ubuntu / "loaded").exists()


async def test_a_bubblewrap_that_the_user_can_replace_gets_none(ubuntu, capfd):
    await allow_user_namespaces(ubuntu / "bin/bwrap", ubuntu)
    assert "the system's bubblewrap" in capfd.readouterr().err
    assert not (ubuntu / "loaded").exists()


async def test_a_profile_that_does_not_load_is_not_installed(ubuntu):
    write(ubuntu, {"bin/apparmor_parser": "#!/bin/sh\nexit 1\n"})
    with pytest.raises(PatchmeshError, match="as root, save it as"):
        await allow_user_namespaces(BWRAP, ubuntu)
    assert not (ubuntu / INSTALLED).exists()


def test_the_profile_compiles():
    parser = find_program("apparmor_parser")
    if not parser or not os.path.exists("/etc/apparmor.d/abi/4.0"):
        pytest.skip("needs AppArmor 4")
    argv = [parser, "--skip-kernel-load", "--skip-cache"]
    subprocess.run(argv, input=apparmor.profile(str(BWRAP)), text=True, check=True)
