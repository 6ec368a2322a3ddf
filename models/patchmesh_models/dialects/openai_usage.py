"""Usage as both of OpenAI's APIs report it: cached tokens are part of the prompt's count."""

from patchmesh_domain.spend.amounts import Tokens
from patchmesh_models.wire import Json


def read_usage(usage: Json | None, prompt: str, output: str) -> Tokens | None:
    if not usage or not usage.get(prompt):
        return None
    details = usage.get(f"{prompt}_details") or {}
    read = int(details.get("cached_tokens") or 0)
    written = int(details.get("cache_write_tokens") or 0)
    fresh = max(0, int(usage[prompt]) - read - written)
    return Tokens(fresh, int(usage.get(output) or 0), read, written)
