"""The parts of a machine, outside the system's own folders, that a project's tools need."""

import os
import shutil
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

VARIABLES = (
    "PATH",
    "CARGO_HOME",
    "CONDA_PREFIX",
    "GOPATH",
    "GOROOT",
    "JAVA_HOME",
    "PYENV_VERSION",
    "RUSTUP_HOME",
    "RUSTUP_TOOLCHAIN",
    "VIRTUAL_ENV",
)
_PROGRAMS = [
    "bash",
    "git",
    "rg",
    "make",
    "cmake",
    "ninja",
    "cc",
    "gcc",
    "g++",
    "python",
    "python3",
    "pytest",
    "uv",
    "poetry",
    "tox",
    "ruff",
    "mypy",
    "node",
    "npm",
    "npx",
    "pnpm",
    "yarn",
    "corepack",
    "bun",
    "deno",
    "go",
    "cargo",
    "rustc",
    "java",
    "mvn",
    "ruby",
    "php",
    "pg_ctl",
    "psql",
]
# A version manager's programs are shims, which need the manager's whole folder.
_MANAGERS = (".pyenv", ".rbenv", ".nodenv", ".asdf", ".volta", ".linuxbrew", "mise", "nix")
# A folder with one of these in it is an installation, and holds nothing else.
_SIGNS = ("pyvenv.cfg", "conda-meta", "lib/python*/os.py", "lib/node_modules", "pkg/tool", "jmods")
_FRESH_SECONDS = 2
_SYSTEM = (Path("/usr"), Path("/bin"), Path("/sbin"), Path("/lib"), Path("/etc"))


def toolchain_variables(env: Mapping[str, str]) -> dict[str, str]:
    return {name: env[name] for name in VARIABLES if env.get(name) and env[name].isprintable()}


class Toolchains:
    """Steps that start together share one search of the machine."""

    def __init__(self) -> None:
        self._last: tuple[object, float, list[Path]] = (None, 0, [])

    def find(self, variables: Mapping[str, str], venvs: list[Path]) -> list[Path]:
        known, expiry, roots = self._last
        if known != (variables, venvs) or time.monotonic() > expiry:
            roots = _outermost(_search(variables, venvs))
            self._last = (variables, venvs), time.monotonic() + _FRESH_SECONDS, roots
        return roots

    def interpreters(self, variables: Mapping[str, str]) -> list[str]:
        found = (shutil.which(name, path=variables.get("PATH")) for name in ("python3", "node"))
        chosen = variables.get("PYENV_VERSION", "")
        return [chosen, *(os.path.realpath(program) for program in found if program)]


def installation_of(name: str, variables: Mapping[str, str]) -> list[Path]:
    """What one program on the PATH needs, which is quicker to find than every toolchain."""
    program = shutil.which(name, path=variables.get("PATH"))
    needed = _needed_by(Path(program).absolute(), Path.home()) if program else ()
    return _outermost(_mountable(set(needed)))


def _outermost(found: set[Path]) -> list[Path]:
    return [path for path in found if found.isdisjoint(path.parents)]


def _search(variables: Mapping[str, str], venvs: list[Path]) -> set[Path]:
    home = Path.home()
    cargo = Path(variables.get("CARGO_HOME") or home / ".cargo")
    go = Path(variables.get("GOPATH", "").partition(":")[0] or home / "go")
    found = {
        # Not all of ~/.cargo, which also holds registry tokens.
        *(cargo / "bin", cargo / "registry", cargo / "git"),
        Path(variables.get("RUSTUP_HOME") or home / ".rustup"),
        go / "pkg/mod",
        home / ".cache/node/corepack",
        *home.glob(".local/lib/python*"),
    }
    on_path = (shutil.which(name, path=variables.get("PATH")) for name in _PROGRAMS)
    programs = [Path(program).absolute() for program in on_path if program]
    for program in programs + [venv / "bin/python" for venv in venvs]:
        found.update(_needed_by(program, home))
    return _mountable(found)


def _mountable(found: set[Path]) -> set[Path]:
    home = Path.home()
    found |= {path.resolve() for path in found}
    return {
        path
        for path in found
        if path.exists() and not home.is_relative_to(path) and not _is_system(path)
    }


def _needed_by(program: Path, home: Path, hops: int = 0) -> Iterator[Path]:
    if hops > 10 or not os.access(program, os.X_OK):
        return
    if not _is_system(program):
        root = _installation(program, home)
        yield root
        if (root / "pyvenv.cfg").is_file() and (base := _base_interpreter(root)):
            yield from _needed_by(base, home, hops + 1)
    if program.is_symlink():
        target = os.path.normpath(program.parent.resolve() / program.readlink())
        yield from _needed_by(Path(target), home, hops + 1)


def _installation(program: Path, home: Path) -> Path:
    for parent in program.parents:
        if parent.name in _MANAGERS and (parent / "shims").is_dir():
            return parent
        if parent.name in _MANAGERS and ((parent / "bin").is_dir() or parent == Path("/nix")):
            return parent
        if parent.parent.name == "node_modules":
            return parent
    prefix = program.parent.parent
    if prefix not in (home, home / ".local") and any(any(prefix.glob(sign)) for sign in _SIGNS):
        return prefix
    return program


def _base_interpreter(venv: Path) -> Path | None:
    for row in (venv / "pyvenv.cfg").read_text(errors="replace").splitlines():
        key, _, value = row.partition("=")
        if key.strip() == "home":
            return Path(value.strip()) / "python3"
    return None


def _is_system(path: Path) -> bool:
    return any(path.is_relative_to(system) for system in _SYSTEM)
