"""The moves of the roles that write documents: the PM, the tech lead and doc-sync.

A move is one pass of the loop in `flow.py`. Each of these runs one agent on its pending messages,
commits what it wrote, and stops for the user's approval. The team's progress, `state.record`,
advances only on approval. If the user replies instead, the next move takes that reply to the PM.
"""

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

_FROM_THE_PM = "From the PM"
_REPEATED = "This work has been sent back several times. Reply, or resume to let the team continue."


def pm(state: TeamState) -> None:
    """Have the PM update the PRD or question the user, and route its instructions."""
    record, seen = state.record, state.requirements_seen or {}
    sections = [*state.brief.knowledge, Section("Modules", _progress(state))]
    sections.append(Section("Your conversation with the user", "\n\n".join(state.conversation)))
    sections += state.messages.pop("pm", [])
    done, documents = _write(state, "pm", state.run.task.request.text, sections, REVIEW, RUNBOOK)
    report = report_of(done, PmReport)
    if report.question:
        work = state.hand_off("pm", done, report.summary, record) if done.commit else ""
        if state.wait_for_approval(f"{work}\n\n{report.question}".strip(), "question"):
            state.send("pm", "The user leaves this to you; do not ask again", report.question)
        return
    if report.wording_only:
        # Record the new wording as already specified, so that no module is reopened. This covers
        # only requirements that were in sync when the PM began: an earlier, real change stays due.
        in_sync = dict(seen.items() & record.requirements.items())
        reworded = {key: digest for key, digest in documents.requirements.items() if key in in_sync}
        record = replace(record, requirements=record.requirements | reworded)
    lines = [state.hand_off("pm", done, report.summary, record)]
    lines += [f"To {each.to}: {each.text}" for each in report.instructions]
    if changes := delta(record.requirements, documents.requirements):
        lines.append(f"Requirements to build, in {documents.prd}: {describe_delta(changes)}")
    elif record != state.record:
        lines.append("Only the wording has changed, so no module is opened again.")
    at_limit = False
    for each in report.instructions:
        at_limit |= state.count_revision(f"pm {each.to}")
    state.requirements_seen = documents.requirements
    if _wait_for_approval(state, lines, at_limit, asks_budget=record.reviewed and bool(changes)):
        for each in report.instructions:
            state.send(each.to, _FROM_THE_PM, each.text)
        if documents.questions:
            state.send("doc-sync", "The PM's answer", report.summary)
        # Edits that the user makes before approving the PRD count as approved, so they are not
        # reported to the PM as changes.
        state.record, state.requirements_seen = record, None


def tech_lead(state: TeamState) -> None:
    """Have the tech lead review the PRD, and write the runbook and the scaffold."""
    sections = state.messages.pop("tech-lead", [])
    done, documents = _write(
        state, "tech-lead", "Prepare the build of this PRD.", sections, REVIEW, RUNBOOK
    )
    summary = report_of(done, LeadReport).summary
    state.record = replace(state.record, reviewed=False)  # until the user approves
    lines = [state.hand_off("tech-lead", done, summary, state.record)]
    lines += ["Approving lets patchmesh run:", *documents.commands] if documents.commands else []
    lines.append(f"Before you approve, do what {RUNBOOK} lists.")
    if _wait_for_approval(state, lines):
        state.record = replace(state.record, reviewed=True)
        state.scaffold_commit = None  # the scaffold has changed; the next engineer sets this again
        state.send("pm", "The review and the runbook are done. Finalize the PRD", summary)


def doc_sync(state: TeamState) -> None:
    """Have doc-sync bring the module specifications in line with the PRD."""
    record, before = state.record, state.team_documents
    changes = delta(record.requirements, before.requirements)
    sections = state.messages.pop("doc-sync", [])
    # If the PRD has not changed, an inconsistency must come from a manual edit, which doc-sync may
    # then correct.
    extra_edits = any(each.title == _FROM_THE_PM for each in sections) or not changes
    sections += [
        Section("Requirements that have changed since the last sync", describe_delta(changes)),
        Section("To fix", "\n".join(integrity(before)[:30]) if before.modules else ""),
    ]
    files = (REVIEW, *map(specification_of, before.modules))
    done, documents = _write(
        state, "doc-sync", "Specify this PRD.", sections, *files, extra_edits=extra_edits
    )
    record = replace(record, requirements=documents.requirements, specified=documents.digests)
    lines = [state.hand_off("doc-sync", done, report_of(done, SyncReport).summary, record)]
    lines.append(f"Modules to build: {', '.join(unverified(documents, record)) or 'none'}")
    lines += [f"Question for the PM, from {question}" for question in documents.questions]
    at_limit = False
    if documents.questions:
        state.send("pm", "doc-sync finds the PRD unclear", "\n".join(documents.questions))
        at_limit = state.count_revision("doc-sync")
    if _wait_for_approval(state, lines, at_limit):
        state.record = record


def unverified(documents: TeamDocuments, record: TeamRecord) -> list[str]:
    """Return the modules that have not passed QA against their current specification."""
    return [
        name for name, digest in documents.digests.items() if record.verified.get(name) != digest
    ]


def _write(
    state: TeamState,
    role: str,
    text: str,
    sections: list[Section],
    *files: str,
    extra_edits: bool = False,
) -> tuple[Finished, TeamDocuments]:
    """Run a document role with `files` in its context. Returns its result and the new documents."""
    assignment = TeamAssignment((state.team_documents.prd, *files), allow_extra_edits=extra_edits)
    outside_reading = state.brief.documents if role != "doc-sync" else ()
    non_empty = [section for section in sections if section.text]
    done = state.assign(
        role, state.project_for(role), text, non_empty, assignment, documents=outside_reading
    )
    assert done.team_documents
    return done, done.team_documents


def _wait_for_approval(
    state: TeamState, lines: list[str], at_limit: bool = False, *, asks_budget: bool = False
) -> bool:
    """Show `lines` to the user and suspend the flow. Returns False if they reply instead.

    With `at_limit`, the task stops even if approvals are off.
    """
    if at_limit:
        return state.wait_for_approval("\n".join([*lines, _REPEATED]), "revision_limit")
    return state.wait_for_approval("\n".join(lines), asks_budget=asks_budget)


def _progress(state: TeamState) -> str:
    documents, left = state.team_documents, unverified(state.team_documents, state.record)
    return "\n".join(
        f"- {name} ({', '.join(module.cites)}): {'to do' if name in left else 'done'}"
        for name, module in documents.modules.items()
    )
