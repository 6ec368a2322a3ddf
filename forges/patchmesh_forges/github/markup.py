"""Text on its way to GitHub, and from it."""

import re

from patchmesh_domain.task.forge import without_closing_keywords
from patchmesh_domain.text import clip, printable

_OURS = "<!-- patchmesh "
_BULLET = re.compile(r"(?:([-*]|[0-9]{1,9}[.)])\s+)?(.*)")
_BLOCK = re.compile(r"^(?:[0-9]+(?=[.)]\s)|(?=[#=+:-]))")  # where a heading, rule or list begins
_CODE = re.compile(r"(`[^`\n]+`)")
# A mention, a reference or a link stops being one with a space of no width in it.
_LIVE = re.compile(r"(?i)(@(?=\S)|#(?=\d)|gh-(?=\d)|:(?=//)|www(?=\.))")
_MARKS = re.compile(r"[\\*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])")
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", "`": "&#96;"})
_HIDDEN = re.compile(r"(?s)(^```.*?(?:^```|\Z)|`[^`\n]*`)|<!--.*?(?:-->|\Z)", re.MULTILINE)


def marker(name: str) -> str:
    """What patchmesh posts starts with one, so that it can be found again and is no feedback."""
    return f"{_OURS}{name} -->"


def is_ours(body: str | None) -> bool:
    return (body or "").startswith(_OURS)


def as_text(text: str, limit: int = 4000) -> str:
    """Markdown that shows the text, with its lists and `code`, and does nothing else."""
    lines = without_closing_keywords(printable(clip(text.strip(), limit))).split("\n")
    return "\n".join(map(_line, lines))


def as_title(text: str) -> str:
    return re.sub(r"@(?=\w)", "@\u200b", text)


def visible(body: str | None) -> str:
    """Without the HTML comments, which whoever chose the issue did not see."""
    return _HIDDEN.sub(lambda found: found[1] or "", printable(body or "")).strip()


def quoted(text: str) -> str:
    """Every line is marked, so the text cannot pass for what comes after it."""
    return "\n".join(f"> {line}" for line in printable(text).splitlines())


def _line(line: str) -> str:
    bullet, rest = _BULLET.findall(line.strip())[0]
    parts = _CODE.split(rest)
    parts[::2] = map(_prose, parts[::2])
    # Two spans that touch would be read as one longer delimiter.
    parts[2:-1:2] = [part or " " for part in parts[2:-1:2]]
    shown = _BLOCK.sub(r"\g<0>\\", "".join(parts))
    return f"{bullet} {shown}".lstrip()


def _prose(text: str) -> str:
    return _MARKS.sub(r"\\\g<0>", _LIVE.sub("\\1\u200b", text).translate(_ENTITIES))
