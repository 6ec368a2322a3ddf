"""How each kind of project is set up and checked. Of one family, the first row that fits wins."""

import re
import shlex
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from patchmesh_workspace.ecosystems.manifests import RUNNERS_REQUIREMENTS, Manifests


class Commands(NamedTuple):
    """`$PATCHMESH_TOOLS` is a folder that is kept with the installed dependencies."""

    tool: Sequence[str] = ()  # gets the package manager, if the machine lacks it
    setup: Sequence[str] = ()
    lock: Sequence[str] = ()  # brings the lock file up to date with the manifests
    test: Sequence[str] = ()
    lint: Sequence[str] = ()  # linters and type checkers
    needs: str | None = None  # a folder without which there is nothing to borrow


class Ecosystem(NamedTuple):
    name: str
    family: str
    fits: Callable[[Manifests], object]
    commands: Callable[[Manifests], Commands]


_FOR_TESTING = ("test", "tests", "testing", "dev", "lint", "typing")
_PYTHON_TEST = re.compile(r"(.*/)?(test_[^/]*|[^/]*_test|conftest|tests)\.py|pytest\.ini")
_REQUIREMENTS = re.compile(
    r"((dev|tests?)[-_/])?requirements([-_/](base|common|dev|tests?|testing))?\.txt"
)
# Not a path, a URL or an option, and with none of tox's conditions or substitutions.
_PLAIN_REQUIREMENT = re.compile(r"\w[\w.-]* *(\[[\w, -]*\])? *([<>=!~;][^{}:]*)?")
_PNPM_FOR_LOCK = {"5": "7", "6": "8"}  # later releases refuse these formats
_BUILDS = re.compile(r"\b(build|compile|tsc|tsup|tshy|rollup|babel|unbuild)\b")
_TYPE_SCRIPTS = ("typecheck", "type-check", "check-types", "test:types", "types", "check")


def _uv(found: Manifests) -> Commands:
    chosen = [f"--extra {name}" for name in _extras(found)]
    chosen += [f"--group {name}" for name in _groups(found)]
    chosen += ["--all-packages"] * bool(found.table("pyproject.toml", "tool.uv.workspace"))
    setup = [" ".join(["uv sync --frozen", *chosen])]
    return _python(found, Commands(_from_pip("uv"), setup, ["uv lock"], needs=".venv"), "uv pip")


def _poetry(found: Manifests) -> Commands:
    extras = "".join(f" --extras {name}" for name in _extras(found))
    setup = [f"poetry install --no-interaction{extras}"]
    # Poetry 1 would upgrade everything without this option, which Poetry 2 no longer has.
    lock = ["poetry lock --no-update 2>/dev/null || poetry lock"] * found.has("poetry.lock")
    return _python(
        found, Commands(_from_pip("poetry"), setup, lock, needs=".venv"), "poetry run pip"
    )


def _pip(found: Manifests) -> Commands:
    wanted = [f"-r {path}" for path in found.tree.paths if _REQUIREMENTS.fullmatch(path)]
    wanted += [f"--group {name}" for name in _groups(found)]
    if found.has("setup.py") or found.value("pyproject.toml", "project"):
        extras = ",".join(_extras(found))
        wanted.append("-e " + shlex.quote(f".[{extras}]" if extras else "."))
    setup = ["python3 -m venv .venv"]
    setup += ["pip install -q 'pip>=25.1'"] * bool(_groups(found))
    setup += [" ".join(["pip install -q", *wanted])] * bool(wanted)
    for_tests = _runners_requirements(found)
    setup += [shlex.join(["pip", "install", "-q", *for_tests])] * bool(for_tests)
    return _python(found, Commands(setup=setup), "pip")


def _runners_requirements(found: Manifests) -> list[str]:
    rows = str(found.value("tox.ini", "testenv.deps") or "").splitlines()
    for key in RUNNERS_REQUIREMENTS:
        if isinstance(listed := found.value("pyproject.toml", key), list):
            rows += map(str, listed)
    wanted = []
    for row in (row.partition("#")[0].strip() for row in rows):
        path = row.removeprefix("-r").strip().removeprefix("{toxinidir}/")
        if row.startswith("-r") and path in found.tree:
            wanted += ["-r", path]
        elif _PLAIN_REQUIREMENT.fullmatch(row):
            wanted.append(row)
    return wanted


