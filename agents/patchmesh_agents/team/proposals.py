"""Turns a retrospective's proposals into patch files for `git apply`."""

import os
import re
import textwrap

from patchmesh_agents.extensions.frontmatter import InvalidDefinition, MarkdownFile
from patchmesh_agents.extensions.roles import read_role
from patchmesh_agents.tools.text_file import TextFile
from patchmesh_agents.tools.tool import ToolError
from patchmesh_domain.task.project import FileChange
from patchmesh_domain.task.steps import Assignment
from patchmesh_domain.team.reports import Proposal, Proposals
from patchmesh_domain.team.scopes import PROPOSALS
from patchmesh_domain.text import printable
from patchmesh_workspace.git.mirror import Mirror

MAX_PROPOSALS = 10
_TARGET = re.compile(r"\.claude/(agents/[\w-]{1,64}|skills/[\w-]{1,64}/SKILL)\.md", re.A)


async def as_patches(
    report: Proposals, job: Assignment, mirror: Mirror, name: str
) -> tuple[list[FileChange], list[str]]:
    """Return a patch file for each valid proposal, and the problems with the others."""
    if len({each.file for each in report.proposals[:MAX_PROPOSALS]}) < len(report.proposals):
        return [], [f"make {MAX_PROPOSALS} proposals at most, and one for each file"]
    patches, faults = [], []
    for number, proposal in enumerate(report.proposals, 1):
        try:
            patch = await _patch(proposal, job, mirror)
        except (InvalidDefinition, ToolError) as reason:
            faults.append(f"proposal {number}: {reason}")
        else:
            path = f"{PROPOSALS}/{name}-{number:02}.patch"
            patches.append(FileChange(path.encode(), "file", patch))
    return patches, faults


async def _patch(proposal: Proposal, job: Assignment, mirror: Mirror) -> bytes:
    assert job.team_assignment
    base, path, content = job.project.base, proposal.file, proposal.content.encode()
    if not proposal.incidents or not set(proposal.incidents) <= set(job.team_assignment.incidents):
        raise InvalidDefinition("it must cite recorded incidents, by the ids that you were given")
    if not _TARGET.fullmatch(path):
        raise InvalidDefinition(
            "its file must be .claude/agents/ROLE.md or .claude/skills/NAME/SKILL.md"
        )
    document = MarkdownFile.parse(content)
    if path.startswith(".claude/agents/"):
        read_role(path, document)
    elif not (document.text("description") and document.body):
        raise InvalidDefinition("a skill needs a description in its front matter, and a body")
    if old := await mirror.read(base, path):
        content = TextFile.decode(old).rewritten(proposal.content).encode()
    tree = await mirror.write_tree(base, [FileChange(os.fsencode(path), "file", content)])
    if content == old:
        raise InvalidDefinition("it changes nothing")
    # The model's text is quoted, so that git cannot read any of it as part of the patch.
    about = f"{proposal.title}\nIncidents: {', '.join(proposal.incidents)}\n{proposal.why}"
    quoted = textwrap.indent(printable(about), "> ", lambda _: True)
    return f"{quoted}\n\n".encode() + await mirror.diff(base, tree, "--binary")
