"""Loads the built-in roles from the Markdown files in this package."""

from functools import cache
from importlib.resources import files

import msgspec
import yaml

from patchmesh_domain.agent.roles import Role
from patchmesh_domain.settings.flows import AGENT_ROLES
from patchmesh_domain.task.project import Project


@cache
def built_in_role(name: str) -> Role:
    text = files(__package__).joinpath(f"{name}.md").read_text("utf-8")
    _, front_matter, prompt = text.split("---\n", 2)
    return msgspec.convert({**yaml.safe_load(front_matter), "prompt": prompt.strip()}, Role)


@cache
def evidence_rules() -> str:
    """Return what every role that writes code is told about how its work is judged."""
    return files(__package__).joinpath("evidence_rules.txt").read_text("utf-8").strip()


def plannable_roles(project: Project) -> dict[str, Role]:
    """Return the built-in and repository roles that a plan can give steps to."""
    roles = {name: built_in_role(name) for name in AGENT_ROLES} | project.roles
    return {name: role for name, role in roles.items() if role.plannable}
