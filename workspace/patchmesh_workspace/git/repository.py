"""The user's repository. patchmesh reads it, and adds one branch."""

import asyncio
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from patchmesh_domain.errors import UsageError
from patchmesh_domain.settings.schema import PROJECT_FILE, ProjectSettings
from patchmesh_workspace.git.commands import (
    DURABLE,
    QUIET_FETCH,
    GitError,
    attempt,
    author,
    git,
    line,
    names,
    signed_by,
)
from patchmesh_workspace.git.lfs import LargeFiles
from patchmesh_workspace.git.remote import Remote, require_no_plain_branch
from patchmesh_workspace.system.durable_files import flush
from patchmesh_workspace.system.user_files import read_settings

_USUAL_DEFAULTS = ("main", "master", "trunk", "develop")


class NotARepository(UsageError):
    """A folder is not inside any git repository."""


class Repository:
    def __init__(self, root: Path, secrets: Mapping[str, str] | None = None) -> None:
        self.root = root
        self._as_remote = Remote(str(root), secrets or {})

    @classmethod
    async def containing(cls, path: Path) -> "Repository":
        if not path.is_dir():
            raise UsageError(f"{path} is not a folder; --repo takes a git repository")
        try:
            return cls(Path(line(await git(path, "rev-parse", "--show-toplevel"))))
        except GitError as error:
            if "not a git repository" in str(error):
                raise NotARepository(
                    f"{path.absolute()} is not in a git repository; go to one, or give --repo"
                ) from None
            if "must be run in a work tree" in str(error):
                return cls(Path(line(await git(path, "rev-parse", "--absolute-git-dir"))))
            raise UsageError(str(error)) from None

    async def find(self, ref: str) -> str | None:
        args = ("rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{commit}}")
        return line(await git(self.root, *args, ok=(0, 1, 128))) or None

    async def resolve(self, ref: str) -> str:
        if commit := await self.find(ref):
            return commit
        if ref == "HEAD":
            raise UsageError(f"{self.root} has no commit yet; make one, or give --dirty")
        raise UsageError(f"{ref!r} is not a branch, tag or commit of {self.root}")

    async def empty_commit(self, at: float) -> str:
        """A first commit with no files. No ref holds it."""
        tree, signed = line(await git(self.root, "mktree")), signed_by(await self.author(), at)
        args = ("commit-tree", "--no-gpg-sign", "-m", "Start the project", tree)
        return line(await git(self.root, *args, env=signed))

    async def checkouts_of(self, branches: Collection[str]) -> list["Repository"]:
        """The working trees that are on one of these branches."""
        refs = [f"refs/heads/{branch}" for branch in branches]
        listing = refs and await git(
            self.root, "for-each-ref", "--format=%(worktreepath)%00", *refs
        )
        folders = (name.lstrip("\n") for name in names(listing or b""))
        return [Repository(Path(name)) for name in folders if name and Path(name).is_dir()]

    async def name_of(self, ref: str) -> str:
        if ref != "HEAD":
            return ref
        branch = await git(self.root, "symbolic-ref", "--quiet", "--short", "HEAD", ok=(0, 1))
        return branch.decode(errors="replace").strip() or "detached HEAD"

    async def contains(self, tip: str, commit: str) -> bool:
        return (await attempt(self.root, "merge-base", "--is-ancestor", commit, tip)).code == 0

    async def branches_with(self, commit: str, *patterns: str) -> list[str]:
        args = ("for-each-ref", "--format=%(refname:lstrip=2)", "--contains", commit, *patterns)
        return line(await git(self.root, *args)).split()

    async def default_branches(self) -> list[str]:
        """The default branch as it is here and on `origin`, since either may be ahead."""
        args = ("symbolic-ref", "--quiet", "refs/remotes/origin/HEAD")
        named = line(await git(self.root, *args, ok=(0, 1))).removeprefix("refs/remotes/origin/")
        for name in filter(None, (named, *_USUAL_DEFAULTS)):
            refs = (f"refs/heads/{name}", f"refs/remotes/origin/{name}")
            if found := [ref for ref in refs if await self.find(ref)]:
                return found
        raise UsageError(f"cannot tell the default branch of {self.root}; give --base")

    async def origin(self) -> str | None:
        return line(await git(self.root, "config", "remote.origin.url", ok=(0, 1))) or None

    async def git_path(self, name: str) -> Path:
        return self.root / line(await git(self.root, "rev-parse", "--git-path", name))

    async def require_working_tree(self) -> None:
        if line(await git(self.root, "rev-parse", "--is-inside-work-tree")) != "true":
            raise UsageError(f"{self.root} has no working tree")

    def working_settings(self) -> ProjectSettings | None:
        """patchmesh.toml as it is in the working tree, committed or not."""
        for path in self.root.iterdir():
            # A link could lead a repository's settings, and their errors, to any file.
            if path.name.lower() == PROJECT_FILE and path.resolve().is_relative_to(self.root):
                return read_settings(path, ProjectSettings)
        return None

    async def has_uncommitted_work(self) -> bool:
        return bool(await self.uncommitted())

    async def uncommitted(self) -> list[str]:
        args = ("status", "--porcelain", "-z", "--no-renames", "--ignore-submodules")
        return [row[3:] for row in names(await git(self.root, *args, ok=(0, 128)))]

    async def author(self) -> tuple[str, str]:
        return await author(self.root, self._as_remote.variables)

    async def untracked(self) -> list[str]:
        """Ignored or not. A folder with nothing tracked in it is one item, ending in a slash."""
        return names(await git(self.root, "ls-files", "-z", "-o", "--directory", ok=(0, 128)))

    async def ignored(self, paths: list[str]) -> list[str]:
        if not paths:
            return []
        listed = "".join(f"./{path}\0" for path in paths).encode()
        found = await git(self.root, "check-ignore", "-z", "--stdin", input=listed, ok=(0, 1))
        return [path.removeprefix("./") for path in names(found)]

    async def require_room_for_branches(self) -> None:
        require_no_plain_branch(await self.find("refs/heads/patchmesh"))

    async def fetch_into(self, mirror: Path, commit: str, depth: int, lock: int) -> None:
        try:
            await self._as_remote.fetch_into(mirror, commit, depth, lock)
        except GitError:
            if not await self.find(commit):
                raise
            # A partial clone lacks its history's files, and perhaps this commit's. A diff with
            # nothing makes it download them all in one request.
            nothing = line(await git(self.root, "mktree"))
            await self._as_remote.git(self.root, "diff-tree", "-r", "--shortstat", nothing, commit)
            await self._as_remote.fetch_into(mirror, commit, 1, lock)

    async def fetch_large_files(self, mirror: Path, commit: str, wanted: Iterable[str]) -> None:
        await asyncio.to_thread(LargeFiles.of(mirror).copy, await self.large_files(), wanted)

    async def large_files(self) -> LargeFiles:
        storage = line(await git(self.root, "config", "lfs.storage", ok=(0, 1))) or "lfs"
        return LargeFiles(await self._common_folder() / storage)

    async def submodule(self, path: str, name: str, url: str) -> "Repository | None":
        """The user's own clone of a submodule. Its URL is the repository's word, so is not used."""
        modules = await self._common_folder() / "modules"
        for inside, place in ((self.root, self.root / path), (modules, modules / name)):
            is_clone = (
                (place / ".git").exists() if inside == self.root else (place / "HEAD").exists()
            )
            if is_clone and inside.resolve() in place.resolve().parents:
                return Repository(place, self._as_remote.secrets)
        return None

    async def move_branch(self, branch: str, commit: str) -> bool:
        """Make a branch or move it forward. One that is checked out, or has diverged, stays."""
        ref = f"refs/heads/{branch}"
        if await self.find(ref) is None:
            await git(self.root, "update-ref", "-m", "patchmesh", ref, commit, "", config=DURABLE)
        else:
            # Unlike update-ref, fetch refuses a branch that any worktree has checked out.
            config = ["protocol.version=2", "protocol.file.allow=always", *DURABLE]
            move = (*QUIET_FETCH, "--no-prune", ".", f"{commit}:{ref}")
            await attempt(self.root, *move, config=config)
            if await self.find(ref) != commit:
                return False
        # git syncs the ref's file, but not the rename that puts it in place.
        with suppress(FileNotFoundError, NotADirectoryError):  # a reftable has no such folder
            await asyncio.to_thread(flush, (await self._common_folder() / ref).parent)
        return True

    async def _common_folder(self) -> Path:
        return self.root / line(await git(self.root, "rev-parse", "--git-common-dir"))


Source = Repository | Remote


def open_source(repo: str, secrets: Mapping[str, str]) -> Source:
    """Where a task's code comes from and goes to. `repo` is as a request has it."""
    return Repository(Path(repo), secrets) if repo.startswith("/") else Remote(repo, secrets)
