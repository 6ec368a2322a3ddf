"""Running only some of a Python project's tests."""

import asyncio
import re
import shlex
from collections.abc import Sequence
from fnmatch import fnmatch
from pathlib import Path, PurePosixPath

from patchmesh_workspace.ecosystems.record import SKIP, CheckSandbox, Selection
from patchmesh_workspace.ecosystems.runners.results import STRICT_XFAIL
from patchmesh_workspace.ecosystems.selection.shared import (
    export_selection,
    plain_names,
    read_texts,
    run_all,
    split_command,
    with_users,
)

PYTHON = r"(?:(?:[\w./-]*/)?python[\d.]*+(?>(?: -[WX] ?\S++| -[BbuOIsE]++)*)|coverage run)"
PYTEST = rf"(?:{PYTHON} -m |[\w./-]*/)?pytest"

_PLUGIN = "patchmesh_pytest_selection"
# Plugins of pytest collect many kinds of file, so only other languages are ruled out.
_OTHER_LANGUAGE = r".*\.(?:[cm]?[jt]sx?|go|rs|java|kt)"
_TEST_MODULE = r"(?:.*/)?(?:test[^/]*|[^/]*_tests?|tests?/.*)\.py"
_FLAGS = ("-v", "--verbose", "-b", "--buffer", "-c", "--catch", "-f", "--failfast", "--locals")


async def select(sandbox: CheckSandbox, command: str, selection: Selection) -> str | None:
    is_whole = not (selection.files or selection.tests)
    files = [f for f in selection.files if not re.fullmatch(_OTHER_LANGUAGE, f)]
    own = Selection(
        await asyncio.to_thread(_with_importers, sandbox, files),
        _own_tests(plain_names(selection.tests)),
        _own_tests(list(selection.without)),
        selection.titles,
    )
    unittest = split_command(command, rf"{PYTHON} -m unittest")
    django = split_command(
        command, rf"(?:(?:{PYTHON} )?(?:\./)?manage\.py|{PYTHON} -m django) test"
    )
    pytest = split_command(command, PYTEST)
    is_plain = bool(unittest or django or pytest)
    if is_plain and not (is_whole or own.files or own.tests):
        return SKIP
    script = None
    if not is_whole and (parts := unittest or django):
        script = (_unittest if unittest else _django)(sandbox, *parts, own)
    if script == SKIP:
        return SKIP
    if not any(path.endswith(".py") for path in sandbox.tree.paths):
        return None
    folder = await _keep_hook(sandbox, "pytest_plugin.py", f"{_PLUGIN}.py")
    setup = [f'export PYTHONPATH="${{PYTHONPATH:+$PYTHONPATH:}}"{folder}']
    if script is None:
        settings = own._asdict() | {"root": str(sandbox.root), "whole": is_whole}
        setup.append(await export_selection(sandbox, "pytest", settings))
        setup.append(f'export PYTEST_PLUGINS="${{PYTEST_PLUGINS:+$PYTEST_PLUGINS,}}"{_PLUGIN}')
    if not pytest:  # a script or a Makefile may start unittest too
        setup += await _unittest_setup(sandbox, selection.without)
    script = script or command
    if is_plain:
        script = re.sub(r"(?<!\S)PYTHONPATH=[\w./:,-]*(?= )", lambda m: f"{m[0]}:{folder}", script)
    return "; ".join([*setup, script])


async def _keep_hook(sandbox: CheckSandbox, file: str, name: str) -> str:
    """Copy a module of this folder into the sandbox, and return its folder there, quoted."""
    source = (Path(__file__).parent / file).read_bytes()
    return shlex.quote(str((await sandbox.keep_output(name, source)).parent))


async def _unittest_setup(sandbox: CheckSandbox, without: Sequence[str]) -> list[str]:
    """Return the commands that make unittest report expected failures, and leave tests out."""
    setup = [f'[ -z "${STRICT_XFAIL}" ] || printf {STRICT_XFAIL} >"$PATCHMESH_REPORTS/xfail"']
    if without:
        await _keep_hook(sandbox, "unittest_hook.py", "sitecustomize.py")
        ids = "\n".join(re.sub(r"(\.py)?::|/", ".", test) for test in plain_names(without))
        path = await sandbox.keep_output("unittest-without.txt", ids.encode(errors="replace"))
        setup.append(f"export PATCHMESH_UNITTEST_WITHOUT={shlex.quote(str(path))}")
    return setup


def _own_tests(tests: list[str]) -> list[str]:
    return [t for t in tests if re.match(rf"(?!{_OTHER_LANGUAGE}(::|$))[^:]*\.\w+(::|$)", t)]


