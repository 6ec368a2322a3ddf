"""The Read, Write and Edit tools."""

import asyncio
from collections.abc import Callable

from patchmesh_agents.tools.text_file import EncodingError, TextFile, numbered
from patchmesh_agents.tools.tool import Tool, ToolContext, ToolError, ToolOutput
from patchmesh_workspace.git.attributes import why_not_filtered

_DEFAULT_LINES = 2000


class Read(Tool, frozen=True):
    """Read a text file, with line numbers. offset is the first line; limit is how many."""

    file_path: str
    offset: int | None = None
    limit: int | None = None

    async def run(self, context: ToolContext) -> ToolOutput:
        files = context.checkout.files
        declared = (await context.attributes(files.resolve(self.file_path))).encoding
        lines = await asyncio.to_thread(
            lambda: TextFile.decode(files.read(self.file_path), declared).lines()
        )
        first = max(1, self.offset or 1)
        if first > len(lines):
            return ToolOutput(f"[the file has {len(lines)} lines]")
        limit = self.limit if self.limit and self.limit > 0 else _DEFAULT_LINES
        max_chars = context.max_output_chars - 100  # leaves space for the note at the end
        text = numbered(lines[first - 1 : first - 1 + min(limit, context.max_output_chars)], first)
        if len(text) > max_chars:
            text = text[:max_chars].rpartition("\n")[0] or text[:max_chars]
        last = first + text.count("\n")
        more = f"\n[{len(lines)} lines in all; go on with offset {last + 1}]"
        return ToolOutput(text + more if last < len(lines) else text)


class Write(Tool, frozen=True):
    """Create a file, or replace all of one."""

    file_path: str
    content: str

    async def run(self, context: ToolContext) -> ToolOutput:
        def content(declared: str) -> bytes:
            try:
                old = TextFile.decode(context.checkout.files.read(self.file_path), declared)
            except FileNotFoundError:
                old = TextFile.decode(b"", declared)
            except ToolError as error:
                raise EncodingError(f"{error}; to replace it with text, delete it first") from None
            return old.rewritten(self.content).encode()

        return await _save(context, self.file_path, content, "Wrote")


class Edit(Tool, frozen=True):
    """Replace exact text in a file. old_string must occur once, unless replace_all is true."""

    file_path: str
    old_string: str
    new_string: str
    replace_all: bool = False

    async def run(self, context: ToolContext) -> ToolOutput:
        if not self.old_string:
            raise ToolError("old_string is empty; to create a file, use Write")
        if self.old_string == self.new_string:
            raise ToolError("old_string and new_string are the same")

        def content(declared: str) -> bytes:
            old = TextFile.decode(context.checkout.files.read(self.file_path), declared)
            return old.edited(self.old_string, self.new_string, self.replace_all).encode()

        return await _save(context, self.file_path, content, "Edited")


async def _save(
    context: ToolContext, given_path: str, make_content: Callable[[str], bytes], verb: str
) -> ToolOutput:
    """Write a file if the role and the git attributes allow it.

    `make_content` is given the file's `working-tree-encoding`, or "" if it has none.
    """
    checkout = context.checkout
    path, scope = checkout.files.resolve(given_path), context.scope
    if scope and not scope.writes(path):
        raise ToolError(f"your role may not write {path}. It writes only: {scope.what_it_writes()}")
    attributes = await context.attributes(path)
    try:
        if attributes.filter:
            raise EncodingError(why_not_filtered(attributes.filter))
        content = await asyncio.to_thread(make_content, attributes.encoding)
    except EncodingError as error:
        context.note_refused(path, str(error))
        raise
    if checkout.changes.why_left_out(path):
        # An earlier call in this turn may have moved a tracked file here, which is committed.
        await context.scan_changes()
    checkout.files.write(path, content)
    if reason := checkout.changes.note_written(path, content):
        return ToolOutput(f"{verb} {given_path}. It will not be committed: {reason}.")
    return ToolOutput(f"{verb} {given_path}.")
