"""The moves of the engineers and of QA, each for one module or for several in parallel."""

from collections.abc import Callable, Sequence
from dataclasses import replace as with_changes
from functools import partial
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from patchmesh_domain.settings.flows import EXECUTOR
from patchmesh_domain.task.evidence import Baseline, Evidence
from patchmesh_domain.task.evidence_text import describe_check
from patchmesh_domain.task.gate import GateDecision, judge
from patchmesh_domain.task.project import Commit, Project
from patchmesh_domain.task.results import Finished
from patchmesh_domain.task.steps import CheckBase, CheckChange, Section
from patchmesh_domain.team.documents import TeamRecord
from patchmesh_domain.team.reports import ModuleReport, QaReport, TeamAssignment
from patchmesh_domain.team.scopes import REPORTS, RUNBOOK, report_of_qa, specification_of
from patchmesh_domain.text import clip, list_names
from patchmesh_orchestrator.flows.team.state import TeamState
from patchmesh_orchestrator.stages.brief import report_of
from patchmesh_orchestrator.stages.revisions import MAX_REVISIONS

R = TypeVar("R")

_FROM_THE_CHECKS = "To fix now, from the checks"
_DECLARED = "Tests that were removed or rewritten (a bug, unless the specification calls for it)"


class _Built(NamedTuple):
    """An engineer's result, the decision of the checks on it, and their description."""

    done: Finished | None = None
    ruling: GateDecision | None = None  # None if the checks did not run
    evidence: Sequence[str] = ()


def engineers(state: TeamState, modules: Sequence[str]) -> None:
    """Build and check each module, commit the results and route any problems."""
    state.scaffold_commit = state.scaffold_commit or state.head
    built = _in_parallel(state, modules, partial(_build, state))
    record, lines, stuck = state.record, [], False
    for name, (done, ruling, evidence) in zip(modules, built, strict=True):
        if done is None:
            continue
        report = report_of(done, ModuleReport)
        state.messages.pop(name, None)
        state.changed_tests += report.changed_tests
        state.failures_unrelated |= report.failures_unrelated
        state.record = _with_progress(state.record, name, "", "")
        passes = ruling is not None and ruling.gate != "shut"
        record = _with_progress(
            record, name, state.team_documents.digests[name] if passes else "", ""
        )
        lines += [state.hand_off(f"engineer-{name}", done, report.summary, record), *evidence]
        if report.spec_problem:
            problem = report.spec_problem
            state.send("pm", f"The engineer of {name} cannot build its specification", problem)
            lines.append(f"For the PM: {problem}")
            stuck |= state.count_revision(name)
        elif ruling and ruling.gate == "shut":
            state.send(name, _FROM_THE_CHECKS, ruling.why)
            lines.append(f"Not accepted after {MAX_REVISIONS} revisions: {clip(ruling.why, 3000)}")
            stuck = True
        elif ruling and ruling.waivers.changed_tests:
            state.send(f"qa {name}", _DECLARED, list_names(ruling.waivers.changed_tests, 200))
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
    state: TeamState, project: Project, commit: Commit, label: str, report: ModuleReport
) -> tuple[GateDecision, list[str]]:
    """Run the checks on a commit. Returns their decision and the lines that describe them."""
    name = f"{state.move}-checks-{label}"
    job = CheckChange(project, commit, _baseline(state, project, label))
    evidence = state.run.step(f"{name}-{commit.sha[:10]}", EXECUTOR, job, Evidence)
    ruling = judge(evidence, "", report)
    lines = [line for found in evidence.reports for line in describe_check(found)]
    return ruling, [*lines, ruling.why] if ruling.gate == "unverified" else lines


def _build(state: TeamState, name: str) -> _Built:
    """Have an engineer build a module, with revisions while its checks fail."""
    project, built = state.project_for("engineer", name), _Built()
    for number in range(1, MAX_REVISIONS + 2):
        if not (
            done := state.unless_environment_fixed(
                partial(_code, state, project, name, number, built)
            )
        ):
            return _Built(built.done)
        done = _combine(built.done, done)
        if (report := report_of(done, ModuleReport)).spec_problem:
            return _Built(done)
        commit = done.commit or Commit(project.base, "")
        checked = state.unless_environment_fixed(
            partial(check, state, project, commit, name, report)
        )
        built = _Built(done, *checked or ())
        if built.ruling is None or built.ruling.gate != "shut":
            break
    return built


def _code(state: TeamState, project: Project, name: str, number: int, last: _Built) -> Finished:
    step = f"engineer-{name}:{number}" if number > 1 else f"engineer-{name}"
    sections = state.messages.get(name, [])
    sections = sections + ([Section(_FROM_THE_CHECKS, last.ruling.why)] if last.ruling else [])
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
    )
    return replace(done, report=report, paths=tuple(sorted({*earlier.paths, *done.paths})))


def _baseline(state: TeamState, project: Project, label: str) -> Baseline:
    name = f"{state.move}-checks-{label}-base"
    return state.run.step(name, EXECUTOR, CheckBase(project), Baseline)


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
