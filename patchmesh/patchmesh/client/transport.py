"""What a client needs of a mesh, whether it is reached over its bus or over HTTP."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING, TypeVar

from patchmesh_domain.errors import UsageError

if TYPE_CHECKING:
    from patchmesh_bus.bus import Bus
    from patchmesh_domain import events as ev
    from patchmesh_domain.memory import Lesson
    from patchmesh_domain.settings.submission import Listing, Submission
    from patchmesh_domain.task.journal import JournalEntry
    from patchmesh_domain.task.state import Task
    from patchmesh_observability.reports.stats import Stats, StatsQuery
    from patchmesh_observability.reports.task_report import TaskReport

T = TypeVar("T")


class Transport(ABC):
    def __init__(self, secrets: Mapping[str, str]) -> None:
        self.environment = dict(secrets)
        self._logins: dict[str, dict[str, str]] = {}  # by task

    @abstractmethod
    async def submit(self, submission: Submission) -> str:
        """The task's id, once it is in the log."""

    @abstractmethod
    async def order(self, task: Task, order: ev.ContinueCommand | ev.Cancelled) -> None:
        """Returns once it is in the log."""

    @abstractmethod
    async def find(self, name: str) -> str:
        """The id that a name stands for. Every method below trusts an id that came from here."""

    @abstractmethod
    async def tasks(self, listing: Listing) -> list[ev.TaskSummary]: ...

    @abstractmethod
    async def stats(self, query: StatsQuery) -> Stats: ...

    @abstractmethod
    async def state(self, task_id: str) -> Task: ...

    @abstractmethod
    async def report(self, task_id: str) -> TaskReport: ...

    @abstractmethod
    def follow(self, task_id: str, after: int = 0) -> AsyncGenerator[tuple[int, ev.LogEntry]]:
        """Each entry after `after`, stored or yet to come."""

    @abstractmethod
    def listening(
        self, task_id: str, hear: Callable[[ev.Progress], None]
    ) -> AbstractAsyncContextManager[None]:
        """Hear the steps' progress, while the task is being followed."""

    @abstractmethod
    async def journal(self, task_id: str, step: str) -> list[JournalEntry]: ...

    @abstractmethod
    async def diff(self, task_id: str) -> bytes: ...

    @abstractmethod
    async def pack(self, task_id: str, name: str) -> bytes:
        """The git objects of one of the task's commits."""

    @abstractmethod
    async def memory(self, repo: str) -> list[Lesson]: ...

    @abstractmethod
    async def forget(self, task: str, repo: str) -> list[str]: ...

    @abstractmethod
    async def served_roles(self) -> set[str]: ...

    async def bus(self) -> Bus:
        raise UsageError("this needs the mesh's own servers, and PATCHMESH_URL is set; unset it")

    async def attend(self, task: Task, waiting: Awaitable[T]) -> T:
        """Wait for a task, with workers there to carry it out."""
        return await waiting

    async def detach(self, task_id: str) -> None:  # noqa: B027
        """Only a local mesh needs telling to go on without its client."""

    async def secrets(self, task_id: str) -> dict[str, str]:
        """This process's environment, with the login for the task's URL if it has one."""
        return self.environment | self._logins.get(task_id, {})

    async def relocate(self, task: Task, path: str) -> None:
        """Tell the mesh where the task's local repository has been moved to."""
        raise UsageError("only a command on the mesh's own machine can give a task a new path")

    async def log_in(self, task: Task, url: str) -> None:
        """Take the login from the task's URL, given again."""
        from patchmesh.submission.repo_location import reach
        from patchmesh_workspace.git.urls import parse_url

        if parse_url(url).address != task.request.repo:
            raise UsageError(
                f"--repo only renews a URL's token, and this task has {task.request.repo}"
            )
        self._keep_login(task.id, (await reach(url, await self.secrets(task.id))).secrets)

    def _keep_login(self, task_id: str, secrets: Mapping[str, str]) -> None:
        from patchmesh_workspace.git.remote import LOGIN

        if LOGIN in secrets:
            self._logins[task_id] = {LOGIN: secrets[LOGIN]}
