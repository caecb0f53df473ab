"""NumPy's counterparts of the operators, for shape arithmetic and for work on weights alone."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

import dynamic_fusion as df
from dynamic_fusion.fusion.dtypes import value_range
from dynamic_fusion.onnx.values import Array, Constant, Ints, Value

MAX_FOLDED_ELEMENTS = 2**22
"""A constant that would grow past this is left to the device."""


def can_fold(shape: Ints, *operands: Value | float) -> bool:
    """Whether all operands are known, and the result is small or no larger than what they hold."""
    constants = [operand for operand in operands if isinstance(operand, Constant)]
    if len(constants) < sum(not isinstance(operand, int | float) for operand in operands):
        return False
    size = math.prod(shape)
    return size <= MAX_FOLDED_ELEMENTS or size <= sum(constant.compact.size for constant in constants)


def sliced(array: Array, ranges: tuple[range, ...]) -> Array:
    return array[(*(slice(r.start, r.stop if r.stop >= 0 else None, r.step) for r in ranges), ...)]


def concatenated(axis: int, *arrays: Array) -> Array:
    return np.concatenate(arrays, axis)


def padded(array: Array, widths: tuple[Ints, ...], mode: Any, fill: float) -> Array:
    return np.pad(array, widths, constant_values=fill) if mode == "constant" else np.pad(array, widths, mode)


def reduced(array: Array, operation: df.ReductionOperation, axes: Ints) -> Array:
    """With the folded axes kept. No cells at all give the operation's identity, as ONNX asks."""
    if operation in (df.ReductionOperation.SUM, df.ReductionOperation.MEAN):
        total = np.sum(array, axes, np.float64 if array.dtype.kind == "f" else array.dtype, keepdims=True)
        count = math.prod(array.shape[axis] for axis in axes)
        return np.asarray(total if operation is df.ReductionOperation.SUM else total / count, array.dtype)
    low, high = value_range(array.dtype)
    if operation is df.ReductionOperation.MAX:
        return np.asarray(np.max(array, axes, keepdims=True, initial=low))
    return np.asarray(np.min(array, axes, keepdims=True, initial=high))


def _quotient(dividend: Any, divisor: Any) -> Any:
    if np.result_type(dividend, divisor).kind == "f":
        return dividend / divisor
    return (dividend - np.fmod(dividend, divisor)) // divisor


ELEMENTWISE: dict[type[df.Operator], Callable[..., Any]] = {
    df.GpuAbs: np.abs,
    df.GpuAdd: np.add,
    df.GpuCeil: np.ceil,
    df.GpuCos: np.cos,
    df.GpuDiv: _quotient,
    df.GpuEqual: np.equal,
    df.GpuExp: np.exp,
    df.GpuFloor: np.floor,
    df.GpuGreater: np.greater,
    df.GpuGreaterEqual: np.greater_equal,
    df.GpuIsNan: np.isnan,
    df.GpuLess: np.less,
    df.GpuLessEqual: np.less_equal,
    df.GpuLog: np.log,
    df.GpuLogicalAnd: np.logical_and,
    df.GpuLogicalNot: np.logical_not,
    df.GpuLogicalOr: np.logical_or,
    df.GpuLogicalXor: np.logical_xor,
    df.GpuMaximum: np.maximum,
    df.GpuMinimum: np.minimum,
    df.GpuMul: np.multiply,
    df.GpuNeg: np.negative,
    df.GpuNotEqual: np.not_equal,
    df.GpuPow: np.power,
    df.GpuReciprocal: np.reciprocal,
    df.GpuRound: np.rint,
    df.GpuSign: np.sign,
    df.GpuSin: np.sin,
    df.GpuSqrt: np.sqrt,
    df.GpuSub: np.subtract,
    df.GpuWhere: np.where,
}
