"""A repository that is reached by its URL."""

import asyncio
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from posixpath import dirname, normpath
from urllib.parse import unquote, urlsplit

from patchmesh_domain.errors import EnvironmentProblem, UsageError
from patchmesh_domain.redaction import Redactor
from patchmesh_forges.github.hosts import TOKEN, GitHubHost
from patchmesh_workspace.git import submodules
from patchmesh_workspace.git.commands import (
    QUIET_FETCH,
    GitError,
    attempt,
    author,
    is_commit_id,
    line,
    unattended,
)
from patchmesh_workspace.git.urls import SCHEMES
from patchmesh_workspace.system.processes import Exited

LOGIN = "PATCHMESH_GIT_SECRET"  # https://user:token@host
ANSWER_SECONDS = 30
_TRANSFER_SECONDS = 3600
_CONFIG = ("protocol.version=2", "http.lowSpeedLimit=1", "http.lowSpeedTime=120")
# The token is in the helper's environment only, so no list of processes shows it.
_HELPER = '!f() { printf "username=%s\\npassword=%s\\n" "$NAME" "$SECRET"; }; f'
_WANTS_LOGIN = re.compile("could not read (Username|Password)|Authentication failed")
_BRANCH_STAYS = re.compile(rb"\t\[rejected\]|branch is currently checked out")


class LoginRefused(GitError):
    pass