def _python(found: Manifests, commands: Commands, pip: str) -> Commands:
    lint = []
    if found.has("ruff.toml", ".ruff.toml") or found.table("pyproject.toml", "tool.ruff"):
        lint.append("ruff check --no-fix .")
    if mypy := found.table("pyproject.toml", "tool.mypy"):
        everything = "src" if found.tree.has_folder("src") else "."
        lint.append("mypy" if {"files", "packages"} & mypy.keys() else f"mypy {everything}")
    elif found.has("mypy.ini", ".mypy.ini"):
        lint.append("mypy .")
    test = ["python3 -m pytest"] * _has_python_tests(found)
    if found.has("manage.py") and not _uses_pytest(found):
        test = ["python3 manage.py test"]
    # Many projects leave these to pre-commit or tox, and list them nowhere.
    tools = ["pytest"] * _has_python_tests(found) + [command.split()[0] for command in lint]
    missing = [f"python3 -c 'import {tool}' 2>/dev/null || {pip} install {tool}" for tool in tools]
    return commands._replace(setup=[*commands.setup, *missing], test=test, lint=lint)


def _has_python_tests(found: Manifests) -> bool:
    return any(_PYTHON_TEST.fullmatch(p) for p in found.tree.paths if p.endswith((".py", ".ini")))


def _uses_pytest(found: Manifests) -> bool:
    mentioned = any("pytest" in found.text(name) for name in ("pyproject.toml", "setup.cfg"))
    return mentioned or found.has("pytest.ini", "conftest.py")


def _extras(found: Manifests) -> list[str]:
    tables = ("project.optional-dependencies", "tool.poetry.extras")
    listed = {name for table in tables for name in found.table("pyproject.toml", table)}
    older = found.text("setup.py") + found.text("setup.cfg")
    listed.update(
        re.findall(r"""(?m)(?:^|["'])(\w+)["']?\s*[:=]""", older.partition("extras_require")[2])
    )
    return [name for name in _FOR_TESTING if name in listed]


def _groups(found: Manifests) -> list[str]:
    return [
        name for name in _FOR_TESTING if name in found.table("pyproject.toml", "dependency-groups")
    ]


def _from_pip(tool: str) -> list[str]:
    return [
        f'{tool} --version || {{ python3 -m venv "$PATCHMESH_TOOLS/{tool}" && '
        f'"$PATCHMESH_TOOLS/{tool}/bin/pip" install -q {tool} && '
        f'ln -s ../{tool}/bin/{tool} "$PATCHMESH_TOOLS/bin/"; }}'
    ]


def _pnpm(found: Manifests) -> Commands:
    # Beside node_modules, the store shares its files with it.
    install = 'pnpm install --store-dir "$PATCHMESH_TOOLS/pnpm-store"'
    locked = found.has("pnpm-lock.yaml")
    lock_format = re.match(r"lockfileVersion: '?(\d+)", found.text("pnpm-lock.yaml"))
    commands = Commands(
        _from_npm(
            found, "pnpm", "10", only=_PNPM_FOR_LOCK.get(lock_format[1]) if lock_format else None
        ),
        [f"{install} {'--frozen-lockfile' if locked else '--no-lockfile'}"],
        [f"{install} --lockfile-only --no-frozen-lockfile"] * locked,
    )
    every = "pnpm -r --no-bail test" if found.has("pnpm-workspace.yaml") else None
    return _node(found, "pnpm", commands, every)


def _yarn(found: Manifests) -> Commands:
    classic = not found.has(".yarnrc.yml") and (_pinned(found, "yarn") or "1.").startswith("1.")
    if classic:
        tool = _from_npm(found, "yarn", "1")
        commands = Commands(tool, ["yarn install --frozen-lockfile"], ["yarn install"])
        every = "yarn workspaces run test"
    else:
        tool = _from_npm(found, "yarn", "4", package="@yarnpkg/cli-dist")
        lock = "yarn install --no-immutable --mode update-lockfile"
        commands = Commands(tool, ["yarn install --immutable"], [lock])
        every = "yarn workspaces foreach --all run test"
    return _node(found, "yarn", commands, every if _has_workspaces(found) else None)


def _npm(found: Manifests) -> Commands:
    if found.has("package-lock.json", "npm-shrinkwrap.json"):
        commands = Commands(setup=["npm ci"], lock=["npm install --package-lock-only"])
    else:
        commands = Commands(setup=["npm install --no-package-lock"])
    every = "npm test --workspaces --if-present" if _has_workspaces(found) else None
    return _node(found, "npm", commands, every)


