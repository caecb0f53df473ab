"""Reading operands: their types, their axes, and the real values of quantized ones."""

from collections.abc import Sequence

import numpy as np

from dynamic_fusion.fusion import expr, views
from dynamic_fusion.fusion.components import Component, full
from dynamic_fusion.fusion.context import GpuWorkloadContext
from dynamic_fusion.fusion.dtypes import FLOAT32, INT32, INT64, DType, Shape
from dynamic_fusion.fusion.errors import require
from dynamic_fusion.fusion.expr import Expr
from dynamic_fusion.fusion.tensor import Quantization, TensorInfo


def values(tensor: TensorInfo) -> Component:
    """What an operator reads: the tensor itself, or a quantized one's real values in float32."""
    if tensor.quantization is None:
        return tensor.component
    return dequantized(tensor.context, tensor.component, tensor.quantization)


def dequantized(context: GpuWorkloadContext, codes: Component, quantization: Quantization) -> Component:
    exact = INT32 if codes.dtype.itemsize < 4 else INT64

    def real(code: Expr, scale: Expr, offset: Expr) -> Expr:
        if quantization.offset != 0:
            code = expr.cast(code, exact) - expr.cast(offset, exact)
        return expr.cast(code, FLOAT32) * scale

    return views.elementwise(real, codes, *scale_and_offset(context, quantization, codes.shape, codes.dtype))


def scale_and_offset(
    context: GpuWorkloadContext, quantization: Quantization, shape: Shape, dtype: DType
) -> tuple[Component, Component]:
    """The scale, a float, and the offset, of `dtype`; both broadcast against `shape`."""

    def parameter(value: TensorInfo | float | tuple[float, ...], dtype: DType) -> Component:
        if isinstance(value, tuple):
            value = context.create_constant(np.array(value, dtype))
        if not isinstance(value, TensorInfo):
            return full((), value, dtype)
        if value.component.size == 1 or quantization.axis is None:
            return views.reshape(value.component, ())
        return views.reshape(
            value.component, value.shape + (1,) * (len(shape) - 1 - quantization.axis % len(shape))
        )

    return parameter(quantization.scale, FLOAT32), parameter(quantization.offset, dtype)


def require_type(name: str, operand: Component, allowed: Sequence[DType]) -> None:
    if operand.dtype not in allowed:
        require(False, f"{name} is {operand.dtype}; it must be one of {', '.join(map(str, allowed))}")


def require_same_type(**operands: Component) -> None:
    if len({operand.dtype for operand in operands.values()}) > 1:
        found = ", ".join(f"{name} is {operand.dtype}" for name, operand in operands.items())
        require(False, f"operands must agree in type, but {found}; convert with GpuCast")


def checked_axis(axis: int, rank: int) -> int:
    """`axis` counted from the front."""
    require(
        -rank <= axis < rank, f"axis {axis} is outside a tensor of rank {rank}; use {-rank} to {rank - 1}"
    )
    return axis % rank
