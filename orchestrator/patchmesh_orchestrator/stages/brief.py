"""What a team knows before it writes code, and giving an agent its work."""

from collections.abc import Sequence
from itertools import count
from typing import Any, NamedTuple, TypeVar

from patchmesh_domain.agent.knowledge import Document
from patchmesh_domain.events import Outcome
from patchmesh_domain.task.project import Project
from patchmesh_domain.task.results import (
    Delivered,
    Finished,
    Research,
    Specification,
    describe_specification,
)
from patchmesh_domain.task.steps import Assignment, Section
from patchmesh_domain.text import headline
from patchmesh_orchestrator.engine.run import Run

R = TypeVar("R")


class Brief(NamedTuple):
    project: Project
    specification: Specification | None = None
    knowledge: tuple[Section, ...] = ()  # for the agents that plan and write
    documents: tuple[Document, ...] = ()  # for those that judge too
    terms: tuple[str, ...] = ()

    @property
    def is_small(self) -> bool:
        return self.specification is not None and self.specification.size == "small"


def start_brief(run: Run, project: Project) -> Brief:
    before = [step.result for step in run.task.standing() if step.round < run.task.round]
    done = [result.summary for result in before if isinstance(result, Delivered)]
    title = "Already done and in the files (now do what the person has added since)"
    return Brief(project, knowledge=(Section(title, "\n\n".join(done)),) if done else ())


def assign(
    run: Run,
    brief: Brief,
    name: str,
    role: str,
    artifacts: Sequence[Section] = (),
    replies_seen: int | None = None,
    **more: Any,
) -> Finished:
    """An agent's step. It is told the person's first `replies_seen` replies, or all of them."""
    task, project = run.task, brief.project
    job = Assignment(
        project,
        task.request.text,
        tuple(task.replies[:replies_seen]),
        task.cap(project.settings),
        artifacts=(*brief.knowledge, *artifacts),
        title=commit_title(run),
        specification=brief.specification,
        documents=brief.documents,
        terms=brief.terms,
        **more,
    )
    own = project.roles.get(role)
    return run.step(name, role, job, Finished, queue=(own and own.like) or "")


def report_of(done: Finished, kind: type[R]) -> R:
    assert isinstance(done.report, kind)
    return done.report


def commit_title(run: Run) -> str:
    """A follow-up is named for the first reply that no earlier round had heard."""
    task = run.task
    text = (
        task.replies[task.replies_seen_before[task.round]] if task.round > 1 else task.request.text
    )
    return headline(text)


def specify(run: Run, brief: Brief) -> Brief:
    settings, earlier = brief.project.settings, list[Section]()
    for number in count(1):
        name = f"translator-{number}"
        done = assign(run, brief, name, "translator", earlier)
        found = report_of(done, Specification)
        text = describe_specification(found)
        specified = brief._replace(specification=found, terms=found.search_terms)
        # A small task gets no plan, so its specification is what there is to approve.
        unplanned = settings.flow == "auto" and specified.is_small
        if found.question and run.ask(
            name, Outcome("waiting", "question", found.question), done.replies_seen
        ):
            earlier = [Section("You asked this, and the person has answered", found.question)]
        elif (settings.approve == "all" or (settings.approve == "plan" and unplanned)) and (
            not run.approved(name, f"The specification:\n{text}", done.replies_seen)
        ):
            earlier = [Section("Your last specification, to which the person has replied", text)]
        else:
            return specified
    raise AssertionError("unreachable")


def for_one_coder(run: Run, brief: Brief) -> Brief:
    """A small task is done from the person's own words, unless they have seen the specification."""
    seen = brief.project.settings.approve != "none" or run.has_begun("translator-2")
    return brief if seen else brief._replace(specification=None)


def research(run: Run, brief: Brief) -> Brief:
    found = report_of(assign(run, brief, "researcher-1", "researcher"), Research)
    brief = brief._replace(terms=(*found.search_terms, *brief.terms))
    lines = [found.summary, *(f"- {fact}" for fact in found.findings)]
    lines += [f"Files that matter: {', '.join(found.files)}"] if found.files else []
    if not (text := "\n".join(lines).strip()):
        return brief
    return brief._replace(knowledge=(*brief.knowledge, Section("Research", text)))
