"""Login links for the page.

Browsers keep URLs in their history, so a link holds a single-use code and never the token itself.
"""

import secrets

from patchmesh_bus.connections import RedisStore
from patchmesh_domain.settings.callers import Forbidden

_KEY = "patchmesh:login:"
_SECONDS = 24 * 3600


async def login_link(store: RedisStore, url: str, token: str) -> str:
    """Return a link that logs in with `token` once, within a day."""
    code = secrets.token_hex(16)
    await store.do(lambda r: r.set(_KEY + code, token, ex=_SECONDS))
    return f"{url}/#/login/{code}"


async def redeem(store: RedisStore, code: str) -> str:
    """Exchange a link's code for its token, and invalidate the code."""
    if not isinstance(token := await store.do(lambda r: r.getdel(_KEY + code)), bytes):
        raise Forbidden("this link is used up or has expired; `patchmesh status` prints a new one")
    return token.decode()
