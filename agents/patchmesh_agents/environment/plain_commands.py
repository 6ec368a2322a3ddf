"""Running a test command without the options that ask its runner for a result per test."""

import re
import shlex
from collections.abc import Collection

from patchmesh_agents.environment.usability import has_run_a_test
from patchmesh_domain.task.project import Check
from patchmesh_workspace.checkouts.checkout import Checkout
from patchmesh_workspace.checks.results import CheckRun
from patchmesh_workspace.ecosystems.catalog import ecosystems
from patchmesh_workspace.ecosystems.projects.commands import split_check

_SECONDS = 60
_PLAIN = re.compile(r"env .*bash -c ", re.S)


def may_be_our_fault(check: Check, run: CheckRun) -> bool:
    """Whether a run failed in a way that asking for results could have caused."""
    if check.kind != "test" or _PLAIN.match(split_check(check.command).runner):
        return False
    return bool(run.exit_code) and not (run.cut_short or run.could_not_start)


def is_better(plain: CheckRun, run: CheckRun) -> bool:
    """Whether the plain command passes, or at least runs tests where the other run has none."""
    return not plain.exit_code or bool(plain.ran and has_run_a_test(plain) and run.tests is None)


async def plain_check(checkout: Checkout, check: Check, secret_names: Collection[str]) -> Check:
    """Return a check that runs the command as it would run by hand.

    It undoes the variables that are set for test runners. No flag is added to such a command.
    """
    snippets = [await e.request_results(checkout) for e in ecosystems() if e.request_results]
    plain = await _variables(checkout, [])
    ours = await _variables(checkout, snippets)
    changed = sorted(n for n in ours if ours[n] != plain.get(n) and n not in secret_names)
    removed = [word for name in changed if name not in plain for word in ("-u", name)]
    restored = [f"{name}={plain[name]}" for name in changed if name in plain]
    _, preparation, runner = split_check(check.command)
    return Check(preparation + shlex.join(["env", *removed, *restored, "bash", "-c", runner]))


async def _variables(checkout: Checkout, snippets: list[str]) -> dict[str, str]:
    done = await checkout.run("; ".join(filter(None, [*snippets, "env -0"])), _SECONDS)
    rows = (row.partition("=") for row in done.output.decode(errors="replace").split("\0"))
    return {name: value for name, _, value in rows if name.isidentifier() and name != "_"}
