"""Links that log in. A browser remembers addresses, so one holds a code that works once."""

import secrets

from patchmesh_bus.connections import RedisStore
from patchmesh_domain.settings.callers import Forbidden

_KEY = "patchmesh:login:"
_SECONDS = 24 * 3600


async def login_link(store: RedisStore, url: str, token: str) -> str:
    code = secrets.token_hex(16)
    await store.do(lambda r: r.set(_KEY + code, token, ex=_SECONDS))
    return f"{url}/#/login/{code}"


async def redeem(store: RedisStore, code: str) -> str:
    if not isinstance(token := await store.do(lambda r: r.getdel(_KEY + code)), bytes):
        raise Forbidden("this link is used up or has expired; `patchmesh status` prints a new one")
    return token.decode()
