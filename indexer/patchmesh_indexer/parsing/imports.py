"""Extracts the imports of a source file, with one regular expression for all languages.

An import is stored as the names that could end the imported file's path: `shop/cart` for
`from shop.cart import Cart`, `import "../shop/cart"`, `use shop::cart` or `#include <shop/cart.h>`.
"""

import re
from collections.abc import Iterator
from itertools import pairwise

from patchmesh_indexer.parsing.languages import LANGUAGES

_STATEMENT = re.compile(
    rb"""(?x) \n[ \t]* (?:
      from[ ]([\w.]+)[ ]import[ ](\([^()]{0,2000}|.*)
    | (?:import|export|\}|const|let|var) [^\n'"]{0,300}? \b(?:from[ ]|require\()['"]([^\n'"]+)
    | (?:import(?:[ ]static)?|(?:pub[ ])?use|using|require(?:_relative|_once)?|\#[ ]?include)
      [ ]['"<]?([\w./\\:@-]+) (?:\{([^{}]{0,2000}))? )"""
)
_NAME = re.compile(r"[\w-]+")
_NOT_A_MODULE = re.compile(r"(\.([cm]?[jt]sx?|h|hh|hpp|php|rb)|/index)+$|^(crate|super|self)::")


def imported(text: bytes, kind: str) -> Iterator[str]:
    """Yield the possible path endings of each module that the file imports."""
    for match in _STATEMENT.finditer(b"\n" + text) if kind in LANGUAGES else ():
        module = (match[1] or match[3] or match[4]).decode(errors="ignore")
        parts = _NAME.findall(_NOT_A_MODULE.sub("", module))
        members = _NAME.findall((match[2] or match[5] or b"").decode(errors="ignore"))
        yield from parts[:1] or members  # a bare name, which may be relative to the importing file
        yield from map("/".join, list(pairwise(parts))[-2:])
        yield from (f"{last}/{member}" for last in parts[-1:] for member in members)
