"""Running only some of a Go project's tests."""

import asyncio
import posixpath
import re
import shlex
from collections.abc import Sequence
from pathlib import PurePosixPath

from patchmesh_workspace.ecosystems.record import SKIP, CheckSandbox, Selection
from patchmesh_workspace.ecosystems.selection.shared import (
    plain_names,
    read_texts,
    run_all,
    split_command,
    with_users,
)

_SWITCH = re.compile(r"--?(v|race|short|cover|failfast|trimpath|benchmem|fullpath|msan|asan)")
_OPTION = re.compile(
    r"--?(count|vet|run|skip|tags|timeout|p|parallel|cpu|shuffle|mod|cover(?:mode|pkg|profile)"
    r"|(?:ld|gc)flags|buildvcs)"
)
_TEST_FUNCTION = re.compile(r"^func\s+((?:Test|Example|Fuzz)\w*)\s*\(", re.M)
# Code that runs before every test of the package. Ginkgo registers its tests with `var _ =`.
_PACKAGE_SETUP = re.compile(r"^func (?:TestMain|init)\(|^var _ = [\w.]+\(", re.M)
_DECLARATION = re.compile(
    r"^func (?:\((?:\w+ )?\*?(\w+)[^)]*\) )?(\w+)|^(?:var|const|type) (\w+(?:, \w+)*)", re.M
)
_DECLARATION_GROUP = re.compile(r"^(?:var|const|type) \(.*?^\)", re.M | re.S)
_CONSTRAINED_NAME = re.compile(r"_(windows|darwin|linux|\w+bsd|js|wasm|amd64|arm64)(_test)?\.go$")


async def select(sandbox: CheckSandbox, command: str, selection: Selection) -> str | None:
    if parts := split_command(command, "go test"):
        return await asyncio.to_thread(_script, sandbox, *parts, selection)
    return None


def _script(
    sandbox: CheckSandbox, runner: str, arguments: list[str], selection: Selection
) -> str | None:
    settings = read_texts(sandbox, ["go.mod"]).get("go.mod", "")
    module_line = re.search(r'^module\s+"?([^\s"]+)', settings, re.M)
    if not (module_line and (parsed := _parse(arguments))) or "go.work" in sandbox.tree:
        return None
    module, (options, patterns) = module_line[1], parsed
    tests = _by_folder(module, plain_names(selection.tests))
    setup = "" if "skip" in options else _skip(sandbox, _by_folder(module, selection.without))
    # A package can fail because of vet alone, and running it again must show that.
    options["count"] = "-count=1"
    if not any([] in names for names in tests.values()):
        options["vet"] = "-vet=off"
    start = f"{runner} {shlex.join(options.values())}" + (' "$@"' if setup else "")
    if not (selection.files or selection.tests):
        return f"{setup}{start} {shlex.join(patterns)}" if setup else None

    files = [f for f in selection.files if f.endswith("_test.go") and f in sandbox.tree]
    whole: list[str] = []
    partial: list[str] = []
    functions: set[str] = set()
    for folder in sorted({*tests, *map(_folder, files)}):
        sources = [p for p in sandbox.tree.paths if p.endswith(".go") and _folder(p) == folder]
        if not (sources and any(_matches(sandbox, pattern, folder) for pattern in patterns)):
            continue
        texts = read_texts(sandbox, sources)
        # A wildcard passes over a package that has no file for this platform. Naming it fails.
        if all("//go:build" in text or _CONSTRAINED_NAME.search(p) for p, text in texts.items()):
            return None
        needed = _functions(
            [f for f in files if f in texts], texts, tests.get(folder, []), selection.titles
        )
        package = "." if folder == "." else f"./{folder}"
        (whole if needed is None or "run" in options else partial).append(package)
        functions |= needed or set()
    only = f"-run=^({'|'.join(sorted(functions))})$"
    runs = [words for words in (whole, partial and [only, *partial]) if words]
    return setup + run_all(f"{start} {shlex.join(words)}" for words in runs) if runs else SKIP


