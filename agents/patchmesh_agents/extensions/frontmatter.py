"""Markdown with front matter, which people often write as something less than YAML."""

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


class InvalidFrontMatter(Exception):
    """Why a file or an entry is skipped."""


class MarkdownFile(NamedTuple):
    fields: dict[str, object]  # maxTurns, max_turns and max-turns are all "maxturns"
    body: str

    @classmethod
    def parse(cls, content: bytes | None) -> "MarkdownFile":
        if content is None:
            raise InvalidFrontMatter(f"it is over {MAX_FILE_BYTES // 1000} KB")
        front, body = _split(content)
        fields = _fields(textwrap.dedent(front))
        return cls({re.sub("[-_]", "", key).lower(): value for key, value in fields.items()}, body)

    def text(self, key: str) -> str:
        value = self.fields.get(key)
        return printable(value).strip() if isinstance(value, str) else ""


async def read_body(mirror: Mirror, commit: str, path: str) -> str:
    return _split(await mirror.read(commit, path) or b"")[1]


def _split(content: bytes) -> tuple[str, str]:
    text = read_text(content, "", strict=False)
    found = _FRONT.match(text)
    return (found[1], text[found.end() :].strip()) if found else ("", text.strip())


def one_line(description: str, limit: int) -> str:
    """Examples are for a chat's main agent, and every request would pay for them."""
    return headline(
        " ".join(description.partition("<example>")[0].replace("\\n", " ").split()), limit
    )


def slug(name: str) -> str:
    """What is safe in a header, a subject and a step's name."""
    found = re.sub("[^a-z0-9_]+", "-", name.lower()).strip("-_")
    if not 0 < len(found) <= 64:
        raise InvalidFrontMatter("its name must have from 1 to 64 letters, digits and hyphens")
    return found


def _fields(front: str) -> dict[str, object]:
    if whole := _mapping(front):
        return whole
    fields: dict[str, object] = {}
    _, *parts = _KEY.split(front)
    for key, value in zip(parts[::2], parts[1::2], strict=True):
        fields[key] = _mapping(f"{key}: {value}").get(key, value.strip())
    return fields


def _mapping(text: str) -> dict[str, object]:
    with suppress(yaml.YAMLError, RecursionError, ValueError, OverflowError):
        if isinstance(found := yaml.load(text, yaml.BaseLoader), dict):  # every scalar is a string
            return found
    return {}
