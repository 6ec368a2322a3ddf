"""Choosing, among the toolchains on this machine, those that a project's pins ask for.

Versions are read from paths and files, because starting a program would delay every task.
"""

import operator
import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from patchmesh_domain.task.project import Pin

Version = tuple[int, ...]

DEFAULT_RUST = "default"  # the pin of a toolchain file that names no channel


class _Toolchain(NamedTuple):
    name: str
    program: str
    installations: Sequence[str]  # globs, in the home folder unless they are absolute
    precision: int  # how many parts of a version must match if the exact one is not installed


def _managed(*names: str) -> list[str]:
    return [f"{root}/installs/{n}/*" for root in (".asdf", ".local/share/mise") for n in names]


_TOOLCHAINS = {
    "python": _Toolchain(
        "Python",
        "python3",
        [
            ".pyenv/versions/*",
            ".local/share/uv/python/cpython-*",
            *_managed("python"),
            "/usr",
            "/usr/local",
        ],
        2,
    ),
    "node": _Toolchain(
        "Node.js",
        "node",
        [
            *(".nvm/versions/node/*", ".nodenv/versions/*", ".volta/tools/image/node/*"),
            *(".local/share/fnm/node-versions/*/installation", *_managed("node", "nodejs")),
        ],
        1,
    ),
    "go": _Toolchain("Go", "go", ["sdk/go*", *_managed("go"), "/usr/local/go", "/usr/lib/go-*"], 3),
    "java": _Toolchain(
        "Java",
        "java",
        [
            *(".sdkman/candidates/java/*", *_managed("java"), "/usr/lib/jvm/*"),
            "/Library/Java/JavaVirtualMachines/*/Contents/Home",
        ],
        1,
    ),
}
_COMPARISON = re.compile(r"(~=|[<>=!]=|[<>=~^]|) *+v?(\d{1,9}(?:\.\d{1,9}){0,2})[\w.*]*+")
_OPERATORS = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "!=": operator.ne,
}


class Choice(NamedTuple):
    variables: dict[str, str]  # the toolchain variables, changed to select what was chosen
    notices: list[str]


def choose_toolchains(pins: Sequence[Pin], variables: Mapping[str, str], home: Path) -> Choice:
    """Keep each toolchain that satisfies its pins, or else select an installed one that does."""
    choice = Choice(dict(variables), [])
    for language in dict.fromkeys(pin.language for pin in pins):
        own = [pin for pin in pins if pin.language == language]
        if language == "rust":
            _choose_rust(own[0], choice, home)
        elif language != "python" or variables.keys().isdisjoint(("VIRTUAL_ENV", "CONDA_PREFIX")):
            _choose(_TOOLCHAINS[language], own, choice, home)
    return choice


def satisfies(version: Version, wanted: str) -> bool:
    """Return whether a version is in a range, as Python's or npm's manifests write one."""
    alternatives = re.sub(r"([\w.]++) - ", r">=\1 <=", wanted).split("||")
    return any(
        all(_compare(version, sign, _parse(bound)) for sign, bound in _COMPARISON.findall(each))
        for each in alternatives
    )


def _compare(version: Version, sign: str, bound: Version) -> bool:
    if sign in ("^", "~", "~="):
        fixed = {"^": 1, "~": 2, "~=": len(bound) - 1}[sign]
        return version[:fixed] == bound[:fixed] and _compare(version, ">=", bound)
    shared = min(len(version), len(bound))
    return bool(_OPERATORS.get(sign, operator.eq)(version[:shared], bound[:shared]))


def _parse(text: str) -> Version:
    return tuple(int(part[:9]) for part in re.findall(r"\d+", text)[:3])


def _choose(toolchain: _Toolchain, pins: Sequence[Pin], choice: Choice, home: Path) -> None:
    variables = choice.variables
    is_java = toolchain.program == "java"
    jdk = is_java and variables.get("JAVA_HOME")  # Maven and Gradle prefer it to the PATH
    program = shutil.which(toolchain.program, path=f"{jdk}/bin" if jdk else variables.get("PATH"))
    # pyenv's shim reads the project's pin itself, and fails if that version is not installed.
    is_shim = bool(program and "/.pyenv/shims/" in program)
    current = _pyenv_version(variables, home) if is_shim else _version_of(program)
    if program and not (current or is_shim):
        return  # another version manager's shim, which is left to follow the pin
    rereads = is_shim and pins[0].source.endswith(".python-version")
    if current and not rereads and all(satisfies(current, pin.version) for pin in pins):
        return
    installed = dict(_installed(toolchain, home))

    def rank(version: Version) -> tuple[object, ...]:
        near = [satisfies(version, _loosened(pin.version, toolchain.precision)) for pin in pins]
        # Of the versions that fit, the oldest that is newer than the default has the most wheels.
        is_newer = version >= current
        exact = satisfies(version, pins[0].version)
        return (
            near[::-1],
            exact,
            version == current,
            is_newer,
            [-n if is_newer else n for n in version],
        )

    best = max([*installed, *filter(None, [current])], key=rank, default=())
    unmet = [
        p for p in pins if not (best and satisfies(best, _loosened(p.version, toolchain.precision)))
    ]
    if unmet:
        choice.notices.append(_missing(toolchain.name, unmet[-1], ".".join(map(str, best))))
    if best in installed and (best != current or rereads):
        folder = installed[best]
        if folder.parent.parent.name == ".pyenv" and is_shim:
            variables["PYENV_VERSION"] = folder.name
        else:
            variables["PATH"] = f"{folder}/bin:{variables.get('PATH', '')}"
            variables.pop("GOROOT" if toolchain.program == "go" else "", None)
            variables |= {"JAVA_HOME": str(folder)} if is_java else {}


