"""The state of the `team` flow during one pass, and the operations that its moves share."""

from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from patchmesh_domain.events import Outcome
from patchmesh_domain.settings.flows import EXECUTOR
from patchmesh_domain.settings.schema import Grants
from patchmesh_domain.task.evidence import Baseline
from patchmesh_domain.task.project import Commit, Environment, Project
from patchmesh_domain.task.results import Delivered, Finished, Stopped
from patchmesh_domain.task.steps import (
    Assignment,
    Branches,
    Deliver,
    HandOff,
    ReadTeamDocuments,
    Section,
)
from patchmesh_domain.team.documents import TeamDocuments, TeamRecord
from patchmesh_domain.team.reports import TeamAssignment
from patchmesh_domain.team.scopes import RECORD
from patchmesh_domain.text import clip, headline, list_names
from patchmesh_orchestrator.engine.run import Run
from patchmesh_orchestrator.flows.team.declarations import TeamDeclarations
from patchmesh_orchestrator.stages.brief import Brief, pending_base_step
from patchmesh_orchestrator.stages.executor_steps import branch_name, earlier_round
from patchmesh_orchestrator.stages.revisions import MAX_REVISIONS

R = TypeVar("R")


class TeamState:
    """What the moves of the `team` flow share. Every replay of the flow rebuilds it."""

    project: Project  # as read at the start of the current move
    team_documents: TeamDocuments
    record: TeamRecord

    def __init__(self, run: Run, brief: Brief) -> None:
        self.run = run
        self.brief = brief
        self.move = 0
        self.head = brief.project.base
        self.replies_seen = run.task.replies_seen_before.get(run.task.round, 0)
        # Pending messages, by role or module.
        self.messages: defaultdict[str, list[Section]] = defaultdict(list)
        self.conversation: list[str] = []
        self.requirements_seen: dict[str, str] | None = (
            None  # the requirements' digests as the PM last saw them
        )
        # The commit of the scaffold, before any module was built.
        self.scaffold_commit: str | None = None
        self.declarations = TeamDeclarations(earlier_round(run.task))
        self._shown = ""  # the text that the user was shown at the last stop
        self._revisions = Counter[str]()

    def begin_move(self) -> None:
        """Read the branch again, since the user may have committed, and collect new replies."""
        self.move += 1
        run, name = self.run, f"{self.move}-read"
        job = ReadTeamDocuments(
            run.task.request, self.head, self.brief.project.trusted, self._branches()
        )
        self.project = run.step(name, EXECUTOR, job, Project)
        assert self.project.team_documents
        self.team_documents, self.head = self.project.team_documents, self.project.base
        if self.move == 1:
            self.record, self.requirements_seen = (
                self.team_documents.record,
                self.team_documents.record.requirements,
            )
        if replies := run.task.replies[self.replies_seen : run.replies_by(name)]:
            self.replies_seen += len(replies)
            words = "\n\n".join(replies)
            if self._shown:
                self.conversation.append(f"They were shown: {clip(self._shown, 3000)}")
            self.conversation.append(f"They said: {words}")
            self.send("pm", "The user has just said", words)
            self._revisions.clear()
        self._shown = ""

    @property
    def task_text(self) -> str:
        """What the user had asked for when the current move began."""
        return self.run.task.text_with_replies(self.replies_seen)

    def send(self, to: str, title: str, text: str) -> None:
        """Leave a message for the next move of a role or a module."""
        self.messages[to].append(Section(title, text))

    def count_revision(self, subject: str) -> bool:
        """Count another revision of `subject`, and return whether the user must be consulted."""
        self._revisions[subject] += 1
        return self._revisions[subject] % (MAX_REVISIONS + 1) == 0

    def project_for(self, role: str, module: str = "") -> Project:
        """Return the project restricted to what the role may read and write."""
        scope = self.team_documents.scope(role, module)
        project = replace(
            self.project,
            scope=scope,
            team_documents=replace(self.team_documents, record=self.record),
        )
        if not module:
            return without_environment(project)
        # An MCP server runs outside the sandbox, where it would see all of the repository's files.
        return replace(self.with_dependencies(project), servers=())

    def with_dependencies(self, project: Project) -> Project:
        """Return the project, with its dependencies if an earlier step has installed them."""
        installed = any(baseline.installed for baseline in self.run.task.results(Baseline))
        return project.with_installed_dependencies() if installed else project

    def assign(
        self,
        name: str,
        project: Project,
        text: str,
        sections: list[Section],
        team_assignment: TeamAssignment,
        **more: Any,
    ) -> Finished:
        """Run the agent that `project.scope` names as a step of this move."""
        task = self.run.task
        assert project.scope
        cap = task.cap(project.settings)
        job = Assignment(
            project,
            text,
            (),
            cap,
            artifacts=tuple(sections),
            title=name,
            team_assignment=team_assignment,
            baseline=self._baseline_of(project),
            **more,
        )
        return self.run.step(f"{self.move}-{name}", project.scope.role, job, Finished)

    def base_step(self, label: str) -> str:
        """Return the name of this move's step that runs the checks on the base for `label`."""
        return f"{self.move}-checks-{label}-base"

    def _baseline_of(self, project: Project) -> Baseline | str | None:
        """Return an engineer's own baseline. Another module's may quote files hidden from it."""
        if not (project.scope and project.scope.role == "engineer"):
            return None
        logged = self.run.logged(self.base_step(project.scope.module), Baseline)
        return logged or pending_base_step(self.run, project)

    def unless_environment_fixed(self, part: Callable[[], R]) -> R | None:
        """Return the part's result, or None if the user has since repaired the environment.

        After a repair, the move must end so that the next one reads the environment again.
        """
        branch = self.run.inspect(part)
        stops = (step.result for step in branch.steps if step.retry)
        if any(isinstance(stop, Stopped) and stop.reason == "environment" for stop in stops):
            return None
        if branch.result is None:
            self.run.wait_for([branch])
        return branch.result

    def hand_off(
        self, who: str, done: Finished, summary: str, record: TeamRecord, **files: str
    ) -> str:
        """Commit a role's work and the record to the branch, and return a summary for the user."""
        name = f"{self.move}-handoff-{who}"
        files[RECORD] = msgspec.json.format(msgspec.json.encode(record)).decode() + "\n"
        title = headline(f"{who}: {summary}")
        job = HandOff(self.project, self.head, done.commit, files, title, summary, self._branches())
        self.head = self.run.step(name, EXECUTOR, job, Delivered).commit
        lines = [
            f"{who}: {summary}",
            f"Commit {self.head[:10]} (step {name}): {list_names(done.paths) or 'no files'}",
        ]
        if done.left_out:
            lines.append(f"Left uncommitted, as outside its scope: {list_names(done.left_out)}")
        return "\n".join(lines)

    def wait_for_approval(
        self, detail: str, reason: str = "approval", *, asks_budget: bool = False
    ) -> bool:
        """Stop for the user, unless approvals are off. Returns False if they replied instead."""
        run, name = self.run, f"{self.move}-stop"
        self._shown = detail
        if reason == "approval" and self.project.settings.approve == "none":
            return True
        outcome = Outcome("waiting", reason, detail, asks_budget=asks_budget)
        if run.inspect(lambda: run.ask(name, outcome, self.replies_seen)).stop:
            self._replace_rewound_branch()
        return not run.ask(name, outcome, self.replies_seen)

    def _replace_rewound_branch(self) -> None:
        """After a rewind, move the work to a new branch before the user is asked to look at it."""
        latest, branches = self.run.task.latest(Delivered), self._branches()
        if latest and latest.branch in branches.avoid:
            head, base = Commit(self.head, ""), self.project.trusted
            job = Deliver(self.project, head, branches.wanted, base, avoid=branches.avoid)
            self.run.step(f"{self.move}-branch", EXECUTOR, job, Delivered)

    def _branches(self) -> Branches:
        task = self.run.task
        hidden, standing = list(task.rewound(Delivered)), list(task.results(Delivered))
        used = tuple(dict.fromkeys(each.branch for each in standing))
        avoid = tuple(dict.fromkeys([*used[:-1], *(each.branch for each in hidden)]))
        rewound = {each.commit for each in hidden} - {each.commit for each in standing}
        return Branches(branch_name(task), used, avoid, tuple(sorted(rewound)))


def without_environment(project: Project) -> Project:
    """Return the project with no setup, services or grants, for a role that only writes text."""
    settings = replace(project.settings, setup=(), services={}, env={}, grants=Grants())
    bare = Environment(project.environment.sandbox, project.environment.variables)
    return replace(project, settings=settings, environment=bare)
