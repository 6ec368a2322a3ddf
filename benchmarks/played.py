"""A model whose replies are written by a person or another program, through a folder of files.

    python -m benchmarks.played DIR next             print the oldest unanswered request
    python -m benchmarks.played DIR reply N <REPLY   answer request N, and print the next one

Request N is `N.request.txt`. It is open while `N.open` exists, and `N.reply.json` answers it with a
list of tool calls, such as `[{"name": "Bash", "input": {"command": "ls"}}]`. A malformed reply is
deleted, and `N.error.txt` says what is wrong with it.
"""

import argparse
import asyncio
import itertools
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, Self

import msgspec
from msgspec import Meta, Struct

from patchmesh_models.scripted import Call, Request

_POLL_SECONDS = 0.1
_ENDED = "ended"
_EXAMPLE = '[{"name": "Bash", "input": {"command": "ls"}}]'


class _ToolCall(Struct, forbid_unknown_fields=True):
    name: str
    input: dict[str, Any]


class PlayedModel:
    """Writes requests to a folder, and waits for the replies. Use it with `with`."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def __enter__(self) -> Self:
        self._folder.mkdir(parents=True, exist_ok=True)
        for stale in [*self._folder.glob("*.open"), self._folder / _ENDED]:
            stale.unlink(missing_ok=True)
        earlier = _numbers(self._folder, "request.txt")
        self._numbers = itertools.count(max(earlier, default=0) + 1)
        return self

    def __exit__(self, *_: object) -> None:
        (self._folder / _ENDED).touch()

    async def answer(self, request: Request, subject: str = "") -> list[Call]:
        """A script for `ScriptedModel`. `subject` tells the player what the task belongs to."""
        number = next(self._numbers)
        path = self._folder / str(number)
        reply, marker = path.with_suffix(".reply.json"), path.with_suffix(".open")
        title = f"REQUEST {number}: {subject or request.task}, {request.step}, turn {request.turn}"
        _write(path.with_suffix(".request.txt"), "\n\n".join([title, *_sections(request)]) + "\n")
        marker.touch()
        try:
            while True:
                if reply.exists() and (content := reply.read_bytes()):
                    try:
                        return _parse(content, request.tools)
                    except ValueError as error:
                        reply.unlink()
                        text = f"The reply was not accepted: {error}. An example: {_EXAMPLE}\n"
                        _write(path.with_suffix(".error.txt"), text)
                await asyncio.sleep(_POLL_SECONDS)
        finally:
            marker.unlink()


def _sections(request: Request) -> Iterator[str]:
    """Yield the whole prompt on the first turn, and later only what follows the last reply."""
    new = list(itertools.takewhile(lambda block: block.role != "model", request.blocks[::-1]))
    for block in reversed(new):
        if block.kind == "tool":
            heading = f"TOOL {block.id}"
        elif block.kind == "result":
            heading = "TOOL ERROR" if block.is_error else "TOOL RESULT"
        else:
            heading = block.role.upper()
        yield f"===== {heading} =====\n{block.text}"


def _parse(content: bytes, tools: Sequence[str]) -> list[Call]:
    try:
        calls = msgspec.json.decode(content, type=Annotated[list[_ToolCall], Meta(min_length=1)])
    except msgspec.DecodeError as error:
        raise ValueError(str(error)) from None
    if unknown := [call.name for call in calls if call.name not in tools]:
        raise ValueError(f"there is no tool {unknown[0]!r}, only {', '.join(tools)}")
    return [Call(call.name, **call.input) for call in calls]


def _write(path: Path, text: str) -> None:
    """Write a file in one step, so that its reader never sees a part of it."""
    draft = path.with_suffix(".draft")
    draft.write_text(text, encoding="utf-8", errors="replace")
    draft.replace(path)


def _numbers(folder: Path, suffix: str) -> list[int]:
    names = (path.name.partition(".")[0] for path in folder.glob(f"*.{suffix}"))
    return [int(name) for name in names if name.isdecimal()]


def next_request(folder: Path, seconds: float) -> str:
    """Return the oldest open request, or a sentence that says why there is none."""
    deadline = time.monotonic() + seconds
    while not (numbers := _numbers(folder, "open")):
        if (folder / _ENDED).exists():
            return "The run has ended. There are no more requests."
        if time.monotonic() > deadline:
            return "No request has arrived yet. Run `next` again."
        time.sleep(_POLL_SECONDS)
    return (folder / f"{min(numbers)}.request.txt").read_text(encoding="utf-8")


def send_reply(folder: Path, number: int, text: str, seconds: float) -> None:
    """Answer a request, and exit with an error unless the reply is accepted."""
    marker, error = folder / f"{number}.open", folder / f"{number}.error.txt"
    if not marker.exists():
        raise SystemExit(f"Request {number} is not open. Run `next` to see the one that is.")
    error.unlink(missing_ok=True)
    _write(folder / f"{number}.reply.json", f"{text}\n")
    deadline = time.monotonic() + seconds
    while marker.exists():
        if error.exists():
            raise SystemExit(error.read_text(encoding="utf-8").strip())
        if time.monotonic() > deadline:
            raise SystemExit("Nothing has read the reply. The run may have been killed.")
        time.sleep(_POLL_SECONDS)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--wait", type=float, default=540, help="seconds to wait at most")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("next")
    commands.add_parser("reply").add_argument("number", type=int)
    given = parser.parse_args()
    if given.command == "reply":
        send_reply(given.folder, given.number, sys.stdin.read(), given.wait)
    print(next_request(given.folder, given.wait))
