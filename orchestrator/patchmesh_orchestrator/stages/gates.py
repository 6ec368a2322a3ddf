"""The checks and the judges, as every flow uses them."""

from collections.abc import Sequence
from typing import NamedTuple

from patchmesh_domain.task.evidence import Evidence, GateDecision, describe, judge, some
from patchmesh_domain.task.results import Review
from patchmesh_domain.task.steps import Section
from patchmesh_orchestrator.engine.run import Run
from patchmesh_orchestrator.stages.brief import Brief, assign, report_of
from patchmesh_orchestrator.stages.candidate import Candidate
from patchmesh_orchestrator.stages.executor_steps import check, check_base


class Checked(NamedTuple):
    evidence: Evidence
    ruling: GateDecision


def check_work(run: Run, brief: Brief, work: Candidate, known: Sequence[Evidence] = ()) -> Checked:
    """`known` evidence stands for a decision that later steps build on, even after a repair."""
    assert work.commit
    project = brief.project
    evidence = known[0] if known else check(run, project, work.commit, check_base(run, project))
    asked = "\n".join([run.task.request.text, *run.task.replies[: work.replies_seen]])
    report = work.report
    return Checked(
        evidence, judge(evidence, asked, report.changed_tests, report.failures_unrelated)
    )


def opinion(
    run: Run, brief: Brief, role: str, label: str, work: Candidate, checked: Checked
) -> Review:
    assert work.commit
    evidence, ruling = checked
    lines = [line for found in evidence.reports for line in describe(found)]
    sections = [
        Section("The summary of the work", work.report.summary),
        *work.remarks,
        Section("Checks, as run by patchmesh", "\n".join([*lines, ruling.why]).strip()),
        *(
            Section(f"What `{found.check.command}` says", found.output)
            for found in evidence.reports
            if found.check.kind == "lint"
        ),
    ]
    if ruling.declared:
        title = "Tests that were removed or rewritten (pass only if the task calls for it)"
        sections.append(Section(title, some(ruling.declared, 200)))
    name = f"{role}-{label}-{work.commit.sha[:10]}"
    told = [section for section in sections if section.text]
    alone = brief._replace(knowledge=())
    return report_of(
        assign(run, alone, name, role, told, work.replies_seen, start=work.commit), Review
    )
