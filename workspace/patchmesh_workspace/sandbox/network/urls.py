"""Web addresses, taken apart into where they lead and what they hold in secret."""

import re
from base64 import b64encode
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

_PORTS = {"http": 80, "https": 443}


class Origin(NamedTuple):
    scheme: str
    host: str
    port: int

    @property
    def endpoint(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def host_header(self) -> str:
        return self.endpoint.removesuffix(f":{_PORTS[self.scheme]}")


class WebUrl(NamedTuple):
    origin: Origin
    path: str
    authorization: str | None
    public: str  # as it was written, but for the user and password


def parse_url(text: str) -> WebUrl:
    """Raises ValueError, whose message may hold a part of the password."""
    parts = urlsplit(text)
    host = (parts.hostname or "").removesuffix(".").encode("idna").decode()
    if parts.scheme not in _PORTS or not re.fullmatch(r"[\w.:-]{1,253}", host):
        raise ValueError("not a web address")
    login, _, place = parts.netloc.rpartition("@")
    user, _, password = login.partition(":")
    return WebUrl(
        Origin(parts.scheme, host, parts.port or _PORTS[parts.scheme]),
        parts.path,
        basic(unquote(user), unquote(password)) if login else None,
        parts._replace(netloc=place).geturl(),
    )


def basic(user: str, password: str) -> str:
    return "Basic " + b64encode(f"{user}:{password}".encode(errors="surrogateescape")).decode()
