"""Comparisons, logic, and choosing by a condition."""

from dynamic_fusion.fusion import expr
from dynamic_fusion.fusion.components import Component
from dynamic_fusion.fusion.dtypes import ALL, BOOL, FLOAT32, INT64
from dynamic_fusion.fusion.expr import Expr
from dynamic_fusion.fusion.tensor import TensorInfo
from dynamic_fusion.operators.base import Operator
from dynamic_fusion.operators.elementwise import (
    BinaryOperator,
    UnaryOperator,
    common_type,
    map_values,
    operand_values,
)
from dynamic_fusion.operators.operands import require_type, values


class GpuEqual(BinaryOperator):
    """`lhs == rhs`; NaN equals nothing."""

    accepts = ALL
    formula = staticmethod(expr.equal)


class GpuNotEqual(BinaryOperator):
    """`lhs != rhs`; NaN differs from everything."""

    accepts = ALL

    @staticmethod
    def formula(lhs: Expr, rhs: Expr) -> Expr:
        return ~expr.equal(lhs, rhs)


class GpuLess(BinaryOperator):
    """`lhs < rhs`."""

    accepts = ALL
    formula = staticmethod(Expr.__lt__)


class GpuLessEqual(BinaryOperator):
    """`lhs <= rhs`."""

    accepts = ALL
    formula = staticmethod(Expr.__le__)


class GpuGreater(BinaryOperator):
    """`lhs > rhs`."""

    accepts = ALL
    formula = staticmethod(Expr.__gt__)


class GpuGreaterEqual(BinaryOperator):
    """`lhs >= rhs`."""

    accepts = ALL
    formula = staticmethod(Expr.__ge__)


class GpuLogicalAnd(BinaryOperator):
    """Whether both are true."""

    accepts = (BOOL,)
    formula = staticmethod(Expr.__and__)


class GpuLogicalOr(BinaryOperator):
    """Whether either is true."""

    accepts = (BOOL,)
    formula = staticmethod(Expr.__or__)


class GpuLogicalXor(BinaryOperator):
    """Whether exactly one is true."""

    accepts = (BOOL,)
    formula = staticmethod(Expr.__xor__)


class GpuLogicalNot(UnaryOperator):
    """Whether `src` is false."""

    accepts = (BOOL,)
    formula = staticmethod(Expr.__invert__)


class GpuIsNan(UnaryOperator):
    """Whether `src` is NaN."""

    accepts = ALL

    @staticmethod
    def formula(x: Expr) -> Expr:
        return ~expr.equal(x, x)


class GpuWhere(Operator):
    """`lhs` where `condition` is true, else `rhs`; all three broadcast.

    Two numbers give float32 if either is a float, bool if both are bools, and otherwise int64.
    """

    @staticmethod
    def define(condition: TensorInfo, lhs: TensorInfo | float, rhs: TensorInfo | float) -> Component:
        mask, choices = values(condition), operand_values(lhs=lhs, rhs=rhs)
        require_type("condition", mask, [BOOL])
        dtype = common_type(choices, ALL)
        if dtype is None:
            kinds = {type(lhs), type(rhs)}
            dtype = FLOAT32 if float in kinds else BOOL if kinds == {bool} else INT64
        return map_values(expr.where, {"condition": mask, **choices}, dtype)
