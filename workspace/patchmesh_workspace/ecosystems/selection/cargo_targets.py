"""The test targets of a Cargo workspace, read from its manifests without running Cargo."""

import posixpath
import re
from collections.abc import Iterator
from fnmatch import fnmatch
from pathlib import PurePosixPath
from typing import Any, NamedTuple

from patchmesh_workspace.ecosystems.project_files import load_toml
from patchmesh_workspace.ecosystems.record import CheckSandbox
from patchmesh_workspace.ecosystems.selection.shared import read_texts

_AUTOMATIC_FOLDERS = {"bin": "src/bin", "test": "tests"}


class Target(NamedTuple):
    """A library, program or integration test. `settings` is its table in the manifest."""

    kind: str
    name: str
    package: PurePosixPath  # the package's folder
    path: str  # of the root source file, relative to the package
    settings: dict[str, Any]

    @property
    def file(self) -> str:
        return str(self.package / self.path)

    @property
    def option(self) -> str:
        return "--lib" if self.kind == "lib" else f"--{self.kind}={self.name}"


class Package(NamedTuple):
    folder: PurePosixPath
    manifest: dict[str, Any]

    @property
    def name(self) -> str:
        return str(self.manifest["package"].get("name"))

    def is_listed(self, globs: list[str]) -> bool:
        return any(fnmatch(str(self.folder), posixpath.normpath(glob)) for glob in globs)

    def features(self, requested: list[str]) -> set[str]:
        """Return the requested features, and those that they enable."""
        enabled = list(requested)
        for feature in enabled:
            enabled += set(self.manifest.get("features", {}).get(feature, ())) - set(enabled)
        return set(enabled)

    def targets(self, sandbox: CheckSandbox) -> Iterator[Target]:
        library = self.manifest.get("lib", {})
        if str(self.folder / (path := library.get("path", "src/lib.rs"))) in sandbox.tree:
            name = library.get("name", self.name)
            yield Target("lib", name, self.folder, posixpath.normpath(path), library)
        for kind in _AUTOMATIC_FOLDERS:
            found = self._discovered(sandbox, kind)
            declared = self.manifest.get(kind, [])
            for table in declared:
                path = posixpath.normpath(table.get("path") or found.get(table["name"], ""))
                yield Target(kind, table["name"], self.folder, path, table)
                found = {n: p for n, p in found.items() if n != table["name"] and p != path}
            # In the first edition, declaring a target turns discovery off.
            is_default = not declared or self.manifest["package"].get("edition", "2015") != "2015"
            if self.manifest["package"].get(f"auto{kind}s", is_default):
                yield from (Target(kind, n, self.folder, p, {}) for n, p in found.items())

    def _discovered(self, sandbox: CheckSandbox, kind: str) -> dict[str, str]:
        """Return the paths of the targets that Cargo finds by its conventions, by name."""
        has_main = kind == "bin" and str(self.folder / "src/main.rs") in sandbox.tree
        found = {self.name: "src/main.rs"} if has_main else {}
        folder = str(self.folder / _AUTOMATIC_FOLDERS[kind])
        for path in sandbox.tree.under(folder):
            if match := re.fullmatch(r"/([^/.][^/]*?)(/main)?\.rs", path.removeprefix(folder)):
                found[match[1]] = _AUTOMATIC_FOLDERS[kind] + match[0]
        return found


def read_manifests(sandbox: CheckSandbox) -> list[Package]:
    """Return every manifest of the checkout, the outermost first."""
    texts = read_texts(sandbox, sorted(sandbox.tree.with_component("Cargo.toml"), key=len))
    return [Package(PurePosixPath(p).parent, load_toml(t.encode())) for p, t in texts.items()]


def module_prefix(sandbox: CheckSandbox, target: Target, file: str) -> str | None:
    """Return the start of the names of the file's tests, or None if the target lacks the file."""
    folder = PurePosixPath(target.file).parent
    if file == target.file:
        return ""
    text = "".join(read_texts(sandbox, [target.file]).values())
    if re.search(rf'(#\[path ?= ?|include!\()"[^"]*\b{re.escape(posixpath.basename(file))}"', text):
        return ""
    if folder not in PurePosixPath(file).parents:
        return None
    modules = str(PurePosixPath(file).relative_to(folder))[:-3].removesuffix("/mod").split("/")
    for module in modules:
        if not re.search(rf"\bmod {re.escape(module)};", text):
            return None
        folder /= module
        text = "".join(read_texts(sandbox, [f"{folder}.rs", f"{folder}/mod.rs"]).values())
    return "::".join([*modules, ""])
