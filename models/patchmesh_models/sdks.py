"""The official SDKs: which variables each reads, and how its client is made from them.

An SDK is slow to import, so each is imported only by the function that opens it.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from anthropic import AsyncAnthropic
    from httpx2 import AsyncClient, Timeout
    from openai import AsyncOpenAI

# The SDKs refuse to start without a key, though a local server wants none.
NO_KEY = "no-key"
HOSTED_SILENCE = 600
LOCAL_SILENCE = 1800


class Sdk(NamedTuple):
    keys: tuple[str, ...]
    logins: tuple[str, ...]  # variables that name a credential kept elsewhere
    url: str
    headers: str
    options: tuple[str, ...]
    open: Callable[[Mapping[str, str], AsyncClient], AsyncAnthropic | AsyncOpenAI]

    @property
    def credentials(self) -> tuple[str, ...]:
        return (*self.keys, *self.logins)

    @property
    def variables(self) -> tuple[str, ...]:
        return (*self.credentials, self.url, self.headers, *self.options)


def parse_headers(text: str) -> dict[str, str]:
    lines = (line.partition(":") for line in text.splitlines())
    return {name.strip(): value.strip() for name, colon, value in lines if colon}


def _timeout(url: str | None) -> Timeout:
    from httpx2 import Timeout

    return Timeout(LOCAL_SILENCE if url else HOSTED_SILENCE, connect=10)


def _open_anthropic(env: Mapping[str, str], http: AsyncClient) -> AsyncAnthropic:
    from anthropic import AsyncAnthropic
    from anthropic.lib.credentials import CredentialsFile

    url = env.get(ANTHROPIC.url)
    key = env.get("ANTHROPIC_API_KEY")
    token = None if key else env.get("ANTHROPIC_AUTH_TOKEN")
    profile = None if key or token else env.get("ANTHROPIC_PROFILE")
    if profile and not url:
        url = CredentialsFile(profile=profile).resolved_base_url
    client = AsyncAnthropic(
        api_key=None if token or profile else key or NO_KEY,
        auth_token=token,
        profile=profile,
        base_url=url or "https://api.anthropic.com",
        timeout=_timeout(url),
        max_retries=0,
        open_telemetry=False,
        http_client=http,
    )
    _replace_headers(client, env.get(ANTHROPIC.headers, ""))
    return client


def _open_openai(env: Mapping[str, str], http: AsyncClient) -> AsyncOpenAI:
    from openai import AsyncOpenAI

    url = env.get(OPENAI.url)
    client = AsyncOpenAI(
        api_key=env.get("OPENAI_API_KEY", NO_KEY),
        base_url=url or "https://api.openai.com/v1",
        timeout=_timeout(url),
        max_retries=0,
        http_client=http,
    )
    # Given None for these, the constructor would read this process's environment.
    client.admin_api_key = None
    client.organization = env.get("OPENAI_ORG_ID")
    client.project = env.get("OPENAI_PROJECT_ID")
    _replace_headers(client, env.get(OPENAI.headers, ""))
    return client


def _replace_headers(client: AsyncAnthropic | AsyncOpenAI, text: str) -> None:
    # The constructors always mix in the custom headers of this process's environment, which
    # may hold someone else's credentials, and have no option to leave them out.
    client._custom_headers = parse_headers(text)


ANTHROPIC = Sdk(
    keys=("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
    logins=("ANTHROPIC_PROFILE",),
    url="ANTHROPIC_BASE_URL",
    headers="ANTHROPIC_CUSTOM_HEADERS",
    options=(),
    open=_open_anthropic,
)
OPENAI = Sdk(
    keys=("OPENAI_API_KEY",),
    logins=(),
    url="OPENAI_BASE_URL",
    headers="OPENAI_CUSTOM_HEADERS",
    options=("OPENAI_ORG_ID", "OPENAI_PROJECT_ID"),
    open=_open_openai,
)
SDKS = (ANTHROPIC, OPENAI)
