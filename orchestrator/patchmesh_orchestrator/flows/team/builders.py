"""The moves of the engineers and of QA, each for one module or for several in parallel."""

from collections.abc import Callable, Sequence
from dataclasses import replace as with_changes
from functools import partial
from itertools import count
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from patchmesh_domain.settings.flows import EXECUTOR
from patchmesh_domain.task.evidence import Baseline, Evidence
from patchmesh_domain.task.evidence_text import describe_evidence
from patchmesh_domain.task.gate import judge, untestable_reasons
from patchmesh_domain.task.project import Commit, Project
from patchmesh_domain.task.results import Finished
from patchmesh_domain.task.steps import BranchBase, CheckBase, CheckChange, Section
from patchmesh_domain.team.documents import TeamRecord
from patchmesh_domain.team.reports import ModuleReport, QaReport, TeamAssignment
from patchmesh_domain.team.scopes import REPORTS, RUNBOOK, report_of_qa, specification_of
from patchmesh_domain.text import clip
from patchmesh_orchestrator.flows.team.state import TeamState
from patchmesh_orchestrator.stages.brief import report_of
from patchmesh_orchestrator.stages.gates import Checked, evidence_sections
from patchmesh_orchestrator.stages.revisions import MAX_REVISIONS, Revisions

R = TypeVar("R")

_FROM_THE_CHECKS = "To fix now, from the checks"


class _Built(NamedTuple):
    """An engineer's result, and what the checks made of it."""

    done: Finished | None = None
    checked: Checked | None = None  # None if the checks did not run


def engineers(state: TeamState, modules: Sequence[str]) -> None:
    """Build and check each module, commit the results and route any problems."""
    state.scaffold_commit = state.scaffold_commit or state.head
    built = _in_parallel(state, modules, partial(_build, state))
    record, lines, stuck = state.record, [], False
    for name, (done, checked) in zip(modules, built, strict=True):
        if done is None:
            continue
        report = report_of(done, ModuleReport)
        state.messages.pop(name, None)
        ruling = checked and checked.ruling
        state.declarations.add(report, checked)
        state.record = _with_progress(state.record, name, "", "")
        passes = ruling is not None and ruling.gate != "shut"
        record = _with_progress(
            record, name, state.team_documents.digests[name] if passes else "", ""
        )
        lines.append(state.hand_off(f"engineer-{name}", done, report.summary, record))
        lines += (
            map(str, describe_evidence(checked.evidence, checked.ruling.waivers)) if checked else ()
        )
        if report.spec_problem:
            problem = report.spec_problem
            state.send("pm", f"The engineer of {name} cannot build its specification", problem)
            lines.append(f"For the PM: {problem}")
            stuck |= state.count_revision(name)
        elif ruling and ruling.gate == "shut":
            state.send(name, _FROM_THE_CHECKS, ruling.request)
            lines.append(f"Not accepted after {MAX_REVISIONS} revisions: {clip(ruling.why, 3000)}")
            stuck = True
        elif checked:
            state.messages[f"qa {name}"] += evidence_sections(checked)
    if lines and _wait_for_approval(state, lines, "revision_limit" if stuck else "approval"):
        state.record = record


def qa(state: TeamState, modules: Sequence[str]) -> None:
    """Have QA test each module, and route its verdicts to the engineer, the PM or the user."""

    def test(name: str) -> list[Finished]:
        project, sections = state.project_for("qa", name), state.messages.get(f"qa {name}", [])
        team_assignment = TeamAssignment((*_specifications(project), RUNBOOK, report_of_qa(name)))
        work = partial(
            state.assign,
            f"qa-{name}",
            project,
            f"Test the module {name}.",
            sections,
            team_assignment,
        )
        return [done] if (done := state.unless_environment_fixed(work)) else []

    lines, reports = list[str](), dict[str, QaReport]()
    for name, results in zip(modules, _in_parallel(state, modules, test), strict=True):
        for done in results:
            report = reports[name] = report_of(done, QaReport)
            manual = report.verdict == "manual_test"
            script = {f"{REPORTS}/{name}.manual.md": f"{report.script}\n"} if manual else {}
            summary = f"{report.verdict}. {report.summary}"
            lines.append(state.hand_off(f"qa-{name}", done, summary, state.record, **script))
            lines += [f"Your test, also in {path}:\n{report.script}" for path in script]
    faulty = [name for name, each in reports.items() if each.verdict in ("bug", "spec_problem")]
    reason = "revision_limit" if list(filter(state.count_revision, faulty)) else "approval"
    if any(report.verdict == "manual_test" for report in reports.values()):
        reason = "manual_test"
    approved = bool(lines) and _wait_for_approval(state, lines, reason)
    for name, report in reports.items():
        if report.verdict == "bug":
            state.send(name, "To fix now, from QA", report.summary)
        elif report.verdict == "spec_problem":
            state.send("pm", f"QA finds a problem in the specification of {name}", report.summary)
        elif approved:
            digest = state.team_documents.digests[name]
            state.record = _with_progress(state.record, name, digest, digest)
            state.messages.pop(f"qa {name}", None)
            state.send("pm", f"{name} has passed QA. Check in with the user", report.summary)


