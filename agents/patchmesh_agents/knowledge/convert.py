"""A program that converts the PDF or HTML on its standard input to Markdown.

`formats.py` runs it as a child process, with `pdf` or `html` as its argument.
"""

import re
import resource
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

MAX_CHARACTERS = 10_000_000
REFUSED = 65  # the exit code when standard output explains what is wrong with the document
_MEMORY_BYTES = 4 << 30
_MIN_CHARACTERS_PER_PAGE = 10  # even a scan may have a page number as text
_NOT_CONTENT = """head, script, style, template, noscript, svg, nav, button, select, [hidden],
    [role=navigation], [role=search], [role=banner], [role=contentinfo], body > footer,
    a.headerlink"""
# Links and emphasis cost tokens, and a quotation of the text would not match with them in it.
_PLAIN_TEXT = "a b code em font i img kbd samp span strong video"


_MARKDOWN_STYLE: dict[str, Any] = {
    "heading_style": "atx",
    "bullets": "-",
    "sup_symbol": "^",
    "escape_asterisks": False,
    "escape_underscores": False,
    "wrap": True,  # with no width, this joins the lines of each paragraph
    "wrap_width": None,
}


class ConversionError(Exception):
    """The document cannot be converted. The message follows the document's name."""


def from_pdf(content: bytes) -> Iterator[str]:
    """Yield each page's text, under a heading with its section's title and its page number."""
    import pypdfium2

    try:
        pdf = pypdfium2.PdfDocument(content)
    except pypdfium2.PdfiumError as error:
        encrypted = re.search("password|security", str(error), re.I)
        problem = "is encrypted; save it with no password" if encrypted else "is damaged"
        raise ConversionError(problem) from None
    starts: dict[int, list[tuple[int, str]]] = {}  # the level and title of each page's bookmarks
    for mark in pdf.get_toc():
        if (target := mark.get_dest()) and (index := target.get_index()) is not None:
            starts.setdefault(index, []).append((mark.level, " ".join(mark.get_title().split())))
    section, characters = "", 0
    for index, page in enumerate(pdf):
        text = page.get_textpage().get_text_range()
        page.close()
        characters += len(text.strip())
        level, title = min(starts.get(index, [(5, section)]), key=lambda mark: mark[0])
        section = starts[index][-1][1] if index in starts else section
        # PDFium uses these two characters for the hyphen in a word that is split across lines.
        text = re.sub("[\x02\ufffe]", "", text.replace("\r\n", "\n"))
        # Indent the lines that Markdown would take for headings or code fences.
        text = re.sub(r"(?m)^(?=#|```|~~~|---|===|[-=]+ *$)", " " * 4, text)
        heading = f"{title}, page {index + 1}" if title else f"Page {index + 1}"
        yield f"{'#' * min(level + 1, 6)} {heading}\n\n{text}\n\n"
    if characters < _MIN_CHARACTERS_PER_PAGE * len(pdf):
        raise ConversionError("has no text, so it may be a scan; run OCR on it first")


def from_html(content: bytes) -> Iterator[str]:
    """Yield the page's main content, without scripts, navigation and hidden elements.

    selectolax parses the page first, because it follows the HTML standard. markdownify's parser
    does not infer omitted end tags, so an unclosed `<p hidden>` would hide the rest of the page.
    """
    from markdownify import MarkdownConverter
    from selectolax.lexbor import LexborHTMLParser

    class Converter(MarkdownConverter):
        def convert_tr(self, el: object, text: str, parent_tags: object) -> str:
            return f"|{text}\n"  # the library's version scans the table again for some rows

    page = LexborHTMLParser(content, encoding=True)
    for unwanted in reversed(page.css(_NOT_CONTENT)):
        unwanted.decompose()
    if root := page.css_first("main, [role=main]") or page.body:
        root.unwrap_tags(_PLAIN_TEXT.split(), delete_empty=True)
        # markdownify numbers a list in quadratic time, indents the headings in a `dd`, and does not
        # know that the other tags here are blocks.
        html = re.sub(r"<(/?)ol\b", r"<\1ul", root.html or "")
        html = re.sub(r"<(/?)(aside|dd|details|figure|footer|header)(?=[ >])", r"<\1div", html)
        sys.setrecursionlimit(50_000)  # it recurses for each level of nesting
        yield Converter(**_MARKDOWN_STYLE).convert(html)


def main() -> int:
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_AS, (_MEMORY_BYTES, _MEMORY_BYTES))
    convert = {"pdf": from_pdf, "html": from_html}[sys.argv[1]]
    parts, size = [], 0
    try:
        for part in convert(sys.stdin.buffer.read()):
            parts.append(part)
            if (size := size + len(part)) > MAX_CHARACTERS:
                break
    except ConversionError as error:
        sys.stdout.write(str(error))
        return REFUSED
    # One character over the limit is enough for the caller to refuse the document.
    sys.stdout.buffer.write("".join(parts)[: MAX_CHARACTERS + 1].encode(errors="replace"))
    return 0


if __name__ == "__main__":
    sys.exit(main())
