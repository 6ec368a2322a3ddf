"""The commands that prepare a machine: `setup` and `completion`."""

import asyncio
import os
import shlex
import shutil
import sys
import tempfile
from argparse import Action, Namespace
from pathlib import Path

import shtab

from patchmesh.cli.output import note, say, say_json
from patchmesh.cli.parser import build_parser
from patchmesh.local import apparmor
from patchmesh.local.programs import PACKAGES, find_program
from patchmesh_domain.errors import PatchmeshError


async def setup(args: Namespace) -> None:
    """Install the missing programs with apt or Homebrew, and let bubblewrap create namespaces."""
    missing = _missing()
    for command in _commands(missing) if missing else []:
        await _run(command)
    if left := _missing():
        raise PatchmeshError(f"install these, then run `patchmesh setup` again: {', '.join(left)}")
    if {"nats-server", "redis-server"} & set(missing) and shutil.which("systemctl"):
        note("patchmesh starts its own servers. You can disable any that the packages enabled.")
    programs = {name: find_program(name) for name in PACKAGES}
    if bwrap := programs.get("bwrap"):
        await allow_user_namespaces(Path(os.path.realpath(bwrap)))
    say_json(programs) if args.json else say(f"Installed: {', '.join(programs)}.")


async def allow_user_namespaces(bwrap: Path, root: Path = Path("/")) -> None:
    """Install an AppArmor profile for bwrap if the system needs one. `root` is the system's `/`."""
    parser = find_program("apparmor_parser")
    if not parser or not apparmor.lacks_profile(str(bwrap), root):
        return
    restricted = "AppArmor restricts user namespaces here, and the sandbox needs one."
    if not bwrap.is_relative_to("/usr"):
        # A profile for a file that users can replace would lift the restriction for any program.
        note(f"{restricted} Put the system's bubblewrap before {bwrap} on your PATH, and repeat.")
        return
    target, text = root / apparmor.FOLDER / apparmor.NAME, apparmor.profile(str(bwrap))
    note(f"{restricted} Installing {target}, which lets every user's bwrap create them:\n{text}")
    sudo = [] if os.geteuid() == 0 else ["sudo"]
    with tempfile.NamedTemporaryFile("w", prefix=f"{apparmor.NAME}-") as draft:
        draft.write(text)
        draft.flush()
        # Load it before installing it, so that a bad profile is not left to fail at every boot.
        load = [*sudo, parser, "--replace", "--skip-cache", draft.name]
        install = [*sudo, "install", "-m", "644", draft.name, str(target)]
        if not (shutil.which(load[0]) and await _run(load) and await _run(install)):
            raise PatchmeshError(
                f"the AppArmor profile was not installed; as root, save it as {target} and run "
                f"`apparmor_parser --replace {target}`"
            )


async def _run(command: list[str]) -> bool:
    """Print a command, run it, and return whether it succeeded."""
    hint = " (sudo may ask for your password)" if command[0] == "sudo" else ""
    note(f"Running{hint}: {shlex.join(command)}")
    process = await asyncio.create_subprocess_exec(*command, stdout=sys.stderr)
    return await process.wait() == 0


def _missing() -> list[str]:
    return [package for name, package in PACKAGES.items() if not find_program(name)]


def _commands(packages: list[str]) -> list[list[str]]:
    """Return the commands that install the packages, or none if no package manager is usable."""
    if shutil.which("apt-get") and (os.geteuid() == 0 or shutil.which("sudo")):
        apt = [*([] if os.geteuid() == 0 else ["sudo"]), "apt-get", "-qq"]
        return [[*apt, "update"], [*apt, "install", "-y", "--no-install-recommends", *packages]]
    if shutil.which("brew"):
        return [["brew", "install", *(p.replace("redis-server", "redis") for p in packages)]]
    return []


async def completion(args: Namespace) -> None:
    say(shtab.complete(build_parser(on_argument=_complete_folders), args.shell))


def _complete_folders(argument: Action) -> None:
    if argument.metavar in ("DIR", "PATH", "PATH|URL"):
        vars(argument)["complete"] = shtab.DIRECTORY
