"""Checks each workload against float64, then times dynamic-fusion and its peers on the default device.

PYOPENCL_CTX picks another device. The exit status is 1 unless all of our results are right.
"""

import argparse
import random
import re
import sys
from collections.abc import Callable, Collection
from pathlib import Path

from benchmarks.contenders import PEERS
from benchmarks.isolation import Worker, WorkerError, no_tuning_records
from benchmarks.run import Run
from benchmarks.suites import suites


def _names(known: Collection[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        names = [] if text == "none" else text.split(",")
        if unknown := [name for name in names if name not in known]:
            raise argparse.ArgumentTypeError(f"{unknown[0]!r} is not one of {', '.join(known)}")
        return names

    return parse


def _selection(text: str) -> dict[str, list[str] | None]:
    """`SUITES` or `SUITES:PEERS`."""
    names, colon, peers = text.partition(":")
    return dict.fromkeys(_names(suites())(names), _names(PEERS)(peers) if colon else None)


def _pattern(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except re.error as error:
        raise argparse.ArgumentTypeError(f"{text!r} is not a regular expression: {error}") from None


def main() -> int | str:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add(
        "suites",
        nargs="*",
        type=_selection,
        metavar="SUITE[:PEERS]",
        help=f"{', '.join(suites())} (default: all); acl,square:clblast,eager names their own peers",
    )
    add(
        "--peers",
        type=_names(PEERS),
        default=[name for name, peer in PEERS.items() if not peer.searches],
        help=f"none, or some of {','.join(PEERS)} (default: all but beam)",
    )
    add("--seed", type=int, default=random.randrange(10**6), help="of the fresh shapes (default: a new one)")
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
    peers = {
        suite: options.peers if own is None else own
        for selection in options.suites or [dict.fromkeys(suites())]
        for suite, own in selection.items()
    }
    try:
        with no_tuning_records(), Worker(options.limit) as worker:
            run = Run(worker, peers, options.match, options.seed)
            run.warm_up(2 * options.limit)
            rows = run.tables(options.json)
    except (WorkerError, OSError) as error:
        return str(error)
    if not rows:
        return f"no workload matches {options.match.pattern!r}"
    return int(any(row.cells["ours"].outcome != "ok" for row in rows))


if __name__ == "__main__":
    sys.exit(main())
