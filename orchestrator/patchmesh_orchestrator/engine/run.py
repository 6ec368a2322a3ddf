"""What a flow can do. A flow is a pure function that is run from the top on every signal."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, NoReturn, TypeVar

from msgspec.structs import replace

from patchmesh_domain.events import Outcome
from patchmesh_domain.task.results import Failed, Stopped
from patchmesh_domain.task.state import StepState, Task
from patchmesh_domain.task.steps import Job

R = TypeVar("R")

RUNNING = Outcome("running")


class Suspended(Exception):
    """The flow can get no further for now."""

    def __init__(self, outcome: Outcome) -> None:
        self.outcome = outcome


class DueStep(NamedTuple):
    role: str
    attempt: int
    job: Job
    queue: str = ""
    lock: str | None = None  # it is published only while this lock is held
    delay: float = 0  # seconds after it is queued before it is published


@dataclass(frozen=True)
class PartResult(Generic[R]):
    """How far a part of a flow has got."""

    result: R | None
    stop: Outcome | None  # it needs a person
    due: dict[str, DueStep]
    steps: list[StepState]  # those that it has started


class Run:
    """One pass of a flow over a task."""

    def __init__(self, task: Task) -> None:
        self.task = task
        self.locks: dict[str, tuple[str, ...]] = {}
        self._due: dict[str, DueStep] = {}
        self._aside: dict[str, DueStep] = {}
        self._seen: list[StepState] = []

    @property
    def due(self) -> dict[str, DueStep]:
        return self._due | self._aside

    def step(
        self, name: str, role: str, job: Job, kind: type[R], queue: str = "", delay: float = 0
    ) -> R:
        """The step's logged result. Without one, the step becomes due and the flow suspends.

        The name must include whatever the result depends on.
        """
        name, state = self._state(name)
        self._seen += [state] if state else []
        if state is None:
            attempt = 1
        elif state.open:
            attempt = state.attempt
        elif state.retry or state.status == "cancelled":
            attempt = state.attempt + 1
        elif isinstance(result := state.result, Stopped):
            raise Suspended(Outcome("waiting", result.reason, result.detail, limit=result.limit))
        elif isinstance(result, Failed):
            raise Suspended(Outcome("failed", result.reason, result.detail))
        else:
            assert isinstance(result, kind)
            return result
        self._due[name] = DueStep(role, attempt, job, queue, delay=delay)
        raise Suspended(RUNNING)

    def has_begun(self, name: str) -> bool:
        return self._state(name)[1] is not None

    def replies_by(self, name: str) -> int:
        """How many replies the person had made when the step ended."""
        state = self._state(name)[1]
        assert state
        return state.replies

    def logged(self, name: str, kind: type[R]) -> R | None:
        """The step's result if it has one. It makes nothing due."""
        state = self._state(name)[1]
        return state.result if state and isinstance(state.result, kind) else None

    def look(self, part: Callable[[], R]) -> PartResult[R]:
        """How far it gets, without making anything due."""
        due, seen = self._due, self._seen
        self._due, self._seen = {}, []
        try:
            return PartResult(part(), None, self._due, self._seen)
        except Suspended as suspended:
            stop = None if suspended.outcome is RUNNING else suspended.outcome
            return PartResult(None, stop, self._due, self._seen)
        finally:
            self._due, self._seen = due, seen + self._seen

    def beside(self, part: Callable[[], object], *, needed: bool = True) -> None:
        """Have it run while the flow goes on. If one that is needed stops, everything does."""
        branch = self.look(part)
        if branch.stop and needed:
            raise Suspended(branch.stop)
        self._aside |= branch.due

    def all(self, parts: Sequence[Callable[[], R]]) -> list[R]:
        branches = [self.look(part) for part in parts]
        if any(branch.result is None for branch in branches):
            self.wait_for(branches)
        return [branch.result for branch in branches if branch.result is not None]

    def wait_for(self, branches: Sequence[PartResult[R]]) -> NoReturn:
        """One that needs a person stops the task only when the others are done, or stuck too."""
        due = {name: step for branch in branches for name, step in branch.due.items()}
        self._due |= due
        raise Suspended(RUNNING if due else next(b.stop for b in branches if b.stop))

    def ask(self, name: str, outcome: Outcome, replies_seen: int) -> bool:
        """Stop at `outcome` for the user. Returns whether they have made a new reply."""
        name = self._in_round(name)
        if answer := self.task.answered.get(name):
            return answer.replies > replies_seen
        if len(self.task.replies) > replies_seen:
            return True
        raise Suspended(replace(outcome, pause=name))

    def approved(self, name: str, detail: str, replies_seen: int) -> bool:
        """Stop until a person approves or, instead, replies."""
        return not self.ask(f"approve-{name}", Outcome("waiting", "approval", detail), replies_seen)

    def _state(self, name: str) -> tuple[str, StepState | None]:
        """After a rewind a step gets a new name, and so a new journal."""
        name = wanted = self._in_round(name)
        again = 1
        while (state := self.task.steps.get(name)) and state.hidden:
            again += 1
            name = f"{wanted}~{again}"
        return name, state

    def _in_round(self, name: str) -> str:
        return name if self.task.round == 1 else f"r{self.task.round}-{name}"
