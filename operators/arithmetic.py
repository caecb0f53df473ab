"""Arithmetic on two operands. Integers wrap."""

import functools

import numpy as np

from dynamic_fusion.fusion import expr
from dynamic_fusion.fusion.dtypes import ALL, NUMBERS
from dynamic_fusion.fusion.expr import Expr
from dynamic_fusion.operators.elementwise import BinaryOperator

# Each product rounds, so a longer chain would be less accurate than the device's pow.
_MAX_MULTIPLIED_EXPONENT = 4


class GpuAdd(BinaryOperator):
    """`lhs + rhs`."""

    accepts = NUMBERS
    formula = staticmethod(Expr.__add__)


class GpuSub(BinaryOperator):
    """`lhs - rhs`."""

    accepts = NUMBERS
    formula = staticmethod(Expr.__sub__)


class GpuMul(BinaryOperator):
    """`lhs * rhs`."""

    accepts = NUMBERS
    formula = staticmethod(Expr.__mul__)


class GpuDiv(BinaryOperator):
    """`lhs / rhs`. Integers divide toward zero, and give 0 for a divisor of 0."""

    accepts = NUMBERS
    formula = staticmethod(Expr.__truediv__)


class GpuMinimum(BinaryOperator):
    """The smaller operand, or NaN if either is NaN."""

    accepts = ALL
    formula = staticmethod(expr.minimum)


class GpuMaximum(BinaryOperator):
    """The greater operand, or NaN if either is NaN."""

    accepts = ALL
    formula = staticmethod(expr.maximum)


class GpuPow(BinaryOperator):
    """`lhs ** rhs`, with C's special cases. An integer to a negative power is rounded toward zero."""

    accepts = NUMBERS

    @staticmethod
    def formula(base: Expr, exponent: Expr) -> Expr:
        return _float_power(base, exponent) if base.dtype.kind == "f" else _integer_power(base, exponent)


def _float_power(base: Expr, exponent: Expr) -> Expr:
    known = float(exponent.value) if exponent.op == "constant" else np.nan
    if abs(known) == 0.5:
        # Unlike a root, a power is positive at -0 and at -infinity.
        root = abs(expr.function("sqrt" if known > 0 else "rsqrt", base))
        return expr.where(expr.equal(base, -np.inf), np.inf if known > 0 else 0, root)
    if known.is_integer() and abs(known) <= _MAX_MULTIPLIED_EXPONENT:
        return _multiplied(base if known >= 0 else 1 / base, int(abs(known)))
    return base**exponent


def _integer_power(base: Expr, exponent: Expr) -> Expr:
    if exponent.op == "constant" and exponent.value >= 0:
        return _multiplied(base, int(exponent.value))
    squares = _squares(base, int(np.iinfo(base.dtype).max).bit_length())
    factors = [expr.where(expr.equal(exponent & 2**bit, 0), 1, square) for bit, square in enumerate(squares)]
    power = functools.reduce(Expr.__mul__, factors)
    # Only 1 and -1 survive a negative exponent, and the lowest bit alone decides their sign.
    return expr.where((exponent >= 0) | expr.equal(abs(base), 1), power, 0)


def _multiplied(base: Expr, exponent: int) -> Expr:
    squares = _squares(base, exponent.bit_length())
    factors = [square for bit, square in enumerate(squares) if exponent >> bit & 1]
    return functools.reduce(Expr.__mul__, factors) if factors else expr.constant(1, base.dtype)


def _squares(base: Expr, count: int) -> list[Expr]:
    """`base` to the powers 1, 2, 4 and so on."""
    squares = [base]
    while len(squares) < count:
        squares.append(squares[-1] * squares[-1])
    return squares
