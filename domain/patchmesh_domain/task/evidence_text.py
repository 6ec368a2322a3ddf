"""The evidence on a commit as five lines of text, for a reviewer or the user."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from patchmesh_domain.task.evidence import CheckReport, Evidence, Proof, Waivers
from patchmesh_domain.text import clip, counted, list_names

Standing = Literal["shown", "declared", "missing", "note"]

_MAX_REASON_CHARACTERS = 1000
_TITLES = ("No regression", "Expectations stand", "The change ran", "The change shows", "Not shown")


class EvidenceLine(Struct, frozen=True):
    """One kind of evidence, and whether the checks gave it. The field names are a public format."""

    title: str
    standing: Standing  # "declared": a declaration stands in for it; "note": it decides nothing
    text: str

    def __str__(self) -> str:
        label = f" [{self.standing.upper()}]" if self.standing in ("declared", "missing") else ""
        return f"{self.title}{label}: {self.text}"


def describe_evidence(evidence: Evidence, waivers: Waivers, limit: int = 3) -> list[EvidenceLine]:
    """Return a line for each kind of evidence that was gathered, and one for what was not shown.

    A list in a line has at most `limit` names.
    """
    reports, proof = evidence.reports, evidence.proof
    parts = [_regressions(reports, limit)] if reports else []
    if proof:
        parts += [
            _expectations(reports, waivers, limit),
            _ran(proof, waivers, limit),
            _shows(proof, waivers, limit),
            _not_shown(proof, limit),
        ]
    return [EvidenceLine(title, *part) for title, part in zip(_TITLES, parts, strict=False)]


def _regressions(reports: Sequence[CheckReport], limit: int) -> tuple[Standing, str]:
    if regressed := [report for report in reports if report.regressed]:
        failing = [name for r in regressed for name in r.broken or [f"`{r.check.command}`"]]
        return "missing", f"the change breaks {list_names(failing, limit)}"
    if not any(report.tests_run != 0 and report.check.kind == "test" for report in reports):
        return "missing", "no test ran"
    old = [test for report in reports for test in report.still_failing]
    passing = sum(report.tests_run or 0 for report in reports) - len(old)
    green = [f"`{report.check.command}`" for report in reports if report.green]
    red = [f"`{report.check.command}`" for report in reports if report.unexplained]
    flaky = [test for report in reports for test in report.flaky]
    facts = [f"{counted(passing, 'test')} passed"] if passing > 0 else []
    facts += [f"{list_names(green, limit)} succeeded"] if green else []
    facts += [f"failing on the base too: {list_names(old + red, limit)}"] if old or red else []
    facts += [f"flaky: {list_names(flaky, limit)}"] if flaky else []
    return "missing" if any(map(is_inconclusive, reports)) else "shown", "; ".join(facts)


def is_inconclusive(report: CheckReport) -> bool:
    """Return whether a check's old failures could be hiding new ones."""
    if report.check.kind == "lint":
        return report.base_unknown and not report.green
    return not report.green and (report.unexplained or report.inconclusive)


def _expectations(
    reports: Sequence[CheckReport], waivers: Waivers, limit: int
) -> tuple[Standing, str]:
    changed = [test for report in reports for test in report.changed_tests]
    if undeclared := sorted(set(changed).difference(waivers.changed_tests)):
        return "missing", f"removed or rewritten: {list_names(undeclared, limit)}"
    if changed:
        return "declared", f"removed or rewritten on purpose: {list_names(changed, limit)}"
    return "shown", "no test was removed, skipped or rewritten to pass"


def _ran(proof: Proof, waivers: Waivers, limit: int) -> tuple[Standing, str]:
    not_run = [str(each) for each in proof.not_run]
    if undeclared := sorted(set(not_run).difference(waivers.not_run)):
        return "missing", f"no passing test ran {list_names(undeclared, limit)}"
    if not_run:
        return "declared", f"no test ran {list_names(not_run, limit)} ({_reason(waivers)})"
    if not proof.files:
        return "shown", "no new or changed code needs a run"
    files = f"the checks loaded {counted(proof.files, 'changed source file')}"
    functions = f", and entered {counted(proof.functions, 'changed function')}"
    return "shown", files + functions if proof.functions else files


def _shows(proof: Proof, waivers: Waivers, limit: int) -> tuple[Standing, str]:
    if proof.shown_by:
        return "shown", f"failing without it, passing with it: {list_names(proof.shown_by, limit)}"
    text = "no test fails without the change"
    if not waivers.not_shown:
        return "missing", text
    reason = "behavior_unchanged" if waivers.behavior_unchanged else _reason(waivers)
    return "declared", f"{text} ({reason})"


def _reason(waivers: Waivers) -> str:
    reasons = clip("; ".join(waivers.untestable), _MAX_REASON_CHARACTERS)
    return " ".join(f"untestable: {reasons}".split())


def _not_shown(proof: Proof, limit: int) -> tuple[Standing, str]:
    facts = []
    if lines := [str(each) for each in proof.lines_not_run]:
        who = "no test" if proof.lines_from_all_tests else "none of the nearest tests"
        facts.append(f"{who} ran {list_names(lines, limit)}")
    if hunks := [str(each) for each in proof.unnoticed_hunks]:
        facts.append(f"the nearest tests pass with this reverted: {list_names(hunks, limit)}")
    if untried := proof.hunks - proof.hunks_tried:
        facts.append(f"{untried:,} of {counted(proof.hunks, 'hunk')} not tried in reverse")
    return "note", "; ".join(facts) or "nothing else was found"


def describe_check(report: CheckReport) -> list[str]:
    """Return a check's report as a few lines of text, for a reviewer or the user."""
    count = "" if report.tests_run is None else f", {counted(report.tests_run, 'test')}"
    outcome = "passed" if report.green else f"failed (exit {report.exit_code})"
    base = "; it failed before the change" if report.base_exit_code else ""
    lists = {
        "broken": report.broken,
        "removed or skipped": report.missing + report.uncounted,
        "fail with the base's tests and settings": report.altered,
        "already failing on the base": report.still_failing,
        "lack a module, tool or server": report.missing_dependency,
        "flaky": report.flaky,
        "fixed": report.fixed,
        "new, and failing on the base": report.new_failing_on_base,
        "new, and passing on the base too": report.new_passing_on_base,
    }
    return [
        f"{report.check.command}: {outcome}{count}, {report.seconds:.1f} s{base}",
        *(f"  {label}: {list_names(tests, 5)}" for label, tests in lists.items() if tests),
    ]
