"""Many rows in a few figures, each with its worst case."""

import statistics
from collections.abc import Iterable, Iterator, Sequence

import attrs

from benchmarks.contenders import CONTENDERS
from benchmarks.results import Row

_OPENCL_PEERS = ("clblast", "tinygrad", "beam")


def figure(value: float) -> str:
    return f"{value:.0f}" if value >= 100 else f"{value:.1f}"


def times(ratio: float | None) -> str:
    return f"{ratio:.{2 if ratio < 10 else 0}f}x" if ratio else ""


@attrs.frozen
class Spread:
    """Of some positive figures."""

    geomean: float
    least: float
    most: float
    count: int

    @classmethod
    def of(cls, values: Iterable[float | None]) -> "Spread | None":
        known = [value for value in values if value]
        return cls(statistics.geometric_mean(known), min(known), max(known), len(known)) if known else None


@attrs.frozen
class Summary:
    """The `count` rows of one suite and group. `seconds.count` of them were right, and only those count."""

    suite: str
    group: str
    count: int
    seconds: Spread | None
    share_of_floor: Spread | None
    ratios: dict[str, Spread]


def summaries(rows: Iterable[Row]) -> Iterator[Summary]:
    groups: dict[tuple[str, str], list[Row]] = {}
    for row in rows:
        groups.setdefault((row.suite, row.group or row.dtype), []).append(row)
    for key, members in groups.items():
        ratios = {
            peer: Spread.of(row.ratio(peer) for row in members) for peer in CONTENDERS if peer != "ours"
        }
        yield Summary(
            *key,
            len(members),
            Spread.of(row.cells["ours"].seconds for row in members),
            Spread.of(row.share_of_floor for row in members),
            {peer: spread for peer, spread in ratios.items() if spread},
        )


def against_opencl_peers(rows: Iterable[Row]) -> tuple[str, list[str]]:
    """A sentence on the better of CLBlast and tinygrad, if they ran, and a line for each laggard."""
    ratios, lagging = [], []
    for row in rows:
        rivals = [
            (cell.seconds, name) for name, cell in row.cells.items() if name in _OPENCL_PEERS and cell.seconds
        ]
        if not rivals:
            continue
        best = min(rivals)[1]
        ratio, share = row.ratio(best) or 0, row.share_of_floor or 0
        ratios.append(ratio)
        if ratio < (1 if share >= 0.8 else 2):
            found = f"{times(ratio)} {best}, {share:.0%} of the floor" if ratio else row.cells["ours"].outcome
            lagging.append(f"{row.suite}, {row.name} {row.dtype}: {found}")
    if not (spread := Spread.of(ratios)):
        return "", lagging
    return (
        f"Against the better of CLBlast and tinygrad: {times(spread.geomean)} geomean, {times(spread.least)} "
        f"at worst. {len(ratios) - len(lagging)} of {len(ratios)} workloads are twice as fast, "
        "or at 80% of the floor and no slower."
    ), lagging


def markdown(device: str, rows: Sequence[Row]) -> str:
    """One table for a device. Peers share a column, since each suite has its own."""
    lines = [
        f"**{device}**",
        "",
        "| Suite | Workloads | Ours, µs | Of the floor (worst) | Times as fast as (worst) |",
    ]
    lines.append("|---|--:|--:|--:|---|")
    for summary in summaries(rows):
        seconds, share = summary.seconds, summary.share_of_floor
        right = seconds.count if seconds else 0
        peers = [
            f"{peer} {times(spread.geomean)}"
            + f" ({times(spread.least)})" * (spread.count > 1)
            + f" on {spread.count}" * (spread.count < right)
            for peer, spread in summary.ratios.items()
        ]
        cells = [
            f"{summary.suite}, {summary.group}",
            f"{right} of " * (right < summary.count) + str(summary.count),
            figure(seconds.geomean * 1e6) if seconds else "",
            f"{share.geomean:.0%}" + f" ({share.least:.0%})" * (share.count > 1) if share else "",
            ", ".join(peers),
        ]
        lines.append(f"| {' | '.join(cells)} |")
    verdict, lagging = against_opencl_peers(rows)
    return "\n".join([*lines, "", verdict, "", *(f"- {line}" for line in lagging)]).rstrip()
