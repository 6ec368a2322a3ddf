"""The grants and MCP servers that the user has approved for each repository."""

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
    """The project's settings ask for grants that the user has not approved."""

    def __init__(self, asked: Grants) -> None:
        grants = ", ".join(describe_grants(asked))
        super().__init__(f"patchmesh.toml asks for {grants}. To allow that, run `patchmesh trust`")
        self.asked = asked


class _Approval(msgspec.Struct):
    repo: str
    grants: Grants
    format: int = FORMAT
    servers: tuple[McpServer, ...] = ()


class Trust:
    """One repository's approvals, stored as a file in the patchmesh home folder."""

    def __init__(self, home: Path, repo: str) -> None:
        self._repo = repo
        self._path = home / "trust" / f"{hashlib.sha256(repo.encode()).hexdigest()[:32]}.json"

    def grant(self, grants: Grants, servers: Sequence[McpServer] = ()) -> None:
        """Store the approval, replacing any earlier one."""
        self._path.parent.mkdir(mode=0o700, exist_ok=True)
        approval = _Approval(self._repo, grants, FORMAT, (*servers,))
        with replacing(self._path) as draft:
            draft.write_bytes(msgspec.json.encode(approval))

    def revoke(self) -> None:
        self._path.unlink(missing_ok=True)

    def require(self, asked: Grants) -> None:
        """Raise `Untrusted` unless exactly these grants are approved.

        A different request also revokes the approval, so going back to the old request does not
        restore it.
        """
        if asked == Grants():
            return
        approved = self._load()
        if set(describe_grants(approved.grants)) != set(describe_grants(asked)):
            if approved.grants != Grants():
                self.grant(Grants(), approved.servers)
            raise Untrusted(asked)

    def admit(self, asked: Sequence[McpServer]) -> tuple[McpServer, ...]:
        """Return the requested servers that are approved, and revoke changed or removed ones."""
        approved = self._load()
        kept = tuple(server for server in asked if server in approved.servers)
        if len(kept) < len(approved.servers):
            self.grant(approved.grants, kept)
        return kept

    def covers(self, server: McpServer) -> bool:
        """Return whether the server is approved, without revoking anything."""
        return server in self._load().servers

    def _load(self) -> _Approval:
        try:
            return msgspec.json.decode(self._path.read_bytes(), type=_Approval)
        except (FileNotFoundError, msgspec.DecodeError):
            return _Approval(self._repo, Grants())


def describe_grants(grants: Grants) -> list[str]:
    """Return a phrase for each grant, to show to the user."""
    return [
        *(f"the variable {name}" for name in grants.variables),
        *(f"the file {path}" for path in grants.files),
        *(f"port {port} of this machine" for port in grants.ports),
    ]
