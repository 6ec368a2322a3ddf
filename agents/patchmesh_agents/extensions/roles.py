"""A role, from a file in .claude/agents."""

import re
from pathlib import PurePosixPath
from typing import NamedTuple

from msgspec.structs import replace

from patchmesh_agents.extensions.frontmatter import InvalidFrontMatter, MarkdownFile, one_line, slug
from patchmesh_agents.roles.builtin import built_in_role
from patchmesh_domain.agent.roles import EVERY_SERVER, SKILL, Role
from patchmesh_domain.settings.flows import EXECUTOR, INDEXER, TASK_ROLES

ALIASES = {"code-reviewer": "reviewer"}
_RESERVED = (EXECUTOR, INDEXER, "orchestrator")
_OLD_NAMES = {"multiedit": "Edit", "ls": "Glob"}
_EDITING = {"Write", "Edit"}
_EVERYTHING = {"*", "all", "inherit"}
_ENTRY = re.compile(r"([^\s,;()\[\]\"']+)(?:[ \t]*\(([^)]*)\)?)?")
_MAX_ENTRIES = 300
_REPORTING = (
    "You cannot change files: nothing that you do to them is kept. "
    "Answer with tool calls, not with text. Put all that you find in the summary for Finish."
)


class _Listed(NamedTuple):
    """What a `tools` or `disallowedTools` field names."""

    whole: set[str]
    limited: dict[str, tuple[str, ...]]  # Bash(git:*) is {"Bash": ("git:*",)}
    unknown: set[str]

    @property
    def extras(self) -> tuple[str, ...]:
        return tuple(sorted(n for n in self.whole if n == SKILL or n.startswith("mcp__")))


class OwnRole(NamedTuple):
    role: Role
    unknown_tools: set[str]
    withheld_tools: set[str]  # limited by a pattern that cannot be enforced


def read_role(path: str, document: MarkdownFile) -> OwnRole:
    if not document.fields:
        raise InvalidFrontMatter("it does not start with front matter between two --- lines")
    name = slug(document.text("name") or PurePosixPath(path).stem)
    name = ALIASES.get(name, name)
    if name in _RESERVED:
        raise InvalidFrontMatter(f"the name {name} is reserved")
    if not document.body:
        raise InvalidFrontMatter("it has no prompt")
    description = one_line(document.text("description"), 300)
    if name in TASK_ROLES:
        role = built_in_role(name)
    elif description:
        closing = "Do your part. Answer with tool calls, not with text. End by calling Finish."
        role = replace(built_in_role("coder"), name=name, like="coder", closing=closing)
    else:
        raise InvalidFrontMatter("it has no description")
    turns = document.text("maxturns")
    if turns and not re.fullmatch("[1-9][0-9]{0,8}", turns):
        raise InvalidFrontMatter("its maxTurns is not a whole number above 0")
    role = replace(
        role,
        description=description or role.description,
        prompt="",
        file=path,
        model=document.text("model")[:200] or None,
        max_turns=int(turns or role.max_turns),
    )
    return _equip(role, document)


def _equip(role: Role, document: MarkdownFile) -> OwnRole:
    fields = document.fields
    everything = {*role.tools, SKILL, EVERY_SERVER}
    allowed = _listed(fields.get("tools", fields.get("allowedtools", "")), everything, everything)
    denied = _listed(fields.get("disallowedtools", ""), everything, set())
    if fields.get("skills"):
        allowed.whole.add(SKILL)
    withheld = (allowed.limited.keys() - allowed.whole | denied.limited.keys()) - {"Bash"}
    denied.whole.update(withheld)
    names = (allowed.whole | allowed.limited.keys()) - denied.whole
    edits = role.writes and names & _EDITING and document.text("permissionmode") != "plan"
    if not edits:
        names -= {*_EDITING, "Install"}
    role = replace(
        role,
        tools=tuple(name for name in built_in_role("coder").tools if name in names),
        extras=allowed.extras,
        denied_extras=denied.extras,
        commands=() if "Bash" in allowed.whole else allowed.limited.get("Bash", ()),
        denied_commands=denied.limited.get("Bash", ()),
    )
    if role.writes and not edits:
        role = replace(role, description=f"Changes no file. {role.description}", closing=_REPORTING)
    return OwnRole(role, allowed.unknown, withheld)


def _listed(field: object, everything: set[str], if_absent: set[str]) -> _Listed:
    listed = _Listed(set(if_absent) if field == "" else set(), {}, set())
    items = field if isinstance(field, list) else [field]
    if len(items) > _MAX_ENTRIES or not all(isinstance(item, str) for item in items):
        raise InvalidFrontMatter(
            f"its tools are not a string, or a list of up to {_MAX_ENTRIES} names"
        )
    known = {name.lower(): name for name in (*built_in_role("coder").tools, SKILL)} | _OLD_NAMES
    for entry in _ENTRY.finditer(",".join(dict.fromkeys(map(str, items)))):
        word, limit = entry[1], entry[2]
        if word.lower() in _EVERYTHING:
            listed.whole.update(everything)
        elif word.startswith("mcp__"):
            is_server = word.count("__") == 1 and not word.endswith("*")
            listed.whole.add(word + "__*" * is_server)
        elif (name := known.get(word.lower())) is None:
            listed.unknown.update({word[:40]} - {"-", "tools"})
        elif limit is None or limit.strip() in ("*", "**", ":*"):
            listed.whole.add(name)
        else:
            patterns = (pattern.strip() for pattern in limit.split(","))
            listed.limited[name] = (*listed.limited.get(name, ()), *patterns)
    if "except" in map(str.lower, listed.unknown):
        raise InvalidFrontMatter('its tools say "except"; name those in disallowedTools')
    return listed
