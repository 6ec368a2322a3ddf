"""Reads a project's notes for agents: CLAUDE.md and AGENTS.md, and the files that they import."""

import posixpath
import re

from patchmesh_domain.errors import UsageError
from patchmesh_domain.text import read_text
from patchmesh_workspace.git.mirror import Mirror

MAX_MEMORY_BYTES = 200_000
_FILES = ("CLAUDE.md", ".claude/CLAUDE.md", "AGENTS.md")
_MAX_HOPS = 4
_MAX_IMPORTS = 200
_CODE = re.compile(r"^ {0,3}(```|~~~).*?(^ {0,3}\1|\Z)|`[^`\n]*`", re.M | re.S)
_IMPORT = re.compile(r"(?<![^\s(])@([^\s)]*[^\s).,;:!?])")


async def read_project_notes(mirror: Mirror, commit: str) -> str:
    """Return a commit's notes as one text, following `@path` imports depth first."""
    tree = await mirror.tree(commit)
    todo = [(path, 0) for name in _FILES for path in tree.named(name)][::-1]
    seen: set[str] = set()
    notes: dict[str, str] = {}  # by text, since one file is often a link to the other
    size = 0
    while todo and len(seen) < _MAX_IMPORTS:
        path, hops = todo.pop()
        if path in seen:
            continue
        seen.add(path)
        if not (content := await mirror.read(commit, path)):
            continue
        if (size := size + len(content)) > MAX_MEMORY_BYTES:
            raise UsageError(
                f"with {path}, CLAUDE.md, AGENTS.md and their imports are over "
                f"{MAX_MEMORY_BYTES // 1000} KB; every request would pay for them"
            )
        text = read_text(content, path, strict=False).strip()
        notes.setdefault(text, path)
        if hops < _MAX_HOPS:
            folder = posixpath.dirname(path)
            imports = _IMPORT.findall(_CODE.sub("", text))
            targets = [posixpath.normpath(posixpath.join(folder, name)) for name in imports]
            todo += [(target, hops + 1) for target in reversed(targets) if target in tree]
    return "\n\n".join(f"From {path}:\n{text}" for text, path in notes.items())
