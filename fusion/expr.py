"""Typed scalar expressions: what a Map computes, and in the end what a kernel prints.

Python's arithmetic, `<`, `<=`, `>`, `>=`, `&`, `|`, `^` and `~` build expressions; `==` compares
identity, so values are compared with `equal`. A number takes the type of the expression beside it.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any

import numpy as np

from dynamic_fusion.fusion.dtypes import BOOL, FLOAT16, FLOAT32, INT64, DType, value_range
from dynamic_fusion.fusion.errors import ValidationError, require
from dynamic_fusion.fusion.index import (
    Bindings,
    Computed,
    Guard,
    Index,
    Variable,
    as_index,
    guard_of,
    substitute_all,
)
from dynamic_fusion.fusion.interning import Interned
from dynamic_fusion.fusion.walk import postorder

COSTLY_FUNCTIONS = frozenset({"exp", "log", "log1p", "expm1", "tanh", "erf", "sin", "cos", "sqrt", "rsqrt"})
FUNCTIONS = COSTLY_FUNCTIONS | {"floor", "ceil", "rint", "trunc"}
_COMPARISONS = frozenset({"less", "less_equal", "equal"})
_OPERAND_KINDS = {"and": "biu", "or": "biu", "xor": "biu", "power": "f"}


class Expr(Interned):
    """One operation on `arguments` and `indices`. Besides arithmetic, `op` is one of:

    constant  `detail` holds the value's bytes
    index     the value of `indices[0]`
    holds     whether the guard `indices` holds
    read      input number `detail` of a Map, at the position `indices`
    load      buffer `detail` at the offset `indices[0]`; 0 where the guard `indices[1:]` fails
    result    the result of stage number `detail` of a kernel
    weight    the exponential of a value that is at most 0; what is too small to matter beside 1 may vanish
    checked   `arguments[0]`; where it is false and the guard `indices` holds, fault `detail` is flagged
    """

    __array_ufunc__ = None  # NumPy's scalars defer to the operators below.

    def __init__(
        self, op: str, dtype: DType, arguments: tuple[Expr, ...], indices: tuple[Index, ...], detail: Any
    ) -> None:
        self.op, self.dtype, self.arguments, self.indices, self.detail = op, dtype, arguments, indices, detail
        self.computed = tuple(term for index in indices for term in index.computed)
        self.children: tuple[Expr, ...] = arguments + tuple(term.value for term in self.computed)
        self.variables: frozenset[Variable] = frozenset().union(
            *(argument.variables for argument in arguments), *(index.variables for index in indices)
        )

    @property
    def value(self) -> Any:
        """The NumPy scalar that a constant stands for."""
        return np.frombuffer(self.detail, self.dtype)[0]

    def __bool__(self) -> bool:
        raise ValidationError("an expression has no truth value while it is being built; use where()")

    def __add__(self, other: Value) -> Expr:
        return binary("add", self, other)

    def __radd__(self, other: Value) -> Expr:
        return binary("add", other, self)

    def __sub__(self, other: Value) -> Expr:
        return binary("subtract", self, other)

    def __rsub__(self, other: Value) -> Expr:
        return binary("subtract", other, self)

    def __mul__(self, other: Value) -> Expr:
        return binary("multiply", self, other)

    def __rmul__(self, other: Value) -> Expr:
        return binary("multiply", other, self)

    def __truediv__(self, other: Value) -> Expr:
        """Integers divide toward zero, and give 0 for a divisor of 0."""
        return binary("divide", self, other)

    def __rtruediv__(self, other: Value) -> Expr:
        return binary("divide", other, self)

    def __pow__(self, other: Value) -> Expr:
        return binary("power", self, other)

    def __rpow__(self, other: Value) -> Expr:
        return binary("power", other, self)

    def __neg__(self) -> Expr:
        return self * -1 if self.dtype.kind == "f" else 0 - self

    def __abs__(self) -> Expr:
        return operation("abs", self.dtype, self) if self.dtype.kind == "f" else where(self < 0, -self, self)

    def __lt__(self, other: Value) -> Expr:
        return binary("less", self, other)

    def __le__(self, other: Value) -> Expr:
        return binary("less_equal", self, other)

    def __gt__(self, other: Value) -> Expr:
        return binary("less", other, self)

    def __ge__(self, other: Value) -> Expr:
        return binary("less_equal", other, self)

    def __and__(self, other: Value) -> Expr:
        return binary("and", self, other)

    def __or__(self, other: Value) -> Expr:
        return binary("or", self, other)

    def __xor__(self, other: Value) -> Expr:
        return binary("xor", self, other)

    def __invert__(self) -> Expr:
        return self ^ constant(~np.zeros((), self.dtype), self.dtype)


type Value = Expr | float


def operation(op: str, dtype: DType, *arguments: Expr, detail: Hashable = None) -> Expr:
    return Expr(op, dtype, arguments, (), detail)


def constant(value: Any, dtype: DType) -> Expr:
    """`value`, converted as NumPy converts it."""
    with np.errstate(over="ignore"):
        return operation("constant", dtype, detail=np.array(value, dtype).tobytes())


def number(value: float, dtype: DType, name: str = "a number") -> Expr:
    """A constant for a number that a user wrote: rounded to a float type, and exact in any other."""
    if dtype.kind == "f":
        return constant(value if not abs(value) > 1e300 else np.inf if value > 0 else -np.inf, dtype)
    low, high = value_range(dtype)
    if not (low <= value <= high and value == int(value)):
        raise ValidationError(
            f"{name} is {value}; beside {dtype} it must be a whole number from {low} to {high}"
        )
    return constant(int(value), dtype)


def is_constant(expr: Expr, value: float) -> bool:
    return expr is constant(value, expr.dtype)


def is_load(expr: Expr) -> bool:
    """Whether `expr` is a load, converted or not, and so 0 wherever that load's guard fails."""
    return (expr.arguments[0] if expr.op == "cast" else expr).op == "load"


