"""What element-wise operators are made from, the library's and users' alike."""

from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar

import attrs

from dynamic_fusion.fusion import expr, views
from dynamic_fusion.fusion.components import Component
from dynamic_fusion.fusion.dtypes import FLOAT16, FLOAT32, FLOATS, DType, computed_as
from dynamic_fusion.fusion.errors import ValidationError, require
from dynamic_fusion.fusion.expr import Expr
from dynamic_fusion.fusion.tensor import TensorInfo
from dynamic_fusion.operators.base import Operator
from dynamic_fusion.operators.operands import require_same_type, require_type, values


def map_operands(
    formula: Callable[..., Expr], accepts: Sequence[DType] = FLOATS, /, **operands: TensorInfo | float
) -> Component:
    """`formula` of tensors that broadcast together and agree in one of the types `accepts`.

    It receives one `Expr` for each operand, in order: float32 for float16 and quantized tensors.
    A number takes the type of the tensors beside it. Refusals call each operand by its keyword.
    """
    parts = operand_values(**operands)
    dtype = common_type(parts, accepts)
    if dtype is None:
        raise ValidationError(f"{' or '.join(operands)} must be a tensor, not a number")
    return map_values(formula, parts, dtype)


def operand_values(**operands: TensorInfo | float) -> dict[str, Component | float]:
    return {name: values(part) if isinstance(part, TensorInfo) else part for name, part in operands.items()}


def common_type(operands: Mapping[str, Component | float], accepts: Sequence[DType]) -> DType | None:
    """The one type of the operands that are not numbers, if there are any."""
    components = {name: part for name, part in operands.items() if isinstance(part, Component)}
    for name, component in components.items():
        require_type(name, component, accepts)
    require_same_type(**components)
    return next((component.dtype for component in components.values()), None)


def map_values(
    formula: Callable[..., Expr], operands: Mapping[str, Component | float], dtype: DType
) -> Component:
    """`formula` of `operands`, whose numbers and float results are taken to be of `dtype`."""
    components = {name: part for name, part in operands.items() if isinstance(part, Component)}
    numbers = {
        name: expr.number(part, computed_as(dtype), name)
        for name, part in operands.items()
        if not isinstance(part, Component)
    }

    def body(*reads: Expr) -> Expr:
        arguments = numbers | dict(zip(components, reads, strict=True))
        result = formula(*(arguments[name] for name in operands))
        require(isinstance(result, Expr), f"the formula returned {result!r}; it must return an Expr")
        return result

    mapped = views.elementwise(body, *components.values())
    is_half = mapped.dtype == FLOAT16 or (mapped.dtype == FLOAT32 and dtype == FLOAT16)
    return attrs.evolve(mapped, dtype=FLOAT16, body=expr.cast(mapped.body, FLOAT32)) if is_half else mapped


def converted(operand: Component, dtype: DType) -> Component:
    """`operand` as `dtype`. Unlike `GpuCast`, this leaves the rounding to float16 to whoever stores it."""
    if operand.dtype == dtype:
        return operand
    return views.elementwise(lambda value: expr.cast(value, computed_as(dtype)), operand, dtype=dtype)


class UnaryOperator(Operator):
    """An element-wise operator of one tensor. A subclass gives `formula`, and may widen `accepts`."""

    formula: ClassVar[Callable[..., Expr]]
    accepts: ClassVar[Sequence[DType]] = FLOATS

    @classmethod
    def define(cls, src: TensorInfo) -> Component:
        return map_operands(cls.formula, cls.accepts, src=src)


class BinaryOperator(Operator):
    """An element-wise operator of two operands that broadcast, either of which may be a number.

    A subclass gives `formula`, and may widen `accepts`.
    """

    formula: ClassVar[Callable[..., Expr]]
    accepts: ClassVar[Sequence[DType]] = FLOATS

    @classmethod
    def define(cls, lhs: TensorInfo | float, rhs: TensorInfo | float) -> Component:
        return map_operands(cls.formula, cls.accepts, lhs=lhs, rhs=rhs)
