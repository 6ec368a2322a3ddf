"""The programming languages that are only checked at the level of files."""

from pathlib import PurePosixPath

from patchmesh_workspace.source.language import CORRUPTED
from patchmesh_workspace.source.syntax import BOM, start_of_code

# A program that fails, by extension. Where it is well formed, a style linter accepts it.
_FAILING = {
    "sh bash zsh ksh fish bats csh ps1 psm1": "exit 1",
    "bat cmd": "exit /b 1",
    "rb rake": f"raise '{CORRUPTED}'",
    "php phtml": f"<?php\n\nthrow new \\Error('{CORRUPTED}');",
    "pl pm": f"die '{CORRUPTED}';",
    "lua luau jl": f'error("{CORRUPTED}")',
    "r": f'stop("{CORRUPTED}")',
    "tcl": f'error "{CORRUPTED}"',
    "vue svelte": f"<script>\n)]}} {CORRUPTED}\n</script>",
    "astro": f"---\n)]}} {CORRUPTED}\n---",
    "m mm cu cuh": f"#error {CORRUPTED}\n)]}}",
    "kt kts cs fs fsx vb swift scala sc groovy clj cljs cljc dart ex exs erl hrl hs lhs ml mli elm "
    "purs re res gleam pyx pxd pxi zig nim cr d v sv vhd vhdl odin hx sol move cairo f f77 f90 f95 "
    "f03 f08 for adb ads pas cob cbl lisp el scm rkt raku coffee awk vim gd vala mojo asm s wat "
    "cppm ixx ino lean": f")]}} {CORRUPTED}",
}
_BY_SUFFIX = {f".{name}": code for names, code in _FAILING.items() for name in names.split()}
_BUILD_FILES = (".gradle.kts",)


def is_source(path: str) -> bool:
    name = path.lower()
    return PurePosixPath(name).suffix in _BY_SUFFIX and not name.endswith(_BUILD_FILES)


def corrupt(path: str, content: bytes) -> bytes:
    code = _BY_SUFFIX.get(PurePosixPath(path).suffix.lower(), f")]}} {CORRUPTED}")
    return content[: start_of_code(content)].removeprefix(BOM) + code.encode() + b"\n"
