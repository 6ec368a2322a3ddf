"""Runs `pip install` with the given arguments, without the packages that cannot be built here.

Projects often list a driver, such as mysqlclient, that needs a system library and that few of their
tests use. This script runs in the sandbox, under the project's own Python.

pip has no option to skip a package. So each one is recorded as installed until pip has finished,
which works wherever it is required: in a file, an extra, a group or another package.
"""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

_MAX_OMITTED = 5
_STEP = re.compile(r"^(?=Collecting |Obtaining |Processing |Building wheels )", re.M)
_SOURCE_ARCHIVE = re.compile(
    r"^(?:Processing|  Downloading|  Using cached) (?:.*/)?"
    r"([\w.-]+?)-(\d[\w.!+]*)\.(?:tar\.gz|zip)",
    re.M,
)
_BUILD_FAILED = re.compile(
    r"^  (Getting requirements|Preparing metadata).* finished with status 'error'", re.M
)


def canonical(name: str) -> str:
    return re.sub(r"[-_.]+", "_", name).lower()


def unbuildable(output: str) -> dict[str, str]:
    """Return the versions, by name, of the downloaded packages whose build failed."""
    failed = set(map(canonical, re.findall(r"Failed building wheel for (\S+)", output)))
    return {
        canonical(name): version
        for step in _STEP.split(output)
        for name, version in _SOURCE_ARCHIVE.findall(step)[:1]
        if canonical(name) in failed or _BUILD_FAILED.search(step)
    }


def record_as_installed(name: str, version: str) -> Path:
    folder = Path(sysconfig.get_path("purelib"), f"{name}-{version}.dist-info")
    folder.mkdir()
    (folder / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
    return folder


def install(arguments: list[str]) -> int:
    command = [sys.executable, "-m", "pip", "install", "--progress-bar=off", *arguments]
    records: dict[str, Path] = {}
    reasons = ""
    while True:
        done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        output = done.stdout.decode(errors="replace")
        new = {name: v for name, v in unbuildable(output).items() if name not in records}
        if not (done.returncode and new) or len(records) + len(new) > _MAX_OMITTED:
            break
        records.update({name: record_as_installed(name, v) for name, v in new.items()})
        error = output.partition("[end of output]")[0].strip().splitlines()[-4:]
        reasons += f"{', '.join(new)} could not be built, and is not installed:\n"
        reasons += "".join(f"  {line.strip()[:300]}\n" for line in error)
    for folder in records.values():
        shutil.rmtree(folder, ignore_errors=True)
    if not done.returncode:
        with Path(os.environ["PATCHMESH_TOOLS"], "omitted").open("a", encoding="utf-8") as file:
            file.write(reasons)
    elif records:  # otherwise the `pip install` before this script has shown the same error
        print(reasons + output[-1500:])
    return done.returncode


if __name__ == "__main__":
    sys.exit(install(sys.argv[1:]))
