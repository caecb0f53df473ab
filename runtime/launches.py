"""Built kernels with their arguments in place, ready to be enqueued."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attrs
import pyopencl as cl

from dynamic_fusion.codegen.plan import Kernel, plan_as_given
from dynamic_fusion.fusion.components import Buffer, MemoryType
from dynamic_fusion.fusion.description import DeviceDescription
from dynamic_fusion.runtime.engine import Engine
from dynamic_fusion.runtime.images import ImageArgument
from dynamic_fusion.runtime.programs import Executable
from dynamic_fusion.runtime.scratch import Allocation, Slots
from dynamic_fusion.runtime.steps import Launch, Step, in_order

type Memory = Mapping[Buffer, Any]


class Workload:
    """A plan's programs, constants and scratch memory. `on_build(done, total)` reports progress."""

    def __init__(
        self,
        engine: Engine,
        kernels: Sequence[Kernel],
        *,
        size_generic: bool = False,
        on_build: Callable[[int, int], None] = lambda *_: None,
    ) -> None:
        self.engine, self.kernels, self.slots = engine, kernels, Slots.of(kernels)
        self.executables: list[Executable] = []
        self._held: dict[Buffer, Allocation] = {}
        for kernel in kernels:
            on_build(len(self.executables), len(kernels))
            self.executables.append(engine.programs.executable(kernel.code, size_generic=size_generic))
            self._held |= {
                b: _constant(engine, b) for b in kernel.buffers if b.memory_type is MemoryType.CONSTANT
            }
        on_build(len(kernels), len(kernels))
        leased = engine.scratch.lease(self.slots.sizes)
        self._held |= {buffer: leased[number] for buffer, number in self.slots.numbers.items()}
        self._workspaces: dict[tuple[str, int], cl.Buffer] = {}
        self.faults: list[tuple[cl.Buffer, tuple[str, ...]]] = []
        self.workspaces = [self._workspaces_of(kernel) for kernel in kernels]

    def memory(self, buffer: Buffer) -> cl.Buffer:
        return self._held[buffer].memory

    def narrowed(self, device: DeviceDescription) -> DeviceDescription | None:
        """`device` with the least limit that a built kernel's work-groups exceed, if any do."""
        if self.engine.description.ptx_architecture:
            return None  # NVIDIA's driver reports a limit that it does not keep.
        query, real = cl.kernel_work_group_info.WORK_GROUP_SIZE, self.engine.queue.device
        sizes = {
            (e.program, k.code.group_size): e for k, e in zip(self.kernels, self.executables, strict=True)
        }
        limits: list[tuple[Any, int]] = [
            (executable.new_kernel().get_work_group_info(query, real), used)
            for (_, used), executable in sizes.items()
            if used > 1
        ]
        least = min((limit for limit, used in limits if limit < used), default=device.max_work_group_size)
        return attrs.evolve(device, max_work_group_size=least) if least < device.max_work_group_size else None

    def _workspaces_of(self, kernel: Kernel) -> list[cl.Buffer]:
        """Kernels run one after another, so they can share all but the faults that they report."""
        memories = []
        for workspace in kernel.code.workspaces:
            nbytes = workspace.array.size * workspace.array.dtype.itemsize
            key = workspace.array.name, 1 << (nbytes - 1).bit_length()
            if key not in self._workspaces or key[0] == "faults":
                self._workspaces[key] = self.engine.allocate(key[1])
                if workspace.starts_zeroed:
                    self.engine.fill(self._workspaces[key], 0)
            if key[0] == "faults":
                self.faults.append((self._workspaces[key], kernel.code.complaints))
            memories.append(self._workspaces[key])
        return memories


class Launches:
    """Kernel objects of its own, so that its arguments stay set."""

    def __init__(self, workload: Workload) -> None:
        self.workload = workload
        self._open: list[tuple[cl.Kernel, int, Buffer]] = []
        self._images: dict[Buffer, list[ImageArgument]] = {}
        self.steps_by_kernel: list[list[Step]] = []
        for planned, executable, workspaces in zip(
            workload.kernels, workload.executables, workload.workspaces, strict=True
        ):
            kernel, code = executable.new_kernel(), planned.code
            steps: list[Step] = []
            for number, (array, buffer) in enumerate(
                zip(planned.body.parameters, planned.buffers, strict=True)
            ):
                if array.image_width:
                    image = ImageArgument(workload.engine, kernel, number, buffer, array.image_width)
                    steps += image.steps
                    self._images.setdefault(buffer, []).append(image)
                elif buffer.memory_type is MemoryType.USER:
                    self._open.append((kernel, number, buffer))
                else:
                    kernel.set_arg(number, workload.memory(buffer))
            trailing: list[Any] = [*workspaces, *executable.sizes]
            for number, argument in enumerate(trailing, len(planned.buffers)):
                kernel.set_arg(number, argument)
            self.steps_by_kernel.append([*steps, Launch(kernel, code.groups, code.group_size)])
        self._show_images(
            {b: workload.memory(b) for b in self._images if b.memory_type is not MemoryType.USER}
        )
        self.steps = [step for steps in self.steps_by_kernel for step in steps]
        self.enqueue = in_order(self.steps, workload.engine.queue)

    def point_at(self, memory: Memory) -> None:
        """Set the user's buffers, which the caller keeps alive."""
        for kernel, number, buffer in self._open:
            kernel.set_arg(number, memory[buffer])
        self._show_images(memory)

    def _show_images(self, memory: Memory) -> None:
        for buffer, images in self._images.items():
            for image in images * (buffer in memory):
                image.show(memory[buffer])


def _constant(engine: Engine, buffer: Buffer) -> Allocation:
    """A constant's memory. One with a recipe is computed here, unless some runtime already holds it."""
    if buffer.recipe is None:
        return Allocation(buffer.data)
    allocation = engine.constants.get(buffer.recipe.identity)
    if allocation is None:
        allocation = Allocation(engine.allocate(buffer.nbytes))
        target = Buffer(buffer.shape, buffer.dtype, MemoryType.USER)
        device: DeviceDescription | None = engine.description.portable
        while device:
            workload = Workload(engine, plan_as_given({target: buffer.recipe}, device), size_generic=True)
            device = workload.narrowed(device)
        launches = Launches(workload)
        launches.point_at({target: allocation.memory})
        with engine.lock:
            launches.enqueue().wait()
            allocation = engine.constants.setdefault(buffer.recipe.identity, allocation)
    return allocation
