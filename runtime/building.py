"""From results to a built workload, planning again where the device gives less than it said."""

import functools
from collections.abc import Callable

import attrs

from dynamic_fusion.codegen.plan import Kernel, plan
from dynamic_fusion.fusion.components import MemoryType
from dynamic_fusion.fusion.description import DeviceDescription
from dynamic_fusion.fusion.errors import DeviceError
from dynamic_fusion.fusion.graph import Results
from dynamic_fusion.runtime import tuner
from dynamic_fusion.runtime.engine import Engine, driver_errors
from dynamic_fusion.runtime.launches import Workload
from dynamic_fusion.runtime.records import Records, default_path
from dynamic_fusion.runtime.scratch import Slots
from dynamic_fusion.runtime.trials import failing_atoms

type Progress = Callable[[str, int, int], None]
"""Is told the stage, "tuning" or "building", and how many of how many kernels are through it."""


def build(
    engine: Engine,
    results: Results,
    *,
    fuse: bool,
    tuning_seconds: float,
    size_generic: bool,
    progress: Progress,
) -> tuple[Workload, DeviceDescription]:
    device = engine.description
    records = Records(device, default_path())
    while True:
        recorded = functools.partial(records.find, device=device)
        kernels = plan(results, device, fuse=fuse, size_generic=size_generic, choose=recorded)
        _check_memory(kernels, device)
        with driver_errors(needed_bytes(kernels)):
            if failing := failing_atoms(engine, kernels):
                device = _without(device, failing)
            elif tuning_seconds:
                _tune(engine, kernels, device, records, tuning_seconds, progress)
                tuning_seconds = 0
            else:
                workload = Workload(
                    engine, kernels, size_generic=size_generic, on_build=lambda *n: progress("building", *n)
                )
                if (narrower := workload.narrowed(device)) is None:
                    return workload, device
                device = narrower


def needed_bytes(kernels: list[Kernel]) -> int:
    buffers = {
        buffer
        for kernel in kernels
        for buffer in kernel.buffers
        if buffer.memory_type is not MemoryType.AUXILIARY
    }
    return sum(buffer.nbytes for buffer in buffers) + sum(Slots.of(kernels).sizes)


def _check_memory(kernels: list[Kernel], device: DeviceDescription) -> None:
    for kernel in kernels:
        if (largest := max(buffer.nbytes for buffer in kernel.buffers)) > device.max_allocation_bytes:
            raise DeviceError(
                f"{', '.join(kernel.operators)} needs a buffer of {largest:,} bytes, "
                f"and {device.name} allocates at most {device.max_allocation_bytes:,} at once"
            )
    if (total := needed_bytes(kernels)) > device.memory_bytes:
        raise DeviceError(f"the sketch needs {total:,} bytes, and {device.name} has {device.memory_bytes:,}")


def _without(device: DeviceDescription, atoms: set[str]) -> DeviceDescription:
    if atoms <= device.refused_atoms:
        raise DeviceError(
            f"{', '.join(sorted(atoms))} gives wrong answers on {device.name}; use MatMulKernel.AUTO"
        )
    return attrs.evolve(device, refused_atoms=device.refused_atoms | atoms)


def _tune(
    engine: Engine,
    kernels: list[Kernel],
    device: DeviceDescription,
    records: Records,
    seconds: float,
    progress: Progress,
) -> None:
    untuned = {kernel.body: kernel for kernel in kernels if records.find(kernel.body, device) is None}
    for done, kernel in enumerate(untuned.values()):
        progress("tuning", done, len(untuned))
        if best := tuner.tune(engine, kernel, device, seconds):
            records.add(kernel.body, best.schedule, best.seconds)
    progress("tuning", len(untuned), len(untuned))
