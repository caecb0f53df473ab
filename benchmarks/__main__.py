"""Checks each workload against float64, then times dynamic-fusion and its peers on the default device.

PYOPENCL_CTX picks another device. The exit status is 1 unless all of our results are right.
"""

import argparse
import re
import sys
from collections.abc import Callable, Collection
from pathlib import Path

from benchmarks.contenders import PEERS
from benchmarks.isolation import WorkerError, Workers
from benchmarks.run import Run
from benchmarks.suites import SUITES


def _names(known: Collection[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        names = [] if text == "none" else text.split(",")
        if unknown := [name for name in names if name not in known]:
            raise argparse.ArgumentTypeError(f"{unknown[0]!r} is not one of {', '.join(known)}")
        return names

    return parse


def _pattern(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except re.error as error:
        raise argparse.ArgumentTypeError(f"{text!r} is not a regular expression: {error}") from None


def main() -> int | str:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("suites", nargs="*", type=_names(SUITES), metavar="SUITE", help=f"{', '.join(SUITES)} (default: all)")
    add("--peers", type=_names(PEERS), default=list(PEERS), help=f"none, or some of {','.join(PEERS)}")
    add("--match", type=_pattern, default="", metavar="TEXT", help="a regular expression for 'name dtype'")
    add("--json", type=Path, metavar="FILE", help="also write every figure and error message here")
    add(
        "--limit",
        type=float,
        default=60,
        metavar="SECONDS",
        help="give up on one cell after this (default: 60)",
    )
    options = parser.parse_args()
    suites = [name for names in options.suites for name in names] or list(SUITES)
    try:
        with Workers(1, options.limit) as worker:
            run = Run(worker, suites, options.peers, options.match)
            run.warm_up(2 * options.limit)
            rows = run.tables(options.json)
    except (WorkerError, OSError) as error:
        return str(error)
    if not rows:
        return f"no workload matches {options.match.pattern!r}"
    return int(any(row.cells["ours"].outcome != "ok" for row in rows))


if __name__ == "__main__":
    sys.exit(main())
