"""A role is data: a prompt, and the front matter that says what it may use."""

from fnmatch import fnmatchcase
from typing import Literal

from msgspec import Struct

SKILL = "Skill"
EVERY_SERVER = "mcp__*"


class Role(Struct, frozen=True, forbid_unknown_fields=True):
    name: str
    description: str
    prompt: str
    tools: tuple[str, ...]
    result: str  # a key of results.REPORTS
    # Ends the first message. Small models follow what they read last.
    closing: str = "Answer with tool calls, not with text. End by calling Finish."
    must_call: bool = False  # on every turn, not only after a reply in prose
    tier: Literal["strong", "cheap"] = "strong"
    max_tokens: int = 32_000
    max_turns: int = 300
    plannable: bool = False  # a planner may give it steps
    like: str | None = None  # for a repository's own role: the built-in one whose queue it uses
    # Where the base commit has its prompt. A hundred prompts would weigh on every step.
    file: str | None = None
    model: str | None = None  # as its file says it: an alias or an id
    commands: tuple[str, ...] = ()  # the patterns that Bash is limited to, if any
    denied_commands: tuple[str, ...] = ()
    extras: tuple[str, ...] | None = None  # patterns for Skill and MCP tools; None: by its result
    denied_extras: tuple[str, ...] = ()

    @property
    def writes(self) -> bool:
        """Whether it does a task's work, as a coder does, rather than prepare or judge it."""
        return self.result == "code"

    @property
    def edits(self) -> bool:
        """Whether what it does to its checkout becomes a commit."""
        return "Write" in self.tools or "Edit" in self.tools

    def may_use(self, extra: str) -> bool:
        allowed = any(fnmatchcase(extra, pattern) for pattern in self._extras)
        return allowed and not any(fnmatchcase(extra, pattern) for pattern in self.denied_extras)

    def may_reach(self, prefix: str) -> bool:
        """Whether it could use any tool of a server, which is otherwise not worth starting."""
        return self.may_use(prefix) or any(p.startswith(prefix) for p in self._extras)

    @property
    def _extras(self) -> tuple[str, ...]:
        if self.extras is not None:
            return self.extras
        return (SKILL, EVERY_SERVER) if self.result in ("code", "research") else (SKILL,)
