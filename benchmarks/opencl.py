"""The OpenCL device under test, and hand-written kernels on it."""

import functools
import warnings
from collections.abc import Callable
from typing import cast

import pyopencl as cl
import pyopencl.array as cl_array

from dynamic_fusion import GpuWorkloadContext


@functools.cache
def shared_queue() -> cl.CommandQueue:
    """A queue on the library's default device, which `PYOPENCL_CTX` overrides."""
    return GpuWorkloadContext().queue


def buffer_of(array: cl_array.Array) -> cl.Buffer:
    return cast("cl.Buffer", array.data)


def launcher(
    source: str, buffers: list[cl.Buffer], items: int, group: int | None = None
) -> Callable[[], object]:
    """pyopencl's cheapest launch of the one kernel in `source`: its arguments are already set."""
    queue = shared_queue()
    with warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
        (kernel,) = cl.Program(queue.context, source).build().all_kernels()
    kernel.set_args(*buffers)
    launch = functools.partial(
        cl.enqueue_nd_range_kernel, queue, kernel, (items,), (group,) if group else None
    )
    vars(launch)["buffers"] = buffers  # a kernel does not keep its arguments alive
    return launch
