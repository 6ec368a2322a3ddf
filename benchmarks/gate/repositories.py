"""Tries fresh clones with no settings: their base, a right patch and a wrong one.

Each case is a folder with these entries:

    repo/        a clone, with no installed dependencies and no patchmesh.toml
    right.patch  a correct change of source, with a test that shows it
    wrong.patch  the same, and a fault that an existing test catches
    case.json    a `Case`

With `--played`, the `environment` role is answered through `benchmarks.played`, and the cases that
have succeeded with no model are left out.
"""

import argparse
import asyncio
import hashlib
import shutil
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import msgspec
from msgspec import Struct

from benchmarks.gate import results, trees
from benchmarks.gate.driver import Attempt, Driver, open_driver
from benchmarks.played import PlayedModel
from patchmesh import PatchmeshError
from patchmesh_domain.agent.environment import EnvironmentTried, with_environment
from patchmesh_domain.settings.discovery import Recipe
from patchmesh_domain.task.evidence import Baseline, Evidence, enclosing
from patchmesh_domain.task.project import Project
from patchmesh_domain.task.state import Task
from patchmesh_workspace.checks.results import CheckRun

_SHARE_OF_PASSING = 0.95


class ByHand(Struct):
    """The project's tests, run as its own documents say. A runner may give no counts."""

    commands: list[str]
    passed: int | None = None
    failed: int | None = None


class Case(Struct):
    source: str
    language: str
    kind: str  # library, application or monorepo
    by_hand: ByHand


class BaseCheck(Struct):
    """One command's result on the base. The counts are None if its runner gives none."""

    command: str
    kind: str
    exit_code: int
    passed: int | None = None
    failed: int | None = None
    failing: tuple[str, ...] = ()
    output: str = ""  # only of a failure


class Run(Struct):
    """One task, and what it spent on its environment."""

    record: results.Record
    model_calls: int = 0
    installs: int = 0
    problems: tuple[str, ...] = ()  # why commands that were tried did not run the tests
    caught: bool = False  # a test that passes on the base fails with the patch


class Row(Struct):
    """One line of the results file. A later line for the same case and mode replaces it."""

    name: str
    case: Case
    played: bool
    recipe: Recipe | None = None  # the `environment` role's
    base: tuple[BaseCheck, ...] = ()
    right: Run | None = None
    wrong: Run | None = None  # the second task on the repository
    failures: list[str] = []
    seconds: float = 0

    @property
    def counts(self) -> tuple[int, int] | None:
        """The base's passed and failed tests, if every test command gives them."""
        tests = [check for check in self.base if check.kind == "test"]
        if not tests or any(check.passed is None for check in tests):
            return None
        return sum(c.passed or 0 for c in tests), sum(c.failed or 0 for c in tests)

    @property
    def is_comparable(self) -> bool:
        by_hand = self.case.by_hand
        return None not in (self.counts, by_hand.passed, by_hand.failed)


