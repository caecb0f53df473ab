"""Taking users' arrays as they come: any strides, byte order or exporter."""

from typing import Any, cast

import numpy as np
import pyopencl as cl
import pyopencl.array as cl_array
from numpy.typing import NDArray

from dynamic_fusion.fusion.errors import DeviceError, ValidationError, require

type AnyArray = NDArray[Any] | cl_array.Array

ALIGNMENT = 128
"""Bytes of the widest vector that a kernel may load."""


def host_array(array: Any) -> NDArray[Any]:
    require(not np.ma.is_masked(array), "the array has masked elements; fill them first")
    exports_only_dlpack = hasattr(array, "__dlpack__") and not hasattr(array, "__array__")
    try:
        return np.from_dlpack(array) if exports_only_dlpack else np.asarray(array)
    except (TypeError, ValueError, RuntimeError, BufferError) as error:
        raise ValidationError(f"a {type(array).__name__} cannot be read as an array: {error}") from error


def dense(array: NDArray[Any]) -> NDArray[Any]:
    """`array` as kernels read it: row-major, aligned, in native byte order. Copied only if it is not."""
    return np.require(array, array.dtype.newbyteorder("="), ["C_CONTIGUOUS", "ALIGNED"])


def is_dense(array: cl_array.Array) -> bool:
    return array.offset == 0 and array.flags.c_contiguous


def host_address(memory: Any) -> int | None:
    """Where device memory starts, if the user chose that; what a driver allocates is always aligned."""
    if isinstance(memory, cl.SVMPointer):
        return memory.svm_ptr
    if memory.flags & cl.mem_flags.USE_HOST_PTR:
        return int(memory.get_host_array((1,), np.uint8).ctypes.data)
    return None


def byte_span(array: cl_array.Array) -> tuple[int, int]:
    """The first byte of its buffer that a device array touches, and one past the last."""
    reaches = [(extent - 1) * stride for extent, stride in zip(array.shape, array.strides, strict=True)]
    first = array.offset + sum(reach for reach in reaches if reach < 0)
    return first, array.offset + sum(reach for reach in reaches if reach > 0) + array.dtype.itemsize


def snapshot(queue: cl.CommandQueue, array: AnyArray) -> cl.Buffer:
    """A dense copy of `array` in a buffer of its own."""
    try:
        values = dense(_download(array) if isinstance(array, cl_array.Array) else array)
        return cl.Buffer(queue.context, cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR, hostbuf=values)
    except (cl.Error, MemoryError) as error:
        raise DeviceError(
            f"a constant of {array.nbytes:,} bytes could not be put on the device: {error}"
        ) from error


def _download(array: cl_array.Array) -> NDArray[Any]:
    first, last = byte_span(array)
    memory: Any = array.base_data
    if isinstance(memory, cl.SVMPointer):
        # pyopencl copies shared virtual memory only as a whole.
        first, last = 0, memory.size or last
    span = np.empty(last - first, np.uint8)
    queue = array.queue or cl.CommandQueue(cast(cl.Context, array.context))
    cl.enqueue_copy(queue, span, memory, src_offset=first, wait_for=array.events)
    return np.ndarray(array.shape, array.dtype, span, array.offset - first, array.strides)
