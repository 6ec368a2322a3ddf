"""How well and how fast code search finds what real fixes changed.

    python benchmarks/search.py CASES.jsonl [--releases DIR] [--speed-on django-3.1 | FOLDER]

A case is a line of JSON with `package`, `version`, `dist` (`sdist` or `wheel`), `query`, `files`
and `symbols` (`path::Class.method`). Releases are fetched with pip, which runs an sdist's setup.py.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import starmap
from pathlib import Path
from resource import RUSAGE_CHILDREN, getrusage
from statistics import mean, median
from typing import Any, NamedTuple

from platformdirs import user_cache_path

from patchmesh.cli.output import table
from patchmesh_indexer.index import Hit, Index, View
from patchmesh_indexer.parsing.languages import LANGUAGES
from patchmesh_indexer.parsing.selection import kind_of
from patchmesh_indexer.parsing.syntax import parse
from patchmesh_indexer.sources import Folder

Case = dict[str, Any]
Releases = dict[Path, list[Case]]
Outcomes = list[bool | None]  # None where a case has nothing to find

HITS = 50
FILE_RANKS, SYMBOL_RANKS = (1, 3, 5, 10), (1, 5, 10)
RANKS = [f"file@{k}" for k in FILE_RANKS] + [f"definition@{k}" for k in SYMBOL_RANKS]
PLATFORMS = [f"--platform=manylinux{year}_x86_64" for year in (1, 2010, 2014)]


def fetch(case: Case, releases: Path) -> Path:
    name, version = case["package"], case["version"]
    if (folder := releases / f"{name}-{version}").exists():
        return folder
    print(f"Fetching {folder.name}", file=sys.stderr)
    wheel = ["--only-binary=:all:", *PLATFORMS]
    ways = [[*wheel, f"--python-version=3.{minor}"] for minor in (9, 7, 6, 11)]
    releases.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=releases) as scratch:
        download = [sys.executable, "-m", "pip", "download", "-q", "--no-deps", "-d", scratch]
        for way in ways if case["dist"] == "wheel" else [[f"--no-binary={name}"]]:
            pip = subprocess.run([*download, *way, f"{name}=={version}"], capture_output=True)
            if pip.returncode == 0:
                break
        else:
            sys.exit(f"pip could not fetch {folder.name}:\n{pip.stderr.decode()}")
        archive, unpacked = next(Path(scratch).iterdir()), Path(scratch, "unpacked")
        shutil.unpack_archive(archive, unpacked, "zip" if archive.suffix == ".whl" else None)
        (unpacked if case["dist"] == "wheel" else next(unpacked.iterdir())).rename(folder)
    return folder


def parser_of(doc: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=(doc or "").partition("\n")[0])
    parser.add_argument("cases", type=Path)
    parser.add_argument("--releases", type=Path, default=user_cache_path("patchmesh") / "releases")
    parser.add_argument("--on", nargs="+", metavar="NAME", help="only these packages or releases")
    return parser


def releases_of(args: argparse.Namespace) -> Releases:
    releases = defaultdict(list)
    for case in map(json.loads, filter(bytes.strip, args.cases.read_bytes().splitlines())):
        if not args.on or {case["package"], f"{case['package']}-{case['version']}"} & set(args.on):
            releases[fetch(case, args.releases)].append(case)
    return dict(sorted(releases.items())) or sys.exit("There is no such case.")


def views_of(releases: Releases) -> Iterator[tuple[View, list[Case]]]:
    """The index is kept beside the releases."""
    index = Index(next(iter(releases)).with_name("index"))
    return ((index.view(Folder(folder)), cases) for folder, cases in releases.items())


def found(gold: list[str], results: Iterable[str], ranks: Iterable[int]) -> Outcomes:
    distinct = list(dict.fromkeys(results))
    return [set(gold) <= set(distinct[:rank]) if gold else None for rank in ranks]


def judge(case: Case, hits: list[Hit]) -> Outcomes:
    return [
        *found(case["files"], (hit.path for hit in hits), FILE_RANKS),
        *found(case["symbols"], (f"{hit.path}::{hit.symbol}" for hit in hits), SYMBOL_RANKS),
    ]


def show(rows: dict[str, list[Outcomes]]) -> None:
    shares = ([name, str(len(r)), *map(share, zip(*r, strict=True))] for name, r in rows.items())
    print(*table([["", "cases", *RANKS], *shares]), sep="\n")


def quality(releases: Releases) -> None:
    projects, totals = defaultdict(list), defaultdict(list)
    for view, cases in views_of(releases):
        for case in cases:
            outcomes = judge(case, view.search(case["query"], HITS))
            projects[case["package"]].append(outcomes)
            totals["all"].append(outcomes)
            if len(case["files"]) == 1:
                totals["one file changed"].append(outcomes)
            title = case["query"].partition("\n")[0]
            totals["title only"].append(judge(case, view.search(title, HITS)))
    show(projects | totals)


def share(outcomes: Iterable[bool | None]) -> str:
    counted = [outcome for outcome in outcomes if outcome is not None]
    return f"{mean(counted):.1%}" if counted else "-"


class Time(NamedTuple):
    wall: float
    cpu: float  # with that of child processes


def clocks() -> Time:
    return Time(time.perf_counter(), time.process_time() + sum(getrusage(RUSAGE_CHILDREN)[:2]))


def timed(work: Callable[..., object], *args: object) -> Time:
    before = clocks()
    work(*args)
    after = clocks()
    return Time(after.wall - before.wall, after.cpu - before.cpu)


def typical(times: Iterable[Time], how: Callable[[Sequence[float]], float] = median) -> Time:
    return Time(*map(how, zip(*times, strict=True)))


def multiply(original: Path, folder: Path, copies: int) -> None:
    """Entries are keyed by content, so no file is the same in two copies."""
    for number in range(copies):
        copy = shutil.copytree(original, folder / str(number) if copies > 1 else folder, True)
        for path in copy.rglob("*") if number else ():
            if path.is_file() and not path.is_symlink():
                with path.open("ab") as file:
                    file.write(b"\n" * number)


def speed(original: Path, queries: list[str], scratch: Path, copies: int, runs: int) -> None:
    multiply(original, folder := scratch / "project", copies)
    time.sleep(3)  # files newer than this are read again at each look

    def command(home: int, *args: str) -> None:
        argv = (Path(sys.executable).with_name("patchmesh"), *args, "--repo", folder)
        env = {**os.environ, "PATCHMESH_HOME": str(scratch / str(home))}
        subprocess.run(argv, env=env, input=queries[0].encode(), check=True, capture_output=True)

    cold = typical(timed(command, home, "index") for home in range(runs))
    memory = getrusage(RUSAGE_CHILDREN).ru_maxrss / 1000
    size = sum(path.stat().st_size for path in (scratch / "0/index").iterdir()) / 1e6
    warm = typical(timed(command, 0, "search", "-") for _ in range(2 * runs + 1))
    index = Index(scratch / "0/index")
    view = index.view(Folder(folder))
    kinds = {folder / path: kind_of(path) for path in view.files}
    code = {path: (path.read_bytes(), kind) for path, kind in kinds.items() if kind in LANGUAGES}
    bare = typical(timed(deque, starmap(parse, code.values()), 0) for _ in range(runs))
    asked = [timed(view.search, query) for query in queries * runs]
    changed = []
    for path in sorted(code, key=lambda path: len(code[path][0]))[-max(20, len(code) // 10) :][:20]:
        path.write_bytes(code[path][0] + b"\n" * copies)
        changed.append(timed(index.view, Folder(folder)))
    lines = sum(content.count(b"\n") for content, _ in code.values())
    print(f"\n{original.name} x {copies}: {len(view.files):,} files, {lines:,} lines of code")
    print(f"The index takes {size:.0f} MB, and the largest process {memory:.0f} MB.")
    times = {
        "Bare parse, one core": bare,
        "`patchmesh index`, cold": cold,
        "Query, median": typical(asked),
        "Query, 95th percentile": typical(asked, lambda some: sorted(some)[len(some) * 19 // 20]),
        "One changed file": typical(changed),
        "`patchmesh search`": warm,
    }
    rows = ([name, *(f"{part * 1000:,.0f} ms" for part in both)] for name, both in times.items())
    print(*table([["", "wall", "CPU"], *rows]), sep="\n")
    print(f"A cold index takes {cold.wall / bare.wall:.1f} times as long as the parse.")


def main() -> None:
    parser = parser_of(__doc__)
    parser.add_argument("--speed-on", default="django-3.1", help="a release, or a folder's path")
    parser.add_argument("--copies", type=int, default=1, help="of it, side by side")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--only", choices=("quality", "speed"))
    args = parser.parse_args()
    releases = releases_of(args)
    if args.only != "speed":
        quality(releases)
    if args.only != "quality":
        places = (args.releases / args.speed_on, Path(args.speed_on))
        if not (folder := next(filter(Path.is_dir, places), None)):
            sys.exit(f"{args.speed_on} is no release or folder; name one with --speed-on.")
        cases = releases.get(folder) or [case for some in releases.values() for case in some]
        queries = [case["query"] for case in cases]
        with tempfile.TemporaryDirectory() as scratch:
            speed(folder, queries, Path(scratch), args.copies, args.runs)


if __name__ == "__main__":
    main()
