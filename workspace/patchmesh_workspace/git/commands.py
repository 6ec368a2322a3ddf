"""Git on the host. It is for the user's repository and our mirrors, never for a checkout."""

import os
import re
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from pathlib import Path

from patchmesh_domain.errors import EnvironmentProblem
from patchmesh_workspace.system.processes import Exited, call

# Set when patchmesh is called from a git hook or alias, and they would point at the wrong place.
_INHERITED = (
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_COMMON_DIR",
    "GIT_OBJECT_DIRECTORY",
    "GIT_NAMESPACE",
    "GIT_PREFIX",
)
_QUIET = (f"core.hooksPath={os.devnull}", "core.fsmonitor=false", "gc.auto=0", "maintenance.auto=0")
_NO_QUESTIONS = {
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_ASKPASS": "",
    "SSH_ASKPASS_REQUIRE": "never",
    "GCM_INTERACTIVE": "never",
    "GIT_OPTIONAL_LOCKS": "0",
    "LC_ALL": "C",
}
FALLBACK_AUTHOR = ("patchmesh", "patchmesh@localhost")
# By default git leaves loose objects and refs in memory, where a power cut empties them.
DURABLE = ("core.fsync=objects,reference",)
QUIET_FETCH = ("fetch", "-q", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules")
WITHOUT_USER_CONFIG = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_CONFIG_COUNT": "0",
    "GIT_CONFIG_PARAMETERS": "",
    "GIT_ATTR_NOSYSTEM": "1",
    "XDG_CONFIG_HOME": os.devnull,
}

# Runs git in one particular repository and returns its output, as `Mirror.git` does.
GitRunner = Callable[..., Awaitable[bytes]]


class GitError(EnvironmentProblem):
    pass


def command(where: Path | str, *args: str, config: Sequence[str] = ()) -> tuple[str | Path, ...]:
    settings = (part for setting in (*_QUIET, *config) for part in ("-c", setting))
    return ("git", "-C", where, *settings, *args)


async def attempt(
    where: Path | str,
    *args: str,
    input: bytes = b"",
    env: Mapping[str, str] | None = None,
    config: Sequence[str] = (),
    keep_fds: Sequence[int] = (),
) -> Exited:
    argv = command(where, *args, config=config)
    variables = {**unattended(os.environ), **(env or {})}
    try:
        return await call(*argv, input=input, env=variables, keep_fds=keep_fds)
    except FileNotFoundError:
        raise GitError("git is not installed") from None


async def git(
    where: Path | str,
    *args: str,
    input: bytes = b"",
    env: Mapping[str, str] | None = None,
    config: Sequence[str] = (),
    ok: Sequence[int] = (0,),
    keep_fds: Sequence[int] = (),
) -> bytes:
    done = await attempt(where, *args, input=input, env=env, config=config, keep_fds=keep_fds)
    # `cat-file --batch` calls a damaged object missing, and exits with 0.
    if done.code not in ok or (args[0] == "cat-file" and "error: " in done.errors):
        raise GitError(f"git {args[0]} failed: {done.errors[:600] or f'exit code {done.code}'}")
    return done.output


def unattended(env: Mapping[str, str]) -> dict[str, str]:
    """A person's environment, made fit for a git that nobody watches."""
    return {name: value for name, value in env.items() if name not in _INHERITED} | _NO_QUESTIONS


async def author(where: Path | str, env: Mapping[str, str]) -> tuple[str, str]:
    config = ["user.useConfigOnly=true"]
    identity = await git(where, "var", "GIT_AUTHOR_IDENT", env=env, config=config, ok=(0, 128))
    found = re.match(r"(.+) <(.*)> ", identity.decode(errors="replace"))
    return (found[1], found[2]) if found else FALLBACK_AUTHOR


def signed_by(author: tuple[str, str], at: float) -> dict[str, str]:
    """The variables that make a commit the same on any machine."""
    values = {"NAME": author[0], "EMAIL": author[1], "DATE": f"@{int(at)} +0000"}
    return {f"GIT_{who}_{k}": v for who in ("AUTHOR", "COMMITTER") for k, v in values.items()}


def is_commit_id(ref: str) -> bool:
    return bool(re.fullmatch("[0-9a-f]{40}|[0-9a-f]{64}", ref))


def listed(paths: Iterable[str]) -> bytes:
    """The input for `-z --stdin`."""
    return os.fsencode("".join(f"{path}\0" for path in paths))


def line(output: bytes) -> str:
    return os.fsdecode(output).removesuffix("\n")


def names(output: bytes) -> list[str]:
    """The items of `-z` output."""
    return os.fsdecode(output).split("\0")[:-1]
