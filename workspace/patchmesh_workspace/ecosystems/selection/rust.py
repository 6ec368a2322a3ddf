"""Running only some of a Rust project's tests.

The command keeps its packages and features, so that Cargo reuses what the whole run has built.
"""

import asyncio
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from patchmesh_workspace.ecosystems.record import SKIP, CheckSandbox, Selection
from patchmesh_workspace.ecosystems.selection.cargo_targets import (
    Package,
    Target,
    module_prefix,
    read_manifests,
)
from patchmesh_workspace.ecosystems.selection.shared import (
    plain_names,
    read_texts,
    run_all,
    split_command,
)

_SWITCH = re.compile(
    r"--(workspace|all|no-fail-fast|all-features|no-default-features|release|locked|frozen|offline"
    r"|verbose|quiet)|-(v+|r|q)"
)
_OPTION = re.compile(r"--(package|exclude|features|profile|target|jobs|color)|-[pFj]")
_HARNESS_OPTION = re.compile(
    r"--(nocapture|(include-)?ignored|show-output|test-threads(=\d+)?)|\d+"
)
_KINDS = {
    "--lib": ["lib"],
    "--bins": ["bin"],
    "--doc": ["doc"],
    "--tests": ["lib", "bin", "test"],
    "--all-targets": ["lib", "bin", "test"],
}
_DOC_EXAMPLE = re.compile(
    r"^\s*(?://[/!]|\*)?\s*(?:```|~~~)|^\s*//[/!] {5}|doc = include_str", re.M
)


class _UnsureError(Exception):
    """The command or the project has a form that cannot be narrowed with certainty."""


@dataclass
class _Command:
    """The arguments of `cargo test`."""

    options: list[str] = field(default_factory=list)  # all but the kinds of target
    kinds: list[str] = field(default_factory=list)
    harness: list[str] = field(default_factory=list)  # those after `--`

    def values(self, *names: str) -> list[str]:
        pairs = (option.partition("=") for option in self.options)
        return [v for name, _, text in pairs if name in names for v in re.split("[ ,]", text)]

    def runs(self, kind: str) -> bool:
        return kind in self.kinds or not self.kinds


async def select(sandbox: CheckSandbox, command: str, selection: Selection) -> str | None:
    if not (parts := split_command(command, r"cargo(?: \+\S+)? test")):
        return None
    try:
        return await asyncio.to_thread(_script, sandbox, *parts, selection)
    except (_UnsureError, ValueError, LookupError, TypeError, AttributeError):
        return None  # the other errors come from a malformed manifest


def _script(
    sandbox: CheckSandbox, runner: str, arguments: list[str], selection: Selection
) -> str | None:
    command = _parse(arguments)
    plan = _Plan(sandbox, command)
    if not (selection.files or selection.tests):
        skips = plan.skips(selection.without, plan.targets)
        words = [*arguments, *([] if "--" in arguments else ["--"]), "--exact", *skips]
        return f"{runner} {shlex.join(words)}" if skips else None
    for file, text in read_texts(sandbox, selection.files).items():
        plan.add_file(file, text)
    for test in plain_names(selection.tests):
        plan.add_test(test)
    runs = [
        f"{runner} {shlex.join([*command.options, *targets, '--', *command.harness, *filters])}"
        for filters, targets in plan.runs(selection.without).items()
    ]
    return run_all(runs) if runs else SKIP


def _parse(arguments: list[str]) -> _Command:
    command = _Command()
    words = iter(arguments)
    for word in words:
        if word == "--":
            command.harness = list(words)
        elif word in _KINDS:
            command.kinds += _KINDS[word]
        elif _SWITCH.fullmatch(word):
            command.options.append(word)
        elif _OPTION.fullmatch(word.partition("=")[0]):
            command.options.append(word if "=" in word else f"{word}={next(words, '')}")
        else:
            raise _UnsureError
    if not all(map(_HARNESS_OPTION.fullmatch, command.harness)):
        raise _UnsureError
    return command


def _is_tested(package: Package, root: Package, command: _Command) -> bool | None:
    """Return whether the command tests the package, or None if the manifests do not show it."""
    workspace = root.manifest.get("workspace", {})
    named, excluded = command.values("-p", "--package"), command.values("--exclude")
    if not all(re.fullmatch(r"[\w-]+", name) for name in (*named, *excluded)):
        raise _UnsureError
    if not {"--workspace", "--all"} & set(command.options):
        if named:
            return package.name in named
        if "default-members" in workspace:
            return package.is_listed(workspace["default-members"])
        if "package" in root.manifest:
            return package is root
    if package is root or package.name in excluded:
        return package.name not in excluded
    if "workspace" in package.manifest or "workspace" not in root.manifest:
        return False
    if package.is_listed(workspace.get("exclude", [])):
        return False
    depth = len(package.folder.parts)
    globs = [
        glob for glob in workspace.get("members", []) if len(PurePosixPath(glob).parts) == depth
    ]
    return package.is_listed(globs) or None  # a path dependency is a member without being listed


