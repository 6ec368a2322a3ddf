"""Parses Markdown files with front matter, which in practice is often not valid YAML."""

import re
import textwrap
from contextlib import suppress
from typing import NamedTuple

import yaml

from patchmesh_domain.text import headline, printable, read_text
from patchmesh_workspace.git.mirror import Mirror

MAX_FILE_BYTES = 100_000
_FRONT = re.compile(r"\s*---[ \t]*\n(.*?)^---[ \t]*$", re.S | re.M)
_KEY = re.compile(r"^([A-Za-z][\w-]*)[ \t]*:", re.M)


class InvalidDefinition(Exception):
    """The definition of a role, skill, MCP server or module is unusable. The message says why."""


class MarkdownFile(NamedTuple):
    """A Markdown file's front matter and body."""

    fields: dict[str, object]  # maxTurns, max_turns and max-turns are all "maxturns"
    body: str

    @classmethod
    def parse(cls, content: bytes | None) -> "MarkdownFile":
        """Parse a file. None is what `read_files` returns for a file that is too large."""
        if content is None:
            raise InvalidDefinition(f"it is over {MAX_FILE_BYTES // 1000} KB")
        front, body = _split(content)
        fields = _fields(textwrap.dedent(front))
        return cls({re.sub("[-_]", "", key).lower(): value for key, value in fields.items()}, body)

    def text(self, key: str) -> str:
        """Return a field's value if it is a string, or else ""."""
        value = self.fields.get(key)
        return printable(value).strip() if isinstance(value, str) else ""


async def read_body(mirror: Mirror, commit: str, path: str) -> str:
    """Return the text of a commit's Markdown file, without its front matter."""
    return _split(await mirror.read(commit, path) or b"")[1]


def _split(content: bytes) -> tuple[str, str]:
    text = read_text(content, "", strict=False)
    match = _FRONT.match(text)
    return (match[1], text[match.end() :].strip()) if match else ("", text.strip())


def one_line(description: str, limit: int) -> str:
    """Shorten a description to one line, without its examples, which would only cost tokens."""
    text = description.partition("<example>")[0].replace("\\n", " ")
    return headline(" ".join(text.split()), limit)


def slug(name: str) -> str:
    """Return a form of the name that is safe in HTTP headers, NATS subjects and step names."""
    cleaned = re.sub("[^a-z0-9_]+", "-", name.lower()).strip("-_")
    if not 0 < len(cleaned) <= 64:
        raise InvalidDefinition("its name must have from 1 to 64 letters, digits and hyphens")
    return cleaned


def _fields(front: str) -> dict[str, object]:
    """Parse front matter as YAML or, failing that, one key at a time."""
    if valid := _mapping(front):
        return valid
    fields: dict[str, object] = {}
    _, *parts = _KEY.split(front)
    for key, value in zip(parts[::2], parts[1::2], strict=True):
        fields[key] = _mapping(f"{key}: {value}").get(key, value.strip())
    return fields


def _mapping(text: str) -> dict[str, object]:
    with suppress(yaml.YAMLError, RecursionError, ValueError, OverflowError):
        if isinstance(parsed := yaml.load(text, yaml.BaseLoader), dict):  # every scalar is a string
            return parsed
    return {}
