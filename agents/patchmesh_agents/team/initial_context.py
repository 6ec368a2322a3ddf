"""The parts of an agent's initial context that only the team's roles get."""

from patchmesh_agents.extensions.frontmatter import read_body
from patchmesh_agents.extensions.project_notes import read_project_notes
from patchmesh_agents.roles.builtin import built_in_role
from patchmesh_domain.settings.flows import TASK_ROLES, TEAM_ROLES
from patchmesh_domain.task.steps import Section
from patchmesh_domain.team.reports import TeamAssignment
from patchmesh_domain.team.scopes import MODULE_ROLES, Scope, role_file
from patchmesh_domain.text import clip, read_text
from patchmesh_workspace.git.batch_read import read_files
from patchmesh_workspace.git.mirror import Mirror


async def team_notes(scope: Scope, mirror: Mirror, commit: str) -> str:
    """Return the project's notes and the role's own files, to append to its prompt.

    A team role's file cannot replace its prompt or change its tools, which its scope depends on.
    """
    paths = [role_file(scope.role)]
    paths += [role_file(scope.role, scope.module)] if scope.role in MODULE_ROLES else []
    tree = await mirror.tree(commit)
    role_notes = [f"From {p}:\n{await read_body(mirror, commit, p)}" for p in paths if p in tree]
    return "\n\n".join([await read_project_notes(mirror, commit), *role_notes]).strip()


def scope_sections(scope: Scope, assignment: TeamAssignment | None) -> list[Section]:
    """Return what the role may write or, for a retrospective, the prompts that it may improve."""
    if not (assignment and assignment.incidents):
        return [Section("You may write only", scope.what_it_writes())]
    return [
        Section(
            f"The built-in prompt of {name}, which a role file {verb}", built_in_role(name).prompt
        )
        for verb, roles in (("replaces", TASK_ROLES), ("adds to", TEAM_ROLES))
        for name in roles
        if name in assignment.roles and name != scope.role
    ]


async def team_document_sections(
    assignment: TeamAssignment, mirror: Mirror, commit: str, max_chars: int
) -> list[Section]:
    """Return a section for each of the assignment's documents, shortening any that do not fit."""
    sections, remaining_chars = [], 3 * max_chars
    for path, content in (await read_files(mirror, commit, assignment.shown)).items():
        text = read_text(content or b"", path, strict=False).strip()
        fits = content is not None and len(text) <= remaining_chars
        sections.append(Section(path, text if fits else f"{clip(text, 500)}\n[Read all of it]"))
        remaining_chars -= len(sections[-1].text)
    return sections
