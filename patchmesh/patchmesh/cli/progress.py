"""Following a task: a line for each thing that happens and, on a terminal, what runs now."""

import asyncio
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from patchmesh.cli.output import duration, note, spending
from patchmesh.client.task_handle import TaskHandle
from patchmesh_domain.agent.knowledge import GatheredDocuments
from patchmesh_domain.agent.search import Embedded
from patchmesh_domain.errors import PatchmeshError
from patchmesh_domain.events import Progress
from patchmesh_domain.spend.amounts import Spend
from patchmesh_domain.task.evidence import Baseline, Evidence, describe, some
from patchmesh_domain.task.plans import Plan
from patchmesh_domain.task.project import Project
from patchmesh_domain.task.pull_requests import Posted, Published, PullRequestStatus, PullResult
from patchmesh_domain.task.results import (
    Delivered,
    Finished,
    Merged,
    Report,
    Research,
    Review,
    Specification,
)
from patchmesh_domain.task.state import StepState, Task
from patchmesh_domain.team.reports import QaReport
from patchmesh_domain.text import counted, headline, printable
from patchmesh_observability.reports.task_report import TaskReport

_UNSERVED_SECONDS = 8


async def follow(handle: TaskHandle) -> TaskReport:
    board = _Board(await handle.state())
    watchman = asyncio.create_task(_explain_standstill(handle, board))
    try:
        with _screen(board.running) as board.print:
            async with handle.listening(board.hear):
                return await handle.result(board.update)
    except asyncio.CancelledError:
        name = handle.id[:8]
        note(f"\nIts work is kept. Go on: patchmesh resume {name}  End: patchmesh cancel {name}")
        raise
    finally:
        watchman.cancel()


class _Board:
    def __init__(self, task: Task) -> None:
        self.task = task
        self.print: Callable[[str], None] = note
        self._progress: dict[str, Progress] = {}
        self._told = {(step.name, step.attempt) for step in task.steps.values() if not step.open}

    def update(self, task: Task) -> None:
        self.task = task
        for step in task.steps.values():
            if not step.open and (step.name, step.attempt) not in self._told:
                self._told.add((step.name, step.attempt))
                if not (
                    isinstance(step.result, Project) and step.result.team_documents
                ):  # at every move
                    self.print(f"{step.name}: {_ending(step)}")

    def hear(self, progress: Progress) -> None:
        self._progress[progress.step] = progress
        if not sys.stderr.isatty() and progress.activity != "thinking":
            self.print(self._line(progress.step))

    def running(self) -> list[str]:
        steps = list(self.task.steps.values())
        spends = (self._spend(step) for step in steps)
        total = sum(spends, Spend())
        elapsed = duration(time.time() - self.task.created)
        lines = [self._line(step.name) for step in steps if step.open]
        return [*lines, f"{elapsed}, {spending(total.cost_usd, total.tokens)}"]

    def _spend(self, step: StepState) -> Spend:
        progress = self._progress.get(step.name)
        return progress.spend if progress and not step.result else step.spend

    def _line(self, step: str) -> str:
        if (progress := self._progress.get(step)) is None:
            return f"{step}: {self.task.steps[step].status}"
        spend = progress.spend
        cost = f"  [{spending(spend.cost_usd, spend.tokens)}]" if spend.tokens.total else ""
        return f"{step}: {headline(progress.activity, 160)}{cost}"


def _ending(step: StepState) -> str:
    match result := step.result:
        case Project():
            checks = "; ".join(check.command for check in result.checks) or "none"
            flow = "review" if result.under_review else result.settings.flow
            lacking = f"; the checkout lacks {some(result.lacking, 3)}" * bool(result.lacking)
            return "\n  ".join([f"flow {flow}, checks: {checks}{lacking}", *result.notices])
        case Baseline():
            return f"already failing: {'; '.join(result.red)}" if result.red else "done"
        case Evidence():
            return "; ".join(describe(report)[0] for report in result.reports) or "no checks"
        case Finished(report=report):
            return f"{_gist(report)}  [{spending(step.spend.cost_usd, step.spend.tokens)}]"
        case Merged(conflicts=conflicts) if conflicts:
            return f"conflicts in {some(conflicts, 5)}"
        case Delivered():
            return result.branch
        case Published() | PullRequestStatus() | Posted():
            return _on_github(result)
        case Embedded():
            left = f"; {result.left:,} left: {headline(result.why, 200)}" * bool(result.left)
            return f"{counted(result.done, 'new passage')}{left}"
        case GatheredDocuments():
            titles = ", ".join(document.title for document in result.documents)
            return "\n  ".join([titles or "nothing that bears on the task", *result.notes])
    return step.status


def _on_github(result: PullResult) -> str:
    match result:
        case Published(behind="", pull=pull):
            return pull.url if pull else f"pushed to {result.remote}"
        case Published():
            return f"{result.branch} has moved"
        case PullRequestStatus():
            return result.detail + " has moved" * (result.state == "behind")
        case Posted():
            return result.url or result.problem


def _gist(report: Report) -> str:
    match report:
        case QaReport():
            return f"{report.verdict}: {headline(report.summary)}"
        case Review():
            return report.verdict
        case Specification():
            return f"{report.size}, {counted(len(report.requirements), 'requirement')}"
        case Research():
            return counted(len(report.findings), "finding")
        case Plan():
            return f"steps {some([step.id for step in report.steps]) or 'none'}"
    return headline(report.summary)


@contextmanager
def _screen(lines: Callable[[], list[str]]) -> Iterator[Callable[[str], None]]:
    if not sys.stderr.isatty():
        yield note
        return
    from rich.console import Console, Group
    from rich.live import Live
    from rich.text import Text

    def draw() -> Group:
        return Group(
            *(Text(printable(x), "cyan", no_wrap=True, overflow="ellipsis") for x in lines())
        )

    console = Console(stderr=True)
    with Live(console=console, get_renderable=draw, transient=True, redirect_stdout=False):
        yield lambda line: console.print(Text(printable(line)))


async def _explain_standstill(handle: TaskHandle, board: _Board) -> None:
    warned: set[str] = set()
    while True:
        await asyncio.sleep(_UNSERVED_SECONDS)
        try:
            served = await handle.mesh.served_roles()
        except PatchmeshError as error:
            if str(error) not in warned:
                board.print(f"The task waits, since {error}.")
            warned.add(str(error))
            continue
        needed = {
            "orchestrator",
            *(board.task.queue_of(s) for s in board.task.steps.values() if s.open),
        }
        for role in needed - served - warned:
            start = role if role == "orchestrator" else f"worker {role}"
            board.print(f"No worker serves {role}, so the task waits. Start one: patchmesh {start}")
            warned.add(role)
