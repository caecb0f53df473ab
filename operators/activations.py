"""Activation functions. NaN stays NaN through all of them."""

import math

import attrs

from dynamic_fusion.fusion import expr
from dynamic_fusion.fusion.components import Component
from dynamic_fusion.fusion.dtypes import NUMBERS, value_range
from dynamic_fusion.fusion.errors import require
from dynamic_fusion.fusion.expr import Expr
from dynamic_fusion.fusion.tensor import TensorInfo
from dynamic_fusion.operators.base import Operator, Options
from dynamic_fusion.operators.elementwise import UnaryOperator, map_operands


@attrs.frozen(kw_only=True)
class ClampAttributes(Options):
    """The bounds; a side that is left out is unbounded."""

    min_val: float = -math.inf
    max_val: float = math.inf


class GpuClamp(Operator):
    """`min(max(src, min_val), max_val)`."""

    Attributes = ClampAttributes

    @staticmethod
    def define(src: TensorInfo, attributes: ClampAttributes = ClampAttributes()) -> Component:
        low, high = attributes.min_val, attributes.max_val
        require(low <= high, f"min_val is {low} and max_val is {high}; min_val must be at most max_val")

        def formula(x: Expr) -> Expr:
            lowest, highest = value_range(x.dtype)
            x = expr.maximum(x, expr.number(low, x.dtype, "min_val")) if low > lowest else x
            return expr.minimum(x, expr.number(high, x.dtype, "max_val")) if high < highest else x

        return map_operands(formula, NUMBERS, src=src)


class GpuRelu(UnaryOperator):
    """`max(src, 0)`."""

    accepts = NUMBERS

    @staticmethod
    def formula(x: Expr) -> Expr:
        return expr.maximum(x, 0)


@attrs.frozen(kw_only=True)
class LeakyReluAttributes(Options):
    """`alpha` is the slope below 0."""

    alpha: float = 0.01


class GpuLeakyRelu(Operator):
    """`src`, times `alpha` where it is negative."""

    Attributes = LeakyReluAttributes

    @staticmethod
    def define(src: TensorInfo, attributes: LeakyReluAttributes = LeakyReluAttributes()) -> Component:
        return map_operands(_leaky, src=src, alpha=attributes.alpha)


class GpuPRelu(Operator):
    """`src`, times `slope` where it is negative; the two broadcast."""

    @staticmethod
    def define(src: TensorInfo, slope: TensorInfo | float) -> Component:
        return map_operands(_leaky, NUMBERS, src=src, slope=slope)


@attrs.frozen(kw_only=True)
class EluAttributes(Options):
    """The result tends to `-alpha` for very negative inputs."""

    alpha: float = 1.0


class GpuElu(Operator):
    """`src` where it is positive, else `alpha * (exp(src) - 1)`."""

    Attributes = EluAttributes

    @staticmethod
    def define(src: TensorInfo, attributes: EluAttributes = EluAttributes()) -> Component:
        return map_operands(
            lambda x: expr.where(x > 0, x, expr.function("expm1", x) * attributes.alpha), src=src
        )


class GpuSigmoid(UnaryOperator):
    """`1 / (1 + exp(-src))`."""

    @staticmethod
    def formula(x: Expr) -> Expr:
        return 1 / (1 + expr.function("exp", -x))


class GpuTanh(UnaryOperator):
    """The hyperbolic tangent."""

    @staticmethod
    def formula(x: Expr) -> Expr:
        return expr.function("tanh", x)


class GpuSilu(UnaryOperator):
    """`src * sigmoid(src)`."""

    @staticmethod
    def formula(x: Expr) -> Expr:
        return x / (1 + expr.function("exp", -x))


class GpuSoftplus(UnaryOperator):
    """`log(1 + exp(src))`, without overflow."""

    @staticmethod
    def formula(x: Expr) -> Expr:
        return expr.maximum(x, 0) + expr.function("log1p", expr.function("exp", -abs(x)))


@attrs.frozen(kw_only=True)
class GeluAttributes(Options):
    """`approximate` selects the tanh form in place of the exact erf form."""

    approximate: bool = False


class GpuGelu(Operator):
    """`src` times the standard normal distribution function of `src`."""

    Attributes = GeluAttributes

    @staticmethod
    def define(src: TensorInfo, attributes: GeluAttributes = GeluAttributes()) -> Component:
        return map_operands(_tanh_gelu if attributes.approximate else _erf_gelu, src=src)


@attrs.frozen(kw_only=True)
class HardSigmoidAttributes(Options):
    """The line `alpha * x + beta`. The defaults are PyTorch's."""

    alpha: float = 1 / 6
    beta: float = 0.5


class GpuHardSigmoid(Operator):
    """`alpha * src + beta`, clamped to [0, 1]."""

    Attributes = HardSigmoidAttributes

    @staticmethod
    def define(src: TensorInfo, attributes: HardSigmoidAttributes = HardSigmoidAttributes()) -> Component:
        return map_operands(lambda x: _hard_sigmoid(x, attributes), src=src)


class GpuHardSwish(UnaryOperator):
    """`src * clamp(src / 6 + 0.5, 0, 1)`."""

    @staticmethod
    def formula(x: Expr) -> Expr:
        return x * _hard_sigmoid(x, HardSigmoidAttributes())


def _leaky(x: Expr, slope: Expr) -> Expr:
    return expr.where(x < 0, x * slope, x)


def _erf_gelu(x: Expr) -> Expr:
    return x * 0.5 * (1 + expr.function("erf", x * math.sqrt(0.5)))


def _tanh_gelu(x: Expr) -> Expr:
    # (1 + tanh(u)) / 2 is sigmoid(2u), which is cheaper and does not cancel for negative x.
    slope = -2 * math.sqrt(2 / math.pi)
    return x / (1 + expr.function("exp", x * (x * x * (0.044715 * slope) + slope)))


def _hard_sigmoid(x: Expr, line: HardSigmoidAttributes) -> Expr:
    return expr.minimum(expr.maximum(x * line.alpha + line.beta, 0), 1)
