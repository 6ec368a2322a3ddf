"""The registries that the user has configured, and which requests get their credentials."""

import re
from collections.abc import Iterable
from typing import NamedTuple
from urllib.parse import unquote

from patchmesh_workspace.sandbox.network.urls import Origin

# Anything that some server might interpret as leaving the folder. An encoded slash is allowed,
# because npm writes scoped names with one.
_AMBIGUOUS = re.compile(r"/\.\.|/\./|//|[\\%;#]|[^ -~]")
# Pages on which npm registries show an account's tokens.
_ACCOUNT = re.compile(r"/-/(user|npm/v1/(user|tokens))\b|(^|/npm/[^/]+)/auth/[^/]+/?$", re.I)


class Registry(NamedTuple):
    """A package registry and its Authorization header, which `repr` omits."""

    origin: Origin
    folder: str  # ends with a slash
    authorization: str | None

    def __repr__(self) -> str:
        return f"Registry({self.origin.endpoint}{self.folder})"


def authorization_for(
    registries: Iterable[Registry], method: str, origin: Origin, target: str
) -> str | None:
    """Return the Authorization header to add to a request, if it reads from a private registry."""
    path, _, query = target.partition("?")
    plain = unquote(path)
    if method not in ("GET", "HEAD") or "_method" in unquote(query):
        return None
    if _AMBIGUOUS.search(plain) or _ACCOUNT.search(plain):
        return None
    matching = [
        registry
        for registry in registries
        if registry.authorization
        and registry.origin == origin
        and f"{path}/".startswith(registry.folder)
    ]
    return max(matching, key=lambda match: len(match.folder)).authorization if matching else None
