"""Adding to a project's default commands what its own files show its tests to need."""

from collections.abc import Sequence
from importlib import import_module

from patchmesh_workspace.ecosystems.declared.jobs import BuiltIn, Candidate, Needs
from patchmesh_workspace.ecosystems.project_files import ProjectFiles
from patchmesh_workspace.ecosystems.record import Commands

_RULES = {"go": "compiled", "rust": "compiled"}


def adopt(
    files: ProjectFiles,
    language: str,
    manager: str,
    commands: Commands,
    candidates: Sequence[Candidate],
    built_in: BuiltIn,
) -> tuple[Commands, Needs]:
    """Return one package manager's commands and needs, given the candidates in its folder."""
    # The simplest way to run the tests shows what they cannot do without.
    own = sorted((c for c in candidates if c.language == language), key=lambda c: len(c.containers))
    if commands.test and not any(c.source.endswith((".yml", ".yaml")) for c in own):
        own = [_in_container(c, own) for c in candidates if not c.language][:1] or own
    needs = Needs({}, {}, [])
    if own:
        from patchmesh_workspace.ecosystems.declared.needs import needs_of

        needs = needs_of(own[0], built_in)
    if language not in ("python", "node", "go", "rust") or len(commands.test) > 1:
        return commands, needs
    rules = import_module(f"{__package__}.{_RULES.get(language, language)}_tests")
    if not (test := rules.test_command(files, "".join(commands.test), own)):
        return commands, needs
    steps = [*own[0].database_steps] if "postgres" in needs.services else []
    if language not in _RULES:
        declared = own[0].preparations if own else ()
        steps += rules.preparations(files, declared, bool(needs.services))
    # A step that fails is left for the tests to show, since they may not need it.
    commands = commands._replace(test=["".join(f"({step} || true) && " for step in steps) + test])
    if language == "python":
        installs = rules.further_installs(files, manager, commands.setup, test, own[:1])
        commands = commands._replace(setup=[*commands.setup, *installs])
    return commands, needs


def _in_container(container: Candidate, own: Sequence[Candidate]) -> Candidate:
    """Return the first candidate as it runs in the development container."""
    first = own[0] if own else container
    return first._replace(
        variables={**container.variables, **first.variables},
        installs=[*container.installs, *first.installs],
        containers=[*container.containers, *first.containers],
    )
