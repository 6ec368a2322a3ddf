"""What an agent starts with: the stable layers first, so that the provider can cache them."""

import re
from collections.abc import Sequence
from contextlib import suppress

from patchmesh_agents.knowledge.task_documents import outside_knowledge
from patchmesh_agents.loop.retrieval import Retrieval, named_by, show, topic_of
from patchmesh_agents.roles.builtin import plannable_roles
from patchmesh_agents.team.initial_context import documents_of, duty_of, notes_for
from patchmesh_agents.tools.text_file import TextFile
from patchmesh_agents.tools.tool import ToolError
from patchmesh_domain.agent.messages import ToolSpec
from patchmesh_domain.agent.roles import Role
from patchmesh_domain.task.journal import ConversationStarted
from patchmesh_domain.task.results import describe_specification
from patchmesh_domain.task.steps import Assignment, Section
from patchmesh_domain.team.scopes import FOLDER
from patchmesh_domain.text import clip, headline, printable
from patchmesh_workspace.git.mirror import Mirror
from patchmesh_workspace.git.tree import Tree

_LISTED_NAMES = 60
_SHOWN_FILES = 3
_RETRIEVED_PASSAGES = 10
# Notes are in the prompt already, a skill loads on demand, and a role's file is that role's.
_FOR_AGENTS = re.compile(rf"^(\.claude|{FOLDER})/|^(CLAUDE|AGENTS)\.md$", re.I)
_RETRIEVED = "Code that a search for the task found (it may miss or mislead)"
_SPECIFICATION = "Specification (where it differs from the task, the task is right)"


async def opening(
    role: Role,
    tools: Sequence[ToolSpec],
    job: Assignment,
    mirror: Mirror,
    retrieval: Retrieval,
    room: int,
) -> ConversationStarted:
    """`mirror` is what the role may see of the repository."""
    project = job.project
    base = await mirror.of(project.base)
    commit = await mirror.of(job.start.sha) if job.start else base
    tree, notes = await mirror.tree(commit), project.memory
    if project.scope:
        notes = await notes_for(project.scope, mirror, base)
    memory = f"\n\n# The project's own notes\n{notes}" if notes else ""
    sections = [Section("Task", job.text), *map(from_the_user, job.replies)]
    if job.specification:
        sections.append(Section(_SPECIFICATION, describe_specification(job.specification)))
    sections += outside_knowledge(job.documents, room)
    sections.append(Section("Repository", _overview(job, tree)))
    if role.result == "plan":
        team = plannable_roles(project).values()
        lines = (f"- {member.name}: {headline(member.description, 400)}" for member in team)
        sections.append(Section("Roles", "\n".join(lines)))
    if project.scope:
        sections += duty_of(project.scope, job.team_assignment)
    named = (
        await documents_of(job.team_assignment, mirror, commit, room) if job.team_assignment else []
    )
    sections += named
    if job.start and (job.revision or not role.writes):
        diff = (await mirror.diff(base, commit)).decode(errors="replace")
        title = f"The change (git diff {base[:12]}; - is the old code, + is the new)"
        sections.append(Section(title, clip(diff, room if role.writes else 3 * room)))
    else:
        if not job.team_assignment:
            sections += (named := await _named_files(job.text, mirror, commit, tree, room))
        sections += await _retrieved(role, job, retrieval, named, room)
    closing = "Fix what has come back to you. " * job.revision + role.closing
    sections += [*job.artifacts, Section("Now", closing)]
    return ConversationStarted(
        role.prompt + memory, tuple(tools), tuple(sections), len(job.replies), job.start
    )


def from_the_user(text: str) -> Section:
    return Section("The person who gave the task adds", text)


def _overview(job: Assignment, tree: Tree) -> str:
    top = list(dict.fromkeys("".join(path.partition("/")[:2]) for path in tree.paths))
    names = printable(" ".join(top[:_LISTED_NAMES])) + " ..." * (len(top) > _LISTED_NAMES)
    checks = "; ".join(check.command for check in job.project.checks)
    return f"At its root: {names or 'nothing'}\nChecks: {checks or 'none'}"


async def _retrieved(
    role: Role, job: Assignment, retrieval: Retrieval, in_view: Sequence[Section], room: int
) -> list[Section]:
    if {"Read", "Search"}.isdisjoint(role.tools) or (job.team_assignment and not in_view):
        return []
    # A team's role works from the first document that it is shown.
    passages = (
        await retrieval.find(in_view[0].text if job.team_assignment else topic_of(job))
    ).passages
    if job.terms:  # a long report would drown them
        named = (await retrieval.find(" ".join(job.terms))).passages
        own = [p for p in (*passages, *named) if not job.focus or p.path in job.focus]
        passages = (*named_by(job.terms, own), *passages)
    shown = {section.title for section in in_view}
    new = [
        p for p in dict.fromkeys(passages) if not (p.path in shown or _FOR_AGENTS.search(p.path))
    ]
    new = new[:_RETRIEVED_PASSAGES]
    # Sizing and planning need to know where things are, and seldom what they say.
    in_full = 0 if in_view or role.result in ("specification", "plan") else 5
    return [Section(_RETRIEVED, show(new, room // 2, in_full))] if new else []


async def _named_files(
    text: str, mirror: Mirror, commit: str, tree: Tree, room: int
) -> list[Section]:
    """A small file that the task names would be the first thing read, at the cost of a turn."""
    words = dict.fromkeys(word.rstrip(".") for word in re.findall(r"[\w./-]+", text))
    sections = []
    for path in [word for word in words if word in tree][:_SHOWN_FILES]:
        content = await mirror.read(commit, path)
        if content and len(content) <= room // 2:
            with suppress(ToolError):
                sections.append(Section(path, "\n".join(TextFile.decode(content).lines())))
    return sections
