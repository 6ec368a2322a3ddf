"""A pytest plugin that collects and runs only a selection of the tests.

It is copied into the sandbox and runs in the project's own interpreter, so it imports nothing of
patchmesh, and must work with old versions of Python and pytest.
"""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

_VARIABLE = "PATCHMESH_SELECTION_PYTEST"
_FILES_WORTH_WORKERS = 4


@pytest.hookimpl(hookwrapper=True)
def pytest_load_initial_conftests(early_config: Any) -> Generator[None, None, None]:
    if _VARIABLE in os.environ and "PYTEST_CURRENT_TEST" not in os.environ:
        settings = json.loads(Path(os.environ[_VARIABLE]).read_bytes())
        early_config.known_args_namespace.cov_source = []  # keeps pytest-cov from starting
        early_config.pluginmanager.register(Narrowing(early_config, settings))
    yield


def _covers(name: str, node_id: str) -> bool:
    """Return whether a name is that of the test, or of its file, class or function."""
    return node_id == name or node_id.startswith((f"{name}::", f"{name}["))


def _remove_entry(variable: str, separator: str, entry: str) -> None:
    kept = [part for part in os.environ.pop(variable, "").split(separator) if part != entry]
    if any(kept):
        os.environ[variable] = separator.join(kept)


class Narrowing:
    """The hooks for one run. Files are relative to the checkout, and tests to pytest's rootdir."""

    def __init__(self, config: Any, settings: dict[str, Any]) -> None:
        self.config = config
        self.root = Path(settings["root"]).resolve()
        self.is_whole = settings["whole"]
        self.is_strict = bool(os.environ.get("PATCHMESH_STRICT_XFAIL"))
        self.rootdir = Path(getattr(config, "rootpath", None) or config.rootdir).resolve()
        # The rootdir of a project in a subfolder may lie above that folder.
        is_above = self.rootdir in self.root.parents
        prefix = f"{self.root.relative_to(self.rootdir)}/" if is_above else ""
        self.without = [prefix + name for name in settings["without"]]
        self.files = {(self.root / file).resolve() for file in settings["files"]}
        self.titles = set(settings["titles"])
        self.tests: dict[Path, list[str]] = {}
        for test in settings["tests"]:
            self.tests.setdefault(self._file_of(prefix + test), []).append(prefix + test)
        self.files_left_out = {self._file_of(name) for name in self.without if "::" not in name}
        self.needed = {
            path for file in (*self.files, *self.tests) for path in (file, *file.parents)
        }

    def _file_of(self, test: str) -> Path:
        return Path(self.rootdir, test.partition("::")[0]).resolve()

    def _is_narrowed(self, path: Path) -> bool:
        """Return False for an installed copy of a file, which the selection cannot name."""
        return not self.is_whole and self.root in path.parents and "site-packages" not in path.parts

    def _is_left_out(self, location: Any) -> bool:
        path = Path(location).resolve()
        return path in self.files_left_out or (self._is_narrowed(path) and path not in self.needed)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_cmdline_main(self, config: Any) -> Generator[None, None, None]:
        config.option.cov_source = []
        is_small = not self.is_whole and len({*self.files, *self.tests}) < _FILES_WORTH_WORKERS
        # With loadgroup, the workers add each test's group to its name.
        if is_small and getattr(config.option, "dist", "loadgroup") != "loadgroup":
            config.option.numprocesses, config.option.dist, config.option.tx = 0, "no", []
        yield

    @pytest.hookimpl(hookwrapper=True)
    def pytest_collection(self) -> Generator[None, None, None]:
        """Confirm the selection, and hide it from the tests. Any workers have started by now."""
        Path(os.environ["PATCHMESH_REPORTS"], "narrowed").touch()
        for variable in [name for name in os.environ if name.startswith("PATCHMESH_SELECTION")]:
            del os.environ[variable]
        folder = os.path.dirname(__file__)
        _remove_entry("PYTEST_PLUGINS", ",", __name__)
        _remove_entry("PYTHONPATH", os.pathsep, folder)
        sys.path[:] = [entry for entry in sys.path if entry != folder]
        yield

    def _ignore(self, collection_path: Any) -> bool | None:
        # Before pytest 8, ignoring a package's __init__.py would ignore all of its modules.
        is_package = os.path.basename(collection_path) == "__init__.py"
        return (not is_package and self._is_left_out(collection_path)) or None

    def _ignore_before_version_7(self, path: Any) -> bool | None:
        return self._ignore(path)

    pytest_ignore_collect = pytest.hookimpl(tryfirst=True)(
        _ignore if hasattr(pytest, "version_tuple") else _ignore_before_version_7
    )

    @pytest.hookimpl(tryfirst=True)
    def pytest_collectstart(self, collector: Any) -> None:
        """Empty the files that the command names, for which pytest does not ask what to ignore."""
        is_file = isinstance(collector, pytest.File) and not isinstance(collector, pytest.Package)
        names_tests = any("::" in str(argument) for argument in self.config.args)
        if is_file and not names_tests and self._is_left_out(_location(collector)):
            collector.collect = list

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[Any]) -> None:
        by_file: dict[Any, list[str]] = {}
        for item in items:
            by_file.setdefault(_location(item), []).append(item.nodeid)
        wanted = {i for file, ids in by_file.items() for i in self._wanted(Path(file), ids)}
        items[:] = [
            item
            for item in items
            if item.nodeid in wanted and not any(_covers(n, item.nodeid) for n in self.without)
        ]

    def _wanted(self, file: Path, node_ids: list[str]) -> list[str]:
        file = file.resolve()
        if file in self.files and self.titles:
            names = ((i, i.partition("[")[0].rpartition("::")[2]) for i in node_ids)
            return [i for i, name in names if name in self.titles or not name.startswith("test")]
        if file in self.files or not self._is_narrowed(file):
            return node_ids
        # A report may spell a name differently. One that matches nothing selects its whole file.
        matches = ([i for i in node_ids if _covers(name, i)] for name in self.tests.get(file, ()))
        return [node_id for matched in matches for node_id in matched or node_ids]

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self) -> Generator[None, Any, None]:
        report = (yield).get_result()
        if self.is_strict and report.skipped and hasattr(report, "wasxfail"):
            del report.wasxfail
            report.outcome = "failed"

    def pytest_sessionfinish(self, session: Any) -> None:
        if session.exitstatus == 5:  # no tests were collected
            session.exitstatus = 0


def _location(node: Any) -> Any:
    return getattr(node, "path", None) or node.fspath
