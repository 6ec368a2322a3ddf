"""Escapes the Markdown that patchmesh posts on a forge, and cleans the text that it reads there."""

import re

from patchmesh_domain.settings.forges import FORGES
from patchmesh_domain.task.forge import without_closing_keywords
from patchmesh_domain.text import clip, printable

_MARKER_START = "<!-- patchmesh "
_BULLET = re.compile(r"(?:([-*]|[0-9]{1,9}[.)])\s+)?(.*)")
_BLOCK = re.compile(r"^(?:[0-9]+(?=[.)]\s)|(?=[#=+:-]))")  # where a heading, rule or list begins
_CODE = re.compile(r"(`[^`\n]+`)")
_REFERENCES = "|".join(spec.references for spec in FORGES.values())
# The start of a mention, a reference or a URL. A zero-width space after it stops it from linking.
_AUTOLINK = re.compile(rf"(?i)(@(?=\S)|(?:{_REFERENCES})(?=\d)|:(?=//)|www(?=\.))")
_INLINE_MARKUP = re.compile(r"[\\*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])")
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", "`": "&#96;"})
# An HTML comment, or (as group 1) a code block or span, inside which a comment is visible.
_HTML_COMMENT = re.compile(r"(?ms)(^```.*?(?:^```|\Z)|`[^`\n]*`)|<!--.*?(?:-->|\Z)")


def marker(name: str) -> str:
    """Return the hidden HTML comment that starts a post by patchmesh.

    It lets a retried step find its earlier post, and keeps the post from counting as feedback.
    """
    return f"{_MARKER_START}{name} -->"


def is_by_patchmesh(body: str) -> bool:
    return body.startswith(_MARKER_START)


def escape(text: str, limit: int = 4000) -> str:
    """Return Markdown that shows untrusted text with its lists and `code`, and no other markup.

    The result mentions nobody, links nothing and closes no issue.
    """
    lines = without_closing_keywords(printable(clip(text.strip(), limit))).split("\n")
    return "\n".join(map(_escape_line, lines))


def escape_title(text: str) -> str:
    """Disable the mentions in a title, which is not rendered as Markdown."""
    return re.sub(r"@(?=\w)", "@\u200b", text)


def visible(body: str) -> str:
    """Remove HTML comments, which were hidden from the user who chose the issue as a task."""
    return _HTML_COMMENT.sub(lambda match: match[1] or "", printable(body)).strip()


def quoted(text: str) -> str:
    """Prefix every line with `>`, so that untrusted text cannot pose as what follows it."""
    return "\n".join(f"> {line}" for line in printable(text).splitlines())


def _escape_line(line: str) -> str:
    bullet, rest = _BULLET.findall(line.strip())[0]
    parts = _CODE.split(rest)  # prose at even indexes, code spans at odd ones
    parts[::2] = map(_escape_prose, parts[::2])
    # The backticks of two adjacent code spans would be read as one longer delimiter.
    parts[2:-1:2] = [part or " " for part in parts[2:-1:2]]
    escaped = _BLOCK.sub(r"\g<0>\\", "".join(parts))
    return f"{bullet} {escaped}".lstrip()


def _escape_prose(text: str) -> str:
    return _INLINE_MARKUP.sub(r"\\\g<0>", _AUTOLINK.sub("\\1\u200b", text).translate(_ENTITIES))
