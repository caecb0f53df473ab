"""Between values and a sketch's tensors: uploads, the order of axes, and the type that a float is kept in.

With `float16`, a float32 value is *narrow* if its tensor is float16, and otherwise *wide*. Products are
narrow. What comes from outside or may leave float16's range is wide, and so is what is computed from that.
"""

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

import dynamic_fusion as df
from dynamic_fusion.fusion.dtypes import FLOAT16, FLOAT32, DType
from dynamic_fusion.fusion.errors import require
from dynamic_fusion.onnx.values import Constant, ConstantPool, Ints, Tensor, Value, fits_float16
from dynamic_fusion.operators.elementwise import converted
from dynamic_fusion.operators.operands import values


class StoreAs(df.Operator):
    """The same real values, to be stored as `dtype`. Unlike a cast, it does not round within a kernel."""

    @staticmethod
    def define(src: df.TensorInfo, dtype: Any) -> df.Component:
        return converted(values(src), dtype)


class Sketcher:
    """One plan's sketch. `held` are the constants that it used, which later plans find in the pool."""

    def __init__(self, pool: ConstantPool, *, float16: bool) -> None:
        self.sketch = df.GpuWorkloadSketch(pool.context)
        self.held: set[Constant] = set()
        self._pool, self._float16 = pool, float16

    def literal(
        self, value: ArrayLike, dtype: DTypeLike | None = None, *, from_shapes: bool = False
    ) -> Constant:
        return self._hold(self._pool.literal(np.asarray(value, dtype), from_shapes=from_shapes))

    def fold(self, function: Callable[..., ArrayLike], *arguments: Hashable) -> Constant:
        return self._hold(self._pool.folded(function, *arguments))

    def op(self, operator: Any, *operands: object, **attributes: object) -> df.TensorInfo:
        options = [operator.Attributes(**attributes)] if attributes else []
        result: df.TensorInfo = operator.create_op(self.sketch, *operands, *options)
        return result

    def info(self, value: Value, dtype: DType | None = None, order: Ints | None = None) -> df.TensorInfo:
        """`value` as a plain tensor of `dtype`, by default as it is kept, with its axes in `order`."""
        dtype = dtype or self.kept_as(value)
        info = self.codes(value, order) if isinstance(value, Tensor) else self._upload(value, dtype, order)
        return info if info.dtype == dtype and not info.quantization else self.op(StoreAs, info, dtype)

    def codes(self, value: Tensor, order: Ints | None = None) -> df.TensorInfo:
        """As `info`, but a quantized tensor stays one."""
        axes = [value.order.index(axis) for axis in order or range(len(value.shape))]
        return value.info if axes == sorted(axes) else self.op(df.GpuTranspose, value.info, axes=axes)

    def kept_as(self, value: Value) -> DType:
        return value.info.dtype if isinstance(value, Tensor) and not value.info.quantization else value.dtype

    def is_narrow(self, value: Value | float) -> bool:
        """For a constant, whether it could be."""
        if isinstance(value, int | float):
            return abs(value) < 1 or fits_float16(value)
        if not (self._float16 and value.dtype == FLOAT32):
            return False
        if isinstance(value, Tensor):
            return value.info.dtype == FLOAT16
        return self.is_narrow(value.compact.item()) if value.compact.size == 1 else value.fits_float16

    def common_type(self, *operands: Value | float) -> DType:
        """What operands that meet are kept as: narrow if all are, and one is computed."""
        dtype = same_type(*operands)
        is_narrow = self._float16 and any(isinstance(operand, Tensor) for operand in operands)
        return FLOAT16 if is_narrow and all(map(self.is_narrow, operands)) else dtype

    def factor_type(self, *operands: Value) -> DType:
        """What a product's operands are kept as: narrow, unless a weight does not fit."""
        dtype = same_type(*operands)
        weights = (operand for operand in operands if isinstance(operand, Constant))
        is_narrow = self._float16 and dtype == FLOAT32 and all(weight.fits_float16 for weight in weights)
        return FLOAT16 if is_narrow else dtype

    def narrowed(self, value: Value) -> Value:
        """For a result that is known to be of moderate size."""
        return self._kept(value, FLOAT16)

    def widened(self, value: Value) -> Value:
        """For the operand of something that may leave float16's range."""
        return self._kept(value, FLOAT32)

    def _kept(self, value: Value, dtype: DType) -> Value:
        if isinstance(value, Tensor) and self._float16 and value.dtype == FLOAT32:
            return Tensor(self.info(value, dtype, value.order), FLOAT32, value.order)
        return value

    def _upload(self, value: Constant, dtype: DType, order: Ints | None) -> df.TensorInfo:
        if order and list(order) != sorted(order):
            value = self.fold(np.transpose, value, order)
        info = self._pool.uploaded(value, dtype)
        return info if info.shape == value.shape else self.op(df.GpuBroadcast, info, shape=value.shape)

    def _hold(self, constant: Constant) -> Constant:
        self.held.add(constant)
        return constant


def same_type(*operands: Value | float) -> DType:
    dtypes = {operand.dtype for operand in operands if not isinstance(operand, int | float)}
    if len(dtypes) != 1:
        require(False, f"its inputs must agree in type, but are {' and '.join(sorted(map(str, dtypes)))}")
    return dtypes.pop()


def order_of(*operands: Value | float, rank: int) -> Ints:
    """The order of axes in which to combine `operands`: an image's, if one is among them."""
    plain = tuple(range(rank))
    orders = (operand.order for operand in operands if isinstance(operand, Tensor))
    return next((order for order in orders if len(order) == rank and order != plain), plain)
