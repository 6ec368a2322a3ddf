"""What the roles of the `team` and `retro` flows are given, and what they give back."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

FAULTLESS = ("pass", "manual_test")  # verdicts that send no work back


class Instruction(Struct, frozen=True):
    to: Annotated[str, Meta(description="tech-lead, doc-sync, or a module's name")]
    text: str


class PmReport(Struct, frozen=True, tag="pm"):
    summary: Annotated[str, Meta(description="For the person: what you did, and how things stand")]
    question: Annotated[str, Meta(description="What the person must answer before you go on")] = ""
    wording_only: Annotated[
        bool, Meta(description="The PRD's change alters no requirement's meaning")
    ] = False
    instructions: Annotated[
        tuple[Instruction, ...], Meta(description="Only for work that no PRD change calls for")
    ] = ()


class LeadReport(Struct, frozen=True, tag="lead"):
    summary: Annotated[str, Meta(description="Feasibility, the main risks, and the scaffold")]


class SyncReport(Struct, frozen=True, tag="sync"):
    summary: str
    same_meaning: Annotated[
        tuple[str, ...], Meta(description="Requirements, such as R2, that were only reworded")
    ] = ()


class ModuleReport(Struct, frozen=True, tag="module"):
    summary: Annotated[str, Meta(description="What you built or changed")]
    no_change_needed: bool = False
    changed_tests: Annotated[
        tuple[str, ...], Meta(description="Existing tests that you had to remove or rewrite")
    ] = ()
    failures_unrelated: Annotated[
        bool, Meta(description="The checks that still fail have nothing to do with your module")
    ] = False
    spec_problem: Annotated[
        str, Meta(description="Why the specification cannot be built as it is")
    ] = ""


class QaReport(Struct, frozen=True, tag="qa"):
    verdict: Literal["pass", "bug", "spec_problem", "manual_test"]
    summary: Annotated[str, Meta(description="What you ran and saw; for a fault, how to repeat it")]
    script: Annotated[
        str, Meta(description="For manual_test: numbered steps, each with what should happen")
    ] = ""


class Proposal(Struct, frozen=True):
    title: str
    incidents: Annotated[tuple[str, ...], Meta(description="The ids of those it would prevent")]
    why: str
    file: Annotated[str, Meta(description=".claude/agents/ROLE.md or .claude/skills/NAME/SKILL.md")]
    content: Annotated[str, Meta(description="The whole file as it should be, with front matter")]


class Proposals(Struct, frozen=True, tag="proposals"):
    summary: str
    proposals: tuple[Proposal, ...] = ()


class Incidents(Struct, frozen=True, tag="incidents"):
    tasks: int  # how many were read
    found: dict[str, str]  # by id
    roles: tuple[str, ...] = ()  # that have worked in those tasks


TeamReport = PmReport | LeadReport | SyncReport | ModuleReport | QaReport | Proposals


class TeamAssignment(Struct, frozen=True):
    shown: tuple[str, ...] = ()  # files that it starts with
    told: bool = False  # someone has asked it for more than the PRD's change calls for
    incidents: tuple[str, ...] = ()  # that a proposal may cite
    roles: tuple[str, ...] = ()  # whose prompts it is shown
