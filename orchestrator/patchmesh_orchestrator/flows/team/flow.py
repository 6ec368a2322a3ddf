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
from patchmesh_orchestrator.flows.team.state import TeamState
from patchmesh_orchestrator.flows.team.writers import doc_sync, pm, tech_lead, unverified
from patchmesh_orchestrator.stages.brief import Brief
from patchmesh_orchestrator.stages.candidate import Accepted, Candidate
from patchmesh_orchestrator.stages.pull_requests import deliver


def team(run: Run, brief: Brief) -> Outcome:
    state = TeamState(run, brief)
    if run.task.round == 1:
        state.send("pm", "The task is new", "Find out what the person wants, and write it down.")
    while True:
        state.begin_move()
        _notice_edits(state)
        if state.mail.get("pm"):
            pm(state)
        elif state.mail.get("tech-lead") or not state.record.reviewed:
            tech_lead(state)
        elif state.mail.get("doc-sync") or _is_out_of_sync(state):
            doc_sync(state)
        elif modules := _ready(state, built=True):
            qa(state, modules)
        elif modules := _ready(state, built=False):
            engineers(state, modules)
        elif accepted := _check_whole(state):
            return deliver(run, state.project, accepted)


def _notice_edits(state: TeamState) -> None:
    team_documents = state.team_documents
    state.seen = team_documents.requirements if state.seen is None else state.seen
    if changes := delta(state.seen, team_documents.requirements):
        state.send("pm", "Requirements that you have yet to hand on", describe_delta(changes))
    if team_documents.prd_faults and (team_documents.requirements or not state.mail.get("pm")):
        state.send("pm", "To mend", "\n".join(team_documents.prd_faults))


def _is_out_of_sync(state: TeamState) -> bool:
    team_documents, record = state.team_documents, state.record
    moved = (record.requirements, record.specified) != (
        team_documents.requirements,
        team_documents.digests,
    )
    return moved or bool(team_documents.questions or integrity(team_documents))


def _ready(state: TeamState, *, built: bool) -> list[str]:
    """The open modules whose needs are done: those for QA, or those for an engineer."""
    team_documents, record = state.team_documents, state.record
    told = [name for name in team_documents.modules if state.mail.get(name)]
    left = {*unverified(team_documents, record), *told}
    ready = [
        name
        for name, module in team_documents.modules.items()
        if name in left
        and left.isdisjoint(module.needs)
        and built == (record.built.get(name) == module.digest and name not in told)
    ]
    return ready if state.project.settings.parallel else ready[:1]


def _check_whole(state: TeamState) -> Accepted | None:
    """So far each module was checked with only what its engineer sees."""
    head, doubts = Commit(state.head, ""), []
    declared = ModuleReport("", False, tuple(state.changed_tests), state.failures_unrelated)
    for label, project in _yardsticks(state).items():
        checked = state.unless_environment_fixed(
            partial(check, state, state.best(project), head, label, declared)
        )
        if checked is None:
            return None
        ruling = checked[0]
        if ruling.gate == "shut":
            why = clip(ruling.why, 6000)
            state.send("pm", "The whole project fails its checks. Say who must mend it", why)
            if state.is_overdone("checks"):
                state.approves(f"The whole project still fails its checks: {why}", "revision_limit")
            return None
        doubts += [ruling.why] if ruling.why else []
    summary = f"Built {', '.join(state.team_documents.modules)} from {state.team_documents.prd}."
    return Accepted(Candidate(CodeReport(summary), head, state.replies_seen), "; ".join(doubts))


def _yardsticks(state: TeamState) -> dict[str, Project]:
    """A scaffold can add checks. Those that the project came with count whatever it says."""
    first, now = next(state.run.task.results(Project)), state.project
    had = replace(
        state.brief.project, base=first.base, checks=first.checks, team_documents=now.team_documents
    )
    found = {"original": had} if first.checks else {}
    if not (first.checks and set(now.checks) <= set(first.checks)):
        found["whole"] = replace(now, base=state.foundation or state.brief.project.base)
    return found
