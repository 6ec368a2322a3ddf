"""The two gates that a change must pass: the project's checks, and review by another agent."""

from collections.abc import Sequence
from typing import NamedTuple

from patchmesh_domain.task.evidence import Evidence, Waivers
from patchmesh_domain.task.evidence_text import describe_check, describe_evidence
from patchmesh_domain.task.gate import GateDecision, judge
from patchmesh_domain.task.results import Review
from patchmesh_domain.task.steps import Section
from patchmesh_domain.text import clip, list_names
from patchmesh_orchestrator.engine.run import Run
from patchmesh_orchestrator.stages.brief import Brief, assign, report_of
from patchmesh_orchestrator.stages.candidate import Candidate
from patchmesh_orchestrator.stages.executor_steps import (
    check,
    check_base,
    check_branch_base,
    earlier_round,
)

_MAX_NAMES = 20
_MAX_DECLARED = 200


class Checked(NamedTuple):
    """The results of the checks on one commit, and whether they let the change through."""

    evidence: Evidence
    ruling: GateDecision


def check_work(
    run: Run,
    brief: Brief,
    work: Candidate,
    judges: Sequence[str],
    known: Sequence[Evidence] = (),
    *,
    may_end_early: bool = False,
) -> Checked:
    """Run the checks on a candidate, and judge their results.

    If `known` holds evidence, it is used instead. Callers pass it when later steps already depend
    on the decision, which must then survive a repair of the environment.
    """
    assert work.commit
    project = brief.project
    if known:
        evidence = known[0]
    else:
        baselines = check_base(run, project), check_branch_base(run, project)
        evidence = check(run, project, work.commit, *baselines, may_end_early=may_end_early)
    asked = run.task.text_with_replies(work.replies_seen)
    ruling = judge(evidence, asked, work.report, earlier_round(run.task), reviewed=bool(judges))
    return Checked(evidence, ruling)


def review_by(
    run: Run, brief: Brief, role: str, label: str, work: Candidate, checked: Checked
) -> Review:
    """Have a reviewing role judge a candidate. It sees the evidence, but not the research."""
    assert work.commit
    sections = [
        Section("The summary of the work", work.report.summary),
        *work.remarks,
        *evidence_sections(checked),
    ]
    name = f"{role}-{label}-{work.commit.sha[:10]}"
    non_empty = [section for section in sections if section.text]
    without_research = brief._replace(knowledge=())
    return report_of(
        assign(run, without_research, name, role, non_empty, work.replies_seen, start=work.commit),
        Review,
    )


def evidence_sections(checked: Checked) -> list[Section]:
    """Return the evidence, and the declarations to agree to, as sections for a reviewer."""
    evidence, ruling = checked
    lines = [*map(str, describe_evidence(evidence, ruling.waivers, _MAX_NAMES))]
    lines += [line for report in evidence.reports for line in describe_check(report)]
    sections = [
        Section("Checks, as run by patchmesh", "\n".join([*lines, ruling.why]).strip()),
        *(
            Section(f"What `{report.check.command}` says", report.output)
            for report in evidence.reports
            if report.check.kind == "lint"
        ),
        Section(
            "Declared in place of evidence (pass only if each is true and the task calls for it)",
            _describe_waivers(ruling.waivers),
        ),
    ]
    return [section for section in sections if section.text]


def _describe_waivers(waivers: Waivers) -> str:
    lines = []
    if tests := list_names(waivers.changed_tests, _MAX_DECLARED):
        lines.append(f"These tests were removed or rewritten on purpose: {tests}")
    if code := list_names(waivers.not_run, _MAX_DECLARED):
        lines.append(f"No test of this project can run: {code}")
    if waivers.behavior_unchanged:
        lines.append("The change does not alter behaviour, so no test can fail without it.")
    elif waivers.not_shown:
        lines.append("No test of this project can show what the change does.")
    lines += [f"The reason given: {clip(reason, 2000)}" for reason in waivers.untestable]
    return "\n".join(f"- {line}" for line in lines)
