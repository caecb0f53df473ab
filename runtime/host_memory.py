"""NumPy arrays to the device and back: with no copy where memory is shared, else through pinned memory."""

from __future__ import annotations

import abc
import concurrent.futures
import ctypes
import functools
import math
import os
import threading
import warnings
import weakref
from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np
import pyopencl as cl
import pyopencl.array as cl_array
import pyopencl.tools
from numpy.typing import NDArray

from dynamic_fusion.fusion import transfers
from dynamic_fusion.fusion.dtypes import UINT8, DType, Shape

type Collect = Callable[[], NDArray[Any]]

_LEAST_PINNED_BYTES = 2**18
_CHUNK_BYTES = 2**22
_MAX_PINNED_BYTES = 2**31
_MAX_THREADS = 12


class HostMemory(abc.ABC):
    def __init__(self, queue: cl.CommandQueue) -> None:
        self._queue = queue
        # pyopencl asks for an immediate allocator, whose migration crashes NVIDIA's driver among threads.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            self.pool = pyopencl.tools.MemoryPool(pyopencl.tools.DeferredAllocator(queue.context))
        self._spare_bytes = queue.device.global_mem_size // 16
        stand_in = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, 1)
        self._pattern = functools.lru_cache(
            lambda shape, dtype: cl_array.Array(queue, shape, dtype, data=stand_in)
        )

    def allocate(self, nbytes: int) -> cl.Buffer:
        """Device memory that is used again once it is dropped."""
        if self.pool.managed_bytes - self.pool.active_bytes > self._spare_bytes:
            self.pool.free_held()
        return cast("cl.Buffer", self.pool.allocate(nbytes))

    def device_array(self, shape: Shape, dtype: DType) -> cl_array.Array:
        """Uninitialized. It is made like another: pyopencl's constructor takes longer than a launch."""
        array: cl_array.Array = cl_array.empty_like(self._pattern(shape, dtype), allocator=self.allocate)
        return array

    @abc.abstractmethod
    def upload(self, arrays: Sequence[NDArray[Any]]) -> list[cl.Buffer]:
        """Device memory that holds each array, dense, for what is enqueued next."""

    @abc.abstractmethod
    def result(self, shape: Shape, dtype: DType) -> tuple[cl.MemoryObjectHolder, Collect]:
        """Device memory to write, and a function that waits for it and gives it as a fresh array."""


class SharedHostMemory(HostMemory):
    def __init__(self, queue: cl.CommandQueue, *, needs_alignment: bool) -> None:
        super().__init__(queue)
        self._needs_alignment = needs_alignment

    def upload(self, arrays: Sequence[NDArray[Any]]) -> list[cl.Buffer]:
        return [self._shown(array) for array in arrays]

    def _shown(self, array: NDArray[Any]) -> cl.Buffer:
        values = transfers.dense(array)
        is_usable = not self._needs_alignment or values.ctypes.data % transfers.ALIGNMENT == 0
        how = cl.mem_flags.USE_HOST_PTR if is_usable else cl.mem_flags.COPY_HOST_PTR
        return cl.Buffer(self._queue.context, cl.mem_flags.READ_ONLY | how, hostbuf=values)

    def result(self, shape: Shape, dtype: DType) -> tuple[cl.MemoryObjectHolder, Collect]:
        nbytes = math.prod(shape) * dtype.itemsize
        room = np.empty(nbytes + transfers.ALIGNMENT, np.uint8)
        array: NDArray[Any] = np.ndarray(shape, dtype, room, -room.ctypes.data % transfers.ALIGNMENT)
        memory = cl.Buffer(
            self._queue.context, cl.mem_flags.READ_WRITE | cl.mem_flags.USE_HOST_PTR, hostbuf=array
        )

        def collect() -> NDArray[Any]:
            # Reading a buffer into its own host memory is how OpenCL spells "make it visible"; nothing moves.
            cl.enqueue_copy(self._queue, array, memory)
            return array

        return memory, collect


class SeparateHostMemory(HostMemory):
    """A driver copies pageable memory on one thread. Several threads and pinned memory are faster."""

    def __init__(self, queue: cl.CommandQueue) -> None:
        super().__init__(queue)
        self._threads = concurrent.futures.ThreadPoolExecutor(min(_MAX_THREADS, os.cpu_count() or 1))
        self._free: dict[int, list[Any]] = {}
        self._pinned_bytes = 0
        self._lock = threading.Lock()

    def upload(self, arrays: Sequence[NDArray[Any]]) -> list[cl.Buffer]:
        memories, chunks = [self.allocate(array.nbytes) for array in arrays], []
        for memory, array in zip(memories, arrays, strict=True):
            values = transfers.dense(array).reshape(-1).view(np.uint8)
            if values.size < 2 * _CHUNK_BYTES:
                cl.enqueue_copy(self._queue, memory, values)
            else:
                staged = self._room(values.size)
                chunks += [(memory, values, staged, at) for at in range(0, values.size, _CHUNK_BYTES)]
        # Each chunk is sent while later ones, of all arrays, are still being staged.
        for event in list(self._threads.map(self._send, chunks)):
            event.wait()
        return memories

    def _send(self, chunk: tuple[cl.Buffer, NDArray[np.uint8], NDArray[np.uint8], int]) -> cl.Event:
        memory, values, staged, start = chunk
        piece = staged[start : start + _CHUNK_BYTES]
        piece[:] = values[start : start + _CHUNK_BYTES]
        return cl.enqueue_copy(self._queue, memory, piece, dst_offset=start, is_blocking=False)

    def result(self, shape: Shape, dtype: DType) -> tuple[cl.MemoryObjectHolder, Collect]:
        nbytes = math.prod(shape) * dtype.itemsize
        memory = self.allocate(nbytes)

        def collect() -> NDArray[Any]:
            array: NDArray[Any] = np.ndarray(shape, dtype, self._room(nbytes))
            cl.enqueue_copy(self._queue, array, memory)
            return array

        return memory, collect

    def _room(self, nbytes: int) -> NDArray[np.uint8]:
        """Pinned memory, while the budget lasts. It is used again once the last view of it is gone."""
        size = 1 << (nbytes - 1).bit_length()
        with self._lock:
            free = self._free.setdefault(size, [])
            if not free:
                if nbytes < _LEAST_PINNED_BYTES or self._pinned_bytes + size > _MAX_PINNED_BYTES:
                    return np.empty(nbytes, np.uint8)
                memory = cl.Buffer(self._queue.context, cl.mem_flags.ALLOC_HOST_PTR, size)
                flags: Any = cl.map_flags.READ | cl.map_flags.WRITE
                free.append(cl.enqueue_map_buffer(self._queue, memory, flags, 0, (size,), UINT8)[0])
                self._pinned_bytes += size
            mapped: Any = free.pop()
        loan: Any = (ctypes.c_uint8 * size).from_buffer(mapped)
        weakref.finalize(loan, free.append, mapped)
        return np.frombuffer(loan, np.uint8, nbytes)
