"""Measures the gate on real repositories.

    python -m benchmarks.gate replay FOLDER LIST.json --results FILE [--jobs N]
    python -m benchmarks.gate timing FOLDER LIST.json [--runs N]
    python -m benchmarks.gate repositories CASES --results FILE [--played DIR] [--jobs N]

FOLDER holds clones. LIST.json is an array of `replay.Project` or of `timing.Suite`. CASES is
described in `repositories`.
"""

import argparse
import tempfile
from pathlib import Path

import uvloop

from benchmarks.gate import replay, repositories, timing
from benchmarks.gate.results import VARIANTS


def _absolute(text: str) -> Path:
    return Path(text).resolve()


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    commands = parser.add_subparsers(required=True)
    replaying = commands.add_parser("replay", help=replay.__doc__)
    timed = commands.add_parser("timing", help=timing.__doc__)
    fresh = commands.add_parser("repositories", help=repositories.__doc__.splitlines()[0])
    for command, module in ((replaying, replay), (timed, timing), (fresh, repositories)):
        command.set_defaults(main=module.main)
        command.add_argument("folder", type=_absolute)
        command.add_argument("--project", nargs="+", help="only these projects, or halves")
        command.add_argument("--home", type=_absolute, help="keeps installs and caches for reruns")
    for command in (replaying, timed):
        command.add_argument("list", type=_absolute)
    for command in (replaying, fresh):
        command.add_argument("--results", type=_absolute, required=True, help="a JSONL file")
        command.add_argument("--jobs", type=int, default=1, help="projects at once")
        command.add_argument("--again", action="store_true", help="repeat runs that have a result")
        command.add_argument("--summary", action="store_true", help="print the tables, run nothing")
    fresh.add_argument("--played", type=_absolute, help="a folder for the environment role's turns")
    replaying.add_argument("--variant", nargs="+", choices=VARIANTS)
    replaying.add_argument("--commit", nargs="+", help="only commits with these prefixes")
    replaying.add_argument("--first", type=int, help="only this many commits of each project")
    timed.add_argument("--runs", type=int, default=1)
    timed.add_argument("--case", nargs="+", choices=timing.CASES)
    return parser


if __name__ == "__main__":
    given = _parser().parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        given.home = given.home or Path(scratch)
        uvloop.run(given.main(given))
