"""The registries that the user has configured, and which requests get their credentials."""

import re
from collections.abc import Iterable
from typing import NamedTuple
from urllib.parse import unquote

from patchmesh_workspace.sandbox.network.urls import Origin

# Anything in a path, decoded once, that some server might interpret as leaving the registry's
# prefix. A remaining `%` means double encoding. `%2f` passes, because npm writes scoped names with
# it.
_AMBIGUOUS = re.compile(r"/\.\.|/\./|//|[\\%;#]|[^ -~]")
# Pages on which npm registries show an account's tokens, such as /-/npm/v1/tokens.
_ACCOUNT = re.compile(r"/-/(user|npm/v1/(user|tokens))\b|(^|/npm/[^/]+)/auth/[^/]+/?$", re.I)


class Registry(NamedTuple):
    """A package registry and its Authorization header, which `repr` omits."""

    origin: Origin
    path_prefix: str  # of its URLs; ends with a slash
    authorization: str | None

    def __repr__(self) -> str:
        return f"Registry({self.origin.endpoint}{self.path_prefix})"


def authorization_for(
    registries: Iterable[Registry], method: str, origin: Origin, target: str
) -> str | None:
    """Return the Authorization header to add to a request, if it reads from a private registry."""
    path, _, query = target.partition("?")
    plain = unquote(path)
    # Some frameworks let a `_method` parameter turn a GET into a write.
    if method not in ("GET", "HEAD") or "_method" in unquote(query):
        return None
    if _AMBIGUOUS.search(plain) or _ACCOUNT.search(plain):
        return None
    matching = [
        registry
        for registry in registries
        if registry.authorization
        and registry.origin == origin
        and f"{path}/".startswith(registry.path_prefix)
    ]
    return (
        max(matching, key=lambda match: len(match.path_prefix)).authorization if matching else None
    )
