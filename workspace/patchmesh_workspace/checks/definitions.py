"""Which changed files are tests, and which define how tests are run."""

import json
import re
import tomllib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from patchmesh_domain.task.project import Project
from patchmesh_workspace.git.commands import GitError, names
from patchmesh_workspace.git.mirror import Mirror
from patchmesh_workspace.git.tree import Tree

_PYTEST_FILE = re.compile(r"(.*/)?(test_\w*|\w*_test)\.py")
_TEST_FILE = re.compile(
    r"""(?x) (.*/)? (test_[^/]*\.py | tests?\.(py|rs) | [^/]*_tests?\.(py|go|rs)
    | [^/]*[._-](test|spec|test-d)\.[cm]?[jt]sx? | test(-[^/]*)?\.[cm]?[jt]s
    | [^/]*\.(snap|ambr|golden|bats))"""
)
_TEST_FOLDER = re.compile(
    r"""(?x) ( (.*/)? (tests | __tests__ | __mocks__ | __snapshots__ | __fixtures__ | testdata)
    | ([^/]+/[^/]+/)? test | spec ) /.*"""
)
_SETTINGS = re.compile(
    r"""(?x) (.*/)? (conftest\.py | (GNU)?[Mm]akefile | [^/]*\.mk | [Jj]ustfile
    | \.?pytest\.(ini|toml) | tox\.(ini|toml) | noxfile\.py | setup\.cfg | \.coveragerc
    | (site|user)customize\.py | \.?ruff\.toml | \.?mypy\.ini | \.flake8 | \.?clippy\.toml
    | \.npmrc | \.mocharc\.\w+ | \.taprc | \.eslint(rc(\.\w+)?|ignore) | \.golangci\.\w+
    | (jest|vitest|eslint|ava)[.-]([\w-]+\.)?(config|setup|workspace)(\.[\w-]+)+
    | setupTests\.\w+ | \.cargo/config(\.toml)?)"""
)
# Python would load these in place of the runner, or as its plugin.
_SHADOW = re.compile(r"((?:src/)?(?:_?pytest|pluggy|unittest|[^/]*\.(?:dist|egg)-info))(\.py|/.*)")
_SCRIPT = re.compile(
    r"""(?x) (.*/)? ([^/]*\.(ba)?sh
    | ([\w-]*[-_]|run)? (check|verify|test|lint|ci|smoke|e2e)s? ([-_][\w-]*)? (\.\w+)?)"""
)
_CALLERS = ("Makefile", "makefile", "GNUmakefile", "justfile", "package.json", "tox.ini")
_INTERPRETER = re.compile(
    r"(ba|z|da)?sh|python[\d.]*|node|tsx|ts-node|ruby|perl|source|\.|exec|env|timeout|uv|poetry"
    r"|npx|coverage|if|then|do|\$.*"
)
_MAX_SCRIPTS = 50
# A manifest also lists dependencies, which the new code may need. Only these parts count.
_MANIFEST_PARTS = {
    "package.json": ("scripts", "jest", "mocha", "vitest", "ava", "tap", "eslintConfig"),
    "pyproject.toml": ("pytest", "coverage", "tox", "ruff", "mypy", "poe"),
    "Cargo.toml": ("test", "lints"),
}


class Touched(NamedTuple):
    tests: list[str]
    settings: list[str]
    narrowed: list[str]  # the test files, if no other test can behave differently because of them

    @property
    def everything(self) -> list[str]:
        return self.tests + self.settings


