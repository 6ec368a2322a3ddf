"""Documents on the web."""

import re
from collections.abc import Mapping
from urllib.parse import urlsplit

from msgspec import Struct

from patchmesh_agents.knowledge.cache import Cache
from patchmesh_agents.knowledge.download import Unreachable, download
from patchmesh_agents.knowledge.formats import MAX_BYTES, text_of
from patchmesh_domain.errors import UsageError
from patchmesh_domain.text import headline

_FRESH_SECONDS = 3600
_NOT_THERE = (401, 403, 404, 410)
_VALIDATORS = {"etag": "If-None-Match", "last-modified": "If-Modified-Since"}


class _Page(Struct):
    text: str
    conditions: dict[str, str]  # with these, the server says whether it has changed


def name_of(url: str) -> str:
    """Without its login and query, either of which may be a secret."""
    parts = urlsplit(url)
    return headline(f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}", 200)


async def read_page(
    url: str, environment: Mapping[str, str], cache: Cache, *, trusted: bool = False
) -> str:
    """Raises Unreachable if its server is down, and UsageError if it has no such document."""
    key = ("page", url, trusted)  # what a person could reach is not for a remote caller
    known = await cache.get(key, _Page)
    if known and not known.conditions and await cache.get(key, _Page, _FRESH_SECONDS):
        return known.text
    asked = known.conditions if known else {}
    status, headers, body = await download(
        url, environment, limit=MAX_BYTES, trusted=trusted, headers=asked
    )
    if known and status == 304:
        return known.text
    if status in _NOT_THERE:
        raise UsageError(f"{name_of(url)} is missing or needs a login (status {status})")
    if status != 200:
        raise Unreachable(f"it answered with status {status}")
    text = await text_of(body, name_of(url), headers.get("content-type", ""))
    marks = {ask: headers.get(name, "") for name, ask in _VALIDATORS.items()}
    conditions = {ask: mark for ask, mark in marks.items() if mark and mark.isascii()}
    control = headers.get("cache-control", "").lower()
    if "no-store" not in control and (conditions or not re.search("no-cache|max-age=0", control)):
        await cache.put(key, _Page(text, conditions))
    return text
