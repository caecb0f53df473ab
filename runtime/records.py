"""Tuning records: a JSON file of the schedules that were measured fastest, by device and workload."""

from __future__ import annotations

import collections
import enum
import json
import os
from pathlib import Path
from typing import Any

import attrs
import platformdirs

from dynamic_fusion.codegen import heuristics
from dynamic_fusion.codegen.geometry import is_contiguous
from dynamic_fusion.codegen.schedule import Schedule
from dynamic_fusion.fusion.body import Body
from dynamic_fusion.fusion.components import MatMulKernel
from dynamic_fusion.fusion.description import DeviceDescription
from dynamic_fusion.fusion.errors import FusionError
from dynamic_fusion.fusion.expr import subexpressions
from dynamic_fusion.runtime.cache import write_atomically

FORMAT_VERSION = 1


class TuningFileError(FusionError):
    """The tuning file cannot be read or written."""


def default_path() -> Path:
    return Path(
        os.environ.get("DYNAMIC_FUSION_TUNING_FILE")
        or platformdirs.user_data_path("dynamic-fusion") / "tuning.json"
    )


def workload_key(body: Body) -> str:
    """What decides a body's best schedule, in words that do not depend on how its source is written."""
    words = ["x".join(map(str, body.space)) or "1"]
    for product in filter(None, [body.scores.product if body.scores else None, body.product]):
        words.append(f"depth {product.depth}")
        # What won among the few schedules that Settings allow must not be taken for the best of all.
        if (hints := product.hints).is_explicit or hints.kernel is not MatMulKernel.AUTO:
            words.append(
                f"{hints.kernel.value} {hints.m0}x{hints.n0}x{hints.k0}" + " image" * hints.rhs_as_image
            )
        for operand in (product.lhs, product.rhs):
            loads = [part for part in subexpressions(operand) if part.op == "load"]
            size = sum(load.detail.size for load in loads)
            words.append(
                f"{operand.dtype}[{size}] {'along' if is_contiguous(operand, product.k) else 'across'}"
            )
    if body.reductions:
        words.append(f"reduces {list(body.reduced_axes)}")
    words += [f"{'writes' if a.is_written else 'reads'} {a.dtype}[{a.size}]" for a in dict(body.accesses)]
    counts = collections.Counter(part.op for part in body.expressions if part.arguments)
    return "; ".join([*words, *(f"{op} {count}" for op, count in sorted(counts.items()))])


def as_data(schedule: Schedule) -> dict[str, Any]:
    """Fields at their default are left out, so that records stay valid when a schedule gains a field."""
    fields = attrs.asdict(schedule, filter=lambda field, value: value != field.default).items()
    return {"kind": type(schedule).__name__} | {
        k: v.value if isinstance(v, enum.Enum) else v for k, v in fields
    }


class Records:
    """One device's records. A record is used only if it is among the body's valid schedules."""

    def __init__(self, device: DeviceDescription, path: Path) -> None:
        self._path = Path(os.path.realpath(path))
        self._name = device.name + f" as {device.target.name}" * device.is_mali
        self._mine: dict[str, Any] = self._read()["devices"].get(self._name, {})

    def find(self, body: Body, device: DeviceDescription) -> Schedule | None:
        record = self._mine.get(workload_key(body)) if self._mine else None
        if record is None:
            return None
        return next(
            (c for c in heuristics.candidates(body, device) if as_data(c) == record["schedule"]), None
        )

    def add(self, body: Body, schedule: Schedule, seconds: float) -> None:
        """Saved at once, beside whatever other processes have saved meanwhile."""
        import filelock  # slow to import, and only tuning needs it

        key, record = workload_key(body), {"schedule": as_data(schedule), "seconds": seconds}
        self._mine[key] = record
        try:
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with filelock.FileLock(f"{self._path}.lock"):
                contents = self._read()
                contents["devices"].setdefault(self._name, {})[key] = record
                write_atomically(self._path, json.dumps(contents, indent=1).encode())
        except OSError as error:
            raise TuningFileError(f"the tuning file {self._path} cannot be written: {error}") from error

    def _read(self) -> dict[str, Any]:
        # Also where its folder is out of reach: that must not stop a user who never tuned.
        if not os.path.exists(self._path):  # noqa: PTH110
            return {"version": FORMAT_VERSION, "devices": {}}
        advice = "repair it, or move it away to start afresh"
        try:
            contents: dict[str, Any] = json.loads(self._path.read_bytes())
            version = contents["version"]
            if version != FORMAT_VERSION:
                raise TuningFileError(
                    f"the tuning file {self._path} has format {version!r}, "
                    f"and this release reads {FORMAT_VERSION}; upgrade"
                )
            if not all(
                isinstance(r["schedule"], dict)
                for mine in contents["devices"].values()
                for r in mine.values()
            ):
                raise TuningFileError(
                    f"the tuning file {self._path} holds a record without a schedule; {advice}"
                )
        except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            raise TuningFileError(
                f"the tuning file {self._path} cannot be read ({error!r}); {advice}"
            ) from error
        return contents
