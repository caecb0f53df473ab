"""Operators whose results are known when the plan is made."""

import math
from typing import Literal

import numpy as np

from dynamic_fusion.fusion.errors import require
from dynamic_fusion.onnx.builder import Builder
from dynamic_fusion.onnx.registry import converts
from dynamic_fusion.onnx.values import Array, Constant, Ints, Value

_MAX_RANGE = 2**26


@converts("Constant")
def constant(
    b: Builder,
    *,
    value: Constant | None = None,
    value_float: float | None = None,
    value_floats: tuple[float, ...] | None = None,
    value_int: int | None = None,
    value_ints: Ints | None = None,
) -> Value:
    numbers = (
        (value_float, np.float32),
        (value_floats, np.float32),
        (value_int, np.int64),
        (value_ints, np.int64),
    )
    given = [b.literal(number, dtype) for number, dtype in numbers if number is not None] + (
        [value] if value else []
    )
    require(len(given) == 1, "it needs exactly one value")
    return given[0]


@converts("ConstantOfShape")
def constant_of_shape(b: Builder, shape: Ints, *, value: Constant | None = None) -> Value:
    return b.broadcast(b.reshape(value, ()) if value else b.literal(0, np.float32), shape)


@converts("Shape")
def shape(b: Builder, data: Value, *, start: int = 0, end: int | None = None) -> Value:
    return b.literal(data.shape[start:end], np.int64, from_shapes=True)


@converts("Size")
def size(b: Builder, data: Value) -> Value:
    return b.literal(math.prod(data.shape), np.int64, from_shapes=True)


@converts("Range")
def range_(b: Builder, start: Array, limit: Array, delta: Array, *, stash_type: Literal[1] = 1) -> Value:
    del stash_type  # every cell is computed afresh, in float64
    first, last, step = start.item(), limit.item(), delta.item()
    require(step != 0, "delta is 0")
    count = math.ceil((last - first) / step) if start.dtype.kind == "f" else len(range(first, last, step))
    require(count <= _MAX_RANGE, f"it would have {count:,} elements, and the limit is {_MAX_RANGE:,}")
    return b.fold(_progression, first, step, count, start.dtype)


def _progression(first: float, step: float, count: int, dtype: np.dtype[np.generic]) -> Array:
    return (first + np.arange(count) * step).astype(dtype)
