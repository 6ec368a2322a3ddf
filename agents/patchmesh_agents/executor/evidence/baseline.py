"""The run on the base, which shows what already fails and whether the project runs here at all."""

import asyncio
from functools import partial

import msgspec
from msgspec.structs import replace

from patchmesh_agents.environment.plain_commands import is_better, may_be_our_fault, plain_check
from patchmesh_agents.executor.base_checks import try_base
from patchmesh_agents.executor.evidence.runner import Runner, Runs, only_failed
from patchmesh_agents.worker.step_context import StepContext
from patchmesh_domain.task.evidence import Baseline
from patchmesh_domain.task.project import Check, Project
from patchmesh_domain.task.steps import CheckBase, CheckChange
from patchmesh_domain.text import clip, list_names
from patchmesh_workspace.checks.comparison import steady
from patchmesh_workspace.checks.results import CheckRun

_OUTPUT_FOR_THE_CODER = 1500
# A longer suite with passing tests is not run again in full. Its failures count as old ones.
_MAX_PLAIN_SECONDS = 60


class _Row(msgspec.Struct):
    """What a baseline stores for a check, beside the fields of its `CheckRun`."""

    plain: str = ""  # the command that ran in its place, if any


async def check_base(context: StepContext, job: CheckBase) -> Baseline:
    """Run the checks on the base, and store the results for later comparisons."""
    project = job.project
    await context.mirror(project)
    first, installed = await try_base(project, partial(_run, context), must_start=job.must_start)
    runner = Runner(context, project.with_installed_dependencies() if installed else project)
    runs, plain = await _recheck(runner, dict(zip(project.checks, first, strict=True)))
    red = {check: run for check, run in runs.items() if run.exit_code and not run.could_not_start}
    rows = [msgspec.to_builtins(runs[c]) | {"plain": plain.get(c, "")} for c in project.checks]
    blob = await context.bus.blobs.put(msgspec.json.encode(rows))
    return Baseline(
        tuple(check.command for check in red),
        blob,
        installed,
        findings="\n\n".join(_finding(check, run) for check, run in red.items()),
        cut_short=any(run.cut_short for run in runs.values()),
    )


async def with_plain_commands(context: StepContext, job: CheckChange) -> CheckChange:
    """Return the job with the commands that gave its baseline's results."""
    rows = msgspec.json.decode(await context.bus.blobs.get(job.baseline.runs), type=list[_Row])
    pairs = zip(job.project.checks, rows, strict=True)
    checks = (replace(check, command=row.plain or check.command) for check, row in pairs)
    return replace(job, project=replace(job.project, checks=tuple(checks)))


async def stored_runs(context: StepContext, project: Project, baseline: Baseline) -> Runs:
    """Return the runs that `check_base` stored."""
    runs = msgspec.json.decode(await context.bus.blobs.get(baseline.runs), type=list[CheckRun])
    return dict(zip(project.checks, runs, strict=True))


async def _run(context: StepContext, project: Project) -> list[CheckRun]:
    """Run the tests, and the linters beside them. `try_base` may repeat this after an install."""
    if project.environment.installed:
        await context.report_progress("setting up the dependencies")
    runner = Runner(context, project)
    run = partial(runner.run, project.base, "on the base", save_builds=True)
    linting = asyncio.create_task(run(runner.linters))
    try:
        runs = await run(runner.tests) | await linting
    finally:
        linting.cancel()
        await asyncio.gather(linting, return_exceptions=True)
    return [runs[check] for check in project.checks]


async def _recheck(runner: Runner, runs: Runs) -> tuple[Runs, dict[Check, str]]:
    """Return the runs without the failures that are flaky or that our own options cause.

    Also returns the plain commands that replace those that only fail with the options.
    """
    better: dict[Check, tuple[Check, CheckRun]] = {}
    repeated = list(runner.tests)
    for check, run in runs.items():
        is_long = run.seconds > _MAX_PLAIN_SECONDS and run.having("passed")
        if not may_be_our_fault(check, run) or is_long:
            continue
        async with runner.scratch(runner.project.base, "on the base, as by hand") as session:
            if session.checkout is None:
                continue
            granted = runner.project.settings.grants.variables
            other = await plain_check(session.checkout, check, granted)
            plain = (await session.run([other]))[other]
        if is_better(plain, run):
            better[check] = other, plain
        elif run.tests is None and not plain.cut_short:
            repeated.remove(check)  # it has failed twice, and names no test that could be flaky
    runs = await _without_flaky_failures(runner, runs, repeated)
    better = {check: found for check, found in better.items() if runs[check].exit_code}
    commands = {check: other.command for check, (other, _) in better.items()}
    return runs | {check: run for check, (_, run) in better.items()}, commands


async def _without_flaky_failures(runner: Runner, runs: Runs, checks: list[Check]) -> Runs:
    """Repeat the failed tests and the killed linters, and return the runs with what that showed.

    A test that only fails sometimes would excuse a change that breaks it, or would give a change
    the credit for fixing it.
    """
    run = partial(runner.run, runner.project.base, "on the base again, in case a test is flaky")
    again = await run([check for check in runner.linters if runs[check].cut_short])
    started = [runs[check] for check in checks if not runs[check].could_not_start]
    if any(each.exit_code for each in started):
        selection = only_failed(started)
        tests = await run(checks, selection)
        # A test that passes alone may still fail every time among the others.
        recovered = (
            runs[c].having("failed") & r.having("passed") for c, r in tests.items() if r.narrowed
        )
        again |= await run(checks) if any(recovered) else tests
    return {c: steady(first, again[c]) if c in again else first for c, first in runs.items()}


def _finding(check: Check, run: CheckRun) -> str:
    if run.cut_short:
        return f"`{check.command}` does not finish on the base."
    if check.kind == "lint":
        return f"`{check.command}` already fails on the base, so it will not be held against you."
    failed = list_names(sorted(run.having("failed")), 20) or f"exit code {run.exit_code}"
    output = clip(run.output.strip(), _OUTPUT_FOR_THE_CODER)
    return f"`{check.command}` already fails on the base: {failed}\n{output}".strip()