def _loosened(wanted: str, precision: int) -> str:
    """Return a range as it is, and an exact version without the parts that seldom matter."""
    return ".".join(wanted.split(".")[:precision]) if re.fullmatch(r"[\d.]+", wanted) else wanted


def _installed(toolchain: _Toolchain, home: Path) -> Iterator[tuple[Version, Path]]:
    """Yield the installations, the preferred ones last."""
    for pattern in reversed(toolchain.installations):
        with suppress(OSError):
            root = Path("/") if pattern.startswith("/") else home
            for folder in sorted(root.glob(pattern.lstrip("/")), reverse=True):
                is_own = not (folder.is_symlink() or (folder / "pyvenv.cfg").exists())
                if is_own and (version := _version_of(folder / "bin" / toolchain.program)):
                    yield version, folder


def _version_of(program: Path | str | None) -> Version:
    """Return the version of an installed program, or () if its files do not show it."""
    if not (program and os.access(program, os.X_OK)):
        return ()
    real = Path(program).resolve()
    prefix = real.parent.parent
    if named := re.fullmatch(r"python(3\.\d+)", real.name):
        full = re.search(rf"{re.escape(named[1])}\.\d+", prefix.name)
        return _parse(full[0] if full else named[1])
    if real.name == "go":
        return _parse(_read(prefix / "VERSION").partition("\n")[0])
    if real.name == "java":
        release = re.search(r'(?m)^JAVA_VERSION="(?:1\.)?([\d.]+)', _read(prefix / "release"))
        return _parse(release[1] if release else "")
    if real.name == "node":
        header = _read(prefix / "include/node/node_version.h")
        parts = re.findall(r"#define NODE_(?:MAJOR|MINOR|PATCH)_VERSION (\d+)", header)
        return _parse(".".join(parts))
    return ()


def _pyenv_version(variables: Mapping[str, str], home: Path) -> Version:
    """Return the version that pyenv selects outside of any project."""
    selected = variables.get("PYENV_VERSION") or _read(home / ".pyenv/version")
    name = next(iter(selected.replace(":", " ").split()), "system")
    if name == "system":
        return _version_of(shutil.which("python3", path="/usr/local/bin:/usr/bin"))
    return _version_of(home / ".pyenv/versions" / name / "bin/python3") or _parse(name)


def _choose_rust(pin: Pin, choice: Choice, home: Path) -> None:
    """Name the toolchain, or rustup would try to download what the pin's file lists.

    It cannot do so in the sandbox, and it fails even for a component that the tests do not need.
    """
    rustup = Path(choice.variables.get("RUSTUP_HOME") or home / ".rustup")
    names = sorted(path.name for path in rustup.glob("toolchains/*"))
    if not names or "RUSTUP_TOOLCHAIN" in choice.variables:
        return
    exact = [n for n in names if re.fullmatch(rf"{re.escape(pin.version)}(-(?!\d).*)?", n)]
    channel = ".".join(pin.version.split(".")[:2]).partition("-")[0]
    near = [name for name in names if re.match(rf"{re.escape(channel)}[.-]", name)]
    default = re.findall(r'default_toolchain = "([\w.-]+)"', _read(rustup / "settings.toml"))
    chosen = choice.variables["RUSTUP_TOOLCHAIN"] = (exact or near or default or names)[-1]
    if not (exact or pin.version == DEFAULT_RUST or (near and channel[0].isdigit())):
        choice.notices.append(_missing("Rust", pin, chosen))


def _missing(name: str, pin: Pin, used: str) -> str:
    instead = f", so {used} is used" if used else ""
    return (
        f"{pin.source} asks for {name} {pin.version}, which was not found on this machine{instead}"
    )


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""
