"""A task's provider credentials, and the choice of a model that they can call."""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from patchmesh_domain.errors import UsageError
from patchmesh_domain.settings.schema import PROVIDERS, require_model
from patchmesh_models.provider import Tier, load_provider, split_model
from patchmesh_network.settings import NETWORK_VARIABLES

PROVIDER_VARIABLES = {name: load_provider(name).variables for name in PROVIDERS}
ACCESS_VARIABLES = tuple(dict.fromkeys(n for v in PROVIDER_VARIABLES.values() for n in v.names))

_LOCAL_HINT = "OPENAI_BASE_URL=http://127.0.0.1:8080/v1 and pass --model openai-chat:NAME"


@dataclass(frozen=True, repr=False)
class ProviderCredentials:
    """The variables of one environment that model calls use: keys, base URLs and proxies.

    It is hashable, so that it can key a cache of clients, and its `repr` shows no values.
    """

    _values: tuple[tuple[str, str], ...] = ()

    @classmethod
    def from_env(cls, env: Mapping[str, str]) -> Self:
        """Select the relevant variables of `env`. A blank one counts as unset."""
        values = ((n, env.get(n, "").strip()) for n in (*ACCESS_VARIABLES, *NETWORK_VARIABLES))
        return cls(tuple((name, value) for name, value in values if value))

    def __repr__(self) -> str:
        return f"ProviderCredentials({', '.join(self.variables)})"

    @property
    def variables(self) -> dict[str, str]:
        return dict(self._values)

    @property
    def providers(self) -> tuple[str, ...]:
        """The names of the providers for which a credential or a base URL is set."""
        variables = PROVIDER_VARIABLES.items()
        return tuple(name for name, v in variables if self._first_set(v.base_url, *v.credentials))

    @property
    def endpoints(self) -> dict[str, str]:
        """Identifiers of the servers that the configured providers call, without their URLs.

        The key is the name of a base URL variable. The value is a hash of that URL, or empty for
        the provider's public API.
        """
        names = (PROVIDER_VARIABLES[provider].base_url for provider in self.providers)
        return {name: _hash_url(self.variables.get(name, "")) for name in names}

    def choose(self, model: str | None, tier: Tier) -> str:
        """Return `model`, or if it is None, the default of the first provider with a credential.

        Raises `UsageError`, saying what to set, if the model cannot be called or there is none.
        """
        if model is not None:
            self.require(model)
            return model
        suggested_keys: list[str] = []
        for name, variables in PROVIDER_VARIABLES.items():
            if default := load_provider(name).defaults.get(tier):
                if self._first_set(*variables.credentials):
                    return f"{name}:{default}"
                suggested_keys += variables.credentials[:1]
        if self.providers:
            variables = PROVIDER_VARIABLES[name := self.providers[-1]]
            variable = self._first_set(variables.base_url, *variables.credentials)
            raise UsageError(f"{variable} is set, but no model is chosen: pass --model {name}:NAME")
        keys = " or ".join(suggested_keys)
        raise UsageError(f"no model to use: set {keys}, or for a local model set {_LOCAL_HINT}")

    def require(self, model: str) -> None:
        """Raise `UsageError` unless `model` is well formed and its provider is configured."""
        require_model(model)
        base_url, keys, _ = split_model(model)[0].variables
        if keys and not self._first_set(base_url, *keys):
            raise UsageError(f"{model} needs {keys[0]}; for a local model, set {_LOCAL_HINT}")

    def _first_set(self, *names: str) -> str | None:
        return next(filter(self.variables.__contains__, names), None)


def _hash_url(url: str) -> str:
    """Return a short hash of a URL without its user and password. An empty URL stays empty."""
    without_login = re.sub(r"//[^/]*@", "//", url, count=1).rstrip("/")
    return hashlib.sha256(without_login.encode(errors="replace")).hexdigest()[:16] if url else ""
