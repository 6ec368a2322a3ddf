"""The proxy and certificate settings of one environment.

A worker serves the tasks of many commands, so its HTTP clients must not read these variables from
the process. They are given the task's own, through this type.
"""

from collections.abc import Mapping
from contextlib import suppress
from ipaddress import ip_address, ip_network
from typing import NamedTuple

_PROXY_VARIABLES = ("http_proxy", "https_proxy", "all_proxy", "no_proxy")
NETWORK_VARIABLES = (
    *_PROXY_VARIABLES,
    *map(str.upper, _PROXY_VARIABLES),
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
)


class NetworkSettings(NamedTuple):
    """The standard proxy variables, `SSL_CERT_FILE` and `SSL_CERT_DIR`. Empty means unset."""

    http_proxy: str = ""
    https_proxy: str = ""
    all_proxy: str = ""
    no_proxy: str = ""
    ca_file: str = ""
    ca_dir: str = ""

    @classmethod
    def from_env(cls, env: Mapping[str, str]) -> "NetworkSettings":
        proxies = {name: env.get(name) or env.get(name.upper(), "") for name in _PROXY_VARIABLES}
        ca_file, ca_dir = env.get("SSL_CERT_FILE", ""), env.get("SSL_CERT_DIR", "")
        return cls(**proxies, ca_file=ca_file, ca_dir=ca_dir)

    def bypassing_loopback(self) -> "NetworkSettings":
        """Return these settings with loopback addresses always reached directly."""
        return self._replace(no_proxy=f"localhost,127.0.0.0/8,::1,{self.no_proxy}")

    def proxy_for(self, scheme: str, host: str, port: int | None) -> str | None:
        """Return the URL of the proxy to use, or None for a direct connection."""
        proxy = (self.https_proxy if scheme == "https" else self.http_proxy) or self.all_proxy
        exceptions = self.no_proxy.lower().replace(",", " ").split()
        if not proxy or any(_matches(entry, host.lower(), port) for entry in exceptions):
            return None
        return proxy if "://" in proxy else f"http://{proxy}"


def _matches(entry: str, host: str, port: int | None) -> bool:
    """Return whether a `no_proxy` entry (a network, a domain or domain:port) covers a host."""
    with suppress(ValueError):
        return ip_address(host) in ip_network(entry, strict=False)
    suffix = "." + entry.lstrip("*.")
    names = (host, f"[{host}]:{port}" if ":" in host else f"{host}:{port}")
    return entry == "*" or any(f".{name}".endswith(suffix) for name in names)
