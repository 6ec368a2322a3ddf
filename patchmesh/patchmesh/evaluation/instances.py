"""Reads and validates a file of evaluation instances (SWE-bench format), before any spending."""

import hashlib
import os
import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from patchmesh_domain.errors import UsageError
from patchmesh_domain.settings.forges import DEFAULT_FORGE
from patchmesh_domain.settings.parsing import MAX_FILE_BYTES, parse
from patchmesh_domain.settings.schema import ProjectSettings, require_known
from patchmesh_domain.settings.values import ShellCommand, Value
from patchmesh_domain.task.forge_hosts import ForgeHost
from patchmesh_domain.task.request import require_text
from patchmesh_domain.text import read_text
from patchmesh_workspace.git.urls import is_url, parse_url
from patchmesh_workspace.system.user_files import read_start

MAX_BYTES = 500 * 1024 * 1024


class Instance(Struct, frozen=True):
    """One evaluation problem: a task, and the reference patch and tests that judge a solution."""

    instance_id: Annotated[str, Meta(max_length=200)]
    repo: Value
    base_commit: str
    problem_statement: str
    patch: str = ""
    test_patch: str = ""
    fail_to_pass: tuple[str, ...] = ()
    pass_to_pass: tuple[str, ...] | None = None
    test_command: ShellCommand | None = None
    settings: Value | None = None  # in the file, a path; once read, that file's text

    @property
    def task_digest(self) -> str:
        """A digest of the task's inputs. When it changes, a saved result is out of date."""
        return digest(self.base_commit, self.problem_statement)

    @property
    def grading_digest(self) -> str:
        """A digest of the grading criteria. When it changes, a saved verdict is out of date."""
        lists = (self.fail_to_pass, self.pass_to_pass)
        return digest(self.patch, self.test_patch, lists, self.test_command, self.settings)


def digest(*values: object) -> str:
    """Return a short, stable hash of values that can be encoded as JSON."""
    return hashlib.sha256(msgspec.json.encode(values)).hexdigest()[:16]


def read_instances(
    file: Path, repos: str | None = None, test: str | None = None, settings: Path | None = None
) -> list[Instance]:
    """Read a JSON or JSONL file of instances, and resolve each one's `repo` to a path or URL.

    `repos` is the folder or URL in which OWNER/NAME is looked up. `test` and `settings` are the
    defaults for instances that have no test command or settings file.
    """
    by_id: dict[str, Instance] = {}
    default = _settings(settings) if settings else None
    for where, raw in _records(file):
        try:
            instance = _instance(raw, test)
            if instance.instance_id in by_id:
                raise UsageError(f"{instance.instance_id!r} is there twice")
            repo = _locate(instance.repo, repos, file.parent)
            toml = _settings(file.parent / instance.settings) if instance.settings else default
            by_id[instance.instance_id] = replace(instance, repo=repo, settings=toml)
        except (msgspec.DecodeError, RecursionError, UsageError) as error:
            raise UsageError(f"{file}, {where}: {str(error).replace('`$.', '`')}") from None
    if not by_id:
        raise UsageError(f"{file} has no instance in it")
    return list(by_id.values())


def select(instances: list[Instance], patterns: Sequence[str]) -> list[Instance]:
    """Return the instances whose ids match a glob pattern, or all if there is no pattern."""
    names, wanted = [instance.instance_id for instance in instances], set[str]()
    for pattern in patterns:
        if not (matches := [name for name in names if fnmatchcase(name, pattern)]):
            require_known("instance", pattern, names)
        wanted.update(matches or [pattern])
    return [instance for instance in instances if instance.instance_id in wanted or not patterns]


def _records(file: Path) -> Iterator[tuple[str, str | msgspec.Raw]]:
    """Yield each instance's position in the file, for error messages, and its JSON."""
    if len(data := read_start(file, MAX_BYTES + 1)) > MAX_BYTES:
        raise UsageError(f"{file} is larger than {MAX_BYTES >> 20} MB")
    if data.startswith(b"PAR1"):
        raise UsageError(f"{file} is Parquet; save it as JSONL")
    text = read_text(data, str(file))
    if re.match(r"\s*\[", text):
        try:
            items = msgspec.json.decode(text, type=list[msgspec.Raw])
        except (msgspec.DecodeError, RecursionError) as error:
            raise UsageError(f"{file}: {error}") from None
        yield from ((f"item {number}", item) for number, item in enumerate(items, 1))
    else:
        lines = enumerate(text.split("\n"), 1)  # splitlines would also split at a raw U+2028
        yield from ((f"line {number}", line) for number, line in lines if line.strip())


def _instance(raw: str | msgspec.Raw, test: str | None) -> Instance:
    items = msgspec.json.decode(raw, type=dict[str, Any]).items()
    fields = {key.lower(): value for key, value in items if value not in (None, "")}
    for name in ("fail_to_pass", "pass_to_pass"):
        if isinstance(fields.get(name), str):
            try:
                fields[name] = msgspec.json.decode(fields[name])
            except msgspec.DecodeError:
                raise UsageError(f"{name.upper()} is neither a list nor a list's JSON") from None
    instance = msgspec.convert({"test_command": test} | fields, Instance)
    require_text(instance.problem_statement, "problem_statement")
    # A branch could move between two flows' runs, or to a commit that contains the answers.
    if not re.fullmatch("[0-9a-f]{7,64}", commit := instance.base_commit.strip().lower()):
        raise UsageError("base_commit is not a commit's id; `git rev-parse REF` prints one")
    return replace(instance, base_commit=commit)


def _settings(path: Path) -> str:
    data = read_start(path, MAX_FILE_BYTES + 1)
    parse(data, ProjectSettings, str(path))
    return read_text(data, str(path))


def _locate(repo: str, repos: str | None, folder: Path) -> str:
    """Resolve an instance's `repo`. A relative path starts from the folder `folder`."""
    if is_url(repo):
        parse_url(repo)
        return repo
    path, host = folder / os.path.expanduser(repo), ForgeHost(DEFAULT_FORGE, os.environ)
    if repo.startswith(".") or not re.fullmatch(host.spec.repository, repo):
        return str(path.absolute())
    if repos is None:
        return str(path.absolute()) if path.is_dir() else f"{host.web}/{repo}"
    if is_url(repos):
        parse_url(url := repos + repo if repos.endswith(("/", ":")) else f"{repos}/{repo}")
        return url
    names = (repo, repo.replace("/", "__"), repo.partition("/")[2])
    folders = [Path(os.path.expanduser(repos), name).absolute() for name in names]
    return str(next(filter(Path.is_dir, folders), folders[0]))
