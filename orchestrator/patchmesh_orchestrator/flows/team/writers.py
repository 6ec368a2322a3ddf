"""The moves of the PM, the tech lead and doc-sync."""

from msgspec.structs import replace

from patchmesh_domain.task.results import Finished
from patchmesh_domain.task.steps import Section
from patchmesh_domain.team.documents import (
    TeamDocuments,
    TeamRecord,
    delta,
    describe_delta,
    integrity,
)
from patchmesh_domain.team.reports import LeadReport, PmReport, SyncReport, TeamAssignment
from patchmesh_domain.team.scopes import REVIEW, RUNBOOK, specification_of
from patchmesh_orchestrator.flows.team.state import TeamState
from patchmesh_orchestrator.stages.brief import report_of

_GO_BACK = "This has gone back several times. Reply, or resume to let the team go on."


def pm(state: TeamState) -> None:
    record, seen = state.record, state.seen or {}
    told = [*state.brief.knowledge, Section("Modules", _progress(state))]
    told.append(Section("Your conversation with the person", "\n\n".join(state.conversation)))
    told += state.mail.pop("pm", [])
    done, team_documents = _write(state, "pm", state.run.task.request.text, told, REVIEW, RUNBOOK)
    report = report_of(done, PmReport)
    if report.question:
        work = state.hand_off("pm", done, report.summary, record) if done.commit else ""
        if state.approves(f"{work}\n\n{report.question}".strip(), "question"):
            state.send("pm", "The person leaves this to you; do not ask again", report.question)
        return
    if report.wording_only:
        same = dict(seen.items() & record.requirements.items())
        reworded = {
            key: digest for key, digest in team_documents.requirements.items() if key in same
        }
        record = replace(record, requirements=record.requirements | reworded)
    lines = [state.hand_off("pm", done, report.summary, record)]
    lines += [f"To {each.to}: {each.text}" for each in report.instructions]
    if changes := delta(record.requirements, team_documents.requirements):
        lines.append(f"Requirements to build, in {team_documents.prd}: {describe_delta(changes)}")
    elif record != state.record:
        lines.append("Only the wording has changed, so no module is opened again.")
    overdone = [each for each in report.instructions if state.is_overdone(f"pm {each.to}")]
    state.seen = team_documents.requirements
    if _approves(state, lines, bool(overdone), budget=record.reviewed and bool(changes)):
        for each in report.instructions:
            state.send(each.to, "From the PM", each.text)
        if team_documents.questions:
            state.send("doc-sync", "The PM's answer", report.summary)
        # What the person edits before they approve the PRD is part of what they approve.
        state.record, state.seen = record, None


def tech_lead(state: TeamState) -> None:
    told = state.mail.pop("tech-lead", [])
    done, team_documents = _write(
        state, "tech-lead", "Prepare the build of this PRD.", told, REVIEW, RUNBOOK
    )
    summary, record = report_of(done, LeadReport).summary, replace(state.record, reviewed=True)
    state.record = replace(record, reviewed=False)
    lines = [state.hand_off("tech-lead", done, summary, state.record)]
    lines += (
        ["Approving lets patchmesh run:", *team_documents.commands]
        if team_documents.commands
        else []
    )
    lines.append(f"Before you approve, do what {RUNBOOK} lists.")
    if _approves(state, lines):
        state.record, state.foundation = record, None
        state.send("pm", "The review and the runbook are done. Finalize the PRD", summary)


def doc_sync(state: TeamState) -> None:
    record, before = state.record, state.team_documents
    changes, told = delta(record.requirements, before.requirements), state.mail.pop("doc-sync", [])
    # With no change to the PRD, a fault can only have come from an edit by hand.
    asked = any(each.title == "From the PM" for each in told) or not changes
    told += [
        Section("Requirements that have changed since the last sync", describe_delta(changes)),
        Section("To mend", "\n".join(integrity(before)[:30]) if before.modules else ""),
    ]
    files = (REVIEW, *map(specification_of, before.modules))
    done, team_documents = _write(state, "doc-sync", "Specify this PRD.", told, *files, asked=asked)
    record = replace(
        record, requirements=team_documents.requirements, specified=team_documents.digests
    )
    lines = [state.hand_off("doc-sync", done, report_of(done, SyncReport).summary, record)]
    lines.append(f"Modules to build: {', '.join(unverified(team_documents, record)) or 'none'}")
    lines += [f"Question for the PM, from {question}" for question in team_documents.questions]
    if team_documents.questions:
        state.send("pm", "doc-sync finds the PRD unclear", "\n".join(team_documents.questions))
    if _approves(state, lines, bool(team_documents.questions) and state.is_overdone("doc-sync")):
        state.record = record


def unverified(team_documents: TeamDocuments, record: TeamRecord) -> list[str]:
    return [
        name
        for name, digest in team_documents.digests.items()
        if record.verified.get(name) != digest
    ]


def _write(
    state: TeamState, role: str, text: str, told: list[Section], *files: str, asked: bool = False
) -> tuple[Finished, TeamDocuments]:
    team_assignment = TeamAssignment((state.team_documents.prd, *files), asked)
    documents = state.brief.documents if role != "doc-sync" else ()
    sections = [section for section in told if section.text]
    done = state.assign(
        role, state.project_for(role), text, sections, team_assignment, documents=documents
    )
    assert done.team_documents
    return done, done.team_documents


def _approves(
    state: TeamState, lines: list[str], overdone: bool = False, *, budget: bool = False
) -> bool:
    if overdone:
        return state.approves("\n".join([*lines, _GO_BACK]), "revision_limit")
    return state.approves("\n".join(lines), budget=budget)


def _progress(state: TeamState) -> str:
    team_documents, left = state.team_documents, unverified(state.team_documents, state.record)
    return "\n".join(
        f"- {name} ({', '.join(module.cites)}): {'to do' if name in left else 'done'}"
        for name, module in team_documents.modules.items()
    )