def _parse(arguments: list[str]) -> tuple[dict[str, str], list[str]] | None:
    """Return the options by name and the package patterns, or None if an argument is unknown."""
    options, patterns = {}, []
    words = iter(arguments)
    for word in words:
        name, has_value, _ = word.partition("=")
        if match := _SWITCH.fullmatch(name):
            options[match[1]] = word
        elif match := _OPTION.fullmatch(name):
            options[match[1]] = word if has_value else f"{word}={next(words, '')}"
        elif re.fullmatch(r"\.(/[\w-]+)*(/|/\.\.\.)?", word):
            patterns.append(word)
        else:
            return None
    return options, patterns or ["."]


def _folder(path: str) -> str:
    return posixpath.dirname(path) or "."


def _by_folder(module: str, tests: Sequence[str]) -> dict[str, list[list[str]]]:
    """Return the module's tests by folder, each as the names of its function and subtests."""
    found: dict[str, list[list[str]]] = {}
    for package, *names in (test.split("::") for test in tests):
        if f"{package}/".startswith(f"{module}/"):
            found.setdefault(package[len(module) + 1 :] or ".", []).append(names)
    return found


def _matches(sandbox: CheckSandbox, pattern: str, folder: str) -> bool:
    """Return whether a package pattern includes the folder."""
    top, path = PurePosixPath(pattern.removesuffix("...")), PurePosixPath(folder)
    if not (pattern.endswith("...") and top in path.parents):
        return path == top
    return not any(
        re.match(r"[._]|(testdata|vendor)$", parent.name) or f"{parent}/go.mod" in sandbox.tree
        for parent in (path, *path.parents)
        if top in parent.parents
    )


def _functions(
    files: list[str], texts: dict[str, str], tests: list[list[str]], titles: Sequence[str]
) -> set[str] | None:
    """Return the test functions to run in one package, or None for all of them."""
    texts = {path: text for path, text in texts.items() if path.endswith("_test.go")}
    needed = [texts[path] for path in with_users(files, texts, lambda path: _usage(texts[path]))]
    defined = {name for text in needed for name in _TEST_FUNCTION.findall(text)}
    if [] in tests or (defined.isdisjoint(titles) and any(map(_PACKAGE_SETUP.search, needed))):
        return None
    if titles:  # examples and fuzz tests have no title, so those of the files themselves all run
        own = {name for path in files for name in _TEST_FUNCTION.findall(texts[path])}
        defined = defined.intersection(titles) | {n for n in own if not n.startswith("Test")}
    return defined | {re.escape(names[0]) for names in tests}


def _usage(text: str) -> str:
    """Return a pattern for the file's top-level names, and for the types that it gives methods."""
    declared = [part for match in _DECLARATION.findall(text) for part in match]
    for group in _DECLARATION_GROUP.findall(text):
        declared += re.findall(r"^\t(\w+(?:, \w+)*)", group, re.M)
    names = set(re.findall(r"\w+", " ".join(declared))) - {"_"}
    return rf"\b(?:{'|'.join(sorted(names))})\b" if names else "(?!)"


def _skip(sandbox: CheckSandbox, without: dict[str, list[list[str]]]) -> str:
    """Return shell code that puts a `-skip` option into "$@", in Go 1.20 and later."""
    if not without:
        return ""
    texts = read_texts(sandbox, (path for path in sandbox.tree.paths if path.endswith("_test.go")))
    folders: dict[str, set[str]] = {}
    for path, text in texts.items():
        for function in _TEST_FUNCTION.findall(text):
            folders.setdefault(function, set()).add(_folder(path))
    # The option applies to every package, so a name must be unwanted wherever it is defined.
    patterns = {
        "/".join(f"^{re.escape(name)}$" for name in names)
        for tests in without.values()
        for names in tests
        if names and all(names in without.get(other, ()) for other in folders.get(names[0], ()))
    }
    option = shlex.quote(f"-skip={'|'.join(sorted(patterns))}")
    return f"[[ $(go help testflag) == *-skip* ]] && set -- {option}; " if patterns else ""
