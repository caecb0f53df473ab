"""Finding arrays that share memory, on the host or on a device."""

from collections.abc import Container, Mapping
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl
from numpy.lib.stride_tricks import as_strided

from dynamic_fusion.fusion.components import Buffer
from dynamic_fusion.fusion.transfers import AnyArray, byte_span, host_address

_MAX_WORK = 100_000
"""The exact question is NP-complete. Arrays that it leaves undecided count as overlapping."""


class _Place(NamedTuple):
    """Bytes of one allocation, which is 0 for the host's address space. Element 0 is at `origin`."""

    allocation: int
    start: int
    end: int
    origin: int


def first_overlap(
    arrays: Mapping[Buffer, AnyArray], written: Container[Buffer]
) -> tuple[Buffer, Buffer] | None:
    """A written buffer and another whose arrays share a byte. Only neighbours in memory are compared."""
    places = {buffer: _place(array) for buffer, array in arrays.items()}
    earlier: list[Buffer] = []
    for buffer in sorted(places, key=places.__getitem__):
        here = places[buffer]
        earlier = [
            b for b in earlier if places[b].allocation == here.allocation and places[b].end > here.start
        ]
        for other in earlier:
            distance = places[other].origin - here.origin
            if (buffer in written or other in written) and _share(arrays[buffer], arrays[other], distance):
                return (buffer, other) if buffer in written else (other, buffer)
        earlier.append(buffer)
    return None


def overlaps_itself(array: AnyArray) -> bool:
    """Whether some axis steps into what the finer axes cover, as in a broadcast or a sliding window."""
    if array.flags.c_contiguous:
        return False
    covered = array.dtype.itemsize
    for stride, extent in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if extent > 1 and stride < covered:
            return True
        covered += (extent - 1) * stride
    return False


def _place(array: AnyArray) -> _Place:
    if isinstance(array, np.ndarray):
        return _Place(0, *np.lib.array_utils.byte_bounds(array), array.ctypes.data)
    memory: Any = array.base_data
    allocation, base = 0, host_address(memory)
    if base is None:
        parent = memory.get_info(cl.mem_info.ASSOCIATED_MEMOBJECT)
        allocation, base = (parent or memory).int_ptr, memory.get_info(cl.mem_info.OFFSET)
    start, end = byte_span(array)
    return _Place(allocation, base + start, base + end, base + array.offset)


def _share(first: AnyArray, second: AnyArray, distance: int) -> bool:
    """NumPy decides from addresses alone, so it is shown two arrays of these layouts that are never read."""
    anchor = np.empty(8, np.uint8)
    layouts = (
        as_strided(anchor.view(array.dtype), (2, *array.shape), (offset, *array.strides))[1:]
        for array, offset in ((first, 0), (second, distance))
    )
    return np.may_share_memory(next(layouts), next(layouts), max_work=_MAX_WORK)
