"""Whether fusing an embedding model's hits with the lexical ones finds more of what fixes changed.

    python benchmarks/embeddings.py CASES.jsonl --on sphinx xarray [--model local:NAME]

The cases are those of search.py. Vectors are kept in --home, so a second run embeds nothing.
"""

import asyncio
import os
import sys
from collections import defaultdict
from pathlib import Path
from statistics import mean

from platformdirs import user_cache_path
from search import RANKS, Case, Outcomes, Releases, judge, parser_of, releases_of, share, views_of

from patchmesh.cli.output import table
from patchmesh_domain.settings.code_search import SearchSettings
from patchmesh_domain.settings.schema import OperatorSettings
from patchmesh_domain.spend.amounts import NANO, Amount, BudgetReservation
from patchmesh_indexer.index import Hit
from patchmesh_indexer.vectors.billing import Payer, from_reservation
from patchmesh_indexer.vectors.semantic_search import DEPTH, SearchTarget, SemanticSearch, fuse

MODEL = "local:Xenova/all-MiniLM-L6-v2/onnx/model_quantized.onnx"
WEIGHTS = (0.1, 0.3, 1.0)
BUDGET = Amount(5 * NANO, 50_000_000)


def judged(case: Case, hits: list[Hit]) -> tuple[float, Outcomes]:
    """The reciprocal rank of the first changed file, and the outcomes that search.py counts."""
    paths = list(dict.fromkeys(hit.path for hit in hits))
    first = next((1 / at for at, path in enumerate(paths, 1) if path in case["files"]), 0)
    return first, judge(case, hits)


async def report(done: int, total: int) -> None:
    print(f"Embedding: {done:,} of {total:,}", end="\r", file=sys.stderr)


async def measure(releases: Releases, model: str, home: Path) -> None:
    operator = OperatorSettings(search=SearchSettings(model))
    payer = Payer(os.environ, from_reservation(BudgetReservation(BUDGET)))
    rows = defaultdict(list)
    async with SemanticSearch(home, os.cpu_count() or 1) as finder:
        for view, cases in views_of(releases):
            # A project's releases count as commits of one repository.
            repo = f"https://example.com/{cases[0]['package']}"
            subject = SearchTarget(view, repo, operator, payer)
            if (embedded := await finder.embed(subject, report)).left:
                sys.exit(embedded.why)
            for case in cases:
                title = case["query"].partition("\n")[0]
                for kind, text in (("report", case["query"]), ("title", title)):
                    words = view.search(text, DEPTH)
                    meaning = await finder.nearest(subject, text, DEPTH)
                    rows[kind, "words"].append(judged(case, words))
                    for weight in WEIGHTS:
                        fused = fuse(words, meaning, weight)
                        rows[kind, f"fused, {weight}"].append(judged(case, fused))
                    rows[kind, "vectors"].append(judged(case, meaning))
    lines = [["query", "ranking", "cases", "MRR", *RANKS]]
    for name, row in rows.items():
        firsts, outcomes = zip(*row, strict=True)
        shares = map(share, zip(*outcomes, strict=True))
        lines.append([*name, str(len(row)), f"{mean(firsts):.3f}", *shares])
    print(*table(lines), sep="\n")


def main() -> None:
    parser = parser_of(__doc__)
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--home", type=Path, default=user_cache_path("patchmesh") / "embeddings")
    args = parser.parse_args()
    asyncio.run(measure(releases_of(args), args.model, args.home))


if __name__ == "__main__":
    main()
