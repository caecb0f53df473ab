"""Changing a tensor's type, and going between real values and quantized codes."""

import enum
from typing import Any

import attrs
import numpy as np

from dynamic_fusion.fusion import expr, views
from dynamic_fusion.fusion.components import Component
from dynamic_fusion.fusion.context import GpuWorkloadContext
from dynamic_fusion.fusion.dtypes import FLOAT32, FLOATS, INT64, DType, computed_as, element_type
from dynamic_fusion.fusion.errors import require
from dynamic_fusion.fusion.expr import Expr
from dynamic_fusion.fusion.tensor import Quantization, TensorInfo
from dynamic_fusion.operators.base import Operator, Options, Result
from dynamic_fusion.operators.elementwise import converted
from dynamic_fusion.operators.operands import require_type, scale_and_offset, values


class ConvertPolicy(enum.Enum):
    """What becomes of an integer that the new integer type cannot hold."""

    SATURATE = enum.auto()
    WRAP = enum.auto()


@attrs.frozen(kw_only=True)
class CastAttributes(Options):
    """`data_type` is anything that NumPy takes for a dtype."""

    data_type: Any
    convert_policy: ConvertPolicy = ConvertPolicy.SATURATE


class GpuCast(Operator):
    """Converts to `data_type`.

    Floats become integers toward zero, always saturating, with NaN as 0. A cast to float16 rounds,
    even between fused operators.
    """

    Attributes = CastAttributes

    @staticmethod
    def define(src: TensorInfo, attributes: CastAttributes) -> Component:
        dtype = element_type(attributes.data_type)

        def formula(x: Expr) -> Expr:
            saturates = attributes.convert_policy is ConvertPolicy.SATURATE and not np.can_cast(
                x.dtype, dtype
            )
            return expr.cast(expr.cast(x, dtype, saturate=saturates), computed_as(dtype))

        return views.elementwise(formula, values(src), dtype=dtype)


@attrs.frozen(kw_only=True)
class QuantizeAttributes(Options):
    """The integer type of the codes, and what they stand for."""

    data_type: Any
    quantization: Quantization


class GpuQuantize(Operator):
    """The codes `round(src / scale) + offset`, with ties to even, saturating."""

    Attributes = QuantizeAttributes

    @staticmethod
    def define(src: TensorInfo, attributes: QuantizeAttributes) -> Result:
        real, dtype = values(src), element_type(attributes.data_type)
        require_type("src", real, FLOATS)
        attributes.quantization.check(src.shape, dtype)
        return Result(quantized(src.context, real, attributes.quantization, dtype), attributes.quantization)


def quantized(
    context: GpuWorkloadContext, real: Component, quantization: Quantization, dtype: DType
) -> Component:
    def code(value: Expr, scale: Expr, offset: Expr) -> Expr:
        steps = expr.function("rint", value / scale)
        if quantization.offset == 0:
            return expr.cast(steps, dtype)
        if dtype.itemsize < 4:
            return expr.cast(steps + expr.cast(offset, FLOAT32), dtype)
        # float32 cannot hold every 32-bit code, so this sum is taken in integers.
        bounded = expr.cast(expr.minimum(expr.maximum(steps, -(2**33)), 2**33), INT64)
        return expr.cast(bounded + expr.cast(offset, INT64), dtype, saturate=True)

    return views.elementwise(code, real, *scale_and_offset(context, quantization, real.shape, dtype))


@attrs.frozen(kw_only=True)
class DequantizeAttributes(Options):
    """`data_type` is float32 or float16."""

    data_type: Any = np.float32


class GpuDequantize(Operator):
    """The real values `scale * (code - offset)` of a quantized tensor."""

    Attributes = DequantizeAttributes

    @staticmethod
    def define(src: TensorInfo, attributes: DequantizeAttributes = DequantizeAttributes()) -> Component:
        dtype = element_type(attributes.data_type)
        require(src.quantization, f"src {src} has no quantization; give its codes one with GpuReinterpret")
        require(dtype in FLOATS, f"data_type is {dtype}; it must be float32 or float16")
        return converted(values(src), dtype)


@attrs.frozen(kw_only=True)
class ReinterpretAttributes(Options):
    """What the codes stand for from now on; None makes them plain integers."""

    quantization: Quantization | None


class GpuReinterpret(Operator):
    """The same integers under another quantization, or under none. It computes nothing."""

    Attributes = ReinterpretAttributes

    @staticmethod
    def define(src: TensorInfo, attributes: ReinterpretAttributes) -> Result:
        if attributes.quantization:
            attributes.quantization.check(src.shape, src.dtype)
        return Result(src.component, attributes.quantization)