async def touched_definitions(mirror: Mirror, project: Project, commit: str) -> Touched:
    before, after = await mirror.tree(project.base), await mirror.tree(commit)
    changed = await mirror.changed(project.base, commit)
    called = await _called(mirror, project, before) if any(map(_SCRIPT.fullmatch, changed)) else ()
    tests, settings = [], []
    for path in changed:
        if (
            _SETTINGS.fullmatch(path)
            or _is_shadow(path, before)
            or (_SCRIPT.fullmatch(path) and path.rpartition("/")[2] in called)
            or await _defines_tests_anew(mirror, path, (project.base, commit))
        ):
            settings.append(path)
        elif _TEST_FILE.fullmatch(path) or _TEST_FOLDER.fullmatch(path):
            # A Rust module cannot come or go without the source file that declares it.
            is_module = path.endswith(".rs") and "/src/" in f"/{path}"
            if not is_module or (path in before and path in after):
                tests.append(path)
    alone = tests and not settings and await _stand_alone(mirror, project.base, tests)
    return Touched(tests, settings, tests if alone else [])


def _is_shadow(path: str, before: Tree) -> bool:
    found = _SHADOW.fullmatch(path)
    return bool(found and path not in before and not before.has_folder(found[1]))


async def _stand_alone(mirror: Mirror, base: str, tests: list[str]) -> bool:
    """Whether they are pytest files that no other module imports."""
    if not all(map(_PYTEST_FILE.fullmatch, tests)):
        return False
    modules = "\n".join(path.rpartition("/")[2].removesuffix(".py") for path in tests)
    search = ("grep", "-lzwF", "-f", "-", base, "--", "*.py")
    with suppress(GitError):  # it fails when it finds nothing
        found = await mirror.git(*search, input=modules.encode(), GIT_LITERAL_PATHSPECS="0")
        return {name.partition(":")[2] for name in names(found)} <= set(tests)
    return True


async def _called(mirror: Mirror, project: Project, tree: Tree) -> set[str]:
    """The names of the files that the checks may run, directly or through other scripts."""
    called = {name for check in project.checks for name in _programs(check.command)}
    unread = [path for path in tree.paths if path.endswith((".sh", ".bash")) or path in _CALLERS]
    for _ in range(_MAX_SCRIPTS):
        path = next((p for p in unread if p in _CALLERS or p.rpartition("/")[2] in called), None)
        if path is None:
            break
        unread.remove(path)
        content = await mirror.read(project.base, path) or b""
        called.update(_programs(content.decode(errors="replace")))
    return called


def _programs(script: str) -> Iterator[str]:
    """A file that is only an argument, as of a linter, is not run."""
    for command in re.split(r'[\n;&|]|": *"|commands *=', script):
        words = [word.strip("\"'@-,()") for word in command.split() if "=" not in word]
        found = [word.rpartition("/")[2] for word in words if word]
        yield from found if found and _INTERPRETER.fullmatch(found[0]) else found[:1]
        if "dirname" in command:
            yield from found


async def _defines_tests_anew(mirror: Mirror, path: str, commits: Sequence[str]) -> bool:
    name = path.rpartition("/")[2]
    is_vite = name.startswith("vite.config.")
    if name not in _MANIFEST_PARTS and not is_vite:
        return False
    old, new = [await mirror.read(commit, path) for commit in commits]
    if is_vite:
        return any(re.search(rb"\btest['\"]? ?:", content or b"") for content in (old, new))
    if None in (old, new) and name != "pyproject.toml":
        return False  # a package came or went, and its sources with it
    return _parts(name, old, old) != _parts(name, new, old)


def _parts(name: str, content: bytes | None, original: bytes | None) -> list[Any] | bytes:
    try:
        data = _load(name, content)
        if name == "package.json":
            # A new script runs only as the hook of another, or if a changed one calls it.
            known = _load(name, original).get("scripts", {})
            scripts = data.get("scripts", {}).items()
            data["scripts"] = {k: v for k, v in scripts if k in known or re.match("pre|post", k)}
        return [data.get(key) for key in _MANIFEST_PARTS[name]]
    except (ValueError, AttributeError, TypeError, RecursionError):
        return content or b""


def _load(name: str, content: bytes | None) -> Any:
    if name == "package.json":
        return json.loads(content or b"{}")
    data = tomllib.loads((content or b"").decode("utf-8-sig"))
    return data.get("tool", {}) if name == "pyproject.toml" else data
