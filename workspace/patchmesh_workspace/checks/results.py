"""The result of running one check once."""

from collections.abc import Callable

from msgspec import Struct, field
from msgspec.structs import replace

from patchmesh_workspace.ecosystems.catalog import output_pattern
from patchmesh_workspace.ecosystems.runners.results import TestStatus


class CheckRun(Struct, frozen=True):
    """One check's exit code, shortened output and result per test. Stored for the base commit."""

    exit_code: int
    seconds: float
    output: str
    tests: dict[str, TestStatus] | None  # None: the runner gives neither results nor totals
    # The tests that failed because a module, tool or server is missing. If the failure belongs to
    # no named test, the check's command is listed instead.
    missing_dependency: tuple[str, ...] = field(default=(), name="starved")
    could_not_start: bool = False  # the test runner or script does not exist
    # Entries of `tests` that are whole files, suites or packages, such as a file that did not load.
    groups: tuple[str, ...] = ()
    unnamed_passed: int = 0  # known only from the runner's totals
    unnamed_failed: int = 0
    stopped_early: bool = False  # a failure kept later tests or commands from running
    excused: bool = False  # it failed after reporting that it found no tests; `exit_code` is 0
    over_limit: str = ""  # describes the sandbox limit that ended the run, if one did
    cut_short: bool = False  # a timeout, a limit or a signal ended it, so its result means little
    narrowed: bool = False  # it was asked to run only some of its tests
    cpu_seconds: float = 0  # of all its processes, apart from daemons

    def having(self, *statuses: TestStatus) -> set[str]:
        """Return the names of the tests that have one of the statuses."""
        return {test for test, status in (self.tests or {}).items() if status in statuses}

    def with_names(self, rename: Callable[[str], str]) -> "CheckRun":
        """Return the run with each test under the name that `rename` gives it."""
        if not self.tests:
            return self
        return replace(
            self,
            tests={rename(test): status for test, status in self.tests.items()},
            groups=tuple(map(rename, self.groups)),
            missing_dependency=tuple(map(rename, self.missing_dependency)),
        )

    @property
    def ran(self) -> int:
        """The number of tests that passed or failed."""
        return len(self.having("passed", "failed")) + self.unnamed_passed + self.unnamed_failed

    @property
    def unexplained(self) -> bool:
        """Whether the run failed in a way that no named test accounts for, such as a crash."""
        return bool(self.unnamed_failed) or (self.exit_code != 0 and not self.having("failed"))

    @property
    def only_low_coverage(self) -> bool:
        """Whether tests ran and passed, and the run failed on a coverage threshold."""
        is_low = output_pattern(lambda e: e.low_coverage).search(self.output)
        return bool(is_low and self.ran and self.unexplained and not self.unnamed_failed)
