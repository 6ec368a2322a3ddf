"""Calls to GitHub's API. `Host.open` is the way in."""

import asyncio
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Container, Mapping
from contextlib import asynccontextmanager
from datetime import timedelta
from functools import cache
from typing import Any, TypeVar
from urllib.parse import quote

import githubkit
import httpx
import msgspec
from githubkit.exception import GitHubException, RateLimitExceeded, RequestError, RequestFailed
from githubkit.retry import RetryOption

from patchmesh_domain.task.forge import Thread
from patchmesh_domain.text import headline
from patchmesh_forges.github.hosts import TOKEN, GitHubError, GitHubHost, Pace
from patchmesh_forges.github.records import Permission, PullRequest, Repo, User

T = TypeVar("T")

VERSION = "2026-03-10"
FIRST_PAUSE = 1.0
_TRIES = 4
_MAX_PAGES = 50
_MAX_DOWNLOAD = 200 * 2**20


class GitHub:
    def __init__(self, kit: githubkit.GitHub[Any], host: GitHubHost, pace: Pace) -> None:
        self._kit = kit
        self._host = host
        self._pace = pace
        self._writers: dict[tuple[str, str], bool] = {}

    async def get(self, path: str, kind: type[T]) -> T:
        return _decode((await self._call("GET", path)).content, kind)

    async def all(self, path: str, kind: type[T], key: str = "", **query: str) -> list[T]:
        """Every page of a list, which the answer has under `key`."""
        found: list[T] = []
        url = str(httpx.URL(path, params={**query, "per_page": 100}))
        for _ in range(_MAX_PAGES):
            answer = await self._call("GET", url)
            page: bytes | msgspec.Raw = answer.content
            if key:
                page = _decode(page, dict[str, msgspec.Raw]).get(key, b"")
            found += _decode(page, list[kind])  # type: ignore[valid-type]
            if not (url := answer.links.get("next", {}).get("url", "")):
                return found
            if not url.startswith(f"{self._host.api}/"):
                raise GitHubError(f"the next page of {path} is not at {self._host.api}")
        raise GitHubError(f"{path} has more than {100 * _MAX_PAGES:,} items")

    async def send(
        self,
        method: str,
        path: str,
        body: Mapping[str, object],
        kind: type[T],
        also: Container[int] = (),
    ) -> T:
        """`also` has the error statuses whose answer is a `kind` too."""
        async with self._pace():
            return _decode((await self._call(method, path, also, json=body)).content, kind)

    async def once(
        self, find: Callable[[], Awaitable[T | None]], create: Callable[[], Awaitable[T]]
    ) -> T:
        """A request whose answer was lost may have worked, so each try starts with a search."""
        tries = 0
        while (found := await find()) is None:
            try:
                return await create()
            except GitHubError as error:
                tries += 1
                is_rival = error.status == 422 and "already exists" in str(error)
                if tries == _TRIES or not (error.passing or is_rival):
                    raise
                await asyncio.sleep(FIRST_PAUSE * tries**2)
        return found

    async def ending(self, path: str, size: int) -> str:
        """The last bytes of a download. It is on another host, to which httpx takes no token."""
        answer, kept = await self._call("GET", path, stream=True), b""
        try:
            async for chunk in answer.aiter_bytes(size):
                kept = (kept + chunk)[-size:]
                if answer.num_bytes_downloaded > _MAX_DOWNLOAD:
                    break
        except httpx.HTTPError as error:
            raise GitHubError(f"{path} broke off: {type(error).__name__}", passing=True) from None
        finally:
            await answer.aclose()
        return kept.decode(errors="replace")

    async def repository(self, name: str) -> Repo:
        return await self.get(f"/repos/{name}", Repo)

    async def pull(self, thread: Thread) -> PullRequest:
        return await self.get(thread.path("pulls"), PullRequest)

    async def may_write(self, repository: str, user: User | None) -> bool:
        """Whether this is a person with write access. Two bots could talk for ever."""
        if user is None or user.type != "User":
            return False
        if (key := (repository, user.login)) not in self._writers:
            path = f"/repos/{repository}/collaborators/{quote(user.login, safe='')}/permission"
            try:
                permission = (await self.get(path, Permission)).permission
            except GitHubError as error:
                if error.status != 404:
                    raise
                permission = "none"
            self._writers[key] = permission in ("admin", "write")
        return self._writers[key]

    async def set_draft(self, pull: PullRequest, draft: bool) -> None:
        """Only GraphQL can."""
        change = "convertPullRequestToDraft" if draft else "markPullRequestReadyForReview"
        query = f"mutation($id: ID!) {{ {change}(input: {{pullRequestId: $id}}) {{ __typename }} }}"
        body = {"query": query, "variables": {"id": pull.node_id}}
        url = f"{self._host.api.removesuffix('/v3')}/graphql"
        if errors := (await self.send("POST", url, body, dict[str, Any])).get("errors"):
            raise GitHubError(f"GitHub refused {change}: {_said({'errors': errors})}")

    async def _call(
        self, method: str, url: str, also: Container[int] = (), **more: Any
    ) -> httpx.Response:
        what = f"{method} {url.partition('?')[0].removeprefix(self._host.api)}"
        try:
            headers = {"X-GitHub-Api-Version": VERSION}
            return (await self._kit.arequest(method, url, headers=headers, **more)).raw_response
        except RequestFailed as error:
            if error.response.status_code in also:
                return error.response.raw_response
            raise self._refusal(what, error) from None
        except RequestError as error:
            why = f"{self._host.api} did not answer {what}: {type(error.exc).__name__}"
            raise GitHubError(why, passing=True) from None

    def _refusal(self, what: str, error: RequestFailed) -> GitHubError:
        status = error.response.status_code
        if wait := _rate_limit(error):
            why = f"GitHub's rate limit holds for another {wait.total_seconds():.0f} s"
            return GitHubError(why, 429)
        try:
            said = _said(msgspec.json.decode(error.response.content, type=dict))
        except msgspec.DecodeError:
            said = error.response.raw_response.reason_phrase
        hint = ""
        if status in (401, 403, 404):
            hint = f"; check what {TOKEN} may do" if self._host.token else f"; {TOKEN} is not set"
        why = f"GitHub answered {what} with {status}: {said}{hint}"
        return GitHubError(why, status, passing=status >= 500)