class _Plan:
    """Collects the targets to run, each with its filters. The empty filter matches every test."""

    def __init__(self, sandbox: CheckSandbox, command: _Command) -> None:
        self._sandbox, self._command = sandbox, command
        root, *_ = manifests = read_manifests(sandbox)
        if root.folder.parts:
            raise _UnsureError
        self._packages = {p.folder: p for p in manifests if "package" in p.manifest}
        self._tested = {f: _is_tested(p, root, command) for f, p in self._packages.items()}
        tested = [p for folder, p in self._packages.items() if self._tested[folder]]
        self.targets = [target for package in tested for target in package.targets(sandbox)]
        self._filters: dict[str, set[str]] = {}  # by the option that selects the target

    def add_file(self, file: str, text: str) -> None:
        folder = next((p for p in PurePosixPath(file).parents if p in self._packages), None)
        if file.endswith(".md") and _DOC_EXAMPLE.search(text):
            libraries = [target.file for target in self.targets if target.kind == "lib"]
            if any("include_str!" in t for t in read_texts(self._sandbox, libraries).values()):
                self._add_doc_tests("")
        if not file.endswith(".rs") or (folder is not None and self._tested[folder] is False):
            return
        prefixes = [(t, module_prefix(self._sandbox, t, file)) for t in self.targets]
        if all(prefix is None for _, prefix in prefixes):
            raise _UnsureError
        for target, prefix in prefixes:
            if prefix is not None:
                # A module of an integration test that has no tests supports those of the others.
                is_support = target.kind == "test" and not re.search(r"#\[[\w:]*test", text)
                self._add(target, "" if is_support else prefix)
                if target.kind == "lib" and _DOC_EXAMPLE.search(text):
                    path = file.removeprefix(f"{target.package}/")
                    self._add_doc_tests("" if "include_str!" in text or " " in path else path)

    def add_test(self, test: str) -> None:
        path, *names = test.split("::")
        owners = [target for target in self.targets if _name_in(target, test) is not None]
        for target in owners:
            self._add(target, "::".join(names[1:]))
        # The doc test of an item that is named like its crate has the same name as the target.
        is_ambiguous = len(names) == 1 and any(target.kind == "lib" for target in owners)
        if (owners and not is_ambiguous) or not path.endswith((".rs", ".md")):
            return
        if None in self._tested.values() or not re.search("(^|/)src/", path) or " " in path:
            raise _UnsureError
        self._add_doc_tests(path)

    def _add(self, target: Target, name: str) -> None:
        if not (self._command.runs(target.kind) and target.settings.get("test", True)):
            return
        # The option selects this target's namesakes in other packages too, whatever their settings.
        for other in self._selected_by(target.option):
            if not (other.settings.get("test", True) and self._has_features(other)):
                raise _UnsureError
            name = name if other.settings.get("harness", True) else ""
        self._filters.setdefault(target.option, set()).add(name)

    def _add_doc_tests(self, path: str) -> None:
        enabled = {library.settings.get("doctest", True) for library in self._selected_by("--lib")}
        if self._command.runs("doc") and True in enabled:
            if False in enabled:
                raise _UnsureError
            self._filters.setdefault("--doc", set()).add(path)

    def _selected_by(self, option: str) -> list[Target]:
        return [target for target in self.targets if target.option == option]

    def _has_features(self, target: Target) -> bool:
        options, requested = self._command.options, self._command.values("-F", "--features")
        requested += [] if "--no-default-features" in options else ["default"]
        enabled = self._packages[target.package].features(requested)
        required = target.settings.get("required-features", ())
        return "--all-features" in options or enabled.issuperset(required)

    def skips(self, without: Sequence[str], targets: list[Target]) -> list[str]:
        """Return `--skip` options, to be used with `--exact`. They apply to all of the targets."""
        if not without or not all(target.settings.get("harness", True) for target in targets):
            return []
        roots = read_texts(self._sandbox, (target.file for target in targets)).values()
        names = {name for test in without for target in targets if (name := _name_in(target, test))}
        return [
            f"--skip={name}"
            for name in sorted(names)
            if sum(f"fn {name.rpartition('::')[2]}(" in text for text in roots) < 2
        ]

    def runs(self, without: Sequence[str]) -> dict[tuple[str, ...], list[str]]:
        """Return the options that select targets, grouped by the arguments for their harness."""
        runs: dict[tuple[str, ...], list[str]] = {}
        for option, filters in self._filters.items():
            words = [] if "" in filters else sorted(filters)
            has_prefix = option == "--doc" or any(word.endswith("::") for word in words)
            # Without --exact, a skipped name would also skip the longer names that contain it.
            if skips := self.skips(without, self._selected_by(option)):
                words = ["--exact", *skips, *([] if has_prefix else words)]
            elif words and not has_prefix:
                words.append("--exact")
            elif option == "--doc":
                words = words or [""]  # Cargo cannot run doc tests together with other targets
            runs.setdefault(tuple(words), []).append(option)
        return runs


def _name_in(target: Target, test: str) -> str | None:
    """Return a test's name within the target, "" for the target itself, or None for another's."""
    path, *names = test.split("::")
    is_own = path == target.path and names[:1] == [target.name.replace("-", "_")]
    return "::".join(names[1:]) if is_own else None
