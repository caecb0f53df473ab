"""What a name in an ONNX graph stands for while a plan is made: an array on the host, or a device tensor."""

from __future__ import annotations

import functools
import threading
import weakref
from collections.abc import Callable, Hashable
from typing import Any

import attrs
import numpy as np
from numpy.typing import ArrayLike, NDArray

from dynamic_fusion.fusion.context import GpuWorkloadContext
from dynamic_fusion.fusion.dtypes import DType, Shape
from dynamic_fusion.fusion.tensor import TensorInfo

type Array = NDArray[Any]
type Ints = tuple[int, ...]

_HALF = np.finfo(np.float16)


def fits_float16(values: ArrayLike) -> bool:
    """Whether the largest finite magnitude neither overflows in float16 nor drowns in its subnormals."""
    magnitudes = np.abs(np.asarray(values))
    peak = float(np.max(magnitudes, initial=0, where=np.isfinite(magnitudes)))
    return peak == 0 or float(_HALF.smallest_normal) <= peak <= float(_HALF.max)


class Constant:
    """A value that is known when the plan is made. `from_shapes` says that other plans see another."""

    def __init__(self, array: Array, *, from_shapes: bool = False) -> None:
        self.array, self.from_shapes = array, from_shapes
        self.shape: Shape = array.shape
        self.dtype: DType = array.dtype
        self.uploads: dict[DType, TensorInfo] = {}

    @functools.cached_property
    def compact(self) -> Array:
        """The array with each broadcast axis cut to one cell."""
        return self.array[(*(slice(None if stride else 1) for stride in self.array.strides), ...)]

    @functools.cached_property
    def fits_float16(self) -> bool:
        return fits_float16(self.compact)

    @property
    def nbytes(self) -> int:
        """What it takes on the host and on the device."""
        return self.compact.nbytes + sum(self.compact.size * dtype.itemsize for dtype in list(self.uploads))


@attrs.frozen(eq=False)
class Tensor:
    """A value that kernels compute. Axis `i` of `info` is its axis `order[i]`, so an NCHW value may be NHWC.

    `dtype` is the model's. `info` may hold a float32 value as float16, or as quantized codes.
    """

    info: TensorInfo
    dtype: DType
    order: Ints = attrs.field()
    shape: Shape = attrs.field(init=False)

    @order.default
    def _row_major(self) -> Ints:
        return tuple(range(len(self.info.shape)))

    @shape.default
    def _shape_in_the_model(self) -> Shape:
        return tuple(extent for _, extent in sorted(zip(self.order, self.info.shape, strict=True)))


type Value = Constant | Tensor


class ConstantPool:
    """A session's folded constants. Each is computed and uploaded once, and lives while a plan holds it."""

    def __init__(self, context: GpuWorkloadContext) -> None:
        self.context = context
        self._made: weakref.WeakValueDictionary[Hashable, Constant] = weakref.WeakValueDictionary()
        self._lock = threading.Lock()

    def literal(self, array: Array, *, from_shapes: bool = False) -> Constant:
        """The one constant with the value of this small array."""
        key = array.dtype, array.shape, array.tobytes(), from_shapes
        with self._lock:
            return self._made.setdefault(key, Constant(array.copy(), from_shapes=from_shapes))

    def folded(self, function: Callable[..., ArrayLike], *arguments: Hashable) -> Constant:
        """`function` of the arguments, with each `Constant` as its array."""
        key = function, arguments
        if (known := self._made.get(key)) is not None:
            return known
        with np.errstate(all="ignore"):
            array = np.asarray(function(*(a.array if isinstance(a, Constant) else a for a in arguments)))
        from_shapes = any(isinstance(a, Constant) and a.from_shapes for a in arguments)
        with self._lock:
            return self._made.setdefault(key, Constant(array, from_shapes=from_shapes))

    def uploaded(self, constant: Constant, dtype: DType) -> TensorInfo:
        """The compact array on the device, as `dtype`."""
        if dtype not in constant.uploads:
            info = self.context.create_constant(constant.compact.astype(dtype, copy=False))
            constant.uploads.setdefault(dtype, info)
        return constant.uploads[dtype]
