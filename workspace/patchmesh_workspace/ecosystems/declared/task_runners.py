"""What tox, nox, Hatch, just, make and shell scripts would run, found without running them."""

import ast
import re
import shlex
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from patchmesh_workspace.ecosystems.declared.jobs import (
    UNKNOWN,
    Step,
    items,
    join,
    table,
    texts,
    variables_of,
)
from patchmesh_workspace.ecosystems.declared.paths import ENTRY_POINTS
from patchmesh_workspace.ecosystems.project_files import ProjectFiles, value_at

_NOT_TESTS = re.compile(r"lint|doc|typ|mypy|flake|format|style|black|isort|build|pre-commit")
_TOX_CONDITION = re.compile(r"([\w!{},.-]++): ++(.*)")
_TOX_SUBSTITUTION = re.compile(r"\{([^{}]*+)\}")
_TOX_VALUES = {"toxinidir": ".", "tox_root": ".", "envpython": "python", "env_python": "python"}
_MAX_RECIPES = 20


def expand(files: ProjectFiles, folder: str, words: Sequence[str]) -> list[Step]:
    """Return the steps that a command stands for, or none if it is not a known wrapper."""
    program, *arguments = words
    if reader := _READERS.get(program):
        return reader(files, folder, arguments)
    script = arguments[0] if program in ("bash", "sh") and arguments else program
    source = files.text(join(folder, script))
    is_shell = script.endswith(".sh") or re.match(r"#!.{0,30}\b(ba)?sh\b", source)
    return [Step(source)] if source and is_shell else []


def _install(requirements: Sequence[str]) -> Step:
    rows = (row.partition(" #")[0].strip() for row in requirements)
    words = (["-r", row[2:].strip()] if row.startswith("-r") else [row] for row in rows)
    return Step("\n".join(f"pip install {shlex.join(each)}" for each in words))


# tox


def _tox(files: ProjectFiles, folder: str, arguments: Sequence[str]) -> list[Step]:
    """Return the steps of the default environment."""
    if "-e" in arguments[:-1] and _NOT_TESTS.match(arguments[arguments.index("-e") + 1]):
        return []
    settings = (
        files.table(join(folder, "tox.ini"), "testenv")
        or files.table(join(folder, "tox.toml"), "env_run_base")
        or files.table(join(folder, "pyproject.toml"), "tool.tox.env_run_base")
    )

    def rows(*names: str) -> list[str]:
        return [_tox_text(row) for name in names for row in _tox_rows(settings.get(name))]

    variables = variables_of(rows("setenv", "set_env"))
    extras = [f".[{name}]" for name in rows("extras")]
    groups = [f"--group={name}" for name in rows("dependency_groups")]
    script = "\n".join(row.removeprefix("- ") for row in rows("commands_pre", "commands"))
    install = _install([*rows("deps"), *_in_every_variant(settings.get("deps")), *extras, *groups])
    return [install, Step(script, "".join(rows("changedir", "change_dir")), variables)]


def _tox_rows(value: Any) -> list[str]:
    """Return the lines of a setting that hold unless a particular variant is selected."""
    if isinstance(value, dict):
        return [f"{name}={given}" for name, given in variables_of(value).items()]
    if isinstance(value, list):
        return [row if isinstance(row, str) else _tox_command(items(row)) for row in value]
    rows = []
    for row in str(value or "").replace("\\\n", " ").splitlines():
        conditional = _TOX_CONDITION.match(row)
        if row and not (conditional and not re.fullmatch(r"(?>(![\w.]++-?)+)", conditional[1])):
            rows.append(conditional[2] if conditional else row)
    return rows


def _tox_command(words: Sequence[Any]) -> str:
    defaults = (table(word).get("default") if isinstance(word, dict) else word for word in words)
    return " ".join(w if "{" in w else shlex.quote(w) for each in defaults for w in texts(each))


def _in_every_variant(deps: Any) -> list[str]:
    """Return the packages of which the variants choose a version, as in `dj52: Django<6`."""
    rows = map(_TOX_CONDITION.match, deps.splitlines() if isinstance(deps, str) else ())
    names = Counter(m[1] for row in rows if row and (m := re.match(r"([\w.-]++) *[<>=~]", row[2])))
    return [name for name, count in names.items() if count > 1]


def _tox_text(row: str) -> str:
    def value(match: re.Match[str]) -> str:
        kind, _, rest = match[1].partition(":")
        if kind in ("posargs", "args"):
            return rest
        if kind == "env" and ":" in rest:
            return rest.partition(":")[2]
        return {**_TOX_VALUES, "/": "/", "tty": ""}.get(kind, UNKNOWN)

    for _ in range(3):  # substitutions can be nested
        row = _TOX_SUBSTITUTION.sub(value, row)
    return row


# nox


