"""What all runtimes of one context share."""

from __future__ import annotations

import contextlib
import functools
import threading
import weakref
from collections.abc import Iterator

import numpy as np
import pyopencl as cl

from dynamic_fusion.codegen.source import TEMPLATES
from dynamic_fusion.fusion.components import Identity
from dynamic_fusion.fusion.context import GpuWorkloadContext
from dynamic_fusion.fusion.devices import ensure_not_forked
from dynamic_fusion.fusion.errors import DeviceError
from dynamic_fusion.runtime.host_memory import HostMemory, SeparateHostMemory, SharedHostMemory
from dynamic_fusion.runtime.programs import Programs
from dynamic_fusion.runtime.scratch import Allocation, Scratch
from dynamic_fusion.runtime.template_cache import TemplateCache

_engines: weakref.WeakKeyDictionary[GpuWorkloadContext, Engine] = weakref.WeakKeyDictionary()
_lock = threading.Lock()
TEMPLATES.bytecode_cache = TemplateCache()


class Engine:
    """`lock` covers the enqueues of one run, so that runs do not interleave on shared scratch memory."""

    def __init__(self, context: GpuWorkloadContext) -> None:
        self.queue, self.description = context.queue, context.description
        self.programs = Programs(self.queue)
        self.scratch = Scratch(self.queue.context, self.description.max_allocation_bytes)
        self.constants: weakref.WeakValueDictionary[Identity, Allocation] = weakref.WeakValueDictionary()
        self.checked_atoms: dict[object, bool] = {}
        self.lock = threading.RLock()
        self.host: HostMemory
        if context.device.host_unified_memory:
            self.host = SharedHostMemory(self.queue, needs_alignment=not self.description.is_cpu)
        else:
            self.host = SeparateHostMemory(self.queue)

    @staticmethod
    def of(context: GpuWorkloadContext) -> Engine:
        ensure_not_forked()
        with _lock:
            if context not in _engines:
                _engines[context] = Engine(context)
            return _engines[context]

    @functools.cached_property
    def profiling_queue(self) -> cl.CommandQueue:
        """The user's queue may not record times."""
        return cl.CommandQueue(
            self.queue.context, self.queue.device, cl.command_queue_properties.PROFILING_ENABLE
        )

    def allocate(self, nbytes: int) -> cl.Buffer:
        return cl.Buffer(self.queue.context, cl.mem_flags.READ_WRITE, nbytes)

    def fill(self, memory: cl.Buffer, byte: int) -> None:
        cl.enqueue_fill_buffer(self.queue, memory, np.array([byte], np.uint8), 0, memory.size)


@contextlib.contextmanager
def driver_errors(needed_bytes: int) -> Iterator[None]:
    """Turns the driver's errors into ours."""
    try:
        yield
    except (cl.MemoryError, MemoryError) as error:
        raise DeviceError(f"out of memory: the work needs {needed_bytes:,} bytes ({error})") from error
    except cl.Error as error:
        raise DeviceError(f"the device failed on work that needs {needed_bytes:,} bytes: {error}") from error