class Trial:
    """Runs the two tasks of one case."""

    def __init__(self, driver: Driver, home: Path, folder: Path, model: PlayedModel | None) -> None:
        self._driver, self._home, self._folder, self._model = driver, home, folder, model
        self._row = Row(folder.name, _read_case(folder), played=model is not None)

    async def run(self) -> Row:
        """Work on a copy at a new path, so that the mesh remembers nothing of an earlier run."""
        row, started = self._row, time.monotonic()
        with tempfile.TemporaryDirectory(prefix="case-") as scratch:
            repo = Path(scratch).resolve() / row.name
            await asyncio.to_thread(shutil.copytree, self._folder / "repo", repo, symlinks=True)
            try:
                row.right, task = await self._task(repo, "right")
                if baseline := task.latest(Baseline):
                    await self._read_base(task, baseline)
                    row.wrong, _ = await self._task(repo, "wrong")
                row.failures = list(find_failures(row))
            except PatchmeshError as error:
                row.failures = [f"error: {error}"]
            row.seconds = round(time.monotonic() - started, 1)
            await asyncio.to_thread(shutil.rmtree, self._cache(repo), ignore_errors=True)
        return row

    async def _task(self, repo: Path, patch: str) -> tuple[Run, Task]:
        name, installs, started = self._row.name, self._installs(repo), time.monotonic()
        attempt = Attempt((self._folder / f"{patch}.patch").read_bytes())
        if self._model:
            attempt.environment = partial(self._model.answer, subject=name)
        task = await self._driver.run(attempt, "Apply the change.", repo)
        variant = "real" if patch == "right" else "broken"
        commit = trees.resolve(repo, "HEAD")
        record = results.Record(half="", project=name, commit=commit, variant=variant)
        results.fill(record, attempt, task)
        record.seconds = round(time.monotonic() - started, 1)
        evidence = task.latest(Evidence)
        reports = [r for r in evidence.reports if r.check.kind == "test"] if evidence else []
        unnamed = {check.command for check in self._row.base if check.passed is None}
        return Run(
            record,
            model_calls=attempt.environment_calls,
            installs=len(self._installs(repo) - installs),
            problems=tuple(each.problem for each in task.results(EnvironmentTried) if each.problem),
            caught=any(r.broken or (r.regressed and r.check.command in unnamed) for r in reports),
        ), task

    async def _read_base(self, task: Task, baseline: Baseline) -> None:
        project, tried = task.latest(Project), task.latest(EnvironmentTried)
        assert project
        known = tried.known if tried else None
        self._row.recipe = known.recipe if known else None
        blob = await (await self._driver.mesh.bus()).blobs.get(baseline.runs)
        runs = msgspec.json.decode(blob, type=list[CheckRun])
        checks = with_environment(project, known).checks
        self._row.base = tuple(
            count(check.command, check.kind, run) for check, run in zip(checks, runs, strict=True)
        )

    def _cache(self, repo: Path) -> Path:
        return self._home / "work/repos" / hashlib.sha256(str(repo).encode()).hexdigest()[:16]

    def _installs(self, repo: Path) -> set[tuple[Path, int]]:
        """Return the worker's finished installs. A task's log does not mention them."""
        made = self._cache(repo).glob("installs/*/about.json")
        return {(path, path.stat().st_mtime_ns) for path in made}


def count(command: str, kind: str, run: CheckRun) -> BaseCheck:
    """Count a run's tests. A file or package counts only if it fails with no failing test."""
    check = BaseCheck(command, kind, run.exit_code, output=run.output if run.exit_code else "")
    failed, passed = run.having("failed"), run.having("passed").difference(run.groups)
    if failed or passed or run.unnamed_passed or run.unnamed_failed:
        explained = {group for test in failed for group in enclosing(test)}
        check.failing = tuple(sorted(failed - explained.intersection(run.groups)))
        check.passed = len(passed) + run.unnamed_passed
        check.failed = len(check.failing) + run.unnamed_failed
    return check


def find_failures(row: Row) -> Iterator[str]:
    """Yield each way in which the case falls short: a short line, and then its cause in full."""
    assert row.right
    if row.right.record.status != "passed":
        needs_model = row.right.model_calls and not row.played
        title = "needs the environment role" if needs_model else "the right patch did not pass"
        yield _explained(title, row.right)
    if row.wrong is None:
        return
    if row.wrong.record.status != "sent back" or not row.wrong.caught:
        yield _explained("the wrong patch was not sent back for a broken test", row.wrong)
    if shortfall := _shortfall(row):
        outputs = (f"$ {c.command}\n{c.output}" for c in row.base if c.kind == "test")
        yield "\n".join([f"the base is less green than by hand: {shortfall}", *outputs])


def _shortfall(row: Row) -> str:
    by_hand, tests = row.case.by_hand, [check for check in row.base if check.kind == "test"]
    if row.counts and by_hand.failed is not None and row.counts[1] > by_hand.failed:
        return f"{row.counts[1]} tests fail"
    if row.counts and row.counts[0] < _SHARE_OF_PASSING * (by_hand.passed or 0):
        return f"only {row.counts[0]} tests pass"
    if any(check.exit_code and not (check.failed and row.is_comparable) for check in tests):
        return "" if by_hand.failed and not row.counts else "a test command fails"
    return ""


