"""The OpenCL C for one operation of an expression."""

from collections.abc import Sequence

import numpy as np

from dynamic_fusion.codegen.source import SourceWriter
from dynamic_fusion.codegen.syntax import Value, type_name
from dynamic_fusion.fusion.dtypes import FLOAT16, FLOAT32, DType, value_range
from dynamic_fusion.fusion.expr import Expr

_WRAPPING = {"add": "+", "subtract": "-", "multiply": "*"}
_INFIX = _WRAPPING | {
    "divide": "/",
    "less": "<",
    "less_equal": "<=",
    "equal": "==",
    "and": "&",
    "or": "|",
    "xor": "^",
}
_OWN_FUNCTIONS = frozenset({"minimum", "maximum", "abs", "tanh", "erf", "weight"})
_OWN_ON_CPUS = frozenset({"exp", "rint"})
"""PoCL's built-ins take several times as long."""


def operation_text(expr: Expr, operands: Sequence[Value], width: int, writer: SourceWriter) -> str:
    op, dtype = expr.op, operands[-1].dtype
    texts = [operand.widened(width) for operand in operands]
    if op == "cast":
        return _cast(texts[0], dtype, expr.dtype, width, writer, saturate=expr.detail)
    if op == "where":
        return f"{_mask(operands[0], dtype)} ? {texts[1]} : {texts[2]}"
    if op in _WRAPPING and dtype.kind != "f":
        return _wrapping(_WRAPPING[op], texts, dtype, width)
    if op == "divide" and dtype == FLOAT32 and writer.divides_roughly:
        return f"{writer.helper('rough_quotient', dtype, width)}({', '.join(texts)})"
    if op in _INFIX:
        text = f" {_INFIX[op]} ".join(texts)
        needs_resizing = expr.dtype != dtype and dtype.itemsize != 4 and width > 1
        return f"convert_int{width}({text})" if needs_resizing else text
    if op == "power":
        op = "pow" if dtype.kind == "f" else writer.helper("integer_power", dtype, width)
    elif op == "sqrt" and writer.device.has_avx2:
        op = writer.helper("square_root", dtype, width)
    elif op in _OWN_FUNCTIONS or (op in _OWN_ON_CPUS and writer.device.is_cpu):
        op = writer.helper(op, dtype, width)
    return f"{op}({', '.join(texts)})"


def _mask(condition: Value, selected: DType) -> str:
    """A vector condition has to be as wide as what it selects."""
    if condition.width == 1 or selected.itemsize == 4 or selected.kind == "b":
        return condition.text
    return f"convert_{type_name(np.dtype(f'i{selected.itemsize}'), condition.width)}({condition.text})"


def _wrapping(symbol: str, texts: Sequence[str], dtype: DType, width: int) -> str:
    """Signed overflow is undefined, and narrow scalars are promoted to int, so integers work unsigned."""
    if width == 1:
        unsigned = "ulong" if dtype.itemsize == 8 else "uint"
        return f"({type_name(dtype)})(({unsigned}){texts[0]} {symbol} ({unsigned}){texts[1]})"
    unsigned = type_name(np.dtype(f"u{dtype.itemsize}"), width)
    return f"as_{type_name(dtype, width)}(as_{unsigned}({texts[0]}) {symbol} as_{unsigned}({texts[1]}))"


def _cast(text: str, old: DType, new: DType, width: int, writer: SourceWriter, *, saturate: bool) -> str:
    if FLOAT16 in (old, new):
        return f"{writer.helper('to_half' if new == FLOAT16 else 'from_half', FLOAT32, width)}({text})"
    if old == FLOAT32:
        low, high = map(int, value_range(new))
        return f"{writer.helper('truncate_to', new, width, bits=(high - low).bit_length())}({text})"
    return f"convert_{type_name(new, width)}{'_sat' * saturate}({text})"
