"""What one run of one check showed."""

from typing import Literal

from msgspec import Struct, field

TestStatus = Literal["passed", "failed", "skipped"]


class CheckRun(Struct, frozen=True):
    exit_code: int
    seconds: float
    output: str
    tests: dict[str, TestStatus] | None  # None: the runner gives neither results nor totals
    # What failed for want of a module, tool or server: tests, or else the command itself.
    missing_dependency: tuple[str, ...] = field(default=(), name="starved")
    could_not_start: bool = False
    # Entries of `tests` that stand for tests that were never reached, as in a file that won't load.
    groups: tuple[str, ...] = ()
    unnamed_passed: int = 0  # known only from the runner's totals
    unnamed_failed: int = 0
    stopped_early: bool = False  # a failure kept later tests or commands from running
    excused: bool = False  # it failed after saying that it found no test; `exit_code` is 0
    over_limit: str = ""  # says which of the sandbox's limits ended it, if one did

    def having(self, *statuses: TestStatus) -> set[str]:
        return {test for test, status in (self.tests or {}).items() if status in statuses}

    @property
    def ran(self) -> int:
        return len(self.having("passed", "failed")) + self.unnamed_passed + self.unnamed_failed

    @property
    def unexplained(self) -> bool:
        """It failed in a way that no test's result accounts for."""
        return bool(self.unnamed_failed) or (self.exit_code != 0 and not self.having("failed"))
