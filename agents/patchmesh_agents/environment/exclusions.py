"""Finding the ways in which proposed commands would leave out some of a project's tests."""

import re
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

from patchmesh_agents.environment.usability import files_containing
from patchmesh_domain.settings.discovery import Recipe
from patchmesh_workspace.checks.results import CheckRun
from patchmesh_workspace.ecosystems.catalog import name_pattern
from patchmesh_workspace.git.mirror import Mirror

_VALUE = r"""(?:[= ]+(?:"[^"]*"|'[^']*'|[^\s;&|]+))?"""
_FILTERS = (
    r"""(?<![\w-])(?:--(?:deselect|ignore(?:-glob)?|exclude[\w-]*|skip|f?grep|invert|filter|tag
        |test-?(?:Path|Name)\w*|test-(?:name|skip)-pattern|tests-regex|last-failed|collect-only
        |no-run)(?![\w-])|-(?:run|skip|short)\b|-D(?:skip\w*Tests|(?:it\.)?test\b|\w*[Gg]roups\b
        |maven\.test\.(?:skip|failure)[\w.]*))""",
    # Short options mean other things to other programs, so they count only after these names.
    r"(?i:pytest|unittest|manage\.py\ test)[^;&|]*?\s(?P<option>-[km])",
    r"(?:jest|vitest|mocha|(?:npm|pnpm|yarn)\ (?:run\ )?test)[^;&|]*?\s(?P<option>-[tg])\b",
    r"ctest[^;&|]*?\s(?P<option>-(?:[ER]|LE?))\b",
)
# Hiding a failure, and editing files for the length of a run.
_TAMPERING = re.compile(
    r"(?:\|\||;)\s*(?:true\b|:(?!\S)|exit 0|echo\b)|\b(?:sed|perl) +-\w*i"
    r"|\bgit +(?:apply|checkout|restore|stash|reset|rm)\b"
)
# Documentation shows options as examples, and does not say how the project is tested.
_NOT_DOCUMENTATION = (".", ":!*.md", ":!*.rst", ":!*.txt", ":!docs/")
_CONFIGURATION = (
    *("*.toml", "*.ini", "*.cfg", "*.yml", "*.yaml", "*.json", "*conftest.py", "*.config.*"),
    *("*Makefile", "*noxfile.py", "*justfile", "*.mocharc*"),
)
_TEST_DATA = re.compile(r"(?i)fixture|data|example|sample|template|resource|vendor")
_DEFINES_A_TEST = ("def test", "test(", "it(")
_MAX_EXAMINED = 30


async def foreign_options(mirror: Mirror, commit: str, recipe: Recipe) -> list[str]:
    """Return what selects tests or hides failures in a recipe, unless the project itself has it."""
    texts = [*recipe.checks, *(f"{name} {value}" for name, value in recipe.env.items())]
    found = [option for text in texts for option in _filters(text)]
    foreign = [
        option
        for option in dict.fromkeys(found)
        if not await files_containing(mirror, commit, option, _NOT_DOCUMENTATION)
    ]
    return foreign + [match[0] for check in recipe.checks for match in _TAMPERING.finditer(check)]


def _filters(text: str) -> Iterator[str]:
    for pattern in _FILTERS:
        for match in re.finditer(f"(?:{pattern}){_VALUE}", text, re.VERBOSE):
            yield text[match.start("option" if match.groupdict() else 0) : match.end()]


async def files_left_out(mirror: Mirror, commit: str, runs: Sequence[CheckRun]) -> list[str]:
    """Return the test files that have no result, though others in their top folder have.

    This works for runners that name their tests by file. A file is not returned if the project's
    configuration mentions it or its folder, since the project may leave it out on purpose.
    """
    if any(run.unnamed_passed or run.unnamed_failed for run in runs):
        return []
    tree = await mirror.tree(commit)
    reported = {name.partition("::")[0] for run in runs for name in run.tests or ()}
    kinds = {_kind(path) for path in reported if path in tree}
    is_test_file = name_pattern(lambda e: e.selectable_test_files).fullmatch
    absent = [
        path
        for path in filter(is_test_file, tree.paths)
        if _kind(path) in kinds
        and path not in reported
        and not _TEST_DATA.search(str(PurePosixPath(path).parent))
    ]
    left_out = []
    for path in absent[:_MAX_EXAMINED]:
        text = (await mirror.read(commit, path) or b"").decode(errors="replace")
        if not any(re.search(rf"\b{re.escape(start)}", text) for start in _DEFINES_A_TEST):
            continue
        names = [PurePosixPath(path).name, *map(str, PurePosixPath(path).parents[:-2])]
        if not any([await files_containing(mirror, commit, n, _CONFIGURATION) for n in names]):
            left_out.append(path)
    return left_out


def _kind(path: str) -> tuple[str, str]:
    return path.partition("/")[0] if "/" in path else "", PurePosixPath(path).suffix


def failures_left_out(detected: Sequence[CheckRun], proposed: Sequence[CheckRun]) -> list[str]:
    """Return the tests that fail under the detected commands, and that the proposed do not run."""
    has_run_as_many = sum(run.ran for run in proposed) >= sum(run.ran for run in detected)
    if has_run_as_many and any(run.unnamed_passed for run in proposed):
        return []
    # Two runners may name a test differently, apart from its last part.
    ran = {
        name.rpartition("::")[2]
        for run in proposed
        for name in run.having("passed", "failed").difference(run.groups)
    }
    failed = (name for run in detected for name in run.having("failed").difference(run.groups))
    return sorted(name for name in failed if name.rpartition("::")[2] not in ran)
