"""The change under test, with everything that the runs on its variants need."""

import asyncio
from dataclasses import dataclass
from typing import Self

from patchmesh_agents.executor.evidence.runner import Runner, Runs, all_failures, all_passes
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

    def passes(self, runs: Runs) -> set[str]:
        """Return the tests and commands that passed.

        A command stands for the passing tests that its runner does not name, so it counts only if
        none of its tests has begun to fail.
        """
        old = all_failures(self.base_runs)
        return all_passes(runs) - {
            check.command
            for check, run in runs.items()
            if run.unnamed_passed and run.having("failed") - old
        }
