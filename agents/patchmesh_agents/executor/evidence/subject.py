"""The change under test, with everything that the runs on its variants need."""

import asyncio
from dataclasses import dataclass
from typing import Self

from patchmesh_agents.executor.evidence.runner import Runner, Runs
from patchmesh_workspace.checks.change import Change
from patchmesh_workspace.checks.comparison import renamed
from patchmesh_workspace.checks.related_tests import RelatedTests
from patchmesh_workspace.checks.variants import Variants
from patchmesh_workspace.git.mirror import Mirror


@dataclass
class Subject:
    """A commit, compared with one base."""

    runner: Runner
    change: Change
    variants: Variants
    related: RelatedTests
    base_runs: Runs  # with the names that the tests have after the change's renames

    @classmethod
    async def of(cls, runner: Runner, mirror: Mirror, base: str, commit: str, runs: Runs) -> Self:
        change = await Change.read(mirror, runner.project, base, commit)
        variants = Variants(mirror, runner.project, change)
        related = RelatedTests(mirror, change, (check.command for check in runner.tests))
        runs = await asyncio.to_thread(
            lambda: {check: renamed(run, change.renames) for check, run in runs.items()}
        )
        return cls(runner, change, variants, related, runs)
