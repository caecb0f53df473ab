"""Mathematical functions of one tensor."""

from collections.abc import Callable

from dynamic_fusion.fusion import expr
from dynamic_fusion.fusion.dtypes import NUMBERS
from dynamic_fusion.fusion.expr import Expr
from dynamic_fusion.operators.elementwise import UnaryOperator


def _function(name: str) -> Callable[[Expr], Expr]:
    return lambda x: expr.function(name, x)


def _rounding(name: str) -> Callable[[Expr], Expr]:
    return lambda x: expr.function(name, x) if x.dtype.kind == "f" else x


class GpuAbs(UnaryOperator):
    """The magnitude. The least value of a signed integer type stays as it is."""

    accepts = NUMBERS
    formula = staticmethod(Expr.__abs__)


class GpuNeg(UnaryOperator):
    """`-src`. Integers wrap."""

    accepts = NUMBERS
    formula = staticmethod(Expr.__neg__)


class GpuSign(UnaryOperator):
    """-1, 0 or 1, and NaN for NaN."""

    accepts = NUMBERS

    @staticmethod
    def formula(x: Expr) -> Expr:
        return expr.where(x > 0, 1, x if x.dtype.kind == "u" else expr.where(x < 0, -1, x))


class GpuReciprocal(UnaryOperator):
    """`1 / src`."""

    @staticmethod
    def formula(x: Expr) -> Expr:
        return 1 / x


class GpuExp(UnaryOperator):
    """The exponential."""

    formula = _function("exp")


class GpuLog(UnaryOperator):
    """The natural logarithm."""

    formula = _function("log")


class GpuSqrt(UnaryOperator):
    """The square root."""

    formula = _function("sqrt")


class GpuRsqrt(UnaryOperator):
    """`1 / sqrt(src)`."""

    formula = _function("rsqrt")


class GpuErf(UnaryOperator):
    """The error function."""

    formula = _function("erf")


class GpuSin(UnaryOperator):
    """The sine of an angle in radians."""

    formula = _function("sin")


class GpuCos(UnaryOperator):
    """The cosine of an angle in radians."""

    formula = _function("cos")


class GpuFloor(UnaryOperator):
    """Rounds down."""

    accepts = NUMBERS
    formula = _rounding("floor")


class GpuCeil(UnaryOperator):
    """Rounds up."""

    accepts = NUMBERS
    formula = _rounding("ceil")


class GpuRound(UnaryOperator):
    """Rounds to the nearest whole number, ties to even."""

    accepts = NUMBERS
    formula = _rounding("rint")
