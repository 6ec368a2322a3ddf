"""The main loop of the `team` flow.

The team's state is in documents on the branch: the PRD, the module specifications and a record of
progress. Each pass of the loop, called a move, reads them again and lets the one role act whose
work is most urgent. The user can therefore edit the documents at any stop.
"""

from functools import partial

from msgspec.structs import replace

from patchmesh_domain.events import Outcome
from patchmesh_domain.task.evidence import Evidence, Waivers
from patchmesh_domain.task.plans import within
from patchmesh_domain.task.project import Commit, Project
from patchmesh_domain.task.results import CodeReport, Finished
from patchmesh_domain.team.documents import delta, describe_delta, integrity
from patchmesh_domain.team.reports import ModuleReport
from patchmesh_domain.text import clip
from patchmesh_orchestrator.engine.run import Run
from patchmesh_orchestrator.flows.team.builders import check, engineers, qa
from patchmesh_orchestrator.flows.team.state import TeamState
from patchmesh_orchestrator.flows.team.writers import doc_sync, pm, tech_lead, unverified
from patchmesh_orchestrator.stages.brief import Brief
from patchmesh_orchestrator.stages.candidate import Accepted, Candidate
from patchmesh_orchestrator.stages.executor_steps import check_branch_base
from patchmesh_orchestrator.stages.pull_requests import deliver


def team(run: Run, brief: Brief) -> Outcome:
    """Make moves until every module has passed QA and the whole project passes its checks."""
    state = TeamState(run, brief)
    if run.task.round == 1:
        state.send("pm", "The task is new", "Find out what the user wants, and write it down.")
    while True:
        state.begin_move()
        _notice_edits(state)
        if state.messages.get("pm"):
            pm(state)
        elif state.messages.get("tech-lead") or not state.record.reviewed:
            tech_lead(state)
        elif state.messages.get("doc-sync") or _is_out_of_sync(state):
            doc_sync(state)
        elif modules := _ready(state, built=True):
            qa(state, modules)
        elif modules := _ready(state, built=False):
            engineers(state, modules)
        elif accepted := _check_whole(state):
            return deliver(run, state.project, accepted)


def _notice_edits(state: TeamState) -> None:
    """Tell the PM about requirements that have changed, and about errors in the PRD."""
    documents = state.team_documents
    state.requirements_seen = (
        documents.requirements if state.requirements_seen is None else state.requirements_seen
    )
    if changes := delta(state.requirements_seen, documents.requirements):
        state.send(
            "pm", "Changed requirements that you have not yet passed on", describe_delta(changes)
        )
    if documents.prd_faults and (documents.requirements or not state.messages.get("pm")):
        state.send("pm", "To fix", "\n".join(documents.prd_faults))


def _is_out_of_sync(state: TeamState) -> bool:
    """Return whether the specifications need doc-sync's attention."""
    documents, record = state.team_documents, state.record
    changed = (record.requirements, record.specified) != (
        documents.requirements,
        documents.digests,
    )
    return changed or bool(documents.questions or integrity(documents))


def _ready(state: TeamState, *, built: bool) -> list[str]:
    """Return the unfinished modules whose dependencies are done.

    With `built`, these are the modules that wait for QA; otherwise, those that wait for an
    engineer.
    """
    documents, record = state.team_documents, state.record
    with_messages = [name for name in documents.modules if state.messages.get(name)]
    unfinished = {*unverified(documents, record), *with_messages}
    ready = [
        name
        for name, module in documents.modules.items()
        if name in unfinished
        and unfinished.isdisjoint(module.needs)
        and built == (record.built.get(name) == module.digest and name not in with_messages)
    ]
    return ready if state.project.settings.parallel else ready[:1]


def _check_whole(state: TeamState) -> Accepted | None:
    """Check the whole project, and return it as accepted if it passes.

    Until now, each module was checked with only the files that its engineer can see.
    """
    head, doubts, waivers = Commit(state.head, ""), [], Waivers()
    required = _required_checks(state)
    for label, project in required.items():
        is_last = label == list(required)[-1]  # one proof is enough
        evidence = state.unless_environment_fixed(partial(_check, state, label, project, is_last))
        if evidence is None:
            return None
        ruling = state.declarations.judge(evidence, state.task_text)
        if ruling.gate == "shut":
            why = clip(ruling.why, 6000)
            state.send("pm", "The whole project fails its checks. Say who must fix it", why)
            if state.count_revision("checks"):
                state.wait_for_approval(
                    f"The whole project still fails its checks: {why}", "revision_limit"
                )
            return None
        doubts += [ruling.why] if ruling.why else []
        tests = tuple(dict.fromkeys(waivers.changed_tests + ruling.waivers.changed_tests))
        waivers = replace(ruling.waivers, changed_tests=tests)
    summary = f"Built {', '.join(state.team_documents.modules)} from {state.team_documents.prd}."
    work = Candidate(CodeReport(summary), head, state.replies_seen)
    return Accepted(work, "; ".join(doubts), waivers)


def _check(state: TeamState, label: str, project: Project, with_proof: bool) -> Evidence:
    """Return the evidence on the modules, since the first of them was built in any round.

    Code outside the modules is the scaffold, which the user has approved, and needs no run.
    """
    project, branch = state.with_dependencies(project), None
    if label == "whole":
        branch = check_branch_base(state.run, project, _first_scaffold(state) or project.base)
    evidence = check(state, project, Commit(state.head, ""), label, branch, with_proof=with_proof)
    if evidence.proof is None:
        return evidence
    paths = [path for module in state.team_documents.modules.values() for path in module.paths]
    proof = evidence.proof
    outside = [code for code in proof.not_run if not any(within(code.path, p) for p in paths)]
    proof = replace(
        proof,
        not_run=tuple(code for code in proof.not_run if code not in outside),
        files=proof.files - sum(not code.function for code in outside),
        functions=proof.functions - sum(bool(code.function) for code in outside),
    )
    return replace(evidence, proof=proof)


def _first_scaffold(state: TeamState) -> str | None:
    """Return the commit that the task's first engineer started from."""
    base = None
    for step in state.run.task.visible_steps():
        if isinstance(step.result, Project):
            base = step.result.base
        elif isinstance(step.result, Finished) and isinstance(step.result.report, ModuleReport):
            return base
    return None


def _required_checks(state: TeamState) -> dict[str, Project]:
    """Return the sets of checks that the project must pass, by label.

    The scaffold can change the checks, but those that the project came with always count.
    """
    first, now = next(state.run.task.results(Project)), state.project
    original = replace(
        state.brief.project, base=first.base, checks=first.checks, team_documents=now.team_documents
    )
    projects = {"original": original} if first.checks else {}
    if not (first.checks and set(now.checks) <= set(first.checks)):
        projects["whole"] = replace(now, base=state.scaffold_commit or state.brief.project.base)
    return projects
