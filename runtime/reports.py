"""What `explain` and `profile` return: data that prints as a table."""

from __future__ import annotations

import collections
import io
from collections.abc import Iterable, Sequence

import attrs
from rich import box
from rich.console import Console
from rich.filesize import decimal
from rich.table import Table
from rich.text import Text

from dynamic_fusion.codegen.plan import Kernel


class _Report:
    def __rich__(self) -> Table:
        raise NotImplementedError

    def __str__(self) -> str:
        text = io.StringIO()
        Console(file=text, width=150, force_jupyter=False, color_system=None).print(self.__rich__())
        return "\n".join(line.rstrip() for line in text.getvalue().splitlines())

    __repr__ = __str__

    def __contains__(self, text: str) -> bool:
        return text in str(self)


def _table(columns: Sequence[str], rows: Iterable[Sequence[object]], notes: Sequence[str]) -> Table:
    table = Table(
        *columns, box=box.SIMPLE_HEAD, caption=Text("\n".join(notes)), caption_justify="left", show_edge=False
    )
    for row in rows:
        table.add_row(*(Text(_printable(str(cell))) for cell in row))
    return table


def _printable(text: str) -> str:
    """Users name their own operators, and a control character would act on the terminal."""
    return text if text.isprintable() else repr(text)


def _operators(kernel: Kernel) -> str:
    counts = collections.Counter(kernel.operators)
    return ", ".join(name if count == 1 else f"{name} x{count}" for name, count in counts.items())


@attrs.frozen(repr=False)
class Explanation(_Report):
    """The plan of a runtime. `auxiliary_bytes` is the peak of the memory between its kernels."""

    device: str
    kernels: Sequence[Kernel]
    auxiliary_bytes: int
    refused_atoms: Sequence[str]

    def __rich__(self) -> Table:
        rows = (
            (number, _operators(kernel), kernel.schedule, decimal(kernel.bytes_saved), kernel.reason)
            for number, kernel in enumerate(self.kernels)
        )
        peak = decimal(self.auxiliary_bytes)
        notes = [f"{len(self.kernels)} kernel(s) on {self.device}; peak auxiliary memory {peak}"]
        notes += [
            f"{atom} failed its trial on this device and driver, and is not used"
            for atom in self.refused_atoms
        ]
        return _table(["#", "operators", "schedule", "bytes saved", "why a new kernel"], rows, notes)


@attrs.frozen
class KernelTime:
    """One kernel's time on the device."""

    kernel: Kernel
    seconds: float

    @property
    def bytes_per_second(self) -> float:
        return self.kernel.bytes_moved / self.seconds

    @property
    def flops_per_second(self) -> float:
        return self.kernel.flops / self.seconds


@attrs.frozen(repr=False)
class Profile(_Report):
    """Device time for each kernel of a run."""

    times: Sequence[KernelTime]

    @property
    def seconds(self) -> float:
        return sum(time.seconds for time in self.times)

    def __rich__(self) -> Table:
        rows = (
            (
                n,
                _operators(t.kernel),
                t.kernel.schedule,
                f"{t.seconds * 1e6:.1f}",
                f"{t.bytes_per_second / 1e9:.1f}",
                f"{t.flops_per_second / 1e9:.1f}",
            )
            for n, t in enumerate(self.times)
        )
        notes = [f"{self.seconds * 1e6:.1f} us in {len(self.times)} kernel(s)"]
        return _table(["#", "operators", "schedule", "us", "GB/s", "GFLOP/s"], rows, notes)
