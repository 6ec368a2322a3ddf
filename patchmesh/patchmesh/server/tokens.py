"""The HTTP API's tokens. Only their hashes are kept."""

import hashlib
import hmac
import os
import secrets
import time
from collections.abc import Mapping
from pathlib import Path

import msgspec
from msgspec import Struct

from patchmesh_domain.errors import UsageError
from patchmesh_domain.settings.callers import NATS_OWNER, OPERATOR, Caller, require_name
from patchmesh_domain.text import read_text
from patchmesh_workspace.system.durable_files import replacing
from patchmesh_workspace.system.locks import locked

_FORMAT = 1
_SHORTEST = 16
_RESERVED = (NATS_OWNER, OPERATOR, "github")


class Token(Struct, frozen=True):
    caller: Caller
    sha256: str
    created: float = 0


class _Stored(Struct, frozen=True):
    format: int = _FORMAT
    tokens: tuple[Token, ...] = ()


class TokenStore:
    """Those of the file, which may change at any time, and those of the environment."""

    def __init__(self, home: Path, env: Mapping[str, str] = os.environ) -> None:
        self.path = Path(env.get("PATCHMESH_TOKENS_FILE") or home / "tokens.json")
        self._given: tuple[Token, ...] = ()
        self._last_read: tuple[bytes, tuple[Token, ...]] = b"", ()
        if listed := env.get("PATCHMESH_TOKENS"):
            self._given = _parse(os.fsencode(listed), "PATCHMESH_TOKENS")
        if own := env.get("PATCHMESH_TOKEN", "").strip():
            if len(own) < _SHORTEST:
                raise UsageError(f"PATCHMESH_TOKEN needs at least {_SHORTEST} characters")
            self._given += (Token(Caller.operating(), _hash(own)),)

    def all(self) -> tuple[Token, ...]:
        return self.stored() + self._given

    def stored(self) -> tuple[Token, ...]:
        try:
            data = self.path.read_bytes()
        except FileNotFoundError:
            return ()
        except OSError as error:
            raise UsageError(f"cannot read {self.path}: {error.strerror}") from None
        if data != self._last_read[0]:
            self._last_read = data, _parse(data, str(self.path))
        return self._last_read[1]

    def holder(self, secret: str) -> Caller | None:
        digest = _hash(secret).encode()
        found = [t.caller for t in self.all() if hmac.compare_digest(t.sha256.encode(), digest)]
        return found[0] if found else None

    async def create(self, caller: Caller) -> str:
        """The secret, which cannot be had again."""
        if require_name(caller.name) in _RESERVED:
            raise UsageError(f"the name {caller.name!r} is reserved; choose another")
        secret = f"pm_{secrets.token_hex(24)}"
        async with locked(self.path.parent):
            tokens = self.stored()
            if any(token.caller.name == caller.name for token in tokens):
                raise UsageError(f"there is a token named {caller.name!r}; revoke it first")
            self._save((*tokens, Token(caller, _hash(secret), time.time())))
        return secret

    async def revoke(self, name: str) -> None:
        async with locked(self.path.parent):
            tokens = self.stored()
            if not any(token.caller.name == name for token in tokens):
                raise UsageError(f"{self.path} has no token named {name!r}")
            self._save(tuple(token for token in tokens if token.caller.name != name))

    def _save(self, tokens: tuple[Token, ...]) -> None:
        with replacing(self.path) as draft:
            draft.write_bytes(msgspec.json.encode(_Stored(tokens=tokens)) + b"\n")
            draft.chmod(self.path.stat().st_mode if self.path.exists() else 0o600)


def _hash(secret: str) -> str:
    """A secret is random, so a slow hash would add nothing."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def _parse(data: bytes, source: str) -> tuple[Token, ...]:
    try:
        raw = msgspec.json.decode(read_text(data, source).strip() or "{}", type=dict[str, object])
        if (found := raw.get("format", _FORMAT)) != _FORMAT:
            raise UsageError(f"{source} has format {found}; upgrade patchmesh to read it")
        return msgspec.convert(raw, _Stored).tokens
    except msgspec.DecodeError as error:
        raise UsageError(f"{source} is not what `patchmesh token` writes: {error}") from None
