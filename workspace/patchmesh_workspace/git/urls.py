"""Parsing the URLs of repositories and submodules. No error quotes one: it may hold a token."""

import os
import re
from typing import NamedTuple
from urllib.parse import urlsplit

from patchmesh_domain.errors import UsageError

SCHEMES = ("https", "http", "ssh", "git", "file")
_SCP = re.compile(r"(?:\w[^/:@]*@)?(\w[\w.-]*|\[[0-9a-fA-F:]+\]):(?![-:])[^@]+")


class RepositoryUrl(NamedTuple):
    """A repository's URL, split into an address and any login that it contained."""

    address: str  # safe to show and to store
    scheme: str
    host: str
    login: str = ""  # `https://user:token@host`, if it came with one
    has_password: bool = False


def is_url(given: str) -> bool:
    """Whether git would treat the text as a URL. An existing folder is never one."""
    return ":" in given.partition("/")[0] and not os.path.isdir(given)


def parse_url(given: str) -> RepositoryUrl:
    """Parse a URL or an scp-style address. Raises UsageError if it is malformed or unsupported."""
    if not given.isprintable():
        raise UsageError("the repository's URL has a control character in it")
    if "://" not in given and (scp := _SCP.fullmatch(given)):
        return RepositoryUrl(given, "ssh", scp[1])
    scheme = given.partition("://")[0]
    if scheme not in SCHEMES:
        raise UsageError("a repository's URL is https://, ssh://, file:// or USER@HOST:PATH")
    if scheme == "file":
        return RepositoryUrl(given, scheme, "")
    try:
        parts = urlsplit(given)
        is_valid = parts.port != 0 and not (parts.query or parts.fragment)
    except ValueError:
        is_valid = False
    if not is_valid or not parts.hostname or "-" in (parts.hostname[0], parts.netloc[0]):
        raise UsageError("the repository's URL is malformed; percent-encode any / ? # in a token")
    user, _, host_and_port = parts.netloc.rpartition("@")
    if scheme in ("http", "https"):
        login = user and f"{scheme}://{user}@{host_and_port}"
        return RepositoryUrl(
            f"{scheme}://{host_and_port}{parts.path}", scheme, parts.hostname, login, ":" in user
        )
    if parts.password is not None:
        raise UsageError(f"a {scheme}:// URL cannot carry a password; use an agent, or https://")
    return RepositoryUrl(given, scheme, parts.hostname)


def submodule_url(parent: str, url: str) -> str | None:
    """Resolve a submodule's URL against its parent's. Returns None if it is unsafe to fetch.

    A URL is safe if it is on the parent's host, or uses https or ssh. That excludes local
    repositories, and unencrypted connections to other hosts.
    """
    if url.startswith(("./", "../")):
        address = parent.rstrip("/") + "/"
        for part in url.split("/"):
            if part == "..":
                address = re.sub(r"[^/:]+/$", "", address)
            elif part not in ("", "."):
                address += f"{part}/"
        url = address.removesuffix("/")
    try:
        parsed = parse_url(url)
    except UsageError:
        return None
    same_host = parsed.host and parsed.host == parse_url(parent).host
    return parsed.address if same_host or parsed.scheme in ("https", "ssh") else None
