"""Softmax along one axis."""

import attrs

from dynamic_fusion.fusion import expr, views
from dynamic_fusion.fusion.components import Component, Fold, reduce
from dynamic_fusion.fusion.dtypes import FLOATS
from dynamic_fusion.fusion.tensor import TensorInfo
from dynamic_fusion.operators.base import Operator, Options
from dynamic_fusion.operators.operands import checked_axis, require_type, values


@attrs.frozen(kw_only=True)
class SoftmaxAttributes(Options):
    """`softmax(beta * x)` along `axis`, or its logarithm."""

    beta: float = 1.0
    is_log_softmax: bool = False
    axis: int = -1


class GpuSoftmax(Operator):
    """Exponentials that sum to 1 along an axis."""

    Attributes = SoftmaxAttributes

    @staticmethod
    def define(src: TensorInfo, attributes: SoftmaxAttributes = SoftmaxAttributes()) -> Component:
        operand = values(src)
        require_type("src", operand, FLOATS)
        axes = [checked_axis(attributes.axis, len(src.shape))]
        scores = (
            operand if attributes.beta == 1 else views.elementwise(lambda x: x * attributes.beta, operand)
        )
        peak = reduce(scores, Fold.MAX, axes)
        weights = views.elementwise(lambda x, top: expr.function("exp", x - top), scores, peak)
        total = reduce(weights, Fold.SUM, axes)
        if attributes.is_log_softmax:
            return views.elementwise(
                lambda x, top, sum_: x - top - expr.function("log", sum_),
                scores,
                peak,
                total,
                dtype=operand.dtype,
            )
        return views.elementwise(
            lambda weight, sum_: weight * (1 / sum_), weights, total, dtype=operand.dtype
        )
