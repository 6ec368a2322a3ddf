"""Parsing HTTP URLs into their destination and their credentials."""

import re
from base64 import b64encode
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

_PORTS = {"http": 80, "https": 443}


class Origin(NamedTuple):
    """The scheme, host and port of a URL."""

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
    """A parsed HTTP or HTTPS URL."""

    origin: Origin
    path: str
    authorization: str | None  # the Authorization header for the URL's user and password
    public: str  # the URL as written, without the user name and password


def parse_url(text: str) -> WebUrl:
    """Parse a URL. Raises ValueError, whose message may contain part of the password."""
    parts = urlsplit(text)
    host = (parts.hostname or "").removesuffix(".").encode("idna").decode()
    if parts.scheme not in _PORTS or not re.fullmatch(r"[\w.:-]{1,253}", host):
        raise ValueError("not a web address")
    login, _, address = parts.netloc.rpartition("@")
    user, _, password = login.partition(":")
    return WebUrl(
        Origin(parts.scheme, host, parts.port or _PORTS[parts.scheme]),
        parts.path,
        basic(unquote(user), unquote(password)) if login else None,
        parts._replace(netloc=address).geturl(),
    )


def basic(user: str, password: str) -> str:
    """Return the Authorization header for HTTP Basic authentication."""
    return "Basic " + b64encode(f"{user}:{password}".encode(errors="surrogateescape")).decode()
