"""Builds trees and patches from the commits of a repository."""

import os
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

_IDENTITY = ("-c", "user.name=bench", "-c", "user.email=bench@localhost")


def git(repo: Path, *args: str, stdin: bytes = b"", **env: str) -> bytes:
    command = ["git", *_IDENTITY, *args]
    done = subprocess.run(command, cwd=repo, input=stdin, env=os.environ | env, capture_output=True)
    if done.returncode:
        raise SystemExit(f"{repo}: git {' '.join(args)}: {done.stderr.decode().strip()}")
    return done.stdout


def resolve(repo: Path, revision: str) -> str:
    return git(repo, "rev-parse", "--verify", revision).decode().strip()


def changed_paths(repo: Path, old: str, new: str) -> list[str]:
    names = git(repo, "diff-tree", "-r", "-z", "--name-only", old, new)
    return [os.fsdecode(name) for name in names.split(b"\0") if name]


def diff(repo: Path, old: str, new: str) -> bytes:
    return git(repo, "diff-tree", "-p", "-M", "--binary", old, new)


def read(repo: Path, tree: str, path: str) -> str | None:
    """Return a file's text, or None if the tree has no such file."""
    if not _entry(repo, tree, path):
        return None
    return git(repo, "cat-file", "blob", f"{tree}:{path}").decode(errors="surrogateescape")


def with_files_of(repo: Path, tree: str, other: str, paths: list[str]) -> str:
    """Return the tree in which these paths are as `other` has them, or are absent like there."""
    removed = b"0 " + b"0" * len(resolve(repo, tree)) + b"\t"
    entries = [_entry(repo, other, path) or removed + os.fsencode(path) + b"\0" for path in paths]
    return _edited(repo, tree, b"".join(entries), "update-index", "-z", "--index-info")


def with_texts(repo: Path, tree: str, texts: Mapping[str, str]) -> str:
    entries = b""
    for path, text in texts.items():
        content = text.encode(errors="surrogateescape")
        blob = git(repo, "hash-object", "-w", "--stdin", stdin=content).strip()
        mode = _entry(repo, tree, path)[:6] or b"100644"
        entries += b"%s %s\t%s\0" % (mode, blob, os.fsencode(path))
    return _edited(repo, tree, entries, "update-index", "-z", "--index-info")


def with_patch(repo: Path, tree: str, patch: Path) -> str:
    return _edited(repo, tree, patch.read_bytes(), "apply", "--cached", "--whitespace=nowarn")


def commit_tree(repo: Path, tree: str, parent: str, branch: str) -> str:
    """Commit the tree on a branch. The same tree and parent always give the same commit."""
    dates = dict.fromkeys(("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"), "2020-01-01T00:00:00Z")
    commit = git(repo, "commit-tree", tree, "-p", parent, "-m", branch, **dates).decode().strip()
    git(repo, "update-ref", f"refs/heads/{branch}", commit)
    return commit


@contextmanager
def applied(repo: Path, patch: bytes) -> Iterator[None]:
    """Apply a patch to the working tree, and take it out again afterwards."""
    git(repo, "apply", "--whitespace=nowarn", stdin=patch)
    try:
        yield
    finally:
        git(repo, "apply", "--whitespace=nowarn", "--reverse", stdin=patch)


def _entry(repo: Path, tree: str, path: str) -> bytes:
    return git(repo, "--literal-pathspecs", "ls-tree", "-z", tree, "--", path)


def _edited(repo: Path, tree: str, stdin: bytes, *command: str) -> str:
    with tempfile.TemporaryDirectory() as folder:
        index = f"{folder}/index"
        git(repo, "read-tree", tree, GIT_INDEX_FILE=index)
        git(repo, *command, stdin=stdin, GIT_INDEX_FILE=index)
        return git(repo, "write-tree", GIT_INDEX_FILE=index).decode().strip()
