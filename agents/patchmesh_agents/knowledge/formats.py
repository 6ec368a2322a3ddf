"""Detects a document's format (PDF, HTML or text), and returns its text as Markdown."""

import asyncio
import re
import sys
from contextlib import suppress

from patchmesh_agents.knowledge.convert import MAX_CHARACTERS, REFUSED
from patchmesh_domain.errors import UsageError
from patchmesh_domain.text import printable, read_text
from patchmesh_workspace.system.processes import call

MAX_BYTES = 50 * 1024 * 1024
_CONVERTER, _CONVERTING_SECONDS = f"{__package__}.convert", 120
_PDF = re.compile(rb"\s*%PDF-\d|[^\n]{0,1000}%PDF-\d\.\d\s*[\r\n]%")
_HTML = re.compile(r"(?is)\s*(<\?xml[^>]*>\s*)?(?><!--.*?-->\s*)*<(!doctype\s+html|html|head)\b")


async def text_of(content: bytes, name: str, content_type: str = "") -> str:
    """Return a document's text. Raises `UsageError` if it is too large, unreadable or empty."""
    if len(content) > MAX_BYTES:
        raise UsageError(f"{name} is larger than {MAX_BYTES >> 20} MB")
    if (charset := re.search(r"(?i)charset=\"?([\w-]+)", content_type)) and not _PDF.match(content):
        # The byte order mark makes the header's charset win over one that the page declares.
        with suppress(LookupError, UnicodeError):
            content = content.decode(charset[1]).removeprefix("\ufeff").encode("utf-8-sig")
    start = read_text(content[:4096], name, strict=False)
    claims_html = "html" in content_type or name.lower().endswith((".html", ".htm", ".xhtml"))
    if _PDF.match(content):
        text = await _convert("pdf", content, name)
    elif "\0" in start:
        raise UsageError(f"{name} has NUL bytes: it is not PDF, HTML, Markdown or text")
    elif _HTML.match(start) or (claims_html and re.search(r"(?i)<(p|div|h\d|body)\b", start)):
        text = await _convert("html", content, name)
    else:
        text = await asyncio.to_thread(read_text, content, name)
    if len(text) > MAX_CHARACTERS:
        raise UsageError(f"{name} has over {MAX_CHARACTERS:,} characters; give a part of it")
    if not text.strip():
        raise UsageError(f"{name} has no text")
    return await asyncio.to_thread(printable, text.replace("\f", "\n").strip("\n"))


async def _convert(kind: str, content: bytes, name: str) -> str:
    """Convert in a child process, because an untrusted file can crash or hang a native parser."""
    try:
        async with asyncio.timeout(_CONVERTING_SECONDS):
            result = await call(sys.executable, "-Pm", _CONVERTER, kind, input=content)
    except TimeoutError:
        raise UsageError(f"{name} takes over {_CONVERTING_SECONDS} s to read") from None
    if result.code:
        problem = result.output.decode() if result.code == REFUSED else "is damaged, or too complex"
        raise UsageError(f"{name} {problem}")
    return result.output.decode()
