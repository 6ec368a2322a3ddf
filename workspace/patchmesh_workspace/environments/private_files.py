"""Finding files that may hold the user's secrets in borrowed folders and toolchains.

The sandbox sees a replacement for each: an empty file, or a standard script where one is needed.
"""

import asyncio
import os
import re
import shlex
import stat
import time
from collections.abc import Iterator
from contextlib import suppress
from glob import glob
from pathlib import Path

from patchmesh_workspace.ecosystems.catalog import collect
from patchmesh_workspace.system.processes import call

Replacements = dict[str, bytes]  # content by path relative to a folder, with symlinks resolved

# In addition to each ecosystem's `credential_files`. A toolchain can hold a million files, so only
# these paths below its top are examined. A borrowed folder is also searched for the plain names.
_CREDENTIAL_FILES = (".env", ".env.*", ".envrc", ".netrc", "bin/.env", "./vars")
# Where conda, pyenv, asdf and mise keep the environments that they manage.
_INNER_ENVIRONMENTS = ("envs/*", "versions/*", "versions/*/envs/*", "installs/*/*")
_ACTIVATION = re.compile(r"(pre|post)?(de)?activate(_this)?(\..*|~)?", re.IGNORECASE)
_VENV_OWN_FILES = ("pyvenv.cfg", "CACHEDIR.TAG", ".gitignore")
_SETS_VARIABLES = re.compile(rb"\benviron|putenv")
_SHALLOW_CACHE_SECONDS = 2
_DEEP_CACHE_SECONDS = 60

_ACTIVATE = """\
deactivate() {{
  PATH=$_OLD_VIRTUAL_PATH
  unset VIRTUAL_ENV _OLD_VIRTUAL_PATH
  unset -f deactivate
}}
_OLD_VIRTUAL_PATH=$PATH
export VIRTUAL_ENV={venv}
export PATH="$VIRTUAL_ENV/bin:$PATH"
"""
_ACTIVATE_THIS = """\
import os, site, sys

venv = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
os.environ["VIRTUAL_ENV"] = venv
os.environ["PATH"] = os.path.join(venv, "bin") + os.pathsep + os.environ.get("PATH", "")
known = list(sys.path)
site.addsitedir(os.path.join(venv, "lib", "python%d.%d" % sys.version_info[:2], "site-packages"))
sys.path.sort(key=known.__contains__)
sys.prefix = venv
"""
_SCRIPTS = {
    "activate": _ACTIVATE,
    "activate.fish": 'set -gx VIRTUAL_ENV {venv}\nset -gx PATH "$VIRTUAL_ENV/bin" $PATH\n',
    "activate.csh": 'setenv VIRTUAL_ENV {venv}\nsetenv PATH "$VIRTUAL_ENV/bin:$PATH"\n',
    "activate_this.py": _ACTIVATE_THIS,
}


class PrivateFiles:
    """Finds the files to replace. Results are cached briefly, for steps that start together."""

    def __init__(self) -> None:
        self._shallow: dict[tuple[Path, Path], tuple[float, Replacements]] = {}
        self._deep: dict[Path, tuple[float, list[str]]] = {}
        self._searching = asyncio.Lock()

    def in_toolchain(self, folder: Path, seen_as: Path | None = None) -> Replacements:
        """Return replacements for the well-known paths. `seen_as` is the folder's sandbox path."""
        key, now = (folder, seen_as or folder), time.monotonic()
        if key not in self._shallow or self._shallow[key][0] < now:
            self._shallow = {k: result for k, result in self._shallow.items() if result[0] >= now}
            self._shallow[key] = now + _SHALLOW_CACHE_SECONDS, _search(*key)
        return _existing(folder, self._shallow[key][1])

    async def in_borrowed(self, folder: Path, seen_as: Path) -> Replacements:
        """Return replacements for the well-known paths, and for credential files at any depth."""
        async with self._searching:
            now = time.monotonic()
            self._deep = {path: result for path, result in self._deep.items() if result[0] >= now}
            if folder not in self._deep:
                self._deep[folder] = now + _DEEP_CACHE_SECONDS, await _secret_files(folder)
            deep = _existing(folder, dict.fromkeys(self._deep[folder][1], b""))
        return deep | self.in_toolchain(folder, seen_as)


