"""The element types."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from dynamic_fusion.fusion.errors import ValidationError

type DType = np.dtype[Any]
type Shape = tuple[int, ...]

BOOL: DType = np.dtype(np.bool_)
FLOAT16: DType = np.dtype(np.float16)
FLOAT32: DType = np.dtype(np.float32)
INT8: DType = np.dtype(np.int8)
UINT8: DType = np.dtype(np.uint8)
INT16: DType = np.dtype(np.int16)
INT32: DType = np.dtype(np.int32)
INT64: DType = np.dtype(np.int64)

FLOATS = (FLOAT32, FLOAT16)
BYTES = (INT8, UINT8)
INTEGERS: tuple[DType, ...] = tuple(np.dtype(f"{sign}{size}") for size in (1, 2, 4, 8) for sign in "iu")
NUMBERS = FLOATS + INTEGERS
ALL = (*NUMBERS, BOOL)


def element_type(dtype: DTypeLike | None) -> DType:
    """`dtype` in native byte order, or a refusal if no kernel can hold it."""
    try:
        native = None if dtype is None else np.dtype(dtype).newbyteorder("=")
    except (TypeError, ValueError):
        native = None
    if native is None or native not in ALL:
        found = repr(dtype) if native is None else native.name
        raise ValidationError(f"data type {found} is not supported; use one of {', '.join(map(str, ALL))}")
    return np.dtype(native.name)


def computed_as(dtype: DType) -> DType:
    """The type that holds a value of `dtype` between loads and stores."""
    return FLOAT32 if dtype == FLOAT16 else dtype


def value_range(dtype: DType) -> tuple[float, float]:
    """The least and the greatest value of `dtype`."""
    if dtype.kind == "f":
        return -np.inf, np.inf
    return (0, 1) if dtype == BOOL else (np.iinfo(dtype).min, np.iinfo(dtype).max)


def magnitude(dtype: DType, *, has_offset: bool) -> int:
    """The greatest absolute value of an integer code, after any offset of the same type is taken from it."""
    low, high = value_range(dtype)
    return int(high - low if has_offset else max(-low, high))
