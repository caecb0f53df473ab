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
        if attributes.is_log_softmax:
            # The peak's weight of 1 is summed apart, or it would swallow the small ones.
            ties = reduce(views.elementwise(lambda w: expr.where(w < 1, 0, w), weights), Fold.SUM, axes)
            rest = reduce(views.elementwise(lambda w: expr.where(w < 1, w, 0), weights), Fold.SUM, axes)
            log_total = views.elementwise(lambda n, small: expr.function("log1p", n - 1 + small), ties, rest)
            return views.elementwise(
                lambda x, top, log: x - top - log, scores, peak, log_total, dtype=operand.dtype
            )
        total = reduce(weights, Fold.SUM, axes)
        return views.elementwise(
            lambda weight, sum_: weight * (1 / sum_), weights, total, dtype=operand.dtype
        )
