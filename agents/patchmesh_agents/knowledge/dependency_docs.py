"""Reads the documentation of a project's dependencies, at the versions that are installed."""

import asyncio
import shlex
from collections.abc import Sequence
from importlib.resources import files

from patchmesh_agents.knowledge.download import Unreachable
from patchmesh_agents.knowledge.task_documents import CandidateDocument
from patchmesh_agents.worker.step_context import StepContext
from patchmesh_domain.agent.knowledge import Package
from patchmesh_domain.errors import EnvironmentProblem
from patchmesh_domain.task.project import Project
from patchmesh_domain.text import headline, printable, read_text

_SECONDS = 60
_MAX_BYTES = 3_000_000
# Each runs in the manifest's folder, and prints the version of $name on a line, then its docs.
_READERS = {
    "python": """
        for python in ./.venv/bin/python python3 python; do
            "$python" -I -c "$python_docs" "$name" && break
        done""",
    "npm": r"""
        until cd "node_modules/$name" || [ "$PWD" = / ]; do cd ..; done
        grep -oE '"version" *: *"[^"]*"' package.json | head -n 1 | cut -d '"' -f 4 | grep . || exit
        for pattern in 'readme*' '*.md' '*.mdx' '*.d.ts'; do
            find . -maxdepth 4 -name node_modules -prune -o -type f -iname "$pattern" \
                ! -iname 'licen[cs]e*' ! -iname 'change*' ! -iname 'history*' -print |
                awk -F / '{ print NF, $0 }' | sort -n | cut -d ' ' -f 2-
        done | awk '!seen[$0]++ {
            print "\n# " substr($0, 3); while ((getline line < $0) > 0) print line; close($0)
        }' """,
}


async def from_dependencies(
    context: StepContext, project: Project, packages: Sequence[Package]
) -> list[CandidateDocument]:
    """Return the docs of each package that is installed.

    They are read in the sandbox, so that a symbolic link or a package's metadata cannot point at
    the host's files.
    """
    python_docs = files(__package__).joinpath("python_docs.py").read_text("utf-8")
    documents = []
    await context.mirror(project)
    try:
        async with context.workspace.checkout(project, project.base, context.secrets) as checkout:
            for package in packages:
                variables = {"name": package.name, "python_docs": python_docs}
                script = "".join(f"{k}={shlex.quote(v)}\n" for k, v in variables.items())
                script += f"cd {shlex.quote(f'./{package.folder}')}{_READERS[package.ecosystem]}"
                command = f"({script}) 2>/dev/null | head -c {_MAX_BYTES}"
                result = await checkout.run(command, _SECONDS)
                output = await asyncio.to_thread(_text, result.output)
                version, _, text = context.without_keys(output).partition("\n")
                if text.strip():
                    title = f"{package.name} {headline(version, 40)}"
                    origin = f"installed {package.ecosystem} dependency"
                    documents.append(CandidateDocument(title, origin, text.strip(), package.name))
    except EnvironmentProblem as error:
        raise Unreachable(str(error)) from None
    return documents


def _text(output: bytes) -> str:
    return printable(read_text(output, "", strict=False))
