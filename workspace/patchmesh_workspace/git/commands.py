"""Running git on the host, in the user's repository or in a mirror.

Never use this in a checkout: an agent controls a checkout's git configuration, and could make git
run any program outside the sandbox.
"""

import os
import re
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TypedDict, Unpack

from patchmesh_domain.errors import EnvironmentProblem
from patchmesh_workspace.system.processes import Exited, call

# Git sets these for its hooks and aliases. If patchmesh is started from one, they would point our
# git commands at the wrong repository.
_INHERITED = (
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_COMMON_DIR",
    "GIT_OBJECT_DIRECTORY",
    "GIT_NAMESPACE",
    "GIT_PREFIX",
)
_NO_HOOKS = (f"core.hooksPath={os.devnull}", "core.fsmonitor=false")
_NO_MAINTENANCE = ("gc.auto=0", "maintenance.auto=0")
_NO_PROMPTS = {
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_ASKPASS": "",
    "SSH_ASKPASS_REQUIRE": "never",
    "GCM_INTERACTIVE": "never",
    "GIT_OPTIONAL_LOCKS": "0",
    "LC_ALL": "C",
}
FALLBACK_AUTHOR = ("patchmesh", "patchmesh@localhost")
# By default git does not fsync loose objects or refs, so a power cut can leave them empty.
DURABLE = ("core.fsync=objects,reference",)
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
    """A git command failed."""


def command(where: Path | str, *args: str, config: Sequence[str] = ()) -> tuple[str | Path, ...]:
    """Return the arguments that run git in `where`, with hooks and background maintenance off."""
    flags = (part for item in (*_NO_HOOKS, *_NO_MAINTENANCE, *config) for part in ("-c", item))
    return ("git", "-C", where, *flags, *args)


class _Options(TypedDict, total=False):
    """The keyword arguments of `attempt` and `git`."""

    input: bytes
    env: Mapping[str, str] | None  # added to the user's environment
    config: Sequence[str]  # settings, as "name=value"
    keep_fds: Sequence[int]  # descriptors for git to inherit


async def attempt(where: Path | str, *args: str, **options: Unpack[_Options]) -> Exited:
    """Run git and return its result, whatever its exit code."""
    argv = command(where, *args, config=options.get("config", ()))
    variables = {**unattended(os.environ), **(options.get("env") or {})}
    input, keep_fds = options.get("input", b""), options.get("keep_fds", ())
    try:
        return await call(*argv, input=input, env=variables, keep_fds=keep_fds)
    except FileNotFoundError:
        raise GitError("git is not installed") from None


async def git(
    where: Path | str, *args: str, ok: Sequence[int] = (0,), **options: Unpack[_Options]
) -> bytes:
    """Run git and return its output. Raises GitError unless the exit code is in `ok`."""
    result = await attempt(where, *args, **options)
    # `cat-file --batch` reports a damaged object as missing, and exits with 0.
    if result.code not in ok or (args[0] == "cat-file" and "error: " in result.errors):
        raise GitError(f"git {args[0]} failed: {result.errors[:600] or f'exit code {result.code}'}")
    return result.output


def unattended(env: Mapping[str, str]) -> dict[str, str]:
    """Return the user's environment, adjusted so that git never prompts and obeys `-C`."""
    return {name: value for name, value in env.items() if name not in _INHERITED} | _NO_PROMPTS


async def author(where: Path | str, env: Mapping[str, str]) -> tuple[str, str]:
    """Return the name and email that the user has configured, or else FALLBACK_AUTHOR."""
    config = ["user.useConfigOnly=true"]
    identity = await git(where, "var", "GIT_AUTHOR_IDENT", env=env, config=config, ok=(0, 128))
    match = re.match(r"(.+) <(.*)> ", identity.decode(errors="replace"))
    return (match[1], match[2]) if match else FALLBACK_AUTHOR


def commit_identity(author: tuple[str, str], at: float) -> dict[str, str]:
    """Return the variables that fix a commit's author, committer and date, and so its id."""
    values = {"NAME": author[0], "EMAIL": author[1], "DATE": f"@{int(at)} +0000"}
    return {f"GIT_{who}_{k}": v for who in ("AUTHOR", "COMMITTER") for k, v in values.items()}


async def merge_trees(
    where: Path, old: str, ours: str, theirs: str, env: Mapping[str, str] | None = None
) -> tuple[str, list[str]]:
    """Return the merged tree's id, and the paths that conflict.

    `old` is the merge base, and must be a commit. `ours` and `theirs` may be commits or trees.
    """
    # Before git 2.40, the only way to name a merge's base is to make it the parent of both sides.
    signed = {**(env or {}), **commit_identity(FALLBACK_AUTHOR, 0)}
    commit = ("commit-tree", "--no-gpg-sign", "-p", old)
    sides = [
        line(await git(where, *commit, "-m", side, f"{tree}^{{tree}}", env=signed))
        for side, tree in (("ours", ours), ("theirs", theirs))
    ]
    merge = ("merge-tree", "--write-tree", "--name-only", "--no-messages", "-z", *sides)
    result = await attempt(where, *merge, env=env)
    if result.code == 129:
        raise GitError("merging needs git 2.38 or later")
    if not result.output:
        raise GitError(f"git merge-tree failed: {result.errors[:600]}")
    tree, *conflicts = names(result.output)
    if result.code and not conflicts:  # a renamed folder's conflict names no file
        args = ("diff-tree", "-r", "-z", "--name-only", old, theirs)
        conflicts = names(await git(where, *args, env=env))
    return tree, sorted({re.sub("~[0-9a-f]{40,64}$", "", path) for path in conflicts})


def is_commit_id(ref: str) -> bool:
    return bool(re.fullmatch("[0-9a-f]{40}|[0-9a-f]{64}", ref))


def listed(paths: Iterable[str]) -> bytes:
    """Encode paths as the input of a command that is given `-z --stdin`."""
    return os.fsencode("".join(f"{path}\0" for path in paths))


def line(output: bytes) -> str:
    """Decode output, without its final newline."""
    return os.fsdecode(output).removesuffix("\n")


def names(output: bytes) -> list[str]:
    """Decode the NUL-terminated items of `-z` output."""
    return os.fsdecode(output).split("\0")[:-1]
