"""The user's own HTTP proxy, through which the gateway connects if one is configured."""

from patchmesh_domain.errors import EnvironmentProblem
from patchmesh_network.settings import NetworkSettings
from patchmesh_workspace.sandbox.network.registry_settings import RegistrySettings
from patchmesh_workspace.sandbox.network.urls import Origin, WebUrl, parse_url

_ALWAYS_DIRECT = "localhost,127.0.0.0/8,::1"


class Upstream:
    """Chooses the proxy that the environment or a package manager's settings name."""

    def __init__(self, settings: RegistrySettings) -> None:
        given = NetworkSettings.from_env(settings.environment)
        self._settings = given._replace(
            http_proxy=given.http_proxy or settings.proxies.get("http", ""),
            https_proxy=given.https_proxy or settings.proxies.get("https", ""),
            no_proxy=f"{_ALWAYS_DIRECT},{given.no_proxy}",
        )
        for scheme in ("http", "https"):
            try:
                self.proxy_for(Origin(scheme, "example.invalid", 0))
            except ValueError:
                raise EnvironmentProblem(
                    f"cannot use your proxy: set {scheme}_proxy to an http:// or https:// URL"
                ) from None

    def proxy_for(self, origin: Origin) -> WebUrl | None:
        url = self._settings.proxy_for(origin.scheme, origin.host, origin.port)
        return parse_url(url) if url else None
