"""Quantized operators. DequantizeLinear only labels its codes, so a product after it can use them."""

import functools
import inspect
import math
from collections.abc import Callable
from typing import Any, Literal

import numpy as np
import onnx

import dynamic_fusion as df
from dynamic_fusion.fusion.dtypes import FLOAT16, FLOAT32, INT32, UINT8, DType, value_range
from dynamic_fusion.fusion.errors import require
from dynamic_fusion.onnx.builder import Builder
from dynamic_fusion.onnx.converters.convolution import ONE_OR_TWO_AXES, conv
from dynamic_fusion.onnx.converters.products import product
from dynamic_fusion.onnx.registry import converts
from dynamic_fusion.onnx.sketcher import order_of
from dynamic_fusion.onnx.values import Constant, Tensor, Value
from dynamic_fusion.operators.operands import checked_axis


def _with_conv_attributes[F: Callable[..., Value]](function: F) -> F:
    """Declares that the function's `**attributes` are those of Conv."""
    *inputs, _ = inspect.signature(function).parameters.values()
    attributes = [p for p in inspect.signature(conv).parameters.values() if p.kind is p.KEYWORD_ONLY]
    function.__signature__ = inspect.Signature([*inputs, *attributes])  # type: ignore[attr-defined]
    return function


@converts("QuantizeLinear")
def quantize_linear(
    b: Builder,
    x: Value,
    scale: Value,
    zero_point: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: Literal[0, 1, 10] = 0,
    saturate: int = 1,
) -> Value:
    del saturate  # it concerns only 8-bit floats
    dtype = _type_or(output_dtype, zero_point.dtype if zero_point else UINT8)
    require(dtype.kind in "iu" and dtype.itemsize <= 2, f"codes of type {dtype} are not supported")
    spread = functools.partial(_spread, b, x, axis, block_size)
    steps = b.map(df.GpuDiv, b.widened(b.cast(x, FLOAT32)), spread(b.cast(scale, FLOAT32)))
    steps = b.map(df.GpuRound, b.cast(b.cast(steps, _type_or(precision, scale.dtype)), FLOAT32))
    if zero_point and not _is_zero(zero_point):
        steps = b.map(df.GpuAdd, steps, spread(b.cast(zero_point, FLOAT32)))
    if isinstance(steps, Constant):  # the device's cast saturates by itself
        steps = b.fold(np.clip, steps, *value_range(dtype))
    return b.cast(steps, dtype)