def _explained(title: str, run: Run) -> str:
    record = run.record
    causes = (record.status, record.detail, *run.problems, *record.evidence, *record.sent_back)
    return "\n".join([title, *filter(None, causes)])


def summarize(rows: Sequence[Row]) -> str:
    """Return a table of the runs, and the shares of the cases that succeed."""
    head = ["Case", "Language", "Kind", "Role", "Passed, failed", "By hand", "Second task"]
    table = [[*head, "Time", "Result"], ["---"] * (len(head) + 2), *map(_cells, rows)]
    names, good = {row.name for row in rows}, [row for row in rows if not row.failures]
    seconds = [row.wrong for row in rows if row.wrong]
    free = sum(not (run.model_calls or run.installs) for run in seconds)
    uncounted = {row.name for row in good if not row.is_comparable}
    return "\n".join(
        [
            *(f"| {' | '.join(cells)} |" for cells in table),
            "",
            f"With no model: {len({r.name for r in good if not _used_role(r)})} of {len(names)}",
            f"With the environment role played: {len({r.name for r in good})} of {len(names)}",
            f"Of those, with no counts to compare: {len(uncounted)}",
            f"Second tasks with no model call and no install: {free} of {len(seconds)}",
        ]
    )


def _used_role(row: Row) -> bool:
    return any(run.model_calls for run in (row.right, row.wrong) if run)


def _cells(row: Row) -> list[str]:
    by_hand, second = row.case.by_hand, row.wrong
    success = "ok" if row.is_comparable else "ok, by exit codes: no counts to compare"
    return [
        row.name,
        row.case.language,
        row.case.kind,
        "played" if row.played and _used_role(row) else "-",
        "{}, {}".format(*row.counts) if row.counts else "no count",
        "no count" if by_hand.passed is None else f"{by_hand.passed}, {by_hand.failed}",
        f"{second.model_calls} calls, {second.installs} installs" if second else "not run",
        f"{row.seconds:.0f} s",
        "; ".join(failure.partition("\n")[0] for failure in row.failures) or success,
    ]


def _read_case(folder: Path) -> Case:
    if missing := [e for e in ("repo", "right.patch", "wrong.patch") if not (folder / e).exists()]:
        raise SystemExit(f"{folder} has no {missing[0]}")
    try:
        return msgspec.json.decode((folder / "case.json").read_bytes(), type=Case)
    except msgspec.DecodeError as error:
        raise SystemExit(f"{folder / 'case.json'}: {error}") from None


def _load(path: Path) -> dict[tuple[str, bool], Row]:
    return {(row.name, row.played): row for row in results.read_lines(path, Row)}


def _due(names: Sequence[str], given: argparse.Namespace) -> Iterator[str]:
    rows = _load(given.results)
    for name in names:
        unaided = rows.get((name, False))
        is_settled = given.played and unaided and not unaided.failures
        if not is_settled and (given.again or (name, bool(given.played)) not in rows):
            yield name


async def _run_all(names: Sequence[str], given: argparse.Namespace) -> None:
    async def work(queue: Iterator[Trial]) -> None:
        for trial in queue:
            results.append(given.results, row := await trial.run())
            print(" | ".join(_cells(row)), *row.failures, sep="\n\n", flush=True)

    with PlayedModel(given.played) if given.played else nullcontext() as model:
        async with open_driver(given.home, strict=bool(model)) as driver:
            queue = iter([Trial(driver, given.home, given.folder / name, model) for name in names])
            async with asyncio.TaskGroup() as group:
                for _ in range(given.jobs):
                    group.create_task(work(queue))


async def main(given: argparse.Namespace) -> None:
    names = sorted(path.parent.name for path in given.folder.glob("*/case.json"))
    if not names:
        raise SystemExit(f"no subfolder of {given.folder} has a case.json")
    if unknown := set(given.project or ()).difference(names):
        raise SystemExit(f"{given.folder} has no case {min(unknown)!r}")
    names = given.project or names
    if not given.summary:
        await _run_all(list(_due(names, given)), given)
    rows = _load(given.results)
    print(summarize([rows[key] for key in sorted(rows) if key[0] in names]))
