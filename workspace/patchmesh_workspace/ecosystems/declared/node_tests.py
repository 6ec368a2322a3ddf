"""Correcting a JavaScript project's default commands with what the project says about its tests."""

import re
import shlex
from collections.abc import Sequence

from patchmesh_workspace.ecosystems.declared.jobs import UNKNOWN, Candidate, join
from patchmesh_workspace.ecosystems.project_files import ProjectFiles

_OUTPUT_FOLDER = re.compile(r"(?<![\w/-])(?:\./)?(dist|lib|build|out)/")
_TYPESCRIPT_TEST = re.compile(r"(^|[/._-])(test|spec)s?[/._-](?!.*d\.ts$).*tsx?$")
_BUILDS = re.compile(r"\b(build|compile|tsc(?! --noEmit))\b")


def test_command(files: ProjectFiles, default: str, candidates: Sequence[Candidate]) -> str:
    """Return the `test` script or, if there is none, the command that the project runs instead."""
    scripts = files.table("package.json", "scripts")
    for words in (c.words for c in candidates if c.words and UNKNOWN not in "".join(c.words)):
        if default:
            break
        if words[0] not in ("npm", "pnpm", "yarn"):
            default = shlex.join(words if words[0] == "node" else ["npx", *words])
        elif (script := words[1 + (words[1] == "run")]) in scripts and script != "test":
            default = f"{words[0]} run {script}"
    return default


def preparations(files: ProjectFiles, declared: Sequence[str], has_database: bool) -> list[str]:
    """Return the build that comes before the tests, if they seem to run its output.

    Many jobs build first although their tests load the sources, and a build is slow.
    """
    scripts = files.table("package.json", "scripts")
    testing = " ".join(str(scripts.get(name, "")) for name in ("prepare", "pretest", "test"))
    if not declared or _BUILDS.search(_OUTPUT_FOLDER.sub("", testing)):
        return []
    main = files.value("package.json", "main")
    used = _OUTPUT_FOLDER.findall(testing)
    if isinstance(main, str) and not any(map(_TYPESCRIPT_TEST.search, files.tree.paths)):
        used += _OUTPUT_FOLDER.findall(join("", main))
    has_workspaces = files.has("pnpm-workspace.yaml") or files.value("package.json", "workspaces")
    is_needed = has_workspaces or not all(map(files.tree.has_folder, used))
    return [step for step in declared[:1] if is_needed and step.split()[-1] in scripts]
