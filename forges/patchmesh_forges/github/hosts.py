"""The GitHub that an environment names, and the addresses that belong to it."""

from __future__ import annotations

import asyncio
import re
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from dataclasses import dataclass, field
from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple

from patchmesh_domain.errors import EnvironmentProblem, UsageError
from patchmesh_domain.task.forge import REPOSITORY, Thread
from patchmesh_network.settings import NetworkSettings

if TYPE_CHECKING:
    from patchmesh_forges.github.api import GitHub

TOKEN = "GITHUB_TOKEN"
API_URL = "GITHUB_API_URL"

Pace = Callable[[], AbstractAsyncContextManager[object]]

_PATH = rf"(?P<repository>{REPOSITORY}?)(?:\.git)?/?"
_REMOTES = (
    rf"https?://(?:[^/]*@)?(?P<host>[^/@]+)/{_PATH}",
    rf"(?:ssh|git)://(?:[^/]*@)?(?P<host>[^/@:]+)(?::\d+)?/{_PATH}",
    rf"(?:[^/:@]+@)?(?P<host>[^/@:]+):/?{_PATH}",
)
_LINK = re.compile(
    rf"(?ia)\s*https?://(?P<host>[^/@\s]+)/(?P<repository>{REPOSITORY})/(?P<kind>issues|pull)/"
    r"(?P<number>\d{1,10})(?:[/?#]\S*)?(?!\S)"
)


class GitHubError(EnvironmentProblem):
    def __init__(self, message: str, status: int = 0, *, passing: bool = False) -> None:
        super().__init__(message)
        self.status = status
        self.passing = passing  # the same request may work later


class IssueLink(NamedTuple):
    host: str
    thread: Thread
    is_pull: bool
    rest: str  # the words after it


def link_in(text: str) -> IssueLink | None:
    """The issue or pull request whose URL the text starts with."""
    if (found := _LINK.match(text)) is None:
        return None
    thread = Thread(found["repository"], int(found["number"]))
    return IssueLink(
        found["host"], thread, found["kind"].lower() == "pull", text[found.end() :].strip()
    )


@dataclass(frozen=True)
class GitHubHost:
    api: str
    token: str = field(repr=False)
    network: NetworkSettings = field(default=NetworkSettings(), repr=False)

    @classmethod
    def of(cls, env: Mapping[str, str]) -> GitHubHost:
        api = env.get(API_URL, "").strip().rstrip("/") or "https://api.github.com"
        return cls(api, env.get(TOKEN, "").strip(), NetworkSettings.from_env(env))

    @property
    def web(self) -> str:
        """Where its repositories are. Git sends the token there and nowhere else."""
        origin = "/".join(self.api.lower().split("/")[:3])
        return re.sub(r"//api\.(?=github\.com$|[\w-]+\.ghe\.com$)", "//", origin)

    def serves(self, host: str) -> bool:
        host, own = host.lower(), self.web.partition("//")[2]
        if re.fullmatch(r"(www\.|ssh\.)?github\.com", host):
            # An API that is no enterprise's can only be standing in front of github.com.
            return not (self.api.endswith("/api/v3") or own.endswith(".ghe.com"))
        return host in (own, own.partition(":")[0])

    def repository_at(self, url: str) -> str | None:
        """owner/name, if a remote's URL is on this GitHub."""
        for pattern in _REMOTES:
            if (found := re.fullmatch(pattern, url, re.ASCII)) and self.serves(found["host"]):
                return found["repository"]
        return None

    def require_token(self, purpose: str) -> None:
        if not self.token:
            raise UsageError(f"set {TOKEN} to {purpose}; `gh auth token` prints yours")

    @asynccontextmanager
    async def open(
        self, longest_wait: float = 60, pace: Pace = nullcontext
    ) -> AsyncIterator[GitHub]:
        """`longest_wait` is for a rate limit to end. Each write is made inside `pace`."""
        if not re.fullmatch(
            r"https?://([\w.-]+|\[[\da-fA-F:]+\])(:\d{1,5})?(/[\w./-]*)?", self.api
        ):
            raise UsageError(f"{API_URL} is not like https://HOST/api/v3")
        if not re.fullmatch("[!-~]*", self.token):
            raise UsageError(f"{TOKEN} has a character in it that no token has")
        # githubkit takes a third of a second to load.
        await asyncio.to_thread(import_module, "patchmesh_forges.github.api")
        from patchmesh_forges.github.api import connect

        async with connect(self, longest_wait, pace) as github:
            yield github


def same(repository: str | None, other: str) -> bool:
    return repository is not None and repository.lower() == other.lower()
