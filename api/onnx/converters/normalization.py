"""Softmax, and the normalizations."""

import functools
from collections.abc import Sequence
from typing import Literal

import dynamic_fusion as df
from dynamic_fusion.fusion.dtypes import FLOAT32
from dynamic_fusion.onnx.builder import Builder
from dynamic_fusion.onnx.converters.layout import flatten
from dynamic_fusion.onnx.registry import converts
from dynamic_fusion.onnx.sketcher import order_of
from dynamic_fusion.onnx.values import Tensor, Value
from dynamic_fusion.operators.operands import checked_axis


def _softmax(is_log: bool, b: Builder, x: Value, *, axis: int = -1) -> Value:
    if 0 in x.shape:
        return x
    order = order_of(x, rank=len(x.shape))
    along = order.index(checked_axis(axis, len(order)))
    return Tensor(
        b.op(df.GpuSoftmax, b.info(x, None, order), axis=along, is_log_softmax=is_log), x.dtype, order
    )


def _flattened_softmax(is_log: bool, b: Builder, x: Value, *, axis: int = 1) -> Value:
    """Before opset 13, it runs over `axis` and all axes after it."""
    if checked_axis(axis, len(x.shape)) == len(x.shape) - 1:
        return _softmax(is_log, b, x)
    return b.reshape(_softmax(is_log, b, flatten(b, x, axis=axis)), x.shape)


for _op_type, _is_log in (("Softmax", False), ("LogSoftmax", True)):
    converts(_op_type)(functools.partial(_flattened_softmax, _is_log))
    converts(_op_type, since=13)(functools.partial(_softmax, _is_log))


@converts("LayerNormalization", max_outputs=3)
def layer_normalization(
    b: Builder,
    x: Value,
    scale: Value,
    bias: Value | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: Literal[1] = 1,
    outputs: int,
) -> list[Value]:
    del stash_type  # statistics are always float32
    kept = b.common_type(x, scale, *[bias] if bias else [])
    operands = [part and b.info(part, kept) for part in (x, scale, bias)]
    result = b.narrowed(Tensor(b.op(df.GpuLayerNorm, *operands, axis=axis, epsilon=epsilon), x.dtype))
    axes = range(checked_axis(axis, len(x.shape)), len(x.shape))
    return [result, *_statistics(b, x, axes, epsilon)] if outputs > 1 else [result]


@converts("InstanceNormalization")
def instance_normalization(
    b: Builder, x: Value, scale: Value, bias: Value, *, epsilon: float = 1e-5
) -> Value:
    rank = len(x.shape)
    mean, unit = _statistics(b, x, range(2, rank), epsilon)
    normal = b.narrowed(b.cast(b.map(df.GpuMul, b.map(df.GpuSub, b.cast(x, FLOAT32), mean), unit), x.dtype))
    return b.map(df.GpuAdd, b.map(df.GpuMul, normal, b.along(scale, 1, rank)), b.along(bias, 1, rank))


@converts("BatchNormalization")
def batch_normalization(
    b: Builder,
    x: Value,
    scale: Value,
    bias: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: Literal[0] = 0,
) -> Value:
    del momentum, training_mode  # only training updates the statistics
    rank = max(2, len(x.shape))
    line = normalizing_line(b, scale, bias, mean, variance, epsilon)
    slope, shift = (b.along(b.cast(part, x.dtype), 1, rank) for part in line)
    return b.map(df.GpuAdd, b.map(df.GpuMul, x, slope), shift)


def normalizing_line(
    b: Builder, scale: Value, bias: Value, mean: Value, variance: Value, epsilon: float
) -> tuple[Value, Value]:
    """The float32 slope and shift, for each channel, that a batch normalization comes to."""
    scale, bias, mean, variance = (b.cast(part, FLOAT32) for part in (scale, bias, mean, variance))
    slope = b.map(df.GpuDiv, scale, b.map(df.GpuSqrt, b.map(df.GpuAdd, variance, epsilon)))
    return slope, b.map(df.GpuSub, bias, b.map(df.GpuMul, mean, slope))


def _statistics(b: Builder, x: Value, axes: Sequence[int], epsilon: float) -> tuple[Value, Value]:
    """The mean and the reciprocal of the standard deviation, in float32."""
    x = b.widened(b.cast(x, FLOAT32))
    mean = b.reduce(x, df.ReductionOperation.MEAN, axes)
    centred = b.map(df.GpuSub, x, mean)
    variance = b.reduce(b.map(df.GpuMul, centred, centred), df.ReductionOperation.MEAN, axes)
    return mean, b.map(df.GpuRsqrt, b.map(df.GpuAdd, variance, epsilon))
