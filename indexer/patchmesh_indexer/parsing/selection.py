"""Decides which files are indexed, and keeps secrets out of the index and the results."""

import json
import re

from patchmesh_indexer.parsing.languages import BY_EXTENSION
from patchmesh_workspace.ecosystems.catalog import generated_names
from patchmesh_workspace.git.commit_filter import PRIVATE_KEY

NEVER = generated_names().never
MAX_BYTES = 4_000_000
_MAX_BYTES_OF = {"prose": 1_000_000, "text": 1_000_000, "data": 200_000}
_MINIFIED_LINE = 300  # bytes, on average

_PROSE = {"md", "mdx", "markdown", "rst", "txt", "adoc"}
# Code in a language that has no grammar here.
_TEXT = frozenset(
    """astro bash bat clj cmake css dart elm erb erl ex exs f f90 graphql groovy gradle hs html j2
    jinja jl kt kts less lua m mk ml mm nim pl pm proto ps1 pxd pxi pyx r scala scss sh sol sql
    svelte swift tf vb vue zig zsh dockerfile makefile""".split()  # noqa: SIM905
)
_LEFT_OUT = re.compile(
    r"""(?x) \.git | \.hg | \.svn | bower_components | site-packages
    | .*[.-]min\.(js|mjs|css) | .*\.(js|css|[cm]js|ts)\.map | .*\.(lock|lockb|snap|svg|po|pot|log)
    | (package-lock|npm-shrinkwrap|packages\.lock)\.json | pnpm-lock\.yaml | go\.sum | PKG-INFO
    | .*\.dist-info | .*_pb2(_grpc)?\.pyi? | .*\.pb\.(go|cc|h) | .*\.(g|[Dd]esigner)\.cs
    | .*\.(png|jpe?g|gif|ico|webp|pdf|eps|woff2?|[ot]tf|eot|mo|zip|gz|xz|jar|so|o|a|dll|exe|class)
    | \.(npmrc|envrc|htpasswd|pgpass|git-credentials|dockercfg|ssh|aws|gnupg) | .+\.env
    | .*\.(pem|ppk|keystore|tfstate|tfvars) | .*\.tfstate\.backup
    | credentials | \.?(credentials|secrets?)\.(json|ya?ml|toml|ini|txt|properties)"""
)
_GENERATED = re.compile(
    rb"""(?imx) ^[ \t]* (?:\#|//|/?\*|<!--|--|;|\"\"\") \W{0,80}
    (?: @generated | <?auto-?generated\b(?:>|\ (?:by|from|file|code)) | generated\ by\ cython
      | .{0,120} \bgenerated\b .{0,200} (?:\n[ \t]*[\#/*;-].{0,100})?
        \b(?:do\ not|don't)\ (?:edit|modify)
      | .{0,40} \bdo\ not\ (?:edit|modify)\b .{0,200} (?:\n[ \t]*[\#/*;-].{0,100})? generated\b
      | this\ (?:file|code)\ (?:is|was|has\ been)\ (?:auto-?|automatically\ )generated )"""
)
_ESCAPED_KEY = re.compile(rb"PRIVATE KEY[A-Z ]*-----(?:\\[rn]|\s)+[A-Za-z0-9+/]{40}")
_TOKEN = re.compile(
    r"\b(?:(?:AKIA|ASIA)[0-9A-Z]{16}|(?:gh[pousr]_|github_pat_|glpat-|xox[abprs]-|[sr]k_live_|AIza"
    r"|sk-(?=[\w-]{0,60}\d)|npm_(?=[A-Za-z0-9]{36})|pypi-AgE)[\w-]{20,})"
)


def is_left_out(name: str) -> bool:
    """Return whether a file or folder with this name is excluded from the index."""
    return bool(NEVER.fullmatch(name) or _LEFT_OUT.fullmatch(name))


def kind_of(name: str) -> str:
    """Return the file's language, or `prose`, `text` or `data`. This decides how it is split."""
    extension = name.rpartition(".")[2].lower()
    if extension in _PROSE or extension == "readme":
        return "prose"
    return BY_EXTENSION.get(extension) or ("text" if extension in _TEXT else "data")


def searchable(content: bytes, kind: str) -> bytes:
    """Return the content as UTF-8 with LF line endings, or nothing if it must not be indexed.

    That is a file that is too large, binary, generated or minified, or that holds a private key.
    """
    if len(content) > _MAX_BYTES_OF.get(kind, MAX_BYTES):
        return b""
    encoding = json.detect_encoding(content)
    try:
        text = content.decode(encoding).encode()
    except UnicodeError:
        if encoding not in ("utf-8", "utf-8-sig"):
            return b""
        # Invalid bytes in otherwise valid UTF-8 are corruption. A file that has no valid non-ASCII
        # UTF-8 at all is assumed to be Windows-1252.
        legacy = content.decode(errors="ignore").isascii()
        text = content.decode("cp1252" if legacy else encoding, "replace").encode()
    # As in git and grep, a lone carriage return ends a line only in a file without newlines.
    text = text.replace(b"\r\n", b"\n") if b"\n" in text else text.replace(b"\r", b"\n")
    if b"\0" in text[:8000] or re.search(rb"[\x01-\x08\x0e-\x1a].{0,20}[\x01-\x08]", text[:200]):
        return b""
    if b"PRIVATE KEY" in text and (PRIVATE_KEY.search(text) or _ESCAPED_KEY.search(text)):
        return b""
    if b"generated" in text[:1500].lower() and _GENERATED.search(text[:1500]):
        return b""
    is_minified = len(text) > max(1000, _MINIFIED_LINE * (text.count(b"\n") + 1))
    return b"" if is_minified and kind != "prose" else text


def without_tokens(text: str) -> str:
    """Replace well-known forms of API token, so that the rest of the text can still be shown."""
    return _TOKEN.sub("[secret]", text)