@converts("DequantizeLinear")
def dequantize_linear(
    b: Builder,
    x: Value,
    scale: Value,
    zero_point: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Value:
    dtype, rank = _type_or(output_dtype, scale.dtype), len(x.shape)
    require(dtype in (FLOAT32, FLOAT16), f"the type {dtype} is not supported")
    zero_point = None if zero_point is None or _is_zero(zero_point) else zero_point
    scale = b.cast(scale, FLOAT32)
    if block_size or x.dtype.itemsize > 1:
        spread = functools.partial(_spread, b, x, axis, block_size)
        steps = b.map(df.GpuSub, b.cast(x, INT32), spread(b.cast(zero_point, INT32))) if zero_point else x
        return b.cast(b.map(df.GpuMul, b.cast(steps, FLOAT32), spread(scale)), dtype)
    order = order_of(x, rank=rank)
    is_uniform = all(math.prod(part.shape) == 1 for part in (scale, zero_point) if part)
    quantization = df.Quantization(
        _parameter(b, scale),
        _parameter(b, zero_point) if zero_point else 0,
        None if is_uniform else order.index(checked_axis(axis, rank)),
    )
    return Tensor(b.op(df.GpuReinterpret, b.info(x, None, order), quantization=quantization), dtype, order)


@converts("DynamicQuantizeLinear", max_outputs=3)
def dynamic_quantize_linear(b: Builder, x: Value) -> list[Value]:
    x, axes = b.widened(x), range(len(x.shape))

    def bound(operation: df.ReductionOperation, clamp: type[df.Operator]) -> Value:
        # Rows first: that step joins the kernel that computes them.
        rows = b.reduce(x, operation, axes[-1:])
        return b.map(clamp, b.reshape(b.reduce(rows, operation, axes), ()), 0)

    low, high = (
        bound(df.ReductionOperation.MIN, df.GpuMinimum),
        bound(df.ReductionOperation.MAX, df.GpuMaximum),
    )
    width = b.map(df.GpuSub, high, low)
    scale = b.map(df.GpuWhere, b.map(df.GpuEqual, width, 0), 1.0, b.map(df.GpuDiv, width, 255))
    zero_point = quantize_linear(b, b.map(df.GpuNeg, low), scale)
    return [quantize_linear(b, x, scale, zero_point), scale, zero_point]


@converts("QLinearMatMul", note="scales and zero points for a whole tensor, or as vectors")
def q_linear_mat_mul(
    b: Builder,
    lhs: Value,
    lhs_scale: Value,
    lhs_zero_point: Value,
    rhs: Value,
    rhs_scale: Value,
    rhs_zero_point: Value,
    scale: Value,
    zero_point: Value,
) -> Value:
    left = dequantize_linear(b, lhs, b.cast(lhs_scale, FLOAT32), lhs_zero_point, axis=-2)
    right = dequantize_linear(b, rhs, b.cast(rhs_scale, FLOAT32), rhs_zero_point, axis=-1)
    return quantize_linear(b, product(b, left, right), b.cast(scale, FLOAT32), zero_point, axis=-2)


@converts("QLinearConv", note=ONE_OR_TWO_AXES)
@_with_conv_attributes
def q_linear_conv(
    b: Builder,
    x: Value,
    x_scale: Value,
    x_zero_point: Value,
    weights: Value,
    w_scale: Value,
    w_zero_point: Value,
    scale: Value,
    zero_point: Value,
    bias: Value | None = None,
    **attributes: Any,
) -> Value:
    image = dequantize_linear(b, x, x_scale, x_zero_point)
    filters = dequantize_linear(b, weights, w_scale, w_zero_point, axis=0)
    real_bias = bias and dequantize_linear(b, bias, b.map(df.GpuMul, x_scale, w_scale), axis=0)
    return quantize_linear(b, conv(b, image, filters, real_bias, **attributes), scale, zero_point)


@converts("MatMulInteger")
def mat_mul_integer(
    b: Builder,
    lhs: Value,
    rhs: Value,
    lhs_zero_point: Value | None = None,
    rhs_zero_point: Value | None = None,
) -> Value:
    require(
        min(len(lhs.shape), len(rhs.shape)) >= 2, f"its inputs {lhs.shape} and {rhs.shape} must be matrices"
    )
    if lhs_zero_point and len(lhs_zero_point.shape) == 1:
        lhs_zero_point = b.along(lhs_zero_point, 0, 2)

    def sums(left: Value | None, right: Value | None) -> Value:
        if left and right:
            return product(b, left, right)
        if codes := left or right:
            return b.reduce(b.cast(codes, INT32), df.ReductionOperation.SUM, [-1 if left else -2])
        return b.literal(lhs.shape[-1], INT32)

    return _centred_sums(b, sums, lhs, lhs_zero_point, rhs, rhs_zero_point)


@converts("ConvInteger", note=ONE_OR_TWO_AXES)
@_with_conv_attributes
def conv_integer(
    b: Builder,
    x: Value,
    weights: Value,
    x_zero_point: Value | None = None,
    w_zero_point: Value | None = None,
    **attributes: Any,
) -> Value:
    def sums(image: Value | None, filters: Value | None) -> Value:
        image = image or b.full((1, *x.shape[1:]), 1, x.dtype)
        return conv(b, image, filters or b.full(weights.shape, 1, weights.dtype), **attributes)

    by_channel = w_zero_point and b.along(w_zero_point, 1, len(x.shape))
    return _centred_sums(b, sums, x, x_zero_point, weights, by_channel)


def _centred_sums(
    b: Builder,
    sums: Callable[[Value | None, Value | None], Value],
    lhs: Value,
    lhs_zero: Value | None,
    rhs: Value,
    rhs_zero: Value | None,
) -> Value:
    """`sums(lhs - lhs_zero, rhs - rhs_zero)`, multiplied out to stay exact in int32. None stands for ones."""

    def less(total: Value, zero: Value | None, ones: Callable[[], Value]) -> Value:
        if zero is None or _is_zero(zero):
            return total
        return b.map(df.GpuSub, total, b.map(df.GpuMul, b.cast(zero, INT32), ones()))

    def with_centred_rhs(left: Value | None) -> Value:
        return less(sums(left, rhs), rhs_zero, lambda: sums(left, None))

    return less(with_centred_rhs(lhs), lhs_zero, lambda: with_centred_rhs(None))


def _type_or(element_type: int, default: DType) -> DType:
    return onnx.helper.tensor_dtype_to_np_dtype(element_type) if element_type else default


def _is_zero(value: Value) -> bool:
    return isinstance(value, Constant) and not value.compact.any()


def _parameter(b: Builder, value: Value) -> df.TensorInfo | float:
    if isinstance(value, Constant) and value.array.size == 1 and value.array.item() > 0:
        number: float = value.array.item()
        return number
    return b.info(value, value.dtype)


def _spread(b: Builder, x: Value, axis: int, block_size: int, parameter: Value) -> Value:
    """A scale or a zero point, to broadcast against `x`."""
    if math.prod(parameter.shape) == 1:
        return b.reshape(parameter, ())
    rank = len(x.shape)
    if not block_size:
        require(
            parameter.shape == (x.shape[axis],),
            f"a scale of {parameter.shape} does not fit axis {axis} of {x.shape}",
        )
        return b.along(parameter, axis, rank)
    return b.gather(parameter, b.map(df.GpuDiv, b.arange(x.shape[axis]), block_size), axis)
