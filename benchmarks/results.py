"""What a run finds, as it is kept in JSON."""

import json
from collections.abc import Iterable
from pathlib import Path

import attrs


@attrs.frozen
class Cell:
    """One contender on one workload. Only a right result has `seconds`."""

    outcome: str
    """ok, wrong, failed, or n/a where the contender does not offer the work."""
    seconds: float | None = None
    error: float | None = None
    kernels: int | None = None
    message: str = ""
    traceback: str = ""
    device_bytes: int | None = None
    """Of ours: inputs, results, constants, and the peak of the memory between and within kernels."""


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
    group: str = ""
    """What it is summarized under within its suite, if not its type."""

    @property
    def share_of_floor(self) -> float | None:
        ours = self.cells["ours"].seconds
        return self.floor_seconds / ours if ours else None

    def ratio(self, peer: str) -> float | None:
        """How many times faster we are than `peer`."""
        ours, theirs = self.cells["ours"].seconds, self.cells[peer].seconds if peer in self.cells else None
        return theirs / ours if ours and theirs else None


def load(paths: Iterable[Path]) -> dict[str, list[Row]]:
    """The rows by device. Where a workload was run again, the later file's cells replace the earlier's."""
    devices: dict[str, dict[tuple[str, str, str], Row]] = {}
    for path in paths:
        contents = json.loads(path.read_bytes())
        rows = devices.setdefault(contents["device"], {})
        for fields in contents["rows"]:
            key = fields["suite"], fields["name"], fields["dtype"]
            cells = {name: Cell(**cell) for name, cell in fields.pop("cells").items()}
            rows[key] = Row(**fields, cells=(rows[key].cells if key in rows else {}) | cells)
    return {device: list(rows.values()) for device, rows in devices.items()}
