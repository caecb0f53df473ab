"""What the worker processes do: everything that touches a device or a peer."""

import contextlib
import sys
from collections.abc import Sequence

import attrs
import numpy as np
import pyopencl as cl
import pyopencl.array as cl_array

from benchmarks.case import Case
from benchmarks.contenders import CONTENDERS, UnsupportedError
from benchmarks.model_case import ModelCase
from benchmarks.opencl import shared_queue
from benchmarks.results import Cell
from benchmarks.timing import Batch, seconds_in_turns, seconds_per_call
from benchmarks.workload import AnyWorkload, ModelWorkload

_cases: dict[str, Case | ModelCase] = {}


def _case(workload: AnyWorkload, on_gpu: bool) -> Case | ModelCase:
    """Contenders take turns on one workload, so its data is kept until the next."""
    if workload.label not in _cases:
        _cases.clear()
        _cases[workload.label] = (
            ModelCase(workload, on_gpu=on_gpu)
            if isinstance(workload, ModelWorkload)
            else Case(workload, on_gpu=on_gpu)
        )
    return _cases[workload.label]


def describe_device() -> tuple[str, bool]:
    """The device's name and driver, and whether it is a GPU."""
    device = shared_queue().device
    name = f"{device.name.strip()} ({device.platform.name}, driver {device.driver_version})"
    return name, not device.type & cl.device_type.CPU


def load(contender: str) -> None:
    CONTENDERS[contender].load()


def cublas_rates() -> dict[str, tuple[float, str]]:
    from benchmarks.contenders.pytorch import product_rates

    return product_rates()


def build(workload: AnyWorkload, contender: str, on_gpu: bool) -> None:
    """Prepare a contender only to fill its cache. Some build at their first call."""
    with contextlib.suppress(UnsupportedError):
        CONTENDERS[contender].load(workload, ahead=True)(_case(workload, on_gpu)).batch(1)


def work(workload: AnyWorkload, on_gpu: bool) -> tuple[float, float]:
    return _case(workload, on_gpu).work()


def cells(workload: AnyWorkload, contenders: Sequence[str], on_gpu: bool) -> dict[str, Cell]:
    """Checks each contender, and times those that are right, in turns if there are several."""
    case = _case(workload, on_gpu)
    found: dict[str, Cell] = {}
    batches: dict[str, Batch] = {}
    for name in contenders:
        try:
            prepared = CONTENDERS[name].load(workload)(case)
        except UnsupportedError as reason:
            found[name] = Cell("n/a", message=str(reason))
            continue
        prepared.batch(1)
        error, right = case.check(prepared.results())
        if right:
            found[name] = Cell("ok", None, error, prepared.kernels, device_bytes=prepared.device_bytes)
            batches[name] = prepared.batch
        else:
            found[name] = Cell(
                "wrong", None, error, prepared.kernels, f"error {error:.2g} against the reference"
            )
    if len(batches) > 1:
        times = seconds_in_turns(list(batches.values()), on_gpu=on_gpu)
    else:
        times = [seconds_per_call(batch, on_gpu=on_gpu) for batch in batches.values()]
    return found | {
        name: attrs.evolve(found[name], seconds=t) for name, t in zip(batches, times, strict=True)
    }


def check_devices() -> None:
    """Raises after a kernel has faulted, which spoils its driver for the rest of the process."""
    cl_array.to_device(shared_queue(), np.zeros(1, np.float32)).get()
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        torch.cuda.synchronize()
