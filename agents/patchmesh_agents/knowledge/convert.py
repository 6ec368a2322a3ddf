"""A program that turns the PDF or HTML on its standard input into Markdown."""

import re
import resource
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

MAX_CHARACTERS = 10_000_000
REFUSED = 65  # the exit code when the output says what is wrong with the document
_MEMORY_BYTES = 4 << 30
_FEWEST_CHARACTERS_A_PAGE = 10  # a scanner may add a page number
_NOT_CONTENT = """head, script, style, template, noscript, svg, nav, button, select, [hidden],
    [role=navigation], [role=search], [role=banner], [role=contentinfo], body > footer,
    a.headerlink"""
_BLOCKS = "p div section article blockquote table ul ol dl dt figure details header footer aside hr"
_AROUND = {
    **dict.fromkeys(_BLOCKS.split(), ("\n\n", "\n\n")),
    **{f"h{level}": (f"\n\n{'#' * level} ", "\n\n") for level in range(1, 7)},
    **dict.fromkeys(("td", "th"), (" ", " |")),
    **dict.fromkeys(("br", "dd", "caption"), ("\n", "")),
    "li": ("\n- ", ""),
    "tr": ("\n|", ""),
    "sup": ("^", ""),
    **dict.fromkeys(("del", "s"), ("~~", "~~")),
}
_ON_ONE_LINE = {"td", "th", *(f"h{level}" for level in range(1, 7))}


class ConversionError(Exception):
    pass


def from_pdf(content: bytes) -> Iterator[str]:
    """Each page has a heading, with its number and the section that it is in."""
    import pypdfium2

    try:
        pdf = pypdfium2.PdfDocument(content)
    except pypdfium2.PdfiumError as error:
        locked = re.search("password|security", str(error), re.I)
        raise ConversionError(
            "is encrypted; save it with no password" if locked else "is damaged"
        ) from None
    starts: dict[int, list[tuple[int, str]]] = {}
    for mark in pdf.get_toc():
        if (place := mark.get_dest()) and (index := place.get_index()) is not None:
            starts.setdefault(index, []).append((mark.level, " ".join(mark.get_title().split())))
    section, characters = "", 0
    for index, page in enumerate(pdf):
        text = page.get_textpage().get_text_range()
        page.close()
        characters += len(text.strip())
        level, title = min(starts.get(index, [(5, section)]), key=lambda mark: mark[0])
        section = starts[index][-1][1] if index in starts else section
        # These two stand for the hyphen of a word that is split at the end of a line.
        text = re.sub("[\x02\ufffe]", "", text.replace("\r\n", "\n"))
        text = re.sub(r"(?m)^(?=#|```|~~~|---|===)", " " * 4, text)
        heading = f"{title}, page {index + 1}" if title else f"Page {index + 1}"
        yield f"{'#' * min(level + 1, 6)} {heading}\n\n{text}\n\n"
    if characters < _FEWEST_CHARACTERS_A_PAGE * len(pdf):
        raise ConversionError("has no text, as a scan has none; run OCR on it first")


def from_html(content: bytes) -> Iterator[str]:
    from selectolax.lexbor import LexborHTMLParser

    page = LexborHTMLParser(content, encoding=True)
    for unwanted in reversed(page.css(_NOT_CONTENT)):
        unwanted.decompose()
    root = page.css_first("main, [role=main]") or page.body
    todo: list[tuple[Any, bool]] = [(root, False)] if root else []
    gap = "\n\n"  # what is owed before the next text
    while todo:
        node, one_line = todo.pop()
        if isinstance(node, str) or node.tag == "-text":
            text = node if isinstance(node, str) else re.sub(r"\s+", " ", node.text_content or "")
            if one_line:
                text = text.replace("\n", " ")
            words = text.strip()
            gap = max(gap, text[: len(text) - len(text.lstrip())], key=_width)
            if words:
                yield gap[:2] + words if "\n" in gap else gap[:1] + words
                gap = text[len(text.rstrip()) :]
        elif node.tag == "pre":
            for line_break in node.css("br"):
                line_break.replace_with("\n")
            todo.append((f"\n\n```\n{node.text().strip(chr(10))}\n```\n\n", False))
        elif node.is_element_node:
            before, after = _AROUND.get(node.tag, ("", ""))
            inside = one_line or node.tag in _ON_ONE_LINE
            children = [(child, inside) for child in node.iter(include_text=True)]
            todo += [(after, one_line), *reversed(children), (before, one_line)]


def _width(gap: str) -> tuple[int, int]:
    return gap.count("\n"), len(gap)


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
    sys.stdout.buffer.write(re.sub(r"(?m)^-\n\n", "- ", "".join(parts)).encode(errors="replace"))
    return 0


if __name__ == "__main__":
    sys.exit(main())
