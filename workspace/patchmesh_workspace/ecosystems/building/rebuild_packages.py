"""Builds the packages that were installed from folders into the running Python environment.

This script runs in the sandbox, under the project's own Python. With the argument `prepare` it has
the network: it makes each package editable, and stores what its build needs beside the script.
"""

from __future__ import annotations

import json
import os
import subprocess
import sys
import sysconfig
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

_ASK_BACKEND = """\
import functools, importlib, json, sys
module, _, attributes = sys.argv[1].partition(":")
sys.path[:0] = sys.argv[2:]
backend = importlib.import_module(module)
backend = functools.reduce(getattr, filter(None, attributes.split(".")), backend)
print("\\n" + json.dumps(getattr(backend, "get_requires_for_build_editable", list)()))
"""


def _local_packages() -> list[tuple[Path, bool]]:
    """Return each package's source folder, and whether it is installed as editable."""
    packages = Path(sysconfig.get_path("purelib"))
    # An old pip installs with `setup.py develop`, whose link file has the path in two lines.
    links = [Path(*path.read_text().splitlines()) for path in sorted(packages.glob("*.egg-link"))]
    found = sorted(packages.glob("*.dist-info/direct_url.json"))
    origins = [json.loads(path.read_bytes()) for path in found]
    return [(path.resolve(), True) for path in links] + [
        (Path(unquote(urlsplit(origin["url"]).path)), bool(origin["dir_info"].get("editable")))
        for origin in origins
        if "dir_info" in origin
    ]


def _install(*arguments: str | Path, env: dict[str, str] | None = None) -> None:
    pip = [sys.executable, "-m", "pip", "install", "--use-pep517"]
    uv = ["uv", "pip", "install", "--python", sys.executable]
    if code := subprocess.call([*(pip if find_spec("pip") else uv), "-q", *arguments], env=env):
        sys.exit(code)


def _build_system(folder: Path) -> dict[str, Any]:
    for name in ("tomllib", "tomli", "pip._vendor.tomli"):
        with suppress(ImportError, FileNotFoundError):
            text = (folder / "pyproject.toml").read_text(encoding="utf-8")
            return dict(import_module(name).loads(text).get("build-system", {}))
    return {}


def _prepare(folder: Path, editable: bool, tools: Path, env: dict[str, str]) -> None:
    if not editable:
        _install("--no-deps", "-e", folder)
        leftovers = ["build/lib*", "build/bdist.*", "build/temp.*", "build/scripts-*"]
        subprocess.call(["git", "clean", "-fdxq", "--", *leftovers], cwd=folder)
        subprocess.call(["find", "build", "-depth", "-type", "d", "-empty", "-delete"], cwd=folder)
    system = _build_system(folder)
    _install("--target", tools, *system.get("requires", ["setuptools", "wheel"]))
    backend = system.get("build-backend", "setuptools.build_meta:__legacy__")
    ask = [sys.executable, "-c", _ASK_BACKEND, backend, *system.get("backend-path", [])]
    if more := json.loads(subprocess.check_output(ask, cwd=folder, env=env).splitlines()[-1]):
        _install("--target", f"{tools}-more", *more)


def main() -> None:
    for number, (folder, editable) in enumerate(_local_packages()):
        tools = Path(__file__).with_name(f"build-{Path(sys.prefix).name}-{number}")
        path = f"{tools}/bin:{tools}-more/bin:{os.environ['PATH']}"
        env = {**os.environ, "PYTHONPATH": f"{tools}:{tools}-more", "PATH": path}
        if sys.argv[1:] == ["prepare"]:
            _prepare(folder, editable, tools, env)
        else:
            offline = ("--no-deps", "--no-index", "--no-build-isolation", "--force-reinstall")
            _install(*offline, "-e", folder, env=env)


if __name__ == "__main__":
    main()
