"""Repository URLs as people type them. No error repeats one, since it may hold a token."""

import os
import re
from typing import NamedTuple
from urllib.parse import urlsplit

from patchmesh_domain.errors import UsageError

SCHEMES = ("https", "http", "ssh", "git", "file")
_SCP = re.compile(r"(?:\w[^/:@]*@)?(\w[\w.-]*|\[[0-9a-fA-F:]+\]):(?![-:])[^@]+")


class RepositoryUrl(NamedTuple):
    address: str  # safe to show and to store
    scheme: str
    host: str
    login: str = ""  # `https://user:token@host`, if it came with one
    has_password: bool = False


def is_url(given: str) -> bool:
    """As git decides it, except that a folder that exists is a folder."""
    return ":" in given.partition("/")[0] and not os.path.isdir(given)


def parse_url(given: str) -> RepositoryUrl:
    if not given.isprintable():
        raise UsageError("the repository's URL has a control character in it")
    if "://" not in given and (found := _SCP.fullmatch(given)):
        return RepositoryUrl(given, "ssh", found[1])
    scheme = given.partition("://")[0]
    if scheme not in SCHEMES:
        raise UsageError("a repository's URL is https://, ssh://, file:// or USER@HOST:PATH")
    if scheme == "file":
        return RepositoryUrl(given, scheme, "")
    try:
        parts = urlsplit(given)
        sound = parts.port != 0 and not (parts.query or parts.fragment)
    except ValueError:
        sound = False
    if not sound or not parts.hostname or "-" in (parts.hostname[0], parts.netloc[0]):
        raise UsageError("the repository's URL is malformed; percent-encode any / ? # in a token")
    user, _, place = parts.netloc.rpartition("@")
    if scheme in ("http", "https"):
        login = user and f"{scheme}://{user}@{place}"
        return RepositoryUrl(
            f"{scheme}://{place}{parts.path}", scheme, parts.hostname, login, ":" in user
        )
    if parts.password is not None:
        raise UsageError(f"a {scheme}:// URL cannot carry a password; use an agent, or https://")
    return RepositoryUrl(given, scheme, parts.hostname)
