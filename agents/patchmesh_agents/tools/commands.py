"""The tools that run in the sandbox."""

import asyncio
import re
import shlex

from pathspec import GitIgnoreSpec

from patchmesh_agents.tools.tool import Tool, ToolContext, ToolError, ToolOutput
from patchmesh_domain.text import as_displayed
from patchmesh_workspace.checkouts.checkout import Checkout
from patchmesh_workspace.sandbox.shell import MAX_OUTPUT_BYTES

_SECONDS, _MAX_SECONDS = 120, 600  # the default and the longest timeout
_RIPGREP = "rg --no-config --no-require-git --hidden --glob '!.git' --glob '!node_modules'"
_RIPGREP += " --glob '!.venv' --sort path"
_BRACES = re.compile(r"\{([^{}]*)\}")
_MAX_ALTERNATIVES = 100
_MAX_CONTEXT = 200


class Bash(Tool, frozen=True):
    """Run a bash command, always from the repository's root. timeout is in milliseconds
    (default 120000). End a command with & to leave a server running."""

    command: str
    timeout: float | None = None

    async def run(self, context: ToolContext) -> ToolOutput:
        seconds = max(1, min(self.timeout / 1000, _MAX_SECONDS)) if self.timeout else _SECONDS
        result = await context.checkout.run(self.command, seconds)
        text = context.checkout.take_notice() + as_displayed(result.text)
        if context.scope and (note := await context.scan_changes()):
            return ToolOutput(f"{text}\n{note}".lstrip("\n"), failed=True)
        if result.exit_code == 0:
            return ToolOutput(text or "[no output]")
        if result.cut_short == "limit":
            return ToolOutput(text.lstrip("\n"), failed=True)
        ending = {
            None: f"exit code {result.exit_code}",
            "timeout": f"timed out after {seconds:g} s, and was killed",
            "flood": f"killed after {MAX_OUTPUT_BYTES >> 20} MB of output",
            "runner": "the shell died; any background process has ended too",
        }[result.cut_short]
        return ToolOutput(f"{text}\n[{ending}]".lstrip("\n"), failed=True)


class Grep(Tool, frozen=True):
    """Search files for a regular expression. path is a file or folder. context is how many lines
    to show around each match."""

    pattern: str
    path: str | None = None
    context: int = 0

    async def run(self, context: ToolContext) -> ToolOutput:
        path = context.checkout.files.resolve(self.path or ".")
        where = "" if path == "." else shlex.quote(path)
        flags = "--line-number --with-filename --max-columns 300 --max-columns-preview --crlf"
        flags += f" --context {max(0, min(self.context, _MAX_CONTEXT))}"
        search = f"{flags} -e {shlex.quote(self.pattern)} -- {where}"
        try:
            return ToolOutput(await _ripgrep(context.checkout, search) or "[no match]")
        except ToolError as error:
            if "regex parse error" not in str(error):
                raise
        matches = await _ripgrep(context.checkout, f"--fixed-strings {search}") or "[no match]"
        return ToolOutput(f"[not a valid regular expression, so taken literally]\n{matches}")


class Glob(Tool, frozen=True):
    """List the files that match a pattern, such as src/**/*.py."""

    pattern: str

    async def run(self, context: ToolContext) -> ToolOutput:
        pattern = context.checkout.files.resolve(self.pattern)
        try:
            wanted = GitIgnoreSpec.from_lines(_alternatives("*" if pattern == "." else pattern))
        except (ValueError, re.error):
            raise ToolError(f"{self.pattern} is not a valid pattern") from None
        paths = (await _ripgrep(context.checkout, "--files")).splitlines()
        matches = await asyncio.to_thread(lambda: "\n".join(wanted.match_files(paths)))
        return ToolOutput(matches or "[no match]")


class Install(Tool, frozen=True):
    """After you change dependencies in a manifest, install them and update the lock file. Also
    rebuilds the code that the set-up compiled or generated, after you edit its sources."""

    async def run(self, context: ToolContext) -> ToolOutput:
        if not await context.install(asked=True):
            raise ToolError(
                "no dependency has changed, and there is nothing to rebuild; "
                "edit the manifest, such as package.json"
            )
        return ToolOutput("Installed. Background processes and ignored files are gone.")


async def _ripgrep(checkout: Checkout, arguments: str) -> str:
    result = await checkout.run(f"{_RIPGREP} {arguments}", _SECONDS)
    if result.exit_code > 1 and result.cut_short != "flood":
        raise ToolError(result.text[-2000:].strip() or "the search timed out")
    return result.text


def _alternatives(pattern: str) -> list[str]:
    """Expand braces, so that `*.{js,ts}` becomes `*.js` and `*.ts`."""
    patterns = [pattern]
    while _BRACES.search(patterns[0]):
        patterns = [
            old[: braces.start()] + option + old[braces.end() :]
            for old in patterns
            if (braces := _BRACES.search(old))
            for option in braces[1].split(",")
        ]
        if len(patterns) > _MAX_ALTERNATIVES:
            raise ValueError
    return patterns
