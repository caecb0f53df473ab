"""Auxiliary tensors share memory: within a plan by liveness, and among plans because a queue is in order."""

import bisect
import threading
import weakref
from collections.abc import Sequence

import attrs
import pyopencl as cl

from dynamic_fusion.codegen.plan import Kernel
from dynamic_fusion.fusion.components import Buffer, MemoryType


@attrs.frozen
class Slots:
    """Which slot holds each auxiliary buffer, and the bytes of each slot, largest first."""

    numbers: dict[Buffer, int]
    sizes: list[int]

    @classmethod
    def of(cls, kernels: Sequence[Kernel]) -> "Slots":
        last_use = {buffer: kernel for kernel in kernels for buffer in kernel.buffers}
        numbers: dict[Buffer, int] = {}
        sizes: list[int] = []
        free: list[tuple[int, int]] = []
        for kernel in kernels:
            used = [
                buffer
                for buffer in dict.fromkeys(kernel.buffers)
                if buffer.memory_type is MemoryType.AUXILIARY
            ]
            for buffer in used:
                if buffer not in numbers:
                    # The smallest free slot that fits, else the largest, which then grows least.
                    best = min(bisect.bisect_left(free, (buffer.nbytes, 0)), len(free) - 1)
                    numbers[buffer] = free.pop(best)[1] if free else len(sizes)
                    sizes += [0] * (numbers[buffer] == len(sizes))
                    sizes[numbers[buffer]] = max(sizes[numbers[buffer]], buffer.nbytes)
            for buffer in used:
                if last_use[buffer] is kernel:
                    bisect.insort(free, (sizes[numbers[buffer]], numbers[buffer]))
        order = {
            old: new for new, old in enumerate(sorted(range(len(sizes)), key=lambda number: -sizes[number]))
        }
        return cls({buffer: order[number] for buffer, number in numbers.items()}, sorted(sizes, reverse=True))


@attrs.frozen
class Allocation:
    """Device memory that lives while some runtime holds it."""

    memory: cl.Buffer


class Scratch:
    def __init__(self, context: cl.Context, max_allocation_bytes: int) -> None:
        self._context, self._limit = context, max_allocation_bytes
        self._slots: weakref.WeakValueDictionary[int, Allocation] = weakref.WeakValueDictionary()
        self._lock = threading.Lock()

    def lease(self, sizes: Sequence[int]) -> list[Allocation]:
        """A slot that is too small gives way to one twice its size or more, so old ones add up to little."""
        leased = []
        with self._lock:
            for number, size in enumerate(sizes):
                slot = self._slots.get(number)
                if slot is None or slot.memory.size < size:
                    grown = max(size, min(2 * slot.memory.size, self._limit) if slot else 0)
                    slot = self._slots[number] = Allocation(
                        cl.Buffer(self._context, cl.mem_flags.READ_WRITE, grown)
                    )
                leased.append(slot)
        return leased