def _alike(first: Value, second: Value) -> tuple[Expr, Expr]:
    dtype = next((value.dtype for value in (first, second) if isinstance(value, Expr)), FLOAT32)
    left, right = (value if isinstance(value, Expr) else number(value, dtype) for value in (first, second))
    require(
        left.dtype == right.dtype, f"an expression mixes {left.dtype} and {right.dtype}; cast one of them"
    )
    return left, right


def binary(op: str, first: Value, second: Value) -> Expr:
    left, right = _alike(first, second)
    if left.dtype == BOOL:
        op = {"minimum": "and", "maximum": "or"}.get(op, op)
        if op in _COMPARISONS:
            left, right = cast(left, INT64), cast(right, INT64)
    if left.dtype.kind not in _OPERAND_KINDS.get(op, "fiu"):
        raise ValidationError(f"{op} is not defined for {left.dtype}; cast its operands")
    if op in ("multiply", "divide") and is_constant(right, 1):
        return left
    if op == "divide" and left.dtype.kind != "f":
        return _integer_quotient(left, right)
    return operation(op, BOOL if op in _COMPARISONS else left.dtype, left, right)


def _integer_quotient(dividend: Expr, divisor: Expr) -> Expr:
    """Never divides by 0, nor the least integer by -1: either may stop a CPU."""
    by_zero = equal(divisor, 0)
    negates = equal(divisor, -1) if divisor.dtype.kind == "i" else by_zero
    quotient = operation("divide", dividend.dtype, dividend, where(by_zero | negates, 1, divisor))
    return where(by_zero, 0, where(negates, -dividend, quotient))


def equal(first: Value, second: Value) -> Expr:
    """Whether two values are equal; NaN equals nothing."""
    return binary("equal", first, second)


def minimum(first: Value, second: Value) -> Expr:
    """The smaller value, or NaN if either is NaN."""
    return binary("minimum", first, second)


def maximum(first: Value, second: Value) -> Expr:
    """The greater value, or NaN if either is NaN."""
    return binary("maximum", first, second)


def where(condition: Expr, chosen: Value, otherwise: Value) -> Expr:
    """`chosen` where `condition` is true, else `otherwise`."""
    require(condition.dtype == BOOL, f"the condition of where() is {condition.dtype}; it must be bool")
    left, right = _alike(chosen, otherwise)
    if condition.op == "constant":
        return left if condition.value else right
    return operation("where", left.dtype, condition, left, right)


