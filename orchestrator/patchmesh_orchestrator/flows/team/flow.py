"""The `team` flow. Each move reads the documents on the branch, and one role acts on them."""

from functools import partial

from msgspec.structs import replace

from patchmesh_domain.events import Outcome
from patchmesh_domain.task.project import Commit, Project
from patchmesh_domain.task.results import CodeReport
from patchmesh_domain.team.documents import delta, describe_delta, integrity
from patchmesh_domain.team.reports import ModuleReport
from patchmesh_domain.text import clip
from patchmesh_orchestrator.engine.run import Run
from patchmesh_orchestrator.flows.team.builders import check, engineers, qa
from patchmesh_orchestrator.flows.team.state import Studio
from patchmesh_orchestrator.flows.team.writers import doc_sync, pm, tech_lead, unverified
from patchmesh_orchestrator.stages.brief import Brief
from patchmesh_orchestrator.stages.candidate import Accepted, Work
from patchmesh_orchestrator.stages.pull_requests import deliver


def team(run: Run, brief: Brief) -> Outcome:
    studio = Studio(run, brief)
    if run.task.round == 1:
        studio.send("pm", "The task is new", "Find out what the person wants, and write it down.")
    while True:
        studio.begin_move()
        _notice_edits(studio)
        if studio.mail.get("pm"):
            pm(studio)
        elif studio.mail.get("tech-lead") or not studio.record.reviewed:
            tech_lead(studio)
        elif studio.mail.get("doc-sync") or _is_out_of_sync(studio):
            doc_sync(studio)
        elif modules := _ready(studio, built=True):
            qa(studio, modules)
        elif modules := _ready(studio, built=False):
            engineers(studio, modules)
        elif accepted := _check_whole(studio):
            return deliver(run, studio.project, accepted)


def _notice_edits(studio: Studio) -> None:
    papers = studio.papers
    studio.seen = papers.requirements if studio.seen is None else studio.seen
    if changes := delta(studio.seen, papers.requirements):
        studio.send("pm", "Requirements that you have yet to hand on", describe_delta(changes))
    if papers.prd_faults and (papers.requirements or not studio.mail.get("pm")):
        studio.send("pm", "To mend", "\n".join(papers.prd_faults))


def _is_out_of_sync(studio: Studio) -> bool:
    papers, record = studio.papers, studio.record
    moved = (record.requirements, record.specified) != (papers.requirements, papers.digests)
    return moved or bool(papers.questions or integrity(papers))


def _ready(studio: Studio, *, built: bool) -> list[str]:
    """The open modules whose needs are done: those for QA, or those for an engineer."""
    papers, record = studio.papers, studio.record
    told = [name for name in papers.modules if studio.mail.get(name)]
    left = {*unverified(papers, record), *told}
    ready = [
        name
        for name, module in papers.modules.items()
        if name in left
        and left.isdisjoint(module.needs)
        and built == (record.built.get(name) == module.digest and name not in told)
    ]
    return ready if studio.project.settings.parallel else ready[:1]


def _check_whole(studio: Studio) -> Accepted | None:
    """So far each module was checked with only what its engineer sees."""
    head, doubts = Commit(studio.head, ""), []
    declared = ModuleReport("", False, tuple(studio.changed_tests), studio.failures_unrelated)
    for label, project in _yardsticks(studio).items():
        checked = studio.unless_mended(
            partial(check, studio, studio.best(project), head, label, declared)
        )
        if checked is None:
            return None
        ruling = checked[0]
        if ruling.gate == "shut":
            why = clip(ruling.why, 6000)
            studio.send("pm", "The whole project fails its checks. Say who must mend it", why)
            if studio.is_overdone("checks"):
                studio.approves(
                    f"The whole project still fails its checks: {why}", "revision_limit"
                )
            return None
        doubts += [ruling.why] if ruling.why else []
    summary = f"Built {', '.join(studio.papers.modules)} from {studio.papers.prd}."
    return Accepted(Work(CodeReport(summary), head, studio.heard), "; ".join(doubts))


def _yardsticks(studio: Studio) -> dict[str, Project]:
    """A scaffold can add checks. Those that the project came with count whatever it says."""
    first, now = next(studio.run.task.results(Project)), studio.project
    had = replace(studio.brief.project, base=first.base, checks=first.checks, papers=now.papers)
    found = {"original": had} if first.checks else {}
    if not (first.checks and set(now.checks) <= set(first.checks)):
        found["whole"] = replace(now, base=studio.foundation or studio.brief.project.base)
    return found
