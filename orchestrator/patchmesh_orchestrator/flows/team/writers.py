"""The moves of the PM, the tech lead and doc-sync."""

from msgspec.structs import replace

from patchmesh_domain.task.results import Finished
from patchmesh_domain.task.steps import Section
from patchmesh_domain.team.documents import Papers, Record, delta, describe_delta, integrity
from patchmesh_domain.team.reports import Duty, LeadReport, PmReport, SyncReport
from patchmesh_domain.team.scopes import REVIEW, RUNBOOK, specification_of
from patchmesh_orchestrator.flows.team.state import Studio
from patchmesh_orchestrator.stages.brief import report_of

_GO_BACK = "This has gone back several times. Reply, or resume to let the team go on."


def pm(studio: Studio) -> None:
    record, seen = studio.record, studio.seen or {}
    told = [*studio.brief.knowledge, Section("Modules", _progress(studio))]
    told.append(Section("Your conversation with the person", "\n\n".join(studio.conversation)))
    told += studio.mail.pop("pm", [])
    done, papers = _write(studio, "pm", studio.run.task.request.text, told, REVIEW, RUNBOOK)
    report = report_of(done, PmReport)
    if report.question:
        work = studio.hand_off("pm", done, report.summary, record) if done.commit else ""
        if studio.approves(f"{work}\n\n{report.question}".strip(), "question"):
            studio.send("pm", "The person leaves this to you; do not ask again", report.question)
        return
    if report.wording_only:
        same = dict(seen.items() & record.requirements.items())
        reworded = {key: digest for key, digest in papers.requirements.items() if key in same}
        record = replace(record, requirements=record.requirements | reworded)
    lines = [studio.hand_off("pm", done, report.summary, record)]
    lines += [f"To {each.to}: {each.text}" for each in report.instructions]
    if changes := delta(record.requirements, papers.requirements):
        lines.append(f"Requirements to build, in {papers.prd}: {describe_delta(changes)}")
    elif record != studio.record:
        lines.append("Only the wording has changed, so no module is opened again.")
    overdone = [each for each in report.instructions if studio.is_overdone(f"pm {each.to}")]
    studio.seen = papers.requirements
    if _approves(studio, lines, bool(overdone), budget=record.reviewed and bool(changes)):
        for each in report.instructions:
            studio.send(each.to, "From the PM", each.text)
        if papers.questions:
            studio.send("doc-sync", "The PM's answer", report.summary)
        # What the person edits before they approve the PRD is part of what they approve.
        studio.record, studio.seen = record, None


def tech_lead(studio: Studio) -> None:
    told = studio.mail.pop("tech-lead", [])
    done, papers = _write(
        studio, "tech-lead", "Prepare the build of this PRD.", told, REVIEW, RUNBOOK
    )
    summary, record = report_of(done, LeadReport).summary, replace(studio.record, reviewed=True)
    studio.record = replace(record, reviewed=False)
    lines = [studio.hand_off("tech-lead", done, summary, studio.record)]
    lines += ["Approving lets patchmesh run:", *papers.commands] if papers.commands else []
    lines.append(f"Before you approve, do what {RUNBOOK} lists.")
    if _approves(studio, lines):
        studio.record, studio.foundation = record, None
        studio.send("pm", "The review and the runbook are done. Finalize the PRD", summary)


def doc_sync(studio: Studio) -> None:
    record, before = studio.record, studio.papers
    changes, told = delta(record.requirements, before.requirements), studio.mail.pop("doc-sync", [])
    # With no change to the PRD, a fault can only have come from an edit by hand.
    asked = any(each.title == "From the PM" for each in told) or not changes
    told += [
        Section("Requirements that have changed since the last sync", describe_delta(changes)),
        Section("To mend", "\n".join(integrity(before)[:30]) if before.modules else ""),
    ]
    files = (REVIEW, *map(specification_of, before.modules))
    done, papers = _write(studio, "doc-sync", "Specify this PRD.", told, *files, asked=asked)
    record = replace(record, requirements=papers.requirements, specified=papers.digests)
    lines = [studio.hand_off("doc-sync", done, report_of(done, SyncReport).summary, record)]
    lines.append(f"Modules to build: {', '.join(unverified(papers, record)) or 'none'}")
    lines += [f"Question for the PM, from {question}" for question in papers.questions]
    if papers.questions:
        studio.send("pm", "doc-sync finds the PRD unclear", "\n".join(papers.questions))
    if _approves(studio, lines, bool(papers.questions) and studio.is_overdone("doc-sync")):
        studio.record = record


def unverified(papers: Papers, record: Record) -> list[str]:
    return [name for name, digest in papers.digests.items() if record.verified.get(name) != digest]


def _write(
    studio: Studio, role: str, text: str, told: list[Section], *files: str, asked: bool = False
) -> tuple[Finished, Papers]:
    duty = Duty((studio.papers.prd, *files), asked)
    documents = studio.brief.documents if role != "doc-sync" else ()
    sections = [section for section in told if section.text]
    done = studio.assign(role, studio.project_for(role), text, sections, duty, documents=documents)
    assert done.papers
    return done, done.papers


def _approves(
    studio: Studio, lines: list[str], overdone: bool = False, *, budget: bool = False
) -> bool:
    if overdone:
        return studio.approves("\n".join([*lines, _GO_BACK]), "revision_limit")
    return studio.approves("\n".join(lines), budget=budget)


def _progress(studio: Studio) -> str:
    papers, left = studio.papers, unverified(studio.papers, studio.record)
    return "\n".join(
        f"- {name} ({', '.join(module.cites)}): {'to do' if name in left else 'done'}"
        for name, module in papers.modules.items()
    )
