"""Printing. Whatever a person or a model wrote stays text."""

import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress

import msgspec

from patchmesh_domain.errors import PatchmeshError, UsageError
from patchmesh_domain.redaction import redact
from patchmesh_domain.spend.amounts import Tokens
from patchmesh_domain.text import printable


def say(*lines: str) -> None:
    """On standard output: the command's result."""
    sys.stdout.buffer.write(printable("".join(f"{line}\n" for line in lines)).encode())
    sys.stdout.buffer.flush()


def note(line: str) -> None:
    """On standard error: progress and advice. A closed terminal is no reason to fail."""
    with suppress(OSError):
        print(printable(line), file=sys.stderr, flush=True)


def say_json(value: object) -> None:
    sys.stdout.buffer.write(msgspec.json.format(msgspec.json.encode(value)) + b"\n")
    sys.stdout.buffer.flush()


def fail(error: Exception, as_json: bool) -> int:
    expected = isinstance(error, PatchmeshError | OSError)
    text = str(error) if expected else f"{error!r}; set PATCHMESH_DEBUG=1 to see where"
    message = " ".join(printable(redact(text)).split("\n"))
    note(f"patchmesh: {message}")
    if as_json:
        say_json({"error": message})
    return 2 if isinstance(error, UsageError) else 1


def table(rows: Iterable[Sequence[str]], indent: str = "") -> list[str]:
    cells = [[" ".join(cell.split()) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [indent + "  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


def money(usd: float | None) -> str:
    return "unknown" if usd is None else f"${usd:.2f}" if usd >= 1 or not usd else f"${usd:.4f}"


def spending(usd: float | None, tokens: Tokens) -> str:
    return f"{tokens.total:,} tokens, {'cost unknown' if usd is None else money(usd)}"


def duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.1f} s"
    minutes = int(seconds // 60)
    return f"{minutes} min {seconds % 60:.0f} s" if minutes < 60 else f"{minutes / 60:.1f} h"
