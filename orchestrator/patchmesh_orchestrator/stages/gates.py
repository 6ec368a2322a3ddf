"""The two gates that a change must pass: the project's checks, and review by another agent."""

from collections.abc import Sequence
from typing import NamedTuple

from patchmesh_domain.task.evidence import Evidence, GateDecision, describe_check, judge
from patchmesh_domain.task.results import Review
from patchmesh_domain.task.steps import Section
from patchmesh_domain.text import list_names
from patchmesh_orchestrator.engine.run import Run
from patchmesh_orchestrator.stages.brief import Brief, assign, report_of
from patchmesh_orchestrator.stages.candidate import Candidate
from patchmesh_orchestrator.stages.executor_steps import check, check_base


class Checked(NamedTuple):
    """The results of the checks on one commit, and whether they let the change through."""

    evidence: Evidence
    ruling: GateDecision


def check_work(run: Run, brief: Brief, work: Candidate, known: Sequence[Evidence] = ()) -> Checked:
    """Run the checks on a candidate, and judge their results.

    If `known` holds evidence, it is used instead. Callers pass it when later steps already depend
    on the decision, which must then survive a repair of the environment.
    """
    assert work.commit
    project = brief.project
    evidence = known[0] if known else check(run, project, work.commit, check_base(run, project))
    asked = "\n".join([run.task.request.text, *run.task.replies[: work.replies_seen]])
    report = work.report
    return Checked(
        evidence, judge(evidence, asked, report.changed_tests, report.failures_unrelated)
    )


def review_by(
    run: Run, brief: Brief, role: str, label: str, work: Candidate, checked: Checked
) -> Review:
    """Have a reviewing role judge a candidate. It sees the check results, but not the research."""
    assert work.commit
    evidence, ruling = checked
    lines = [line for report in evidence.reports for line in describe_check(report)]
    sections = [
        Section("The summary of the work", work.report.summary),
        *work.remarks,
        Section("Checks, as run by patchmesh", "\n".join([*lines, ruling.why]).strip()),
        *(
            Section(f"What `{report.check.command}` says", report.output)
            for report in evidence.reports
            if report.check.kind == "lint"
        ),
    ]
    if ruling.declared:
        title = "Tests that were removed or rewritten (pass only if the task calls for it)"
        sections.append(Section(title, list_names(ruling.declared, 200)))
    name = f"{role}-{label}-{work.commit.sha[:10]}"
    non_empty = [section for section in sections if section.text]
    without_research = brief._replace(knowledge=())
    return report_of(
        assign(run, without_research, name, role, non_empty, work.replies_seen, start=work.commit),
        Review,
    )
