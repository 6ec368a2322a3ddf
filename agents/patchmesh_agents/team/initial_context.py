"""What these roles start with, beyond what every agent does."""

from patchmesh_agents.extensions.frontmatter import read_body
from patchmesh_agents.extensions.project_notes import read_memory
from patchmesh_agents.roles.builtin import built_in_role
from patchmesh_domain.settings.flows import TASK_ROLES, TEAM_ROLES
from patchmesh_domain.task.steps import Section
from patchmesh_domain.team.reports import TeamAssignment
from patchmesh_domain.team.scopes import MODULE_ROLES, Scope, role_file
from patchmesh_domain.text import clip, read_text
from patchmesh_workspace.git.batch_read import read_files
from patchmesh_workspace.git.mirror import Mirror


async def notes_for(scope: Scope, mirror: Mirror, commit: str) -> str:
    """A role file adds to the role's prompt. Its tools stay as the matrix needs them."""
    paths = [role_file(scope.role)]
    paths += [role_file(scope.role, scope.module)] if scope.role in MODULE_ROLES else []
    tree = await mirror.tree(commit)
    own = [f"From {p}:\n{await read_body(mirror, commit, p)}" for p in paths if p in tree]
    return "\n\n".join([await read_memory(mirror, commit), *own]).strip()


def duty_of(scope: Scope, team_assignment: TeamAssignment | None) -> list[Section]:
    if not (team_assignment and team_assignment.incidents):
        return [Section("You may write only", scope.what_it_writes())]
    return [
        Section(
            f"The built-in prompt of {name}, which a role file {effect}", built_in_role(name).prompt
        )
        for effect, roles in (("replaces", TASK_ROLES), ("adds to", TEAM_ROLES))
        for name in roles
        if name in team_assignment.roles and name != scope.role
    ]


async def documents_of(
    team_assignment: TeamAssignment, mirror: Mirror, commit: str, room: int
) -> list[Section]:
    sections, left = [], 3 * room
    for path, content in (await read_files(mirror, commit, team_assignment.shown)).items():
        text = read_text(content or b"", path, strict=False).strip()
        fits = content is not None and len(text) <= left
        sections.append(Section(path, text if fits else f"{clip(text, 500)}\n[Read all of it]"))
        left -= len(sections[-1].text)
    return sections