def _nox(files: ProjectFiles, folder: str, arguments: Sequence[str]) -> list[Step]:
    """Return the `install` and `run` calls of the test session."""
    # Escape sequences are dropped, because Python would print a warning for an invalid one.
    source = re.sub(r"""(\\[\\'"\r\n])|\\""", r"\1", files.text(join(folder, "noxfile.py")))
    try:
        module = ast.parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return []
    functions = {f.name: f for f in module.body if isinstance(f, ast.FunctionDef)}
    names = [name for name in ("tests", "test", "unit", "pytest") if name in functions]
    if not names or any(map(_NOT_TESTS.match, arguments)):
        return []
    steps = []
    for statement in functions[names[0]].body:
        match statement:
            case ast.Expr(ast.Call(ast.Attribute(attr="install" | "run" as verb), given, options)):
                words = [_literal(word) for word in given if "posargs" not in _attributes(word)]
                variables = {
                    _literal(name): _literal(value)
                    for option in options
                    if option.arg == "env" and isinstance(option.value, ast.Dict)
                    for name, value in zip(option.value.keys, option.value.values, strict=True)
                }
                program = "pip install " if verb == "install" else ""
                steps.append(Step(program + shlex.join(words), "", variables))
    return steps


def _literal(node: ast.expr | None) -> str:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else UNKNOWN


def _attributes(node: ast.expr) -> list[str]:
    return [each.attr for each in ast.walk(node) if isinstance(each, ast.Attribute)]


# Hatch


def _hatch(files: ProjectFiles, folder: str, arguments: Sequence[str]) -> list[Step]:
    environments = files.table(join(folder, "hatch.toml"), "envs") or files.table(
        join(folder, "pyproject.toml"), "tool.hatch.envs"
    )
    words = [word for word in arguments if not word.startswith(("-", "+"))]
    if words[:1] == ["test"]:
        wanted = [("hatch-test", "run"), ("test", "test"), ("test", "run"), ("default", "test")]
    elif words[:1] == ["run"] and words[1:]:
        environment, _, script = words[1].rpartition(":")
        wanted = [(environment.partition(".")[0] or "default", script)]
    else:
        return []
    for name, script in wanted:
        own = table(environments.get(name))
        lines = texts(table(own.get("scripts")).get(script))
        if name == "hatch-test" and own:
            lines = lines or ["pytest"]
        elif lines:
            own = table(environments.get("default")) | own
        if lines:
            packages = [*texts(own.get("dependencies")), *texts(own.get("extra-dependencies"))]
            packages += [f".[{feature}]" for feature in texts(own.get("features"))]
            variables = {
                k: _tox_text(v) for k, v in variables_of(value_at(own, "env-vars")).items()
            }
            return [_install(packages), Step(_tox_text("\n".join(lines)), "", variables)]
    return []


# make and just


def _make(files: ProjectFiles, folder: str, arguments: Sequence[str]) -> list[Step]:
    if arguments[:1] == ["-C"] and arguments[1:]:
        return [Step(shlex.join(["make", *arguments[2:]]), arguments[1])]
    source = files.text(join(folder, "Makefile"))
    return _recipes(source, arguments, r"(?<!\$)\$[({]([^(){}]*+)[)}]", {"MAKE": "make"})


def _just(files: ProjectFiles, folder: str, arguments: Sequence[str]) -> list[Step]:
    source = "".join(files.text(join(folder, name)) for name in ENTRY_POINTS["just test"])
    optional = dict.fromkeys(re.findall(r"(?m) \*\$?(\w++)(?=:)", source), "")
    return _recipes(source, arguments, r"\{\{ *+([^{}]*?) *+\}\}", optional)


def _recipes(
    source: str, targets: Sequence[str], reference: str, known: Mapping[str, str]
) -> list[Step]:
    """Return a step for each line of the targets' recipes, after those of their prerequisites."""
    source = source.replace("\\\n", " ")
    values, exported = dict(known), {}

    def resolve(line: str) -> str:
        resolved = re.sub(reference, lambda match: values.get(match[1], UNKNOWN), line[:2000])
        return resolved.replace("$$", "$")[:2000]

    for export, name, value in re.findall(r"(?m)^(export ++)?(\w++) *+[:?]?= *+(.*)", source):
        values.setdefault(name, resolve(value).strip().strip("\"'"))
        if export:
            exported[name] = values[name]
    rules = re.findall(r"(?m)^@?([\w-]++)[^:=\n]*+:(?!=)(.*)((?>(?:\n[ \t].*|\n(?=\n))*))", source)
    recipes = {name: (needs.partition("#")[0].split(), body) for name, needs, body in rules}
    seen: set[str] = set()

    def steps(target: str) -> list[Step]:
        if target in seen or target not in recipes or len(seen) > _MAX_RECIPES:
            return []
        seen.add(target)
        needs, body = recipes[target]
        lines = (resolve(line.strip().lstrip("@-")) for line in body.splitlines())
        return [*(s for n in needs for s in steps(n)), *(Step(n, "", exported) for n in lines if n)]

    return [step for target in targets for step in steps(target)]


_READERS: dict[str, Callable[[ProjectFiles, str, Sequence[str]], list[Step]]] = {
    "tox": _tox,
    "nox": _nox,
    "hatch": _hatch,
    "make": _make,
    "just": _just,
}
