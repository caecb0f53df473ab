"""What the worker processes do: everything that touches a device or a peer."""

import sys

import attrs
import numpy as np
import pyopencl as cl
import pyopencl.array as cl_array

from benchmarks.case import Case
from benchmarks.contenders import CONTENDERS, UnsupportedError
from benchmarks.model_case import ModelCase
from benchmarks.opencl import shared_queue
from benchmarks.timing import seconds_per_call
from benchmarks.workload import AnyWorkload, ModelWorkload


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
    """Prepare a contender only to fill its cache."""
    CONTENDERS[contender].load(workload)(_case(workload, on_gpu))


def work(workload: AnyWorkload, on_gpu: bool) -> tuple[float, float]:
    return _case(workload, on_gpu).work()


def cell(workload: AnyWorkload, contender: str, on_gpu: bool) -> Cell:
    case = _case(workload, on_gpu)
    try:
        prepared = CONTENDERS[contender].load(workload)(case)
    except UnsupportedError as reason:
        return Cell("n/a", message=str(reason))
    prepared.batch(1)
    error, right = case.check(prepared.results())
    if not right:
        return Cell("wrong", None, error, prepared.kernels, f"error {error:.2g} against the reference")
    return Cell("ok", seconds_per_call(prepared.batch, on_gpu=on_gpu), error, prepared.kernels)


def check_devices() -> None:
    """Raises after a kernel has faulted, which spoils its driver for the rest of the process."""
    cl_array.to_device(shared_queue(), np.zeros(1, np.float32)).get()
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        torch.cuda.synchronize()
