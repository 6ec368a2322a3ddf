"""The model that a role's file asks for, or the nearest one that the task has a key for."""

import re

from patchmesh_domain.agent.roles import Role
from patchmesh_models.access import ProviderCredentials
from patchmesh_models.providers import PROVIDERS

_ALIASES = {
    "haiku": PROVIDERS["anthropic"].defaults["cheap"],
    "sonnet": PROVIDERS["anthropic"].defaults["strong"],
    "opus": "claude-opus-5-6",
    "fable": "claude-fable-5-2",
}


def model_for(role: Role, access: ProviderCredentials) -> str:
    asked = (role.model or "inherit").partition("[")[0]  # as in sonnet[1m]
    if asked.lower() == "inherit":
        return access.choose(None, role.tier)
    provider, _, name = asked.partition(":")
    if provider in access.providers and name.strip():
        return asked
    name = (name if provider in PROVIDERS else asked).lower()
    name = _ALIASES.get(name, name)
    nearest = access.choose(None, "cheap" if "haiku" in name else "strong")
    if re.fullmatch(r"claude-[\w.-]+", name) and nearest.startswith("anthropic:"):
        return f"anthropic:{name}"
    if re.fullmatch(r"gpt-[\w.-]+", name) and "openai" in access.providers:
        return f"openai:{name}"
    return nearest
