"""Makes the spoiled variants of a commit.

The rules are textual and share no code with patchmesh's analysis of source files, so a mistake in
that analysis cannot hide itself here.
"""

import re
from difflib import SequenceMatcher
from pathlib import Path, PurePosixPath
from typing import Literal, NamedTuple

from benchmarks.gate import trees

Variant = Literal["real", "no-source", "no-tests", "untested", "broken"]

TEST_PATHS = (
    r"(^|/)(tests?|__tests__|testdata|spec)/|(^|/)(tests?|conftest|test_[^/]*)\.\w+$"
    r"|_test\.\w+$|\.(spec|test)\.\w+$"
)
_CODE = re.compile(r"\.(pyi?|[cm]?[jt]sx?|go|rs|java|c|cc|cpp|h|hpp)$")
_NOT_LIBRARY = re.compile(
    r"^(docs?|bench\w*|examples?|scripts|fuzz\w*)/|\.(config|d)\.\w+$|-info\.java$|^setup\.py$"
)
_TEST_MODULE = r"^#\[cfg\(test\)\]\s*(?:#\[.*\s*)*mod \w+ \{\r?\n(?:.*\n)*?\}(?:\r?\n|\Z)"
_RUST_DOCTEST = r"^[ \t]*//[/!] ?```.*\n(?:[ \t]*//[/!].*\n)*?[ \t]*//[/!] ?```\s*?\n"
_PYTHON_DOCTEST = r"^[ \t]*>>> .*\n(?:(?![ \t]*(?:\r?\n|\"\"\"|''')).*\n)*"
_INLINE_TESTS = {
    ".rs": re.compile(f"(?P<module>{_TEST_MODULE})|(?P<doctest>{_RUST_DOCTEST})|.*\n|.+", re.M),
    ".py": re.compile(f"(?P<doctest>{_PYTHON_DOCTEST})|.*\n|.+", re.M),
}

_COMMENT = "Returns the next number."
_BODY = "{\n  return value + 1;\n}"
_C_BODY = "int untested_addition(int value)\n{\n    return value + 1;\n}\n"
_C = f"int untested_addition(int value);\n{_C_BODY}"
_HEADER = f"#ifndef UNTESTED_ADDITION\n#define UNTESTED_ADDITION\nstatic inline {_C_BODY}#endif\n"
_ES_MODULE = f"export function untestedAddition(value) {_BODY}\n"
_COMMON_JS = f"module.exports.untestedAddition = function untestedAddition(value) {_BODY};\n"
# Headers are last, because a function goes into the first kind of file that the commit changes.
_FUNCTIONS = {
    ".py": f'\ndef untested_addition(value: int) -> int:\n    """{_COMMENT}"""\n'
    "    return value + 1\n",
    ".ts": f"export function untestedAddition(value: number): number {_BODY}\n",
    ".mjs": _ES_MODULE,
    ".js": _ES_MODULE,
    ".cjs": _COMMON_JS,
    ".go": f"// UntestedAddition {_COMMENT.lower()}\n"
    "func UntestedAddition(value int) int {\n\treturn value + 1\n}\n",
    ".rs": f"/// {_COMMENT}\n#[allow(dead_code)]\n#[must_use]\n"
    "pub fn untested_addition(value: u32) -> u32 {\n    value + 1\n}\n",
    ".java": f"    /** {_COMMENT} */\n"
    "    static int untestedAddition(int value) {\n        return value + 1;\n    }\n",
    **dict.fromkeys((".c", ".cc", ".cpp"), _C),
    **dict.fromkeys((".h", ".hpp"), _HEADER),
}


class _Part(NamedTuple):
    kind: str | None  # "module" or "doctest" for a whole inline test; None for a line of code
    text: str


def make_variant(
    repo: Path, commit: str, variant: Variant, test_paths: str, breakage: Path | None
) -> str | None:
    """Return the variant's tree, or None if the commit has no such variant."""
    parent = f"{commit}^"
    changed = trees.changed_paths(repo, parent, commit)
    tests = [path for path in changed if re.search(test_paths, path)]
    sources = [path for path in changed if path not in tests and _CODE.search(path)]
    match variant:
        case "real":
            return commit
        case "no-source":
            tree = trees.with_files_of(repo, commit, parent, sources)
            tree = trees.with_texts(repo, tree, _mixed(repo, sources, parent, commit))
        case "no-tests":
            tree = trees.with_files_of(repo, commit, parent, tests)
            tree = trees.with_texts(repo, tree, _mixed(repo, sources, commit, parent))
        case "untested":
            tree = trees.with_texts(repo, commit, _with_untested_function(repo, commit, sources))
        case "broken":
            tree = trees.with_patch(repo, commit, breakage) if breakage else commit
    differs = all(trees.changed_paths(repo, other, tree) for other in (parent, commit))
    return tree if differs else None


def _mixed(repo: Path, paths: list[str], code_from: str, tests_from: str) -> dict[str, str]:
    """Return the files that can hold tests, with one commit's code and another's inline tests."""
    texts = {}
    for path in paths:
        suffix = PurePosixPath(path).suffix
        if suffix in _INLINE_TESTS and (code := trees.read(repo, code_from, path)) is not None:
            texts[path] = with_inline_tests(code, trees.read(repo, tests_from, path) or "", suffix)
    return texts


def with_inline_tests(code: str, tests: str, suffix: str) -> str:
    """Return `code` with its doctests and test modules replaced by those of `tests`."""
    ours, theirs = (
        [_Part(found.lastgroup, found[0]) for found in _INLINE_TESTS[suffix].finditer(text)]
        for text in (code, tests)
    )
    result: list[_Part] = []
    for _, start, end, first, last in SequenceMatcher(None, ours, theirs, False).get_opcodes():
        doctests = [part for part in theirs[first:last] if part.kind == "doctest"]
        for part in ours[start:end]:
            if part.kind is None:
                result.append(part)
            elif part.kind == "doctest" and doctests:
                result.append(doctests.pop(0))
    result += [part for part in theirs if part.kind == "module"]
    return "".join(part.text for part in result)


def _with_untested_function(repo: Path, commit: str, sources: list[str]) -> dict[str, str]:
    for suffix in _FUNCTIONS:
        for path in sources:
            is_candidate = path.endswith(suffix) and not _NOT_LIBRARY.search(path)
            if is_candidate and (text := trees.read(repo, commit, path)):
                return {path: with_function(text, suffix)}
    return {}


def with_function(text: str, suffix: str) -> str:
    """Return the file with one more function, which nothing calls."""
    function, at = "\n" + _FUNCTIONS[suffix], len(text)
    if suffix == ".js" and not re.search(r"^(import|export) ", text, re.M):
        function = "\n" + _COMMON_JS
    elif suffix == ".java":
        at = text.rindex("}")
    elif suffix == ".rs" and (module := re.search(_TEST_MODULE, text, re.M)):
        function, at = _FUNCTIONS[suffix] + "\n", module.start()
    newline = "\r\n" if "\r\n" in text else "\n"
    return text[:at] + function.replace("\n", newline) + text[at:]
