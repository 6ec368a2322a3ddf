"""The files that a query names, by a path as in a stack trace or by a module as in an import."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from patchmesh_indexer.lexical.corpus import Corpus
from patchmesh_indexer.lexical.query import ParsedQuery
from patchmesh_indexer.lexical.terms import Floats

_MAX_COMPARISONS = 50_000


class Mentions(NamedTuple):
    as_file: Floats  # for each file; a mention that fits several is shared among them
    as_module: Floats
    lines: dict[int, list[int]]


def find_mentions(corpus: Corpus, query: ParsedQuery) -> Mentions:
    as_file, as_module = np.zeros((2, len(corpus.paths)))
    lines, room = defaultdict(list), _MAX_COMPARISONS
    for chain, line in query.chains:
        for at, part in enumerate(chain):
            files = corpus.by_last_name.get(part, ())
            if not files or (room := room - len(files)) < 0:
                continue
            fits = [_fit(corpus, file, chain, at) for file in files]
            depth, is_file = best = max(fits)
            meant = [file for file, fit in zip(files, fits, strict=True) if fit == best]
            if is_file:
                as_file[meant] = np.maximum(as_file[meant], 1 / len(meant))
                for file in meant if line else ():
                    lines[file].append(line)
            elif depth > 1:  # a package's front file only passes names on
                meant = [file for file in meant if f"/{part}." in corpus.paths[file]]
                as_module[meant] = np.maximum(as_module[meant], 1 / max(1, len(meant)))
    # The longer a stack trace, the less each frame says.
    return Mentions(as_file / np.sqrt(max(1, as_file.sum())), as_module, lines)


def _fit(corpus: Corpus, file: int, chain: tuple[str, ...], at: int) -> tuple[int, bool]:
    """How many names of the file's module end at `chain[at]`, and whether its file name follows."""
    module, depth = corpus.facts[file].module.split("/"), 1
    while depth <= at and depth < len(module) and module[-1 - depth] == chain[at - depth]:
        depth += 1
    path, rest = f"/{corpus.paths[file]}", ".".join(chain[at + 1 :])
    return depth, bool(rest) and path.endswith((f"/{chain[at]}.{rest}", f"/{chain[at]}/{rest}"))
