"""The grants and MCP servers that a person has agreed to, for each repository."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import msgspec

from patchmesh_domain.agent.extensions import McpServer
from patchmesh_domain.errors import EnvironmentProblem
from patchmesh_domain.events import FORMAT
from patchmesh_domain.settings.schema import Grants
from patchmesh_workspace.system.durable_files import replacing


class Untrusted(EnvironmentProblem):
    def __init__(self, asked: Grants) -> None:
        wishes = ", ".join(describe_grants(asked))
        super().__init__(f"patchmesh.toml asks for {wishes}. To allow that, run `patchmesh trust`")
        self.asked = asked


class _Agreement(msgspec.Struct):
    repo: str
    grants: Grants
    format: int = FORMAT
    servers: tuple[McpServer, ...] = ()


class Trust:
    def __init__(self, home: Path, repo: str) -> None:
        self._repo = repo
        self._path = home / "trust" / f"{hashlib.sha256(repo.encode()).hexdigest()[:32]}.json"

    def grant(self, grants: Grants, servers: Sequence[McpServer] = ()) -> None:
        self._path.parent.mkdir(mode=0o700, exist_ok=True)
        agreement = _Agreement(self._repo, grants, FORMAT, (*servers,))
        with replacing(self._path) as draft:
            draft.write_bytes(msgspec.json.encode(agreement))

    def revoke(self) -> None:
        self._path.unlink(missing_ok=True)

    def require(self, asked: Grants) -> None:
        """A different request ends the grant, so going back to the old one does not revive it."""
        if asked == Grants():
            return
        agreed = self._agreed()
        if set(describe_grants(agreed.grants)) != set(describe_grants(asked)):
            if agreed.grants != Grants():
                self.grant(Grants(), agreed.servers)
            raise Untrusted(asked)

    def admit(self, asked: Sequence[McpServer]) -> tuple[McpServer, ...]:
        """Those that are as agreed. An entry that has changed or gone loses its grant."""
        agreed = self._agreed()
        kept = tuple(server for server in asked if server in agreed.servers)
        if len(kept) < len(agreed.servers):
            self.grant(agreed.grants, kept)
        return kept

    def covers(self, server: McpServer) -> bool:
        return server in self._agreed().servers

    def _agreed(self) -> _Agreement:
        try:
            return msgspec.json.decode(self._path.read_bytes(), type=_Agreement)
        except (FileNotFoundError, msgspec.DecodeError):
            return _Agreement(self._repo, Grants())


def describe_grants(grants: Grants) -> list[str]:
    return [
        *(f"the variable {name}" for name in grants.variables),
        *(f"the file {path}" for path in grants.files),
        *(f"port {port} of this machine" for port in grants.ports),
    ]
