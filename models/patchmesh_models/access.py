"""Which models a task can reach, and with which credentials."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from patchmesh_domain.errors import UsageError
from patchmesh_domain.settings.schema import require_model
from patchmesh_models.providers import PROVIDERS, Tier, provider_of
from patchmesh_models.sdks import SDKS
from patchmesh_network.settings import NETWORK_VARIABLES

ACCESS_VARIABLES: tuple[str, ...] = tuple(name for sdk in SDKS for name in sdk.variables)

_VARIABLES = (*ACCESS_VARIABLES, *NETWORK_VARIABLES)

_LOCAL = "OPENAI_BASE_URL=http://127.0.0.1:8080/v1 and pass --model openai-chat:NAME"


@dataclass(frozen=True, repr=False)
class ProviderCredentials:
    """The variables of one environment that model calls use: keys, base URLs and proxies."""

    _values: tuple[tuple[str, str], ...] = ()

    @classmethod
    def from_env(cls, env: Mapping[str, str]) -> ProviderCredentials:
        values = ((name, env.get(name, "").strip()) for name in _VARIABLES)
        return cls(tuple((name, value) for name, value in values if value))

    def __repr__(self) -> str:
        return f"Access({', '.join(self.variables)})"

    @property
    def variables(self) -> dict[str, str]:
        return dict(self._values)

    @property
    def providers(self) -> tuple[str, ...]:
        return tuple(
            name
            for name, row in PROVIDERS.items()
            if self._has((*row.sdk.credentials, row.sdk.url))
        )

    @property
    def endpoints(self) -> dict[str, str]:
        """Identify the server that each configured SDK would call, without revealing its URL.

        The key is the name of the SDK's base URL variable. The value is a hash of that URL, or
        empty for the provider's public API.
        """
        urls = {
            sdk.url: self.variables.get(sdk.url, "")
            for sdk in SDKS
            if self._has((*sdk.credentials, sdk.url))
        }
        return {name: url and _hash_of_address(url) for name, url in urls.items()}

    def choose(self, model: str | None, tier: Tier) -> str:
        """`model` if it can be reached; with None, the default of a provider that has a key."""
        if model is not None:
            self.require(model)
            return model
        for name, row in PROVIDERS.items():
            if tier in row.defaults and self._has(row.sdk.credentials):
                return f"{name}:{row.defaults[tier]}"
        if self.providers:
            provider = self.providers[-1]
            raise UsageError(
                f"{PROVIDERS[provider].sdk.url} is set, but no model is chosen: "
                f"pass --model {provider}:NAME"
            )
        keys = " or ".join(sdk.keys[0] for sdk in SDKS)
        raise UsageError(f"no model to use: set {keys}, or for a local model set {_LOCAL}")

    def require(self, model: str) -> None:
        require_model(model)
        sdk = provider_of(model).sdk
        if not self._has((*sdk.credentials, sdk.url)):
            raise UsageError(f"{model} needs {sdk.keys[0]}; for a local model, set {_LOCAL}")

    def _has(self, names: Iterable[str]) -> bool:
        return not self.variables.keys().isdisjoint(names)


def _hash_of_address(url: str) -> str:
    without_login = re.sub(r"//[^/]*@", "//", url, count=1)
    return hashlib.sha256(without_login.rstrip("/").encode(errors="replace")).hexdigest()[:16]