@asynccontextmanager
async def connect(host: GitHubHost, longest_wait: float, pace: Pace) -> AsyncIterator[GitHub]:
    def again(error: GitHubException, retries: int) -> RetryOption:
        if retries + 1 == _TRIES or not isinstance(error, RequestError):
            return RetryOption(False)
        if wait := _rate_limit(error):
            return RetryOption(wait.total_seconds() <= longest_wait, wait)
        passing = not isinstance(error, RequestFailed) or error.response.status_code >= 500
        repeatable = isinstance(error.exc, httpx.HTTPError) and error.exc.request.method != "POST"
        return RetryOption(passing and repeatable, timedelta(seconds=FIRST_PAUSE * 2**retries))

    api, network = httpx.URL(host.api), host.network
    async with githubkit.GitHub(
        host.token or None,
        base_url=host.api,
        user_agent="patchmesh",
        timeout=30,
        ssl_verify=await asyncio.to_thread(_certificates, network.ca_file, network.ca_dir),
        trust_env=False,
        proxy=network.proxy_for(api.scheme, api.host, api.port),
        http_cache=False,
        auto_retry=again,
    ) as kit:
        yield GitHub(kit, host, pace)


@cache
def _certificates(file: str, folder: str) -> ssl.SSLContext:
    if file or folder:
        return ssl.create_default_context(cafile=file or None, capath=None if file else folder)
    return httpx.create_ssl_context(trust_env=False)


def _rate_limit(error: RequestError[Any]) -> timedelta | None:
    if isinstance(error, RateLimitExceeded):
        return max(error.retry_after, timedelta(seconds=FIRST_PAUSE))
    if isinstance(error, RequestFailed) and error.response.status_code in (403, 429):
        # githubkit misses the limit that comes with no header.
        return timedelta(minutes=1) if "rate limit" in error.response.text else None
    return None


def _said(answer: Mapping[str, Any]) -> str:
    errors = [
        each.get("message") or f"{each.get('field')} is {each.get('code')}"
        if isinstance(each, dict)
        else each
        for each in answer.get("errors") or ()
    ]
    return headline("; ".join(map(str, filter(None, [answer.get("message"), *errors]))), 500)


def _decode(data: bytes | msgspec.Raw, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(data, type=kind)
    except msgspec.DecodeError as error:
        raise GitHubError(f"the answer is not one that GitHub gives: {error}") from None