def check(
    state: TeamState,
    project: Project,
    commit: Commit,
    label: str,
    branch: BranchBase | None = None,
    *,
    with_proof: bool = True,
) -> Evidence:
    """Run the checks on a commit."""
    name = f"{state.move}-checks-{label}-{commit.sha[:10]}"
    job = CheckChange(
        project, commit, _baseline(state, project, label), branch, with_proof=with_proof
    )
    return state.run.step(name, EXECUTOR, job, Evidence)


def _build(state: TeamState, name: str) -> _Built:
    """Have an engineer build a module, with revisions while its checks fail or show too little."""
    project, built = state.project_for("engineer", name), _Built()
    revisions = Revisions()
    for number in count(1):
        earlier = built.done
        done = state.unless_environment_fixed(partial(_code, state, project, name, number, built))
        if not done:
            return _Built(earlier)
        done = _combine(earlier, done)
        if (report := report_of(done, ModuleReport)).spec_problem:
            return _Built(done)
        commit = done.commit or Commit(project.base, "")
        evidence = state.unless_environment_fixed(partial(check, state, project, commit, name))
        if evidence is None:
            return _Built(done)
        # With no change, there is nothing to show.
        evidence = evidence if done.commit else replace(evidence, proof=None)
        ruling = judge(evidence, state.task_text, report)
        built = _Built(done, Checked(evidence, ruling))
        gave_up = revisions.has_requested and earlier is not None and earlier.commit == done.commit
        if not ruling.request or (ruling.gate == "incomplete" and gave_up):
            break
        if not revisions.allows(is_request=not ruling.is_failure):
            break
        revisions.count(is_request=not ruling.is_failure)
    return built


def _code(state: TeamState, project: Project, name: str, number: int, last: _Built) -> Finished:
    step = f"engineer-{name}:{number}" if number > 1 else f"engineer-{name}"
    sections = state.messages.get(name, [])
    if last.checked:
        sections = [*sections, Section(_FROM_THE_CHECKS, last.checked.ruling.request)]
    state.run.background(partial(_baseline, state, project, name), needed=False)
    return state.assign(
        step,
        project,
        f"Build the module {name}.",
        sections,
        TeamAssignment((*_specifications(project), RUNBOOK)),
        start=last.done and last.done.commit,
        revision=bool(sections),
        stronger=number > 2,
    )


def _combine(earlier: Finished | None, done: Finished) -> Finished:
    """Combine a revision's result with that of the work before it."""
    if earlier is None:
        return done
    old, new = report_of(earlier, ModuleReport), report_of(done, ModuleReport)
    report = replace(
        new,
        summary=f"{old.summary}\nAfter the checks: {new.summary}",
        changed_tests=old.changed_tests + new.changed_tests,
        behavior_unchanged=old.behavior_unchanged or new.behavior_unchanged,
        untestable=untestable_reasons(new) or old.untestable,
    )
    return replace(done, report=report, paths=tuple(sorted({*earlier.paths, *done.paths})))


def _baseline(state: TeamState, project: Project, label: str) -> Baseline:
    return state.run.step(state.base_step(label), EXECUTOR, CheckBase(project), Baseline)


def _in_parallel(state: TeamState, modules: Sequence[str], part: Callable[[str], R]) -> list[R]:
    """Run `part` for each module in parallel, each under a lock on the module's paths."""
    run, branches = state.run, []
    for name in modules:
        branch, holder = run.inspect(partial(part, name)), f"{state.move}-{name}"
        if branch.result is None:
            run.locks[holder] = state.team_documents.modules[name].paths
        due = {step: each._replace(lock=holder) for step, each in branch.due.items()}
        branches.append(with_changes(branch, due=due))
    if any(branch.result is None for branch in branches):
        run.wait_for(branches)
    return [branch.result for branch in branches if branch.result is not None]


def _specifications(project: Project) -> tuple[str, ...]:
    assert project.scope
    return tuple(map(specification_of, (project.scope.module, *project.scope.needs)))


def _with_progress(record: TeamRecord, module: str, built: str, verified: str) -> TeamRecord:
    """Return the record with the module's digests set. An empty digest is removed."""

    def put(digests: dict[str, str], digest: str) -> dict[str, str]:
        return {name: value for name, value in (digests | {module: digest}).items() if value}

    return replace(record, built=put(record.built, built), verified=put(record.verified, verified))


def _wait_for_approval(state: TeamState, lines: list[str], reason: str) -> bool:
    if reason == "approval" and state.project.settings.approve == "plan":
        return True
    return state.wait_for_approval("\n".join(lines), reason)