def _with_importers(sandbox: CheckSandbox, files: list[str]) -> list[str]:
    """Return the files that exist, and the test modules that may inherit their tests."""
    files = list(read_texts(sandbox, files))
    is_test = re.compile(_TEST_MODULE).fullmatch
    if not any(map(is_test, files)):
        return files

    def usage(path: str) -> str:
        name = rf"\b{re.escape(PurePosixPath(path).stem)}\b"
        return rf"^(?:from [\w.]*{name} import|(?:from \S+ )?import (?:\([^)]*|.*){name}(?!\.))"

    texts = read_texts(sandbox, filter(is_test, sandbox.tree.paths))
    return sorted({*files, *with_users(filter(is_test, files), texts, usage)})


def _modules(sandbox: CheckSandbox, selection: Selection, pattern: str) -> list[str] | None:
    """Return the selected modules that discovery loads, or None if it may reach them indirectly."""
    paths = {*selection.files, *(test.partition("::")[0] for test in selection.tests)}
    modules = sorted(path for path in paths if fnmatch(PurePosixPath(path).name, pattern))
    others = read_texts(sandbox, paths.difference(modules))
    packages = read_texts(sandbox, sandbox.tree.with_component("__init__.py"))
    is_indirect = (
        any(test.partition("::")[0] not in modules for test in selection.tests)
        or any(re.search(r">>> |\bdef test", text) for text in others.values())
        or any(re.search(r"load_tests|^from \S*\.test_", t, re.M) for t in packages.values())
    )
    return None if is_indirect else modules


def _name_filters(selection: Selection, modules: list[str]) -> list[str]:
    """Return `-k` options for the selected tests, unless a whole module or class is selected."""
    tests = [t.split("::") for t in selection.tests if t.partition("::")[0] in modules]
    if set(selection.files) & set(modules) or any(len(parts) != 3 for parts in tests):
        return []
    return [word for _, suite, method in tests for word in ("-k", f"*.{suite}.{method}")]


def _unittest(
    sandbox: CheckSandbox, runner: str, arguments: list[str], selection: Selection
) -> str | None:
    """Keep unittest's discovery, which decides the tests' names, and narrow its file pattern."""
    flags = [word for word in arguments if word in _FLAGS]
    words = [word for word in arguments if word not in _FLAGS]
    if words[:1] not in ([], ["discover"]):
        return None
    options = {"-s": ".", "-p": "test*.py"}
    positional = ["-s", "-p", "-t"]
    rest = iter(words[1:])
    for word in rest:
        if match := re.fullmatch(
            r"-([spt])|--([spt])(?:tart-dir|attern|op-)[\w-]*(?:=(.*))?", word
        ):
            options[f"-{match[1] or match[2]}"] = match[3] or next(rest, "")
        elif word.startswith("-") or not positional:
            return None
        else:
            options[positional.pop(0)] = word
    if (modules := _modules(sandbox, selection, options.pop("-p"))) is None:
        return None
    by_name: dict[str, list[str]] = {}
    for module in modules:
        by_name.setdefault(PurePosixPath(module).name, []).append(module)
    common = ["discover", *flags, *(word for option in options.items() for word in option)]
    runs = (
        shlex.join([*common, "-p", name.replace("[", "[[]"), *_name_filters(selection, paths)])
        for name, paths in by_name.items()
    )
    # From Python 3.12, unittest exits with 5 if it finds no test.
    return run_all(f"{runner} {run} || [ $? = 5 ]" for run in runs) if modules else SKIP


def _django(
    sandbox: CheckSandbox, runner: str, arguments: list[str], selection: Selection
) -> str | None:
    """Name the modules as labels, so that the test database is created only once."""
    flags: list[str] = []
    labels: list[str] = []
    for word in arguments:
        takes_value = flags[-1:] in (["-v"], ["--verbosity"], ["--settings"], ["--exclude-tag"])
        is_count = flags[-1:] == ["--parallel"] and re.fullmatch(r"\d+|auto", word)
        if (
            takes_value
            or is_count
            or re.fullmatch(
                r"-v\d?|--(verbosity|settings|(exclude-)?tag(?==)|exclude-tag|parallel)(=.*)?"
                r"|--(no-?input|keepdb|failfast|buffer)",
                word,
            )
        ):
            flags.append(word)
        elif sandbox.tree.has_folder(folder := word.replace(".", "/").strip("/")):
            labels.append(f"{folder}/")
        else:
            return None
    modules = _modules(sandbox, selection, "test*.py")
    if modules is None or any(
        f"{folder}/__init__.py" not in sandbox.tree
        for module in modules
        for folder in PurePosixPath(module).parents[:-1]
    ):
        return None
    modules = [m for m in modules if m in sandbox.tree and m.startswith(tuple(labels) or "")]
    names = [module.removesuffix(".py").replace("/", ".") for module in modules]
    words = [*names, *flags, *_name_filters(selection, modules)]
    return f"{runner} {shlex.join(words)}" if modules else SKIP
