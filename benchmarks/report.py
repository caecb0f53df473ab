"""Tables that are printed row by row, so that a run that is cut short loses nothing."""

import json
import statistics
import textwrap
from collections.abc import Sequence
from pathlib import Path

import attrs

from benchmarks.ceilings import Ceilings
from benchmarks.measure import Cell

_LABEL_WIDTH = 29
_PEER_WIDTH = 16


@attrs.frozen
class Row:
    """One workload's cells by contender, and the least time that the device needs for it."""

    suite: str
    name: str
    dtype: str
    flops: float
    nbytes: float
    floor_seconds: float
    bound: str
    cells: dict[str, Cell]

    @property
    def share_of_floor(self) -> float | None:
        ours = self.cells["ours"].seconds
        return self.floor_seconds / ours if ours else None

    def ratio(self, peer: str) -> float | None:
        """How many times faster we are than `peer`."""
        ours, theirs = self.cells["ours"].seconds, self.cells[peer].seconds if peer in self.cells else None
        return theirs / ours if ours and theirs else None


def say(line: str = "") -> None:
    print(line.rstrip(), flush=True)


def _figure(value: float) -> str:
    return f"{value:.0f}" if value >= 100 else f"{value:.1f}"


def _time(cell: Cell) -> str:
    return _figure(cell.seconds * 1e6) if cell.seconds else cell.outcome


def _ratio(ratio: float | None) -> str:
    return f"{ratio:.{2 if ratio < 10 else 0}f}x" if ratio else ""


def _rate(row: Row, seconds: float) -> str:
    if row.bound != "math":
        return f"{_figure(row.nbytes / seconds / 1e9)} GB/s"
    rate = row.flops / seconds
    return f"{_figure(rate / 1e12)} TOP/s" if rate >= 1e12 else f"{_figure(rate / 1e9)} GOP/s"


def _line(label: str, ours: Sequence[str], peers: Sequence[str]) -> None:
    time, kernels, rate, floor, error = ours
    cells = "".join(f"{cell:>{_PEER_WIDTH}}" for cell in peers)
    say(f"{label:<{_LABEL_WIDTH}}{time:>8}{kernels:>3}{rate:>12}{floor:>12}{error:>6}{cells}")


class Report:
    """Prints rows as they come, and keeps a JSON file of them up to date."""

    def __init__(self, device: str, ceilings: Ceilings, path: Path | None) -> None:
        self.rows: list[Row] = []
        self._path = path
        self._head = {"device": device, "ceilings": attrs.asdict(ceilings)}
        self._peers: Sequence[str] = ()
        rates = ", ".join(f"{dtype} {rate / 1e12:.3g} ({by})" for dtype, (rate, by) in ceilings.rates.items())
        copy, launch = _figure(ceilings.bytes_per_second / 1e9), _figure(ceilings.launch_seconds * 1e6)
        say(f"Ceilings: copy {copy} GB/s; launch {launch} us; TOP/s: {rates}")
        say("Times are microseconds a call; k is kernels; a ratio above 1 means that we are faster.")

    def begin(self, suite: str, peers: Sequence[str]) -> None:
        self._peers = peers
        say()
        _line(suite.upper(), ["ours", "k", "rate", "of floor", "error"], peers)

    def add(self, row: Row) -> None:
        self.rows.append(row)
        ours = row.cells["ours"]
        figures = [_time(ours), str(ours.kernels or ""), "", "", ""]
        if ours.seconds:
            figures[2:] = (
                _rate(row, ours.seconds),
                f"{row.share_of_floor:.0%} {row.bound:<6}",
                f"{ours.error:.0e}",
            )
        peers = [
            f"{_time(row.cells[p])}{_ratio(row.ratio(p)):>7}" if p in row.cells else "" for p in self._peers
        ]
        _line(f"{row.name} {row.dtype}", figures, peers)
        for name, cell in row.cells.items():
            if cell.outcome in {"wrong", "failed"}:
                say(f"  ! {name}: {textwrap.shorten(cell.message, 240)}")
        if ours.seconds and "bare" in row.cells and (bare := row.cells["bare"].seconds):
            say(f"  {(ours.seconds - bare) / (ours.kernels or 1) * 1e6:+.2f} us a kernel over the bare loop")
        if self._path:
            self._path.write_text(
                json.dumps({**self._head, "rows": [attrs.asdict(r) for r in self.rows]}, indent=1)
            )

    def summarize(self, suite: str) -> None:
        """The geometric mean and the worst case of each column, for each type with several right results."""
        timed = [row for row in self.rows if row.suite == suite and row.share_of_floor]
        for dtype in dict.fromkeys(row.dtype for row in timed):
            rows = [row for row in timed if row.dtype == dtype]
            if len(rows) < 2:
                continue
            shares = [row.share_of_floor or 0 for row in rows]
            ratios = [[ratio for row in rows if (ratio := row.ratio(peer))] for peer in self._peers]
            mean_time = _figure(
                statistics.geometric_mean(row.cells["ours"].seconds or 0 for row in rows) * 1e6
            )
            for label, time, fold in (("geomean", mean_time, statistics.geometric_mean), ("worst", "", min)):
                peers = [_ratio(fold(column)) if column else "" for column in ratios]
                _line(
                    f"= {label} of {len(rows)} {dtype}",
                    [time, "", "", f"{fold(shares):.0%}{'':7}", ""],
                    peers,
                )
