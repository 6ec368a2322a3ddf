"""Running a test command without the options that ask its runner for a result per test."""

import shlex
from collections.abc import Collection

from patchmesh_workspace.checkouts.checkout import Checkout
from patchmesh_workspace.ecosystems.catalog import ecosystems

_SECONDS = 60


async def plain_prefix(checkout: Checkout, secret_names: Collection[str]) -> str:
    """Return the start of a command that runs a quoted script as it would run by hand.

    It undoes the variables that are set for test runners. No flag is added to such a command.
    """
    snippets = [await e.request_results(checkout) for e in ecosystems() if e.request_results]
    plain = await _variables(checkout, [])
    ours = await _variables(checkout, snippets)
    changed = sorted(n for n in ours if ours[n] != plain.get(n) and n not in secret_names)
    removed = [word for name in changed if name not in plain for word in ("-u", name)]
    restored = [f"{name}={plain[name]}" for name in changed if name in plain]
    return shlex.join(["env", *removed, *restored, "bash", "-c"])


async def _variables(checkout: Checkout, snippets: list[str]) -> dict[str, str]:
    done = await checkout.run("; ".join(filter(None, [*snippets, "env -0"])), _SECONDS)
    rows = (row.partition("=") for row in done.output.decode(errors="replace").split("\0"))
    return {name: value for name, _, value in rows if name.isidentifier() and name != "_"}
