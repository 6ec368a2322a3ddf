"""The PRD and module specifications of the `team` flow, and the checks that they are consistent.

Requirements and specifications are compared by digest, a hash of their text.
"""

from collections.abc import Iterator, Mapping
from graphlib import CycleError, TopologicalSorter
from itertools import combinations
from typing import Annotated

from msgspec import Meta, Struct

from patchmesh_domain.task.plans import overlap
from patchmesh_domain.team.scopes import Scope, specification_of


class Module(Struct, frozen=True):
    """One module, as its specification describes it."""

    digest: str  # of its specification
    paths: tuple[str, ...]
    needs: tuple[str, ...]
    cites: tuple[str, ...]
    questions: tuple[str, ...]  # its unanswered [QUESTION] markers


class TeamRecord(Struct, frozen=True):
    """What the user has approved so far. It is committed, so that a later task can continue from
    it.

    Each dictionary maps a requirement or a module to the digest that it had when it was last
    synced, built or verified. So work is outdated when the current digest differs.
    """

    format: Annotated[int, Meta(ge=1, le=1)] = 1
    reviewed: bool = False  # the tech lead's review, runbook and scaffold are approved
    requirements: dict[str, str] = {}  # at the last sync
    specified: dict[str, str] = {}  # at the last sync
    built: dict[str, str] = {}
    verified: dict[str, str] = {}


class TeamDocuments(Struct, frozen=True):
    """The team's documents in one commit, parsed."""

    prd: str  # the PRD's path
    requirements: dict[str, str]  # each requirement's digest, by its number
    modules: dict[str, Module]
    prd_faults: tuple[str, ...] = ()
    specification_faults: tuple[str, ...] = ()  # errors within single specification files
    commands: tuple[str, ...] = ()  # the commands that the scaffold would have patchmesh run
    record: TeamRecord = TeamRecord()

    def scope(self, role: str, module: str = "") -> Scope:
        """Return what a role may read and write when it works on a module."""
        needs, todo = set[str](), [module] if module else []
        while todo:
            new = set(self.modules[todo.pop()].needs) - needs
            needs |= new
            todo += new
        sources = {name: each.paths for name, each in self.modules.items()}
        return Scope(role, self.prd, sources, module, tuple(sorted(needs)))

    @property
    def digests(self) -> dict[str, str]:
        """The digest of each module's specification."""
        return {name: module.digest for name, module in self.modules.items()}

    @property
    def questions(self) -> list[str]:
        return [f"{name}: {q}" for name, module in self.modules.items() for q in module.questions]


def delta(old: Mapping[str, str], new: Mapping[str, str]) -> dict[str, str]:
    """Return "new", "changed" or "removed" for each key whose value differs."""
    changed = {key: "changed" if key in old else "new" for key in new if old.get(key) != new[key]}
    return changed | {key: "removed" for key in old if key not in new}


def describe_delta(changes: Mapping[str, str]) -> str:
    return ", ".join(f"{key} ({change})" for key, change in changes.items())


def integrity(documents: TeamDocuments) -> list[str]:
    """Return the inconsistencies, such as an unspecified requirement or a cycle of modules."""
    modules, found = documents.modules, list(documents.specification_faults)
    cited = {number for module in modules.values() for number in module.cites}
    found += [
        f"{number} is in no specification"
        for number in documents.requirements
        if number not in cited
    ]
    for name, module in modules.items():
        file = specification_of(name)
        gone = [number for number in module.cites if number not in documents.requirements]
        found += [f"{file} is stale: it cites {number}, which the PRD lacks" for number in gone]
        found += [f"{file} needs the unknown module {n}" for n in module.needs if n not in modules]
    found += [
        f"the paths of {one} and {other} overlap"
        for one, other in combinations(modules, 2)
        if overlap(modules[one].paths, modules[other].paths)
    ]
    try:
        TopologicalSorter({name: module.needs for name, module in modules.items()}).prepare()
    except CycleError as error:
        found.append(f"the modules need each other in a cycle: {' -> '.join(error.args[1])}")
    return found


def stale(documents: TeamDocuments, same_meaning: tuple[str, ...]) -> Iterator[str]:
    """Yield an error for each changed requirement none of whose specifications has been updated."""
    untouched = dict(documents.digests.items() & documents.record.specified.items())
    for number, change in delta(documents.record.requirements, documents.requirements).items():
        citing = [name for name, module in documents.modules.items() if number in module.cites]
        unheeded = change == "changed" and citing and untouched.keys() >= set(citing)
        if unheeded and number not in same_meaning:
            yield (
                f"{number} has changed, and the specification of {', '.join(citing)} is stale. "
                f"Update it or, if only the wording changed, put {number} in same_meaning"
            )


def needless(before: TeamDocuments, after: TeamDocuments) -> Iterator[str]:
    """Yield an error for each specification that was edited although no changed requirement affects
    it.

    Such an edit would make the team build the module again.
    """
    changes, record = delta(after.record.requirements, after.requirements), after.record
    edited = delta(before.digests, after.digests)
    for name in (name for name, change in edited.items() if change == "changed"):
        old, new = before.modules[name], after.modules[name]
        settled = record.specified.get(name) == old.digest and not old.questions
        reached = changes.keys() & {*old.cites, *new.cites} or edited.keys() & set(old.needs)
        if settled and not reached:
            yield f"no changed requirement reaches {specification_of(name)}; put it back as it was"
