"""What the runs of an instance's hidden tests show."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Literal

from msgspec import Struct

from patchmesh.evaluation.instances import Instance
from patchmesh_domain.task.evidence import enclosing, some
from patchmesh_domain.task.project import Check
from patchmesh_domain.text import clip
from patchmesh_workspace.checks.comparison import compare
from patchmesh_workspace.checks.results import CheckRun, TestStatus

Outcome = Literal["resolved", "unresolved", "not_judged", "environment_broken", "not_run"]

_UNITTEST = re.compile(r"(\w+) \(([\w.]+)\)")
_GRAVEST_FIRST: tuple[TestStatus, ...] = ("failed", "passed", "skipped")


class Verdict(Struct, frozen=True):
    outcome: Outcome
    why: str = ""

    @property
    def is_final(self) -> bool:
        return self.outcome in ("resolved", "unresolved")


class Results:
    """A run's tests, by the names that SWE-bench's log parsers give them."""

    def __init__(self, run: CheckRun) -> None:
        self.run = run
        self._tests = run.tests or {}
        self._known_as = defaultdict[str, set[TestStatus]](set)
        for test, status in self._tests.items():
            for name in _spellings(test):
                self._known_as[name].add(status)

    def __getitem__(self, name: str) -> TestStatus | None:
        if name in self._tests:
            return self._tests[name]
        found = self._known_as.get(_dotted(name), ())
        return next((status for status in _GRAVEST_FIRST if status in found), None)

    @property
    def names_all(self) -> bool:
        return bool(self._tests) and not (self.run.unnamed_passed or self.run.unnamed_failed)

    @property
    def reached_all(self) -> bool:
        run = self.run
        return not (run.groups or run.unexplained or run.stopped_early) and self.names_all


class Standard:
    """What a result must do, given the hidden tests' runs on the base and with the gold patch."""

    def __init__(self, instance: Instance, base: CheckRun, gold: CheckRun | None) -> None:
        self.base = base
        self._check = Check(instance.test_command or "")
        self._before = Results(base)
        self._gold = Results(gold) if gold else None
        self._kept = instance.pass_to_pass
        self._wanted = instance.fail_to_pass
        if self._gold and self._gold.names_all and self._before.run.exit_code and not self._wanted:
            passed = self._gold.run.having("passed")
            fixed = compare(self._check, base, self._gold.run).fixed
            self._wanted = tuple(sorted(passed.intersection(fixed) if base.tests else passed))

    def flaw(self) -> Verdict | None:
        """Why no result can be judged."""
        before, gold = self._before, self._gold
        if gold and not self._wanted and gold.run.exit_code:
            return _broken("the tests fail with the gold patch too", gold.run)
        if not self._wanted:
            passes = Verdict("not_judged", "the test command passes on the base already")
            return None if self.base.exit_code else passes
        if gold and (unmet := [name for name in self._wanted if gold[name] != "passed"]):
            if not gold.run.exit_code and not any(gold[name] for name in unmet):
                return _unknown(unmet)
            return _broken(f"{some(unmet, 5)} does not pass with the gold patch", gold.run)
        # After a runner has given up, a test that it did not name may well pass.
        is_cut_off = self.base.stopped_early and not self.base.groups
        if not any(before[n] != "passed" and (before[n] or not is_cut_off) for n in self._wanted):
            return Verdict("not_judged", "no test of FAIL_TO_PASS fails on the base")
        return None

    @property
    def is_doubtful(self) -> bool:
        """Whether it is unclear that any result could pass here."""
        is_mute = bool(self._wanted) and not self._before.names_all
        return not self._gold and (is_mute or bool(self.base.missing_dependency))

    def flaw_beside(self, plain: CheckRun) -> Verdict | None:
        """Settles that, by a run on the base without the hidden tests.

        What only those tests miss may be the very module that the task asks for.
        """
        lacking = set(self.base.missing_dependency if plain.missing_dependency else ())
        if plain.having("passed") or plain.unnamed_passed:
            lacking &= set(plain.missing_dependency)
        hungry = Results(CheckRun(0, 0, "", dict.fromkeys(lacking, "failed")))
        needed = any(hungry[n] or lacking.intersection(enclosing(n)) for n in self._wanted)
        if needed or self._check.command in lacking or (lacking and not self._wanted):
            return _broken("the tests lack a module, tool or server", plain)
        if self._wanted and not (self._before.names_all or Results(plain).names_all):
            why = f"the test command gives no result for each test\n{_tail(self.base)}"
            return Verdict("not_judged", why.strip())
        return None

    def judge(self, run: CheckRun) -> Verdict:
        now = Results(run)
        if not self._wanted:
            return self._as_a_whole(run)
        if unmet := [name for name in self._wanted if now[name] != "passed"]:
            is_seen = self._gold or any(self._before[name] or now[name] for name in unmet)
            if now.reached_all and not is_seen:
                return _unknown(unmet)
            return Verdict("unresolved", f"does not pass: {some(unmet, 5)}")
        if lost := self._lost(now):
            return Verdict("unresolved", f"no longer passes: {some(lost, 5)}")
        return Verdict("resolved")

    def _as_a_whole(self, run: CheckRun) -> Verdict:
        report = compare(self._check, self.base, run)
        if failing := report.broken + report.still_failing:
            return Verdict("unresolved", f"does not pass: {some(failing, 5)}")
        if run.exit_code or run.excused:
            return Verdict("unresolved", f"the test command fails: {_tail(run)}")
        if gone := report.changed_tests:
            return Verdict("unresolved", f"did not run: {some(gone, 5)}")
        if not run.ran and any(r and r.run.tests is not None for r in (self._before, self._gold)):
            return Verdict("unresolved", "no test ran")
        return Verdict("resolved")

    def _lost(self, now: Results) -> list[str]:
        """A test that cannot pass here is no loss."""
        known = self._gold or self._before
        lost = [
            name
            for name in self._kept or ()
            if (known[name] == "passed" and now[name] != "passed")
            or (known[name] is None and now[name] == "failed")
        ]
        if self._kept is None or not all(known[name] or now[name] for name in self._kept):
            # Some are not named, so every test that has passed is held to it.
            report = compare(self._check, known.run, now.run)
            gone = report.broken + report.missing
            lost += [test for test in gone if known[test] == "passed" and test not in lost]
        return lost


def _spellings(test: str) -> Iterator[str]:
    head, bracket, parameters = test.partition("[")
    parts = head.split("::")
    for name in (head, parts[-1], "::".join(parts[1:]), " ".join(parts[1:])):
        yield _dotted(name + bracket + parameters)
    if " " in parameters:  # most of its parsers for pytest end a name at the first space
        yield _dotted(f"{head}[{parameters.partition(' ')[0]}")


def _dotted(name: str) -> str:
    if found := _UNITTEST.fullmatch(name):
        return f"{found[2].removesuffix(f'.{found[1]}')}.{found[1]}"
    head, bracket, parameters = name.partition("[")
    return re.sub(r"\.py::|::|/", ".", head) + bracket + parameters


def _unknown(names: list[str]) -> Verdict:
    return Verdict("not_judged", f"the test command reports no test named {some(names, 5)}")


def _broken(why: str, run: CheckRun) -> Verdict:
    return Verdict("environment_broken", f"{why}\n{_tail(run)}".strip())


def _tail(run: CheckRun) -> str:
    return clip(run.output.strip(), 1000)
