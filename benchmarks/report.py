"""Tables that are printed row by row, so that a run that is cut short loses nothing."""

import json
import textwrap
import time
from collections.abc import Sequence
from pathlib import Path

import attrs

from benchmarks.ceilings import Ceilings
from benchmarks.results import Cell, Row
from benchmarks.summary import against_opencl_peers, figure, summaries, times

_LABEL_WIDTH = 34
_PEER_WIDTH = 16


def say(line: str = "") -> None:
    print(line.rstrip(), flush=True)


def _time(cell: Cell) -> str:
    return figure(cell.seconds * 1e6) if cell.seconds else cell.outcome


def _rate(row: Row, seconds: float) -> str:
    if row.bound != "math":
        return f"{figure(row.nbytes / seconds / 1e9)} GB/s"
    rate = row.flops / seconds
    return f"{figure(rate / 1e12)} TOP/s" if rate >= 1e12 else f"{figure(rate / 1e9)} GOP/s"


def _line(label: str, ours: Sequence[str], peers: Sequence[str]) -> None:
    micros, kernels, rate, floor, error = ours
    cells = "".join(f"{cell:>{_PEER_WIDTH}}" for cell in peers)
    say(f"{label:<{_LABEL_WIDTH}}{micros:>8}{kernels:>4}{rate:>12}{floor:>12}{error:>6}{cells}")


class Report:
    """Prints rows as they come, and keeps a JSON file of them up to date."""

    def __init__(self, device: str, seed: int, ceilings: Ceilings, path: Path | None) -> None:
        self.rows: list[Row] = []
        self._path = path
        self._saved: list[dict[str, object]] = []
        self._contents = {
            "device": device,
            "seed": seed,
            "ceilings": attrs.asdict(ceilings),
            "rows": self._saved,
        }
        self._began = time.monotonic()
        self._peers: Sequence[str] = ()
        rates = ", ".join(f"{dtype} {rate / 1e12:.3g} ({by})" for dtype, (rate, by) in ceilings.rates.items())
        copy, launch = figure(ceilings.bytes_per_second / 1e9), figure(ceilings.launch_seconds * 1e6)
        say(f"Ceilings: copy {copy} GB/s; launch {launch} us; TOP/s: {rates}")
        say("Times are microseconds a call; k is kernels; a ratio above 1 means that we are faster.")

    def begin(self, suite: str, peers: Sequence[str]) -> None:
        self._peers, self._began = peers, time.monotonic()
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
            f"{_time(row.cells[p])}{times(row.ratio(p)):>7}" if p in row.cells else "" for p in self._peers
        ]
        _line(f"{row.name} {row.dtype}", figures, peers)
        for name, cell in row.cells.items():
            if cell.outcome in {"wrong", "failed"}:
                say(f"  ! {name}: {textwrap.shorten(cell.message, 240)}")
        if ours.seconds and "bare" in row.cells and (bare := row.cells["bare"].seconds):
            say(f"  {(ours.seconds - bare) / (ours.kernels or 1) * 1e6:+.2f} us a kernel over the bare loop")
        if self._path:
            self._saved.append(attrs.asdict(row))
            self._path.write_text(json.dumps(self._contents))

    def summarize(self, suite: str) -> None:
        """The geometric mean and the worst case of each column, for each group of several right results."""
        for summary in summaries(row for row in self.rows if row.suite == suite):
            seconds, share = summary.seconds, summary.share_of_floor
            if not (seconds and share and seconds.count > 1):
                continue
            ratios = [summary.ratios.get(peer) for peer in self._peers]
            _line(
                f"= geomean of {seconds.count} {summary.group}",
                [figure(seconds.geomean * 1e6), "", "", f"{share.geomean:.0%}{'':7}", ""],
                [times(ratio.geomean) if ratio else "" for ratio in ratios],
            )
            _line(
                "= worst",
                ["", "", "", f"{share.least:.0%}{'':7}", ""],
                [times(ratio.least) if ratio else "" for ratio in ratios],
            )
        say(f"({time.monotonic() - self._began:.0f} s)")

    def conclude(self) -> None:
        verdict, lagging = against_opencl_peers(self.rows)
        say("\n  ".join([f"\n{verdict}", *lagging]))
