"""Checking the arrays that users hand to a runtime."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import pyopencl as cl
import pyopencl.array as cl_array
from numpy.typing import NDArray

from dynamic_fusion.fusion import transfers
from dynamic_fusion.fusion.components import Buffer
from dynamic_fusion.fusion.errors import BindingError, ValidationError
from dynamic_fusion.fusion.tensor import TensorInfo

AnyArray: TypeAlias = "NDArray[Any] | cl_array.Array"


class Signature:
    """The user tensors of one sketch."""

    def __init__(
        self, inputs: Sequence[TensorInfo], outputs: Sequence[TensorInfo], context: cl.Context
    ) -> None:
        self._context = context
        self.inputs = {tensor.buffer: tensor for tensor in inputs if tensor.buffer}
        self.outputs = {tensor.buffer: tensor for tensor in outputs if tensor.buffer}
        self._tensors = self.inputs | self.outputs
        self._names = {
            tensor.name: buffer for buffer, tensor in self._tensors.items() if tensor.name is not None
        }

    def buffer_of(self, key: object) -> Buffer | None:
        buffer = (
            key.buffer
            if isinstance(key, TensorInfo)
            else self._names.get(key)
            if isinstance(key, str)
            else None
        )
        return buffer if buffer in self._tensors else None

    def check(self, tensors: Mapping[Any, Any], *, on_device: bool = False) -> dict[Buffer, AnyArray]:
        """The arrays by buffer. With `on_device`, every tensor must be given, as a device array."""
        if not isinstance(tensors, Mapping):
            raise BindingError(
                f"tensors must map each TensorInfo or name to an array, not be a {type(tensors).__name__}"
            )
        arrays: dict[Buffer, AnyArray] = {}
        for key, array in tensors.items():
            buffer = self.buffer_of(key)
            if buffer is None:
                known = ", ".join(map(repr, itertools.islice(self._tensors.values(), 12)))
                raise BindingError(f"{key!r} is not an input or output of this sketch, which has {known}")
            if buffer in arrays:
                raise BindingError(f"{self._tensors[buffer]} is given twice, by name and by TensorInfo")
            arrays[buffer] = self._checked(self._tensors[buffer], array, on_device)
        if missing := [
            t for b, t in (self._tensors if on_device else self.inputs).items() if b not in arrays
        ]:
            raise BindingError(f"no array was given for {', '.join(map(repr, missing))}")
        for output in arrays.keys() & self.outputs.keys():
            for other, array in arrays.items():
                if other is not output and _overlap(arrays[output], array):
                    raise BindingError(
                        f"the output {self._tensors[output]} overlaps {self._tensors[other]}; give it memory of its own"
                    )
        return arrays

    def _checked(self, tensor: TensorInfo, given: Any, on_device: bool) -> AnyArray:
        is_output = tensor.buffer in self.outputs
        array: AnyArray
        if isinstance(given, cl_array.Array):
            array, dtype = given, given.dtype
            if given.context != self._context:
                raise BindingError(
                    f"the array for {tensor} is in another OpenCL context; allocate it on context.queue"
                )
        elif on_device:
            raise BindingError(
                f"bind takes pyopencl arrays, but {tensor} got a {type(given).__name__}; use run"
            )
        elif is_output and not (isinstance(given, np.ndarray) and given.flags.writeable):
            raise BindingError(f"the output {tensor} needs a writable NumPy array or a pyopencl array")
        else:
            try:
                array = transfers.host_array(given)
            except ValidationError as error:
                raise BindingError(f"{tensor}: {error}") from error
            dtype = array.dtype if array.dtype.isnative else array.dtype.newbyteorder("=")
        if array.shape != tensor.shape:
            raise BindingError(f"{tensor} was given an array of shape {array.shape}")
        if dtype != tensor.dtype:
            raise BindingError(f"{tensor} was given an array of {dtype}; convert it with astype")
        if is_output and any(
            stride == 0 and n > 1 for stride, n in zip(array.strides, array.shape, strict=True)
        ):
            raise BindingError(
                f"the output {tensor} was given a broadcast array, whose elements share memory"
            )
        return array


def _overlap(first: AnyArray, second: AnyArray) -> bool:
    if isinstance(first, np.ndarray) and isinstance(second, np.ndarray):
        return np.shares_memory(first, second)
    if isinstance(first, np.ndarray) or isinstance(second, np.ndarray):
        return False
    (memory, start, end), (other_memory, other_start, other_end) = _extent(first), _extent(second)
    return memory == other_memory and start < other_end and other_start < end


def _extent(array: cl_array.Array) -> tuple[int, int, int]:
    """The allocation that an array lies in, through any sub-buffer, and its bytes there."""
    memory: Any = array.base_data
    start, end = transfers.byte_span(array)
    if isinstance(memory, cl.SVMPointer):
        return 0, memory.svm_ptr + start, memory.svm_ptr + end
    parent, origin = memory.get_info(cl.mem_info.ASSOCIATED_MEMOBJECT), memory.get_info(cl.mem_info.OFFSET)
    return (parent or memory).int_ptr, origin + start, origin + end