class Remote:
    def __init__(self, url: str, secrets: Mapping[str, str], schemes: Sequence[str] = SCHEMES):
        """`secrets` is the environment of the person who asked, with their SSH agent and login."""
        self.url = url
        self.secrets = secrets
        self.variables = unattended(secrets) | {"GIT_ALLOW_PROTOCOL": ":".join(schemes)}
        self._config = [*_CONFIG]
        self._tokens: list[str] = []
        if (github := GitHubHost.of(secrets)).token:
            self._log_in(github.web, "x-access-token", github.token)
        login = urlsplit(secrets.get(LOGIN, ""))
        if login.username is not None:
            server = f"{login.scheme}://{login.netloc.rpartition('@')[2]}"
            self._log_in(server, unquote(login.username), unquote(login.password or ""))

    def _log_in(self, server: str, name: str, secret: str) -> None:
        """A later login for the same server replaces an earlier one."""
        prefix = f"LOGIN{len(self._tokens)}_"
        self._tokens.append(secret or name)
        self.variables |= {f"{prefix}NAME": name, f"{prefix}SECRET": secret}
        # The empty value turns off the person's own helpers, which would save the token.
        key = f"credential.{server}.helper"
        self._config += [f"{key}=", f"{key}={_HELPER.replace('$', f'${prefix}')}"]

    async def git(self, where: Path, *args: str) -> bytes:
        """Run a command that may need the network."""
        return self._output(args[0], await self._attempt(where, args, _TRANSFER_SECONDS))

    async def refs(self, *patterns: str) -> dict[str, str]:
        """Each matching ref's commit."""
        rows = [row.split("\t") for row in await self._list("--", self.url, *patterns)]
        # A tag's own row comes before the row of its commit.
        return {name.removesuffix("^{}"): commit for commit, name in rows}

    async def find(self, ref: str) -> str | None:
        known = [ref, f"refs/tags/{ref}", f"refs/heads/{ref}"]
        found = await self.refs(*known, *(f"{name}^{{}}" for name in known))
        return next((found[name] for name in known if name in found), None)

    async def resolve(self, ref: str) -> str:
        if commit := await self.find(ref):
            return commit
        if is_commit_id(ref):
            return ref
        if ref == "HEAD":
            raise UsageError(f"{self.url} has no commit on its default branch; give --base")
        raise UsageError(f"{ref!r} is not a branch, tag or full commit id of {self.url}")

    async def name_of(self, ref: str) -> str:
        if ref == "HEAD":
            for row in await self._list("--symref", "--", self.url, "HEAD"):
                if found := re.fullmatch("ref: refs/heads/(.*)\tHEAD", row):
                    return found[1]
        return ref

    async def author(self) -> tuple[str, str]:
        return await author("/", self.variables)

    async def require_room_for_branches(self) -> None:
        require_no_plain_branch(await self.find("refs/heads/patchmesh"))

    async def fetch_into(self, mirror: Path, commit: str, depth: int, lock: int) -> None:
        """If this process is killed, the lock lasts until git has ended too."""
        wanted = f"+{commit}:refs/bases/{commit}"
        args = (*QUIET_FETCH, f"--depth={depth}", "--", self.url, wanted)
        self._output("fetch", await self._in_mirror(mirror, *args, keep_fds=[lock]))

    async def fetch_large_files(self, mirror: Path, commit: str, wanted: Iterable[str]) -> None:
        self._output("lfs", await self._in_mirror(mirror, "lfs", "fetch", self.url, commit))

    async def push_large_files(self, mirror: Path, added: Sequence[str]) -> None:
        for start in range(0, len(added), 500):
            args = ("lfs", "push", "--object-id", self.url, *added[start : start + 500])
            self._output("lfs", await self._in_mirror(mirror, *args))

    async def submodule(self, path: str, name: str, url: str) -> "Remote | None":
        if (address := submodules.locate(self.url, url)) is None:
            return None
        # A repository's word must not open another owner's with our tokens.
        is_kin = len({dirname(normpath(each.lower())) for each in (address, self.url)}) == 1
        secrets = {k: v for k, v in self.secrets.items() if is_kin or k not in (LOGIN, TOKEN)}
        remote = Remote(address, secrets, [scheme for scheme in SCHEMES if scheme != "file"])
        await remote.refs("HEAD")  # a silent host costs seconds here, and an hour in a fetch
        return remote

    async def push(self, mirror: Path, branch: str, commit: str, *flags: str) -> bool:
        """Make a branch or move it forward. One that is checked out, or has diverged, stays."""
        plain = ("--porcelain", "--no-signed", "--no-follow-tags", "--recurse-submodules=no")
        args = ("push", *plain, *flags, "--", self.url, f"{commit}:refs/heads/{branch}")
        done = await self._in_mirror(mirror, *args)
        if _BRANCH_STAYS.search(done.output):
            return False
        self._output("push", done)
        return True

    async def _list(self, *args: str) -> list[str]:
        done = await self._attempt(Path("/"), ("ls-remote", *args), ANSWER_SECONDS)
        return line(self._output("ls-remote", done)).splitlines()

    async def _in_mirror(self, mirror: Path, *args: str, keep_fds: Sequence[int] = ()) -> Exited:
        # The person's settings apply here, and may forbid finding a bare repository unasked.
        own = (f"--git-dir={mirror}", "-c", "lfs.storage=lfs")
        return await self._attempt(mirror, (*own, *args), _TRANSFER_SECONDS, keep_fds)

    async def _attempt(
        self, where: Path, args: Sequence[str], seconds: float, keep_fds: Sequence[int] = ()
    ) -> Exited:
        try:
            async with asyncio.timeout(seconds):
                return await attempt(
                    where, *args, env=self.variables, config=self._config, keep_fds=keep_fds
                )
        except TimeoutError:
            raise GitError(f"{self.url} did not answer within {seconds:g} s") from None

    def _output(self, command: str, done: Exited) -> bytes:
        if not done.code:
            return done.output
        if _WANTS_LOGIN.search(done.errors):
            raise LoginRefused(
                f"{self.url} wants a valid login; give --repo https://USER:TOKEN@HOST/PATH, "
                f"or set {LOGIN} or, for GitHub, {TOKEN}"
            )
        said = Redactor(("TOKEN", token) for token in self._tokens).hide(done.errors)
        raise GitError(f"git {command} failed for {self.url}: {said[:600]}")


def require_no_plain_branch(tip: str | None) -> None:
    if tip:
        raise EnvironmentProblem(
            "git cannot keep patchmesh/... branches beside one named patchmesh; "
            "rename it: git branch -m patchmesh NEW-NAME"
        )
