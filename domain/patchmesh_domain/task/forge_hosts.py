"""Works out which forge a git remote or a link belongs to. Nothing here uses the network."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from patchmesh_domain.errors import UsageError
from patchmesh_domain.settings.forges import FORGES
from patchmesh_domain.task.forge import Thread

# The forms of a git remote up to its path: HTTP, ssh:// or git://, and scp's user@host:path.
_REMOTE_PREFIXES = (
    r"https?://(?:[^/]*@)?([^/@]+)/",
    r"(?:ssh|git)://(?:[^/]*@)?([^/@:]+)(?::\d+)?/",
    r"(?:[^/:@]+@)?([^/@:]+):/?",
)


class ForgeHost:
    """The server and token that the environment variables in `env` select for one forge."""

    def __init__(self, forge: str, env: Mapping[str, str]) -> None:
        self.forge, self.spec, self.env = forge, FORGES[forge], env
        self.token = env.get(self.spec.token_variable, "").strip()
        self.api = env.get(self.spec.api_variable, "").strip().rstrip("/") or self.spec.default_api
        # The origin of its repositories. Git sends the token there and nowhere else.
        self.web = re.sub(self.spec.api_subdomain, "", "/".join(self.api.lower().split("/")[:3]))

    def serves(self, host: str) -> bool:
        """Whether `host`, taken from a remote or a link, is this server."""
        if re.fullmatch(self.spec.public_hosts, host.lower()):
            return not re.search(self.spec.private_api, self.api)
        address = self.web.partition("//")[2]
        return host.lower() in (address, address.partition(":")[0])

    def require_token(self, purpose: str) -> None:
        if not self.token:
            raise UsageError(f"set {self.spec.token_variable} to {purpose}; {self.spec.token_hint}")


class HostedRepository(NamedTuple):
    """A repository on a forge."""

    forge: str
    name: str  # its path there, such as owner/name

    def contains(self, thread: Thread) -> bool:
        return (self.forge, self.name.lower()) == (thread.forge, thread.repository.lower())


class ThreadLink(NamedTuple):
    """The URL of an issue or a pull request, at the start of a text."""

    host: str
    thread: Thread
    rest: str  # the text after the URL


def repository_at(url: str, env: Mapping[str, str]) -> HostedRepository | None:
    """Return the repository that a git remote's URL names, if it is on a configured forge."""
    for prefix in _REMOTE_PREFIXES:
        if match := re.fullmatch(rf"(?a){prefix}(.+?)(?:\.git)?/?", url):
            for host in (ForgeHost(forge, env) for forge in FORGES):
                if host.serves(match[1]) and re.fullmatch(host.spec.repository, match[2], re.ASCII):
                    return HostedRepository(host.forge, match[2])
    return None


def leading_links(text: str) -> list[ThreadLink]:
    """Parse the URL at the start of `text`, once for each forge whose URLs have its shape."""
    links = []
    for forge, spec in FORGES.items():
        pattern = (
            rf"(?ia)\s*https?://(?P<host>[^/@\s]+)/(?P<path>{spec.repository})/"
            rf"(?:{spec.issue_path}|(?P<pull>{spec.pull_path}))/(?P<number>\d{{1,10}})"
            r"(?:[/?#]\S*)?(?!\S)"
        )
        if match := re.match(pattern, text):
            thread = Thread(match["path"], int(match["number"]), forge, bool(match["pull"]))
            links.append(ThreadLink(match["host"], thread, text[match.end() :].strip()))
    return links


def configured_link(text: str, env: Mapping[str, str]) -> ThreadLink | None:
    """Return the link at the start of `text`, if it points at a configured forge.

    A link to another server is ordinary text when words follow it. On its own it is an error,
    since the user evidently meant it to be read.
    """
    links = leading_links(text)
    for link in links:
        if ForgeHost(link.thread.forge, env).serves(link.host):
            return link
    if not links or links[0].rest:
        return None
    host = ForgeHost(links[0].thread.forge, env)
    problem = f"{links[0].host} is not the {host.spec.title} at {host.api}"
    raise UsageError(f"{problem}; set {host.spec.api_variable} to its API")
