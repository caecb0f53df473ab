"""The handles through which users name tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import attrs
import numpy as np

from dynamic_fusion.fusion.components import Buffer, Component, MemoryType
from dynamic_fusion.fusion.dtypes import BYTES, FLOAT32, INTEGERS, DType, Shape, value_range
from dynamic_fusion.fusion.errors import ValidationError, require
from dynamic_fusion.fusion.packing import ReshapedRhs
from dynamic_fusion.fusion.transfers import host_array

if TYPE_CHECKING:
    from dynamic_fusion.fusion.context import GpuWorkloadContext
    from dynamic_fusion.fusion.sketch import GpuWorkloadSketch

MAX_RANK = 8


def _parameter(value: Any) -> TensorInfo | float | tuple[float, ...]:
    if isinstance(value, TensorInfo):
        return value
    array = host_array(value)
    require(
        array.dtype.kind in "fiu" and array.ndim <= 1 and array.size,
        f"a scale or offset is a number, a list of numbers or a TensorInfo, not {value!r}",
    )
    return tuple(array.tolist()) if array.ndim else float(array) if array.dtype.kind == "f" else int(array)


@attrs.frozen
class Quantization:
    """`real = scale * (code - offset)`, for a whole tensor or for each index along `axis`.

    `scale` and `offset` are each a number, a sequence with one number per channel, or a tensor.
    """

    scale: TensorInfo | float | tuple[float, ...] = attrs.field(converter=_parameter)
    offset: TensorInfo | float | tuple[float, ...] = attrs.field(default=0, converter=_parameter)
    axis: int | None = None

    @property
    def tensors(self) -> list[TensorInfo]:
        """Those of the scale and the offset that are tensors."""
        return [value for value in (self.scale, self.offset) if isinstance(value, TensorInfo)]

    def check(self, shape: Shape, dtype: DType) -> None:
        """Refuse unless this can describe a tensor of `shape` and `dtype`."""
        require(
            dtype in INTEGERS and dtype.itemsize <= 4,
            f"quantized codes are integers of 8 to 32 bits, not {dtype}",
        )
        axis = self.axis
        require(
            axis is None or (isinstance(axis, int | np.integer) and -len(shape) <= axis < len(shape)),
            f"the quantization axis {axis!r} is not an axis of shape {shape}",
        )
        counts = {1} if axis is None else {1, shape[axis]}
        for name, value in (("scale", self.scale), ("offset", self.offset)):
            found = value.shape if isinstance(value, TensorInfo) else np.shape(value)
            require(
                len(found) <= 1 and np.prod(found) in counts,
                f"the quantization {name} has shape {found}; it needs one value, or one per index of `axis`",
            )
        if isinstance(self.scale, TensorInfo):
            require(
                self.scale.dtype.kind == "f", f"the quantization scale is {self.scale.dtype}, not a float"
            )
        else:
            limits = np.finfo(FLOAT32)
            scales = np.asarray(self.scale, np.float64)
            valid = (scales >= float(limits.smallest_subnormal)) & (scales <= float(limits.max))
            require(valid.all(), f"the quantization scale must be a positive float32, not {self.scale}")
        if isinstance(self.offset, TensorInfo):
            require(
                self.offset.dtype == dtype, f"the quantization offset is {self.offset.dtype}, not {dtype}"
            )
        else:
            low, high = value_range(dtype)
            offsets = np.asarray(self.offset)
            valid = (offsets >= low) & (offsets <= high) & (offsets == np.floor(offsets))
            require(valid.all(), f"the quantization offset must be a value of {dtype}, not {self.offset}")
        require(
            all(t.quantization is None for t in self.tensors), "a scale or offset cannot be quantized itself"
        )


@attrs.frozen(eq=False, repr=False, kw_only=True)
class TensorInfo:
    """An immutable description of a tensor. Contexts and operators make these; users do not."""

    context: GpuWorkloadContext
    component: Component
    buffer: Buffer | None = None
    """The memory behind a user tensor or a constant."""
    sketch: GpuWorkloadSketch | None = None
    """The sketch that computes a virtual tensor."""
    name: str | None = None
    quantization: Quantization | None = None
    lock_paddings: bool = False
    reshaped: ReshapedRhs | None = None
    """For a reshaped right-hand side, the matrix that it holds and how."""

    @property
    def shape(self) -> Shape:
        """The extents, outermost first, as in NumPy."""
        return self.component.shape

    @property
    def dtype(self) -> DType:
        """The type of the stored elements; for a quantized tensor, of its codes."""
        return self.component.dtype

    @property
    def memory_type(self) -> MemoryType:
        """An input or output is USER, and an operator's result VIRTUAL."""
        return self.buffer.memory_type if self.buffer else MemoryType.VIRTUAL

    @property
    def is_quantized_byte(self) -> bool:
        """Whether it holds 8-bit codes, which products multiply as integers."""
        return self.quantization is not None and self.dtype in BYTES

    def __repr__(self) -> str:
        name = "" if self.name is None else f"{self.name!r}, "
        return f"TensorInfo({name}{self.dtype}{list(self.shape)}, {self.memory_type.value})"


def checked_shape(shape: Sequence[int] | int) -> Shape:
    """`shape` as a tuple of Python integers, or a refusal."""
    try:
        extents = [shape] if isinstance(shape, int | np.integer) else list(shape)
    except TypeError:
        extents = None
    if extents is None or not all(isinstance(n, int | np.integer) and n >= 0 for n in extents):
        raise ValidationError(f"a shape is a sequence of integers that are not negative, not {shape!r}")
    require(len(extents) <= MAX_RANK, f"rank {len(extents)} is past the limit of {MAX_RANK}")
    return tuple(map(int, extents))