def function(name: str, argument: Expr) -> Expr:
    """One of `FUNCTIONS` of a float32 value."""
    require(name in FUNCTIONS, f"there is no function {name!r}; there are {', '.join(sorted(FUNCTIONS))}")
    require(argument.dtype == FLOAT32, f"{name} takes floats, not {argument.dtype}")
    return operation(name, FLOAT32, argument)


def cast(value: Expr, dtype: DType, *, saturate: bool = False) -> Expr:
    """`value` as `dtype`. Floats become integers toward zero, saturating, NaN as 0.

    A float16 value can only be stored, selected, or cast again.
    """
    if value.dtype == dtype:
        return value
    if value.op == "cast" and value.arguments[0].dtype == dtype == FLOAT16:
        return value.arguments[0]
    if FLOAT16 in (value.dtype, dtype) and FLOAT32 not in (value.dtype, dtype):
        return cast(cast(value, FLOAT32), dtype)
    if dtype == BOOL:
        return ~equal(value, 0)
    if value.dtype == BOOL:
        return where(value, constant(1, dtype), 0)
    saturate = dtype.kind != "f" and (saturate or value.dtype.kind == "f")
    if value.op == "constant" and not saturate:
        with np.errstate(over="ignore"):
            return constant(value.value.astype(dtype), dtype)
    return operation("cast", dtype, value, detail=saturate)


def index_value(index: Index, dtype: DType) -> Expr:
    return Expr("index", dtype, (), (index,), None)


def computed_index(value: Expr, extent: int) -> Index:
    """An integer `value` as an index, clamped into `range(extent)`."""
    value = value if value.dtype.itemsize >= 4 else cast(value, INT64)
    highest = min(extent - 1, np.iinfo(value.dtype).max)
    return as_index(Computed(minimum(maximum(value, 0), highest), extent))


def holds(conditions: Iterable[Index]) -> Expr:
    guard = guard_of(conditions)
    if not guard or any(condition.high < 0 for condition in guard):
        return constant(not guard, BOOL)
    return Expr("holds", BOOL, (), guard, None)


def load(buffer: Hashable, dtype: DType, offset: Index, guard: Guard) -> Expr:
    if any(condition.high < 0 for condition in guard):
        return constant(0, dtype)
    return Expr("load", dtype, (), (offset, *guard_of(guard)), buffer)


def checked(condition: Expr, complaint: str) -> Expr:
    """`condition` itself. Where it is false, a run that returns NumPy arrays raises with `complaint`."""
    return operation("checked", BOOL, condition, detail=complaint)


def subexpressions(*roots: Expr) -> Iterator[Expr]:
    """Everything under `roots`, once, children first."""
    return postorder(roots, lambda expr: expr.children)


def rebuilt(expr: Expr, done: dict[Expr, Expr], bindings: Bindings) -> Expr:
    """`expr` over the children in `done`, with `bindings` applied to its indices."""
    if expr.computed:
        terms: Bindings = {
            term: as_index(Computed(done[term.value], term.high + 1)) for term in expr.computed
        }
        bindings = {**bindings, **terms}
    arguments = tuple(done[argument] for argument in expr.arguments)
    indices = substitute_all(expr.indices, bindings)
    match expr.op:
        case "holds":
            return holds(indices)
        case "load":
            return load(expr.detail, expr.dtype, indices[0], indices[1:])
        case "where":
            return where(*arguments)
        case "cast":
            return cast(arguments[0], expr.dtype, saturate=expr.detail)
    return Expr(expr.op, expr.dtype, arguments, indices, expr.detail)


def transform(root: Expr, bindings: Bindings, replace: Callable[[Expr], Expr] = lambda expr: expr) -> Expr:
    """`root` with `bindings` applied to every index, and every part passed through `replace`."""
    done: dict[Expr, Expr] = {}
    for expr in subexpressions(root):
        done[expr] = replace(rebuilt(expr, done, bindings))
    return done[root]
