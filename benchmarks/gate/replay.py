"""Replays upstream commits, and spoiled variants of them, through the gate."""

import argparse
import asyncio
import time
from collections.abc import Iterator
from itertools import chain, groupby

import msgspec
from msgspec import Struct

from benchmarks.gate import results, trees
from benchmarks.gate.driver import Attempt, Driver, open_driver
from benchmarks.gate.results import VARIANTS, Record
from benchmarks.gate.variants import TEST_PATHS, Variant, make_variant
from patchmesh import PatchmeshError


class Commit(Struct, forbid_unknown_fields=True):
    """An upstream commit that changes source and tests."""

    sha: str
    behavior_unchanged: bool = False
    # A patch on top of it, relative to the list, that breaks code and edits a test to match.
    breakage: str = ""


class Project(Struct, forbid_unknown_fields=True):
    """One entry of the commit list."""

    path: str  # HALF/NAME, below the folder of repositories
    commits: list[Commit]
    check: list[str] | None = None
    test_paths: str = TEST_PATHS  # a regular expression
    skipped: dict[str, str] = {}  # the reason for each commit that was left out


class Replay:
    """Runs whatever the results file still lacks."""

    def __init__(self, driver: Driver, given: argparse.Namespace) -> None:
        self._driver, self._given = driver, given
        self._records = results.load(given.results)

    async def work(self, projects: Iterator[list[tuple[Project, Commit]]]) -> None:
        """Replay one project after another, oldest commit first, so that builds are reused."""
        for project, commit in chain.from_iterable(map(reversed, projects)):
            half, _, name = project.path.rpartition("/")
            for variant in VARIANTS:
                record = Record(half=half, project=name, commit=commit.sha, variant=variant)
                if self._is_due(record):
                    await self._run(project, commit, record)
                    self._records[record.key] = record
                    results.append(self._given.results, record)
                    print(f"{results.describe(record)}, {record.seconds:.1f} s", flush=True)

    def _is_due(self, record: Record) -> bool:
        earlier, given = self._records.get(record.key), self._given
        if given.variant and record.variant not in given.variant:
            # The variants declare what the real commit declared, so that has to run first.
            return record.variant == "real" and earlier is None
        return earlier is None or earlier.outcome == "error" or given.again

    async def _run(self, project: Project, commit: Commit, record: Record) -> None:
        repo, variant = self._given.folder / project.path, record.variant
        base = trees.resolve(repo, f"{commit.sha}^")
        breakage = self._given.list.parent / commit.breakage if commit.breakage else None
        tree = await asyncio.to_thread(
            make_variant, repo, commit.sha, variant, project.test_paths, breakage
        )
        if tree is None:
            return
        real = self._records.get((record.project, commit.sha, "real"))
        attempt = Attempt(
            trees.diff(repo, base, tree),
            behavior_unchanged=commit.behavior_unchanged and variant != "broken",
            changed_tests=real.changed_tests if real and variant != "real" else (),
            revises=variant == "real",
        )
        record.still_valid = commit.behavior_unchanged and _is_subset(variant)
        subject = trees.git(repo, "log", "-1", "--format=%s", commit.sha).decode(errors="replace")
        started = time.monotonic()
        try:
            task = await self._driver.run(attempt, subject, repo, base=base, check=project.check)
        except PatchmeshError as error:
            record.outcome, record.detail = "error", str(error)
        else:
            results.fill(record, attempt, task)
        record.seconds = round(time.monotonic() - started, 2)


def _is_subset(variant: Variant) -> bool:
    return variant in ("no-source", "no-tests")


async def main(given: argparse.Namespace) -> None:
    projects = msgspec.json.decode(given.list.read_bytes(), type=list[Project])
    chosen = [
        (project, commit)
        for project in projects
        for commit in project.commits[: given.first]
        if not given.project or set(given.project) & set(project.path.split("/"))
        if not given.commit or commit.sha.startswith(tuple(given.commit))
    ]
    if not chosen:
        raise SystemExit(f"no commit of {given.list} matches the filters")
    if not given.summary:
        queue = (list(commits) for _, commits in groupby(chosen, lambda pair: pair[0].path))
        async with open_driver(given.home) as driver, asyncio.TaskGroup() as group:
            replay = Replay(driver, given)
            for _ in range(given.jobs):
                group.create_task(replay.work(queue))
    shas = {commit.sha for _, commit in chosen}
    print(results.summarize([r for r in results.load(given.results).values() if r.commit in shas]))
