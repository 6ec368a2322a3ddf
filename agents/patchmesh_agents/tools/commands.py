"""The tools that run in the sandbox."""

import asyncio
import re
import shlex

from pathspec import GitIgnoreSpec

from patchmesh_agents.tools.tool import Tool, ToolContext, ToolError, ToolOutput
from patchmesh_workspace.checkouts.checkout import Checkout
from patchmesh_workspace.sandbox.shell import MAX_OUTPUT_BYTES

_DEFAULT_SECONDS, _MAX_SECONDS = 120, 600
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

    async def run(self, at: ToolContext) -> ToolOutput:
        seconds = max(1, min(self.timeout / 1000, _MAX_SECONDS)) if self.timeout else None
        done = await at.checkout.run(self.command, seconds or _DEFAULT_SECONDS)
        text = at.checkout.take_notice() + done.text
        if at.scope and (note := await at.look_over()):
            return ToolOutput(f"{text}\n{note}".lstrip("\n"), failed=True)
        if done.exit_code == 0:
            return ToolOutput(text or "[no output]")
        if done.cut_short == "limit":
            return ToolOutput(text.lstrip("\n"), failed=True)
        ending = {
            None: f"exit code {done.exit_code}",
            "timeout": f"timed out after {seconds or _DEFAULT_SECONDS:g} s, and was killed",
            "flood": f"killed after {MAX_OUTPUT_BYTES >> 20} MB of output",
            "runner": "the shell died; any background process has ended too",
        }[done.cut_short]
        return ToolOutput(f"{text}\n[{ending}]".lstrip("\n"), failed=True)


class Grep(Tool, frozen=True):
    """Search files for a regular expression. path is a file or folder. context is how many lines
    to show around each match."""

    pattern: str
    path: str | None = None
    context: int = 0

    async def run(self, at: ToolContext) -> ToolOutput:
        path = at.checkout.files.resolve(self.path or ".")
        where = "" if path == "." else shlex.quote(path)
        flags = "--line-number --with-filename --max-columns 300 --max-columns-preview --crlf"
        flags += f" --context {max(0, min(self.context, _MAX_CONTEXT))}"
        search = f"{flags} -e {shlex.quote(self.pattern)} -- {where}"
        try:
            return ToolOutput(await _ripgrep(at.checkout, search) or "[no match]")
        except ToolError as error:
            if "regex parse error" not in str(error):
                raise
        found = await _ripgrep(at.checkout, f"--fixed-strings {search}") or "[no match]"
        return ToolOutput(f"[not a valid regular expression, so taken literally]\n{found}")


class Glob(Tool, frozen=True):
    """List the files that match a pattern, such as src/**/*.py."""

    pattern: str

    async def run(self, at: ToolContext) -> ToolOutput:
        pattern = at.checkout.files.resolve(self.pattern)
        try:
            wanted = GitIgnoreSpec.from_lines(_alternatives("*" if pattern == "." else pattern))
        except (ValueError, re.error):
            raise ToolError(f"{self.pattern} is not a valid pattern") from None
        paths = (await _ripgrep(at.checkout, "--files")).splitlines()
        found = await asyncio.to_thread(lambda: "\n".join(wanted.match_files(paths)))
        return ToolOutput(found or "[no match]")


class Install(Tool, frozen=True):
    """After you change dependencies in a manifest, install them and update the lock file."""

    async def run(self, at: ToolContext) -> ToolOutput:
        if not await at.install(asked=True):
            raise ToolError("no dependency has changed; edit the manifest, such as package.json")
        return ToolOutput("Installed. Background processes and ignored files are gone.")


async def _ripgrep(checkout: Checkout, arguments: str) -> str:
    done = await checkout.run(f"{_RIPGREP} {arguments}", _DEFAULT_SECONDS)
    if done.exit_code > 1 and done.cut_short != "flood":
        raise ToolError(done.text[-2000:].strip() or "the search timed out")
    return done.text


def _alternatives(pattern: str) -> list[str]:
    """`*.{js,ts}` as two patterns."""
    patterns = [pattern]
    while _BRACES.search(patterns[0]):
        patterns = [
            old[: found.start()] + option + old[found.end() :]
            for old in patterns
            if (found := _BRACES.search(old))
            for option in found[1].split(",")
        ]
        if len(patterns) > _MAX_ALTERNATIVES:
            raise ValueError
    return patterns
