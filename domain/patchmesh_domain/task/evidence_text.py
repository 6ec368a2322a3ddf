"""The evidence on a commit as five lines of text, for a reviewer or the user."""

from collections.abc import Iterable, Sequence
from typing import Literal

from msgspec import Struct

from patchmesh_domain.task.evidence import CheckReport, Evidence, Proof, Waivers
from patchmesh_domain.text import clip, counted, headline, list_names

Standing = Literal["shown", "declared", "missing", "note"]

_MAX_REASON_CHARACTERS = 1000
_NOT_MEASURED = "whether the changed code ran, or whether a test fails without it"


class EvidenceLine(Struct, frozen=True):
    """One kind of evidence, and whether the checks gave it. The field names are a public format."""

    title: str
    standing: Standing  # "declared": a declaration stands in for it; "note": it decides nothing
    text: str

    @property
    def label(self) -> str:
        """The title, with a mark unless the checks gave the evidence."""
        is_marked = self.standing in ("declared", "missing")
        return f"{self.title} [{self.standing.upper()}]" if is_marked else self.title

    def __str__(self) -> str:
        return f"{self.label}: {self.text}"


UNCHECKED = EvidenceLine("Evidence", "missing", "the newest work is unchecked")


def describe_evidence(evidence: Evidence, waivers: Waivers, limit: int = 3) -> list[EvidenceLine]:
    """Return a line for each kind of evidence that was gathered, and one for what was not shown.

    A list in a line has at most `limit` names.
    """
    reports, proof = evidence.reports, evidence.proof
    parts = {"No regression": _regressions(reports, limit)}
    if proof or any(report.changed_tests for report in reports):
        parts["Expectations stand"] = _expectations(reports, waivers, limit)
    if proof:
        parts["The change ran"] = _ran(proof, waivers, limit)
        parts["The change shows"] = _shows(proof, waivers, limit)
    parts["Not shown"] = _not_shown(proof, limit) if proof else ("note", _NOT_MEASURED)
    # A line break in a test's name or a coder's reason could pose as another line of evidence.
    return [
        EvidenceLine(title, standing, " ".join(text.split()))
        for title, (standing, text) in parts.items()
    ]


def declared_note(declarations: Sequence[str]) -> str:
    """Return what follows `passed` if that verdict rests on declarations, or else nothing."""
    return f" (declared: {', '.join(declarations)})" if declarations else ""


def missing_evidence(evidence: Evidence, waivers: Waivers) -> list[EvidenceLine]:
    """Return the lines for the evidence that neither the checks nor a declaration gave."""
    return [line for line in describe_evidence(evidence, waivers) if line.standing == "missing"]


def describe_check(report: CheckReport, limit: int = 5) -> list[str]:
    """Return a check's outcome, then a line for each list of tests with at most `limit` names."""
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
        f"{report.check.command}: {describe_outcome(report)}, {report.seconds:.1f} s",
        *(f"  {label}: {list_names(tests, limit)}" for label, tests in lists.items() if tests),
    ]


def describe_outcome(report: CheckReport) -> str:
    """Return in a few words how a check ended, and how it had ended on the base if that matters."""
    if report.green and ran_no_test(report):
        return "no test ran"  # the exit code of an excused run is not the command's own
    facts = ["passed" if report.green else f"failed (exit {report.exit_code})"]
    if report.tests_run is not None:
        facts.append(counted(report.tests_run, "test") if report.tests_run else "no test ran")
    if report.partial:
        facts.append("only the tests nearest to the change ran")
    if report.base_unknown:
        facts.append("it did not finish on the base")
    elif report.base_exit_code and not report.regressed:
        if not report.green:
            facts.append("it fails on the base too")
        elif report.fixed or report.tests_run is None:  # else the base may just have had no test
            facts.append("it failed on the base")
    return ", ".join(facts)


def ran_no_test(report: CheckReport) -> bool:
    """Return whether a test command is known to have run no test."""
    return report.check.kind == "test" and (report.excused or report.tests_run == 0)


def _commands(reports: Iterable[CheckReport]) -> list[str]:
    return [f"`{report.check.command}`" for report in reports]


def _regressions(reports: Sequence[CheckReport], limit: int) -> tuple[Standing, str]:
    is_partial = any(report.partial for report in reports)
    partial = ["only the tests nearest to the change ran"] if is_partial else []
    if regressed := [report for report in reports if report.regressed]:
        failing = [name for report in regressed for name in report.broken or _commands([report])]
        return "missing", "; ".join([f"the change breaks {list_names(failing, limit)}", *partial])
    tests = [report for report in reports if report.check.kind == "test"]
    if not tests:
        return "missing", "no test command was given or found"
    old = [test for report in reports for test in report.still_failing]
    passing = sum(report.tests_run or 0 for report in tests) - len(old)
    unexplained = [report for report in reports if report.unexplained]
    idle = [report for report in tests if report.green and ran_no_test(report)]
    lists = {
        "no failure in": _commands(r for r in reports if r.green and not ran_no_test(r)),
        "no test ran in": _commands(idle),
        "failing on the base too:": old + _commands(r for r in unexplained if not r.base_unknown),
        "failing, and cut short on the base:": _commands(r for r in unexplained if r.base_unknown),
        "flaky:": [test for report in reports for test in report.flaky],
    }
    facts = [f"{counted(passing, 'test')} passed"] if passing > 0 else []
    facts += [f"{label} {list_names(names, limit)}" for label, names in lists.items() if names]
    # A command that reports no count may be a linter, so it does not make up for an idle one.
    is_idle = any(report.excused or not any(r.tests_run for r in tests) for report in idle)
    is_missing = is_partial or is_idle or any(map(is_inconclusive, reports))
    return "missing" if is_missing else "shown", "; ".join(facts + partial)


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
    not_run, waived = [str(each) for each in proof.not_run], set(waivers.not_run)
    if undeclared := [name for name in not_run if name not in waived]:
        if proof.problem:
            why = headline(proof.problem, 200)
            return "missing", f"not measured for {list_names(undeclared, limit)} ({why})"
        return "missing", f"no passing test ran {list_names(undeclared, limit)}"
    if not_run:
        return "declared", f"no test ran {list_names(not_run, limit)} ({_reason(waivers)})"
    if not proof.files:
        return "shown", "no new or changed code needs a run"
    files = f"the checks loaded {counted(proof.files, 'changed source file')}"
    functions = f" and entered {counted(proof.functions, 'changed function')}"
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
    return f"untestable: {reasons}"


def _not_shown(proof: Proof, limit: int) -> tuple[Standing, str]:
    facts = []
    if lines := [str(each) for each in proof.lines_not_run]:
        who = "no test" if proof.lines_from_all_tests else "none of the nearest tests"
        facts.append(f"{who} ran {list_names(lines, limit)}")
    if hunks := [str(each) for each in proof.unnoticed_hunks]:
        facts.append(f"the nearest tests pass with this reverted: {list_names(hunks, limit)}")
    if untried := proof.hunks - proof.hunks_tried:
        facts.append(f"reverting was not tried for {untried:,} of {counted(proof.hunks, 'hunk')}")
    if proof.left_out:
        folders = list_names(proof.left_out, limit)
        facts.append(f"projects that the change does not affect were not checked: {folders}")
    return "note", "; ".join(facts) or "nothing beyond the lines above"
