"""Adding to `go test` and `cargo test` the options with which the project runs them."""

import re
from collections.abc import Sequence
from itertools import pairwise

from patchmesh_workspace.ecosystems.declared.jobs import Candidate
from patchmesh_workspace.ecosystems.project_files import ProjectFiles

_NAME = re.compile(r"\w[\w/.-]*", re.ASCII)
# Build tags and features that need more than the sandbox has.
_NEEDS_MORE = re.compile(
    r"(?i)integ|e2e|accept|functional|network|online|live|slow|docker|nightly|unstable|bench|simd"
)


def test_command(files: ProjectFiles, default: str, candidates: Sequence[Candidate]) -> str:
    """Return the default command, with the options that decide which code is built and tested."""
    plain = [c.words for c in candidates if c.words and not c.has_extra_tools]
    options = _go_options(plain) if default.startswith("go ") else _cargo_options(files, plain)
    packages = ["./..."] if "./..." in default else []
    return " ".join([default.removesuffix(" ./..."), *options, *packages])


def _go_options(commands: Sequence[Sequence[str]]) -> list[str]:
    """Return the options that the project never runs its tests without."""
    if not commands:
        return []
    tags = set.intersection(*(set(_values(words, "-tags", "--tags")) for words in commands))
    wanted = sorted(tag for tag in tags if not _NEEDS_MORE.search(tag))
    options = ["-short"] if all("-short" in words for words in commands) else []
    return [*options, f"-tags={','.join(wanted)}"] if wanted else options


def _cargo_options(files: ProjectFiles, commands: Sequence[Sequence[str]]) -> list[str]:
    """Return the crates that are left out of a run of the workspace, and the most features."""
    whole = [words for words in commands if {"--workspace", "--all"}.intersection(words)]
    excluded = [set(_values(words, "--exclude")) for words in whole]
    options = [f"--exclude={name}" for name in sorted(set.intersection(*excluded or [set()]))]
    usable = [
        words
        for words in whole or commands
        if not {"--no-default-features", "--target", "-p", "--package", "--manifest-path"}
        & {word.partition("=")[0] for word in words}
    ]
    manifests = files.tree.with_component("Cargo.toml")
    features = [name for path in manifests for name in files.table(path, "features")]
    # A command for the root crate alone does not show that the others' features can be combined.
    is_all = whole or not all(files.value("Cargo.toml", k) for k in ("package", "workspace"))
    if is_all and any("--all-features" in words for words in usable) and _are_plain(features):
        return [*options, "--all-features"]
    lists = filter(_are_plain, (_values(words, "--features", "-F") for words in usable))
    most = max(lists, key=len, default=[])
    return [*options, f"--features={','.join(most)}"] if most else options


def _are_plain(names: Sequence[str]) -> bool:
    return not any(map(_NEEDS_MORE.search, names))


def _values(words: Sequence[str], *options: str) -> list[str]:
    """Return the names that an option lists, in all of its occurrences."""
    parts = [part for word in words for part in word.split("=", 1)]
    given = (value for name, value in pairwise(parts) if name in options)
    return [name for value in given for name in re.split("[ ,]", value) if _NAME.fullmatch(name)]