def _credential_files() -> list[str]:
    return [*_CREDENTIAL_FILES, *collect(lambda e: e.credential_files)]


async def _secret_files(folder: Path) -> list[str]:
    names = [name for name in _credential_files() if "/" not in name]
    tests = [word for name in names for word in ("-o", "-name", name)][1:]
    result = await call("find", folder, "-type", "f", "(", *tests, ")", "-print0")
    return [os.path.relpath(path, folder) for path in os.fsdecode(result.output).split("\0")[:-1]]


def _existing(folder: Path, result: Replacements) -> Replacements:
    """Return the replacements whose paths are regular files that are not empty."""
    kept = {}
    for name, content in result.items():
        with suppress(OSError):
            status = os.stat(f"{folder}/{name}")
            if stat.S_ISREG(status.st_mode) and status.st_size:
                kept[name] = content
    return kept


def _search(folder: Path, seen_as: Path) -> Replacements:
    """Return replacements for a folder and for the environments that are managed inside it."""
    if not folder.is_dir():
        return {}
    result: Replacements = {}
    real = folder.resolve()
    inner = [name for pattern in _INNER_ENVIRONMENTS for name in glob(pattern, root_dir=folder)]
    for name in ("", *inner):
        for path, content in _in_environment(folder / name, seen_as / name):
            # A symlink's target outside the folder is not visible in the sandbox anyway.
            if (target := Path(os.path.realpath(path))).is_relative_to(real):
                result[str(target.relative_to(real))] = content
    return result


def _in_environment(root: Path, seen_as: Path) -> Iterator[tuple[Path, bytes]]:
    for pattern in _credential_files():
        empty = b"<settings/>" if pattern.endswith("settings.xml") else b""  # Maven must parse it
        yield from ((root / name, empty) for name in glob(pattern, root_dir=root))
    if not os.path.isfile(root / "pyvenv.cfg"):
        return
    # In a virtual environment, a file that is neither a program nor a standard file was probably
    # added by the user to be sourced, and may export secrets.
    for path in root.glob("*"):
        if path.name not in _VENV_OWN_FILES:
            yield path, b""
    for path in root.glob("bin/*"):
        if _ACTIVATION.fullmatch(path.name) or not os.access(path, os.X_OK):
            script = _SCRIPTS.get(path.name, "").format(venv=shlex.quote(str(seen_as)))
            yield path, os.fsencode(script)
    for packages in root.glob("lib/python*/site-packages"):
        yield from _startup_hooks(packages)


def _startup_hooks(packages: Path) -> Iterator[tuple[Path, bytes]]:
    """Yield replacements for Python startup files that set variables and belong to no package."""
    for name in os.listdir(packages):
        if name.endswith(".pth") or name in ("sitecustomize.py", "usercustomize.py"):
            with suppress(OSError):
                lines = (packages / name).read_bytes().splitlines(keepends=True)
                kept = [line for line in lines if not _is_setting(line, name)]
                if kept != lines and not _is_installed(packages, name):
                    yield packages / name, b"".join(kept) if name.endswith(".pth") else b""


def _is_setting(line: bytes, name: str) -> bool:
    is_code = name.endswith(".py") or line.startswith(b"import")
    return is_code and bool(_SETS_VARIABLES.search(line))


def _is_installed(packages: Path, name: str) -> bool:
    row = b"\n" + os.fsencode(name) + b","
    return any(row in b"\n" + path.read_bytes() for path in packages.glob("*.dist-info/RECORD"))
