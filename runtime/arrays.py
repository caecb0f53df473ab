"""Checking the arrays that users hand to a runtime."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyopencl as cl
import pyopencl.array as cl_array

from dynamic_fusion.fusion import transfers
from dynamic_fusion.fusion.components import Buffer
from dynamic_fusion.fusion.errors import BindingError, ValidationError
from dynamic_fusion.fusion.tensor import TensorInfo
from dynamic_fusion.fusion.transfers import AnyArray
from dynamic_fusion.runtime.overlap import first_overlap, overlaps_itself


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
        if len(arrays) > len(self.inputs) and (pair := first_overlap(arrays, self.outputs)):
            output, other = (self._tensors[buffer] for buffer in pair)
            raise BindingError(f"the output {output} overlaps {other}; give it memory of its own")
        return arrays

    def _checked(self, tensor: TensorInfo, given: Any, on_device: bool) -> AnyArray:
        is_output = tensor.buffer in self.outputs
        array: AnyArray
        if isinstance(given, cl_array.Array):
            array, dtype = given, given.dtype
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
            array = given if is_output else array
            dtype = array.dtype if array.dtype.isnative else array.dtype.newbyteorder("=")
        if array.shape != tensor.shape:
            raise BindingError(f"{tensor} was given an array of shape {array.shape}")
        if dtype != tensor.dtype:
            raise BindingError(f"{tensor} was given an array of {dtype}; convert it with astype")
        if is_output and overlaps_itself(array):
            raise BindingError(f"the output {tensor} was given an array whose elements share memory")
        if isinstance(array, cl_array.Array) and (fault := self._fault(array, is_output)):
            raise BindingError(f"the array for {tensor} {fault}")
        return array

    def _fault(self, array: cl_array.Array, is_output: bool) -> str | None:
        if array.context != self._context:
            return "is in another OpenCL context; allocate it on context.queue"
        memory: Any = array.base_data
        start, end = (0, array.nbytes) if transfers.is_dense(array) else transfers.byte_span(array)
        if start < 0 or end > memory.size:
            return f"reaches from byte {start:,} to {end:,} of a buffer of {memory.size:,}"
        forbidding = cl.mem_flags.READ_ONLY if is_output else cl.mem_flags.WRITE_ONLY
        if getattr(memory, "flags", 0) & forbidding:
            return f"is in a buffer that kernels may not {'write' if is_output else 'read'}"
        return None
