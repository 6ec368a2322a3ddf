"""Creates, stores and checks the HTTP API's tokens. Only their hashes are stored."""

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
from patchmesh_domain.settings.forges import FORGES
from patchmesh_domain.text import read_text
from patchmesh_workspace.system.durable_files import replacing
from patchmesh_workspace.system.locks import locked

_FORMAT = 1
_MIN_SECRET_LENGTH = 16
_RESERVED = (NATS_OWNER, OPERATOR, *FORGES)


class Token(Struct, frozen=True):
    """A token's hash, and the caller that it identifies."""

    caller: Caller
    sha256: str
    created: float = 0


class _Stored(Struct, frozen=True):
    format: int = _FORMAT
    tokens: tuple[Token, ...] = ()


class TokenStore:
    """The tokens in the tokens file, which may change at any time, and in the environment."""

    def __init__(self, home: Path, env: Mapping[str, str] = os.environ) -> None:
        self.path = Path(env.get("PATCHMESH_TOKENS_FILE") or home / "tokens.json")
        self._from_environment: tuple[Token, ...] = ()
        self._last_read: tuple[bytes, tuple[Token, ...]] = b"", ()
        if listed := env.get("PATCHMESH_TOKENS"):
            self._from_environment = _parse(os.fsencode(listed), "PATCHMESH_TOKENS")
        if operator_secret := env.get("PATCHMESH_TOKEN", "").strip():
            if len(operator_secret) < _MIN_SECRET_LENGTH:
                raise UsageError(f"PATCHMESH_TOKEN needs at least {_MIN_SECRET_LENGTH} characters")
            self._from_environment += (Token(Caller.operating(), _hash(operator_secret)),)

    def all(self) -> tuple[Token, ...]:
        return self.stored() + self._from_environment

    def stored(self) -> tuple[Token, ...]:
        """Return the file's tokens. It is read on each call, so a revocation counts at once."""
        try:
            data = self.path.read_bytes()
        except FileNotFoundError:
            return ()
        except OSError as error:
            raise UsageError(f"cannot read {self.path}: {error.strerror}") from None
        if data != self._last_read[0]:
            self._last_read = data, _parse(data, str(self.path))
        return self._last_read[1]

    def caller_for(self, secret: str) -> Caller | None:
        """Return the caller that a secret identifies, or None."""
        digest = _hash(secret).encode()
        known = [t.caller for t in self.all() if hmac.compare_digest(t.sha256.encode(), digest)]
        return known[0] if known else None

    async def create(self, caller: Caller) -> str:
        """Store a new token, and return its secret, which cannot be retrieved later."""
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
    """Hash a secret. Secrets are random, so a slow password hash would add nothing."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def _parse(data: bytes, source: str) -> tuple[Token, ...]:
    try:
        raw = msgspec.json.decode(read_text(data, source).strip() or "{}", type=dict[str, object])
        if (version := raw.get("format", _FORMAT)) != _FORMAT:
            raise UsageError(f"{source} has format {version}; upgrade patchmesh to read it")
        return msgspec.convert(raw, _Stored).tokens
    except msgspec.DecodeError as error:
        raise UsageError(f"{source} is not what `patchmesh token` writes: {error}") from None
