"""The record of one replayed task, and the tables that summarize many."""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Literal, TypeVar, get_args

import msgspec
from msgspec import Struct

from benchmarks.gate.driver import Attempt
from benchmarks.gate.variants import Variant
from patchmesh_domain.task.evidence import Baseline, Evidence, Waivers
from patchmesh_domain.task.evidence_text import describe_evidence
from patchmesh_domain.task.gate import judge
from patchmesh_domain.task.results import CodeReport, Finished
from patchmesh_domain.task.state import Task

T = TypeVar("T")
VARIANTS: tuple[Variant, ...] = get_args(Variant)


class Record(Struct, kw_only=True):
    """One line of the results file. A later line for the same run replaces an earlier one."""

    half: str
    project: str
    commit: str
    variant: Variant
    outcome: Literal["passed", "refused", "error", "not applicable"] = "not applicable"
    status: str = ""  # the task's, or "sent back" if it was cancelled at that point
    kinds: tuple[str, ...] = ()  # of refusal
    # A part of a commit that changes no behavior is a valid change too, and so may pass.
    still_valid: bool = False
    behavior_unchanged: bool = False
    changed_tests: tuple[str, ...] = ()
    evidence: tuple[str, ...] = ()
    detail: str = ""
    sent_back: tuple[str, ...] = ()
    red_on_base: tuple[str, ...] = ()
    left_out: tuple[str, ...] = ()  # what the patch has and the coder's commit lacks
    task: str = ""
    seconds: float = 0

    @property
    def key(self) -> tuple[str, str, Variant]:
        return self.project, self.commit, self.variant


def load(path: Path) -> dict[tuple[str, str, Variant], Record]:
    return {record.key: record for record in read_lines(path, Record)}


def read_lines(path: Path, kind: type[T]) -> list[T]:
    return msgspec.json.Decoder(kind).decode_lines(path.read_bytes() if path.exists() else b"")


def append(path: Path, record: Struct) -> None:
    with path.open("ab") as file:
        file.write(msgspec.json.encode(record) + b"\n")


def fill(record: Record, attempt: Attempt, task: Task) -> None:
    """Enter a task's outcome, and the evidence for it."""
    outcome, evidence, baseline = task.outcome, task.latest(Evidence), task.latest(Baseline)
    record.task, record.detail = task.id, outcome.detail
    record.status = f"{outcome.status} ({outcome.reason})" if outcome.reason else outcome.status
    if attempt.given_up.is_set() and not attempt.error:
        record.status = "sent back"
    record.changed_tests, record.sent_back = attempt.changed_tests, tuple(attempt.sent_back)
    record.behavior_unchanged = unchanged = attempt.behavior_unchanged
    record.red_on_base = baseline.red if baseline else ()
    record.left_out = tuple(str(each) for done in task.results(Finished) for each in done.omissions)
    waivers = Waivers()
    if evidence:
        declared = CodeReport("", changed_tests=attempt.changed_tests, behavior_unchanged=unchanged)
        decision = judge(evidence, task.request.text, declared)
        waivers, record.detail = decision.waivers, outcome.detail or decision.why
        record.evidence = tuple(map(str, describe_evidence(evidence, waivers, limit=10)))
    was_judged = record.status in ("sent back", "unverified", "waiting (revision_limit)")
    if record.status == "passed":
        record.outcome = "passed"
    elif not (evidence and was_judged):
        record.outcome, record.detail = "error", attempt.error or outcome.detail
    elif problem := _measurement_problem(evidence):
        record.outcome, record.detail = "error", problem
    else:
        record.outcome, record.kinds = "refused", _kinds(evidence, waivers)
    if record.variant == "no-tests" and evidence and any(r.fixed for r in evidence.reports):
        record.outcome, record.detail = "not applicable", "an old test shows the change"


def _measurement_problem(evidence: Evidence) -> str:
    """Return why the evidence says more about the environment than about the change, if so."""
    if not any(report.check.kind == "test" or report.regressed for report in evidence.reports):
        return "no test command was found"
    for report in evidence.reports:
        if report.base_unknown or report.missing_dependency:
            return f"`{report.check.command}` was killed on the base, or lacks a dependency"
        if report.check.kind == "test" and report.unexplained and report.base_exit_code:
            return f"`{report.check.command}` fails on the base too:\n{report.output}"
    return evidence.proof.problem if evidence.proof else ""


def _kinds(evidence: Evidence, waivers: Waivers) -> tuple[str, ...]:
    reports, proof = evidence.reports, evidence.proof
    changed = {test for report in reports for test in report.changed_tests}
    found = {
        "regression": any(report.regressed for report in reports),
        "changed tests": changed.difference(waivers.changed_tests),
        "not run": proof and proof.not_run,
        "not shown": proof and not proof.shown_by and not waivers.not_shown,
    }
    return tuple(kind for kind, applies in found.items() if applies) or ("other",)


def describe(record: Record) -> str:
    kinds = f" ({', '.join(record.kinds)})" if record.kinds else ""
    return f"{record.project} {record.commit[:8]} {record.variant}: {record.outcome}{kinds}"


def summarize(records: Sequence[Record]) -> str:
    """Return a table by project and half, the kinds of refusal, and the runs to read."""
    spoiled = [f"{variant} refused" for variant in VARIANTS[1:]]
    head = ["Project", "Real passed", *spoiled, "Still valid", "Not applicable", "Errors", "Time"]
    rows = [head, ["---"] * len(head)]
    for half in sorted({record.half for record in records}):
        of_half = [record for record in records if record.half == half]
        for project in sorted({record.project for record in of_half}):
            rows.append(_row(project, [record for record in of_half if record.project == project]))
        rows.append(_row(f"**{half}**", of_half))
    lines = [f"| {' | '.join(row)} |" for row in rows] + [""]
    for variant in VARIANTS:
        refused = [r for r in _judged(records, variant) if r.outcome == "refused"]
        kinds = Counter(" + ".join(record.kinds) for record in refused).most_common()
        lines.append(f"{variant} refused for: {', '.join(f'{k} {n}' for k, n in kinds) or '-'}")
    unexpected = [
        record
        for variant in VARIANTS
        for record in _judged(records, variant)
        if record.outcome != _expected(variant)
    ]
    errors = [record for record in records if record.outcome == "error"]
    return "\n".join([*lines, "", *map(describe, unexpected + errors)])


def _row(name: str, records: Sequence[Record]) -> list[str]:
    cells = [name]
    for variant in VARIANTS:
        outcomes = [record.outcome for record in _judged(records, variant)]
        cells.append(f"{outcomes.count(_expected(variant))}/{len(outcomes)}")
    counts = Counter(
        "valid" if record.still_valid and record.outcome != "error" else record.outcome
        for record in records
    )
    cells += [str(counts[key]) for key in ("valid", "not applicable", "error")]
    return [*cells, f"{sum(record.seconds for record in records):.0f} s"]


def _judged(records: Iterable[Record], variant: Variant) -> list[Record]:
    of_variant = (r for r in records if r.variant == variant and not r.still_valid)
    return [record for record in of_variant if record.outcome in ("passed", "refused")]


def _expected(variant: Variant) -> str:
    return "passed" if variant == "real" else "refused"
