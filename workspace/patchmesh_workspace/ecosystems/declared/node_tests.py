"""Correcting a JavaScript project's default commands with what the project says about its tests."""

import re
import shlex
from collections.abc import Mapping, Sequence

from patchmesh_workspace.ecosystems.declared.jobs import UNKNOWN, Candidate, join
from patchmesh_workspace.ecosystems.project_files import ProjectFiles

_OUTPUT_FOLDER = re.compile(r"(?<![\w/-])(?:\./)?(dist|lib|build|out)/")
_TYPESCRIPT_TEST = re.compile(r"(^|[/._-])(test|spec)s?[/._-](?!.*d\.ts$).*tsx?$")
_WATCHES = re.compile(r" --watch(All)?(?![\w=-])|\bvitest (watch|dev)\b")
_MANAGERS = ("npm", "pnpm", "yarn", "bun")
_BUILDS = re.compile(r"\b(build|compile|tsc(?! --noEmit))\b")


def test_command(files: ProjectFiles, default: str, candidates: Sequence[Candidate]) -> str:
    """Return the `test` script or, if it is absent or never ends, what the project runs instead."""
    scripts = files.table("package.json", "scripts")
    commands = [c.words for c in candidates if c.words and UNKNOWN not in "".join(c.words)]
    command = default
    if not default or _WATCHES.search(str(scripts.get("test"))):
        command = next(filter(None, (_other_command(w, scripts) for w in commands)), default)
    # Without a job that shows how the tests are run, the manifests show whether to build first.
    if command and not commands and (build := _likely_build(files, command.split()[0])):
        return f"({build} || true) && {command}"
    return command


def _other_command(words: Sequence[str], scripts: Mapping[str, object]) -> str:
    if words[0] not in _MANAGERS:
        return shlex.join(words if words[0] == "node" else ["npx", *words])
    script = _script_of(words)
    if script in ("jest", "vitest", "mocha") and script not in scripts:
        return shlex.join(words)
    return f"{words[0]} run {script}" if script in scripts and script != "test" else ""


def _script_of(words: Sequence[str]) -> str:
    return next((w for w in words[1:] if w != "run" and not w.startswith("-")), "")


def preparations(files: ProjectFiles, declared: Sequence[str], has_database: bool) -> list[str]:
    """Return the build that comes before the tests, if they seem to run its output.

    Many jobs build first although their tests load the sources, and a build is slow.
    """
    if _builds_itself(files) or not (_has_workspaces(files) or _uses_own_output(files)):
        return []
    scripts = files.table("package.json", "scripts")
    return [step for step in declared if " -" in step or _script_of(step.split()) in scripts][:1]


def _likely_build(files: ProjectFiles, manager: str) -> str:
    """Return the build of a package, or of the packages that others in its workspace import."""
    scripts = files.table("package.json", "scripts")
    if manager not in _MANAGERS or "postinstall" in scripts or _builds_itself(files):
        return ""
    is_shared = _has_workspaces(files) and _imports_built_member(files)
    if "build" in scripts:
        return f"{manager} run build" if is_shared or _uses_own_output(files) else ""
    build_all = "pnpm -r build" if manager == "pnpm" else "npm run build --workspaces --if-present"
    return build_all if is_shared else ""


def _testing_scripts(files: ProjectFiles) -> str:
    scripts = files.table("package.json", "scripts")
    return " ".join(str(scripts.get(name, "")) for name in ("prepare", "pretest", "test"))


def _builds_itself(files: ProjectFiles) -> bool:
    return bool(_BUILDS.search(_OUTPUT_FOLDER.sub("", _testing_scripts(files))))


def _has_workspaces(files: ProjectFiles) -> bool:
    return files.has("pnpm-workspace.yaml") or bool(files.value("package.json", "workspaces"))


def _uses_own_output(files: ProjectFiles) -> bool:
    if not all(map(files.tree.has_folder, _OUTPUT_FOLDER.findall(_testing_scripts(files)))):
        return True
    return _is_built(files, "") and not any(map(_TYPESCRIPT_TEST.search, files.tree.paths))


def _is_built(files: ProjectFiles, folder: str) -> bool:
    """Return whether a package's entry points are in a folder that is not tracked."""
    entries = [files.value(join(folder, "package.json"), key) for key in ("main", "exports", "bin")]
    outputs = _OUTPUT_FOLDER.findall(str(entries))
    return any(not files.tree.has_folder(join(folder, output)) for output in outputs)


def _imports_built_member(files: ProjectFiles) -> bool:
    members = [path for path in files.tree.with_component("package.json") if "/" in path]
    kinds = ("dependencies", "devDependencies")
    imported = {name for path in members for kind in kinds for name in files.table(path, kind)}
    return any(
        str(files.value(path, "name")) in imported and _is_built(files, path.rpartition("/")[0])
        for path in members
    )
