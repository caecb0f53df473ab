"""The runtime that users hold."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Literal, Protocol, cast, overload

import numpy as np
import pyopencl as cl
import pyopencl.array as cl_array

from dynamic_fusion.codegen.plan import Kernel
from dynamic_fusion.fusion.components import Buffer
from dynamic_fusion.fusion.devices import ensure_not_forked
from dynamic_fusion.fusion.drawing import Drawing
from dynamic_fusion.fusion.errors import BindingError, require
from dynamic_fusion.fusion.sketch import GpuWorkloadSketch
from dynamic_fusion.runtime import building, tuner
from dynamic_fusion.runtime.arrays import Signature
from dynamic_fusion.runtime.binding import Binding
from dynamic_fusion.runtime.engine import Engine, driver_errors
from dynamic_fusion.runtime.launches import Launches, Memory
from dynamic_fusion.runtime.reports import Explanation, KernelTime, Profile
from dynamic_fusion.runtime.steps import in_order, without_events
from dynamic_fusion.runtime.timing import kernel_seconds

type _Events = Sequence[cl.Event] | None


class BoundCall(Protocol):
    """Enqueues one run on the context's queue, after `wait_for`, and returns its last event.

    `event=False` returns none, which saves a GPU's driver microseconds.
    """

    @overload
    def __call__(self, wait_for: _Events = None, *, event: Literal[True] = True) -> cl.Event: ...
    @overload
    def __call__(self, wait_for: _Events = None, *, event: Literal[False]) -> None: ...


class _NotAnOutputError(BindingError, KeyError):
    __str__ = BindingError.__str__  # KeyError's would quote the sentence.


class Outputs(dict[Any, Any]):
    """The results of a run by `TensorInfo`. A name finds its result too."""

    def __missing__(self, key: object) -> Any:
        for tensor, array in self.items():
            if key is not None and tensor.name == key:
                return array
        raise _NotAnOutputError(f"{key!r} is not an output; GpuOutput.create_op gave {list(self)[:12]}")

    def __contains__(self, key: object) -> bool:
        return super().__contains__(key) or any(key is not None and tensor.name == key for tensor in self)

    def get(self, key: object, default: Any = None) -> Any:
        return self[key] if key in self else default


class ClWorkloadRuntime:
    """Plans, generates and builds a sketch as it is now. It may be used from several threads.

    `fuse=False` keeps operators apart. `tune` searches each kernel's schedules, for that many seconds if
    it is a number, and records the winners for every later runtime. `size_generic` builds programs that
    sketches of other sizes can reuse. `progress(stage, done, total)` follows tuning and building.
    """

    def __init__(
        self,
        sketch: GpuWorkloadSketch,
        *,
        fuse: bool = True,
        tune: bool | float = False,
        size_generic: bool = False,
        progress: building.Progress = lambda *_: None,
    ) -> None:
        require(isinstance(sketch, GpuWorkloadSketch), f"{sketch!r} is not a GpuWorkloadSketch")
        require(sketch.outputs, "the sketch has no output; mark a result with GpuOutput.create_op")
        require(
            isinstance(tune, int | float) and tune >= 0,
            f"tune is {tune!r}; it must be a bool, or seconds a kernel",
        )
        self.context, self.inputs, self.outputs = sketch.context, sketch.inputs, sketch.outputs
        self._engine, self._operations = Engine.of(sketch.context), sketch.operations
        self._signature = Signature(self.inputs, self.outputs, self._engine.queue.context)
        self._workload, self._device = building.build(
            self._engine,
            sketch.results,
            fuse=fuse,
            tuning_seconds=tuner.DEFAULT_SECONDS if tune is True else tune,
            size_generic=size_generic,
            progress=progress,
        )
        self._needed_bytes = building.needed_bytes(list(self.kernels))
        self._launches: dict[frozenset[Buffer], Launches] = {}

    @property
    def kernels(self) -> tuple[Kernel, ...]:
        """The kernels of one run, in launch order."""
        return tuple(self._workload.kernels)

    def _launches_at(self, memory: Memory) -> Launches:
        """NVIDIA's driver refuses a buffer for an argument that was shared virtual memory before."""
        shared = frozenset(buffer for buffer, place in memory.items() if isinstance(place, cl.SVMPointer))
        launches = self._launches.get(shared) or self._launches.setdefault(shared, Launches(self._workload))
        launches.point_at(memory)
        return launches

    def run(self, tensors: Mapping[Any, Any]) -> Outputs:
        """Run once on arrays keyed by `TensorInfo` or name. An output that is among them is written in place.

        With NumPy inputs it waits, and gives fresh NumPy arrays. With any pyopencl input it only
        enqueues, and gives pyopencl arrays that carry the run's event.
        """
        ensure_not_forked()
        arrays, queue = self._signature.check(tensors), self._engine.queue
        with driver_errors(self._needed_bytes):
            binding = Binding(self._engine, self._signature, arrays)
            faults = self._workload.faults if binding.returns_to_host else []
            flags = [np.zeros(len(complaints), np.int32) for _, complaints in faults]
            with binding:
                with self._engine.lock:
                    launches = self._launches_at(binding.memory)
                    for memory, _ in faults:
                        self._engine.fill(memory, 0)
                    for step in binding.before:
                        step(queue)
                    event = launches.enqueue()
                    for step in binding.after:
                        event = step(queue)
                    for (memory, _), flagged in zip(faults, flags, strict=True):
                        cl.enqueue_copy(queue, flagged, memory)
                for (_, complaints), flagged in zip(faults, flags, strict=True):
                    if flagged.any():
                        raise BindingError(complaints[flagged.argmax()])
                return Outputs(binding.results(event))

    def bind(self, tensors: Mapping[Any, cl_array.Array]) -> BoundCall:
        """Check pyopencl arrays for every input and output once, and get a call that only enqueues."""
        ensure_not_forked()
        with driver_errors(self._needed_bytes):
            binding = Binding(self._engine, self._signature, self._signature.check(tensors, on_device=True))
            launches = Launches(self._workload)
            launches.point_at(binding.memory)
        steps = binding.before + launches.steps + binding.after
        queue, lock, needed_bytes = self._engine.queue, self._engine.lock, self._needed_bytes
        with_event, without_event = in_order(steps, queue), without_events(steps, queue)

        def call(wait_for: _Events = None, *, event: bool = True) -> cl.Event | None:
            ensure_not_forked()
            try:
                with lock:
                    if wait_for:
                        cl.enqueue_barrier(queue, wait_for)
                    return with_event() if event else without_event()
            except cl.Error:
                with driver_errors(needed_bytes):
                    raise

        call.keeps_alive = binding, launches  # type: ignore[attr-defined]
        return cast("BoundCall", call)

    def explain(self) -> Explanation:
        """The groups with their schedules, the bytes that fusing saves, and the reason for each cut."""
        auxiliary_bytes = sum(self._workload.slots.sizes)
        return Explanation(
            self._device.name, self.kernels, auxiliary_bytes, sorted(self._device.refused_atoms)
        )

    def profile(self, tensors: Mapping[Any, Any]) -> Profile:
        """Each kernel's device time on these inputs, as the median of several runs."""
        ensure_not_forked()
        inputs = {
            b: array for b, array in self._signature.check(tensors).items() if b in self._signature.inputs
        }
        with driver_errors(self._needed_bytes), Binding(self._engine, self._signature, inputs) as binding:
            launches = Launches(self._workload)
            launches.point_at(binding.memory)
            for step in binding.before:
                step(self._engine.queue)
            return Profile(list(map(KernelTime, self.kernels, kernel_seconds(launches, rounds=5))))

    def draw(self) -> Drawing:
        """A picture of the operators in the kernels that compute them."""
        return Drawing.of(self._operations, [kernel.origins for kernel in self.kernels])

    def _repr_svg_(self) -> str | None:
        return self.draw()._repr_svg_()