def _node(found: Manifests, manager: str, commands: Commands, in_every: str | None) -> Commands:
    scripts = found.table("package.json", "scripts")
    has_test = "no test specified" not in str(scripts.get("test", "no test specified"))
    test = f"{manager} test" if has_test else in_every
    prepare, *testing = (str(scripts.get(name)) for name in ("prepare", "pretest", "test"))
    if test and _BUILDS.search(prepare) and not any(map(_BUILDS.search, testing)):
        # An install runs it, so the tests would otherwise see what was built from the base.
        test = f"{manager} run prepare && {test}"
    types = [name for name in _TYPE_SCRIPTS if name in scripts][:1]
    lint = [f"{manager} run {name}" for name in ["lint"] * ("lint" in scripts) + types]
    needed = found.table("package.json", "dependencies") | found.table(
        "package.json", "devDependencies"
    )
    if not types and found.has("tsconfig.json") and "typescript" in needed:
        lint.append("tsc --noEmit")
    if not (needed or in_every):
        commands = Commands(commands.tool)
    needs = "node_modules" if commands.setup else None
    return commands._replace(test=[test] if test else [], lint=lint, needs=needs)


def _has_workspaces(found: Manifests) -> bool:
    return bool(found.value("package.json", "workspaces"))


def _pinned(found: Manifests, manager: str) -> str:
    pin = re.match(rf"{manager}@(\d[\w.-]*)", str(found.value("package.json", "packageManager")))
    return pin[1] if pin else ""


def _from_npm(
    found: Manifests, tool: str, usual: str, package: str | None = None, only: str | None = None
) -> list[str]:
    """A pinned version is always installed, or the tool would fetch it when there is no network."""
    pinned = _pinned(found, tool) or only
    install = f'npm install -g --prefix "$PATCHMESH_TOOLS" {package or tool}@{pinned or usual}'
    return [install if pinned else f"{tool} --version || {install}"]


def _go(found: Manifests) -> Commands:
    return Commands([], ["go mod download"], ["go mod tidy"], ["go test ./..."], ["go vet ./..."])


def _cargo(found: Manifests) -> Commands:
    clippy = found.has("clippy.toml", ".clippy.toml") or "lints.clippy" in found.text("Cargo.toml")
    return Commands(
        setup=["cargo fetch"],
        lock=["cargo fetch"] * found.has("Cargo.lock"),
        test=["cargo test --workspace --no-fail-fast"],
        lint=["cargo clippy --workspace"] * clippy,
    )


def _make(found: Manifests) -> Commands:
    def first(*wanted: str) -> list[str]:
        targets = re.findall(r"(?m)^([\w-]+) *:(?!=)", found.text("Makefile"))
        return [f"make {name}" for name in wanted if name in targets][:1]

    lint = first("lint") + first("typecheck", "type-check")
    return Commands(setup=first("deps"), test=first("test", "tests", "check"), lint=lint)


def _is_python(found: Manifests) -> bool:
    requirements = any(map(_REQUIREMENTS.fullmatch, found.tree.paths))
    return requirements or found.has("pyproject.toml", "setup.py", "setup.cfg", "manage.py")


def _is_poetry(found: Manifests) -> bool:
    return found.has("poetry.lock") or bool(found.table("pyproject.toml", "tool.poetry"))


def _is_pnpm(found: Manifests) -> bool:
    return found.has("pnpm-lock.yaml", "pnpm-workspace.yaml") or bool(_pinned(found, "pnpm"))


ECOSYSTEMS = (
    Ecosystem("uv", "python", lambda found: found.has("uv.lock"), _uv),
    Ecosystem("poetry", "python", _is_poetry, _poetry),
    Ecosystem("pip", "python", _is_python, _pip),
    Ecosystem("pnpm", "node", _is_pnpm, _pnpm),
    Ecosystem("yarn", "node", lambda found: found.has("yarn.lock"), _yarn),
    Ecosystem("npm", "node", lambda found: found.has("package.json"), _npm),
    Ecosystem("go", "go", lambda found: found.has("go.mod"), _go),
    Ecosystem("cargo", "rust", lambda found: found.has("Cargo.toml"), _cargo),
)
# Tried in turn while no test command has been found.
LAST_RESORTS = (
    Ecosystem("make", "make", lambda found: found.has("Makefile"), _make),
    Ecosystem("pip", "python", _has_python_tests, _pip),
)


def recognize(found: Manifests) -> dict[str, Commands]:
    """By the ecosystem's name."""
    families: dict[str, Ecosystem] = {}
    for row in ECOSYSTEMS:
        if row.family not in families and row.fits(found):
            families[row.family] = row
    recognized = {row.name: row.commands(found) for row in families.values()}
    for row in LAST_RESORTS:
        if (
            not any(c.test for c in recognized.values())
            and row.family not in families
            and row.fits(found)
        ):
            recognized[row.name] = row.commands(found)
    return recognized


def combine(several: Iterable[Commands]) -> Commands:
    columns = list(zip(Commands(), *several, strict=True))[:-1]
    tool, setup, lock, test, lint = ([c for part in column for c in part] for column in columns)
    return Commands(tool, setup, lock, test, lint)
