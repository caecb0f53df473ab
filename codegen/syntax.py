"""How types, numbers and vectors are spelled in OpenCL C.

A float16 is carried as its bits, in a `ushort`. A bool is an `int`: 1 for true in a scalar, and -1 in a
vector, as comparisons give them.
"""

from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from dynamic_fusion.fusion.dtypes import BOOL, FLOAT16, FLOAT32, DType

_INTEGER_NAMES = {1: "char", 2: "short", 4: "int", 8: "long"}


def type_name(dtype: DType, width: int = 1) -> str:
    if dtype.kind in "iu":
        scalar = "u" * (dtype.kind == "u") + _INTEGER_NAMES[dtype.itemsize]
    else:
        scalar = {FLOAT32: "float", FLOAT16: "ushort", BOOL: "int"}[dtype]
    return scalar if width == 1 else f"{scalar}{width}"


@attrs.frozen
class VectorType:
    dtype: DType
    width: int

    def __str__(self) -> str:
        return type_name(self.dtype, self.width)

    @property
    def suffix(self) -> str:
        """What ends the names of built-ins and types of this width."""
        return str(self.width) if self.width > 1 else ""


def literal(value: Any, dtype: DType) -> str:
    if dtype == FLOAT16:
        return f"(ushort){int(np.float16(value).view(np.uint16))}"
    if dtype == FLOAT32:
        text = "NAN" if np.isnan(value) else str(np.float32(value)).replace("inf", "INFINITY")
        text += "f" * bool(np.isfinite(value))
    elif dtype == BOOL or dtype.itemsize < 4:
        return str(int(value)) if dtype == BOOL else f"({type_name(dtype)}){value}"
    else:
        suffix = "u" * (dtype.kind == "u") + "l" * (dtype.itemsize == 8)
        is_least = dtype.kind == "i" and value == np.iinfo(dtype).min
        text = f"{int(value) + 1}{suffix} - 1" if is_least else f"{value}{suffix}"
    return f"({text})" if text.startswith("-") else text


@attrs.frozen
class Value:
    """A variable or a literal of the kernel. One of width 1 is the same in every lane."""

    text: str
    dtype: DType
    width: int = 1

    def lane(self, number: int) -> str:
        return self.text if self.width == 1 else f"{self.text}.s{number:x}"

    def widened(self, width: int) -> str:
        if width == self.width:
            return self.text
        return f"({type_name(self.dtype, width)})({'-' * (self.dtype == BOOL)}{self.text})"

    def part(self, first: int, width: int) -> str:
        if self.width in (1, width):
            return self.widened(width)
        return f"{self.text}.s{''.join(f'{lane:x}' for lane in range(first, first + width))}"


def vector(dtype: DType, width: int, parts: Sequence[str]) -> str:
    return parts[0] if len(parts) == 1 else f"({type_name(dtype, width)})({', '.join(parts)})"
