"""Reductions along any axes, and the layer normalization that is made of two."""

import enum
import math
from collections.abc import Sequence

import attrs
import numpy as np

from dynamic_fusion.fusion import expr, views
from dynamic_fusion.fusion.components import Component, Fold, reduce
from dynamic_fusion.fusion.dtypes import FLOAT32, FLOATS, INT64, DType, computed_as
from dynamic_fusion.fusion.errors import require
from dynamic_fusion.fusion.expr import Expr
from dynamic_fusion.fusion.index import axes_of, ravel
from dynamic_fusion.fusion.tensor import TensorInfo
from dynamic_fusion.operators.base import Operator, Options
from dynamic_fusion.operators.elementwise import common_type, converted
from dynamic_fusion.operators.indexing import index_value
from dynamic_fusion.operators.layout import checked_axes, stretched
from dynamic_fusion.operators.operands import checked_axis, values


class ReductionOperation(enum.Enum):
    """What `GpuReduce` computes; each is NumPy's function of that name."""

    SUM = enum.auto()
    MEAN = enum.auto()
    MAX = enum.auto()
    MIN = enum.auto()
    ARG_MAX = enum.auto()
    ARG_MIN = enum.auto()


@attrs.frozen(kw_only=True)
class ReduceAttributes(Options):
    """`axes` defaults to all. With `select_last_index`, an index is that of the last of equal extremes."""

    operation: ReductionOperation
    axes: Sequence[int] | int | None = None
    keep_dims: bool = False
    select_last_index: bool = False


class GpuReduce(Operator):
    """Folds a tensor along some axes.

    Integers and bools sum in 64 bits, and their mean is float32. ARG_MAX and ARG_MIN give an int64
    index, row-major over the folded axes; NaN counts as the extreme.
    """

    Attributes = ReduceAttributes

    @staticmethod
    def define(src: TensorInfo, attributes: ReduceAttributes) -> Component:
        operand, rank, asked = values(src), len(src.shape), attributes.axes
        axes = sorted(
            checked_axes(range(rank) if asked is None else [asked] if isinstance(asked, int) else asked, rank)
        )
        result = _reduced(operand, axes, attributes)
        kept = [
            extent for axis, extent in enumerate(result.shape) if attributes.keep_dims or axis not in axes
        ]
        return views.reshape(result, kept)


def _reduced(operand: Component, axes: Sequence[int], attributes: ReduceAttributes) -> Component:
    is_float = operand.dtype in FLOATS
    match attributes.operation:
        case ReductionOperation.SUM if not is_float:
            return reduce(
                converted(operand, np.dtype(np.uint64) if operand.dtype.kind == "u" else INT64),
                Fold.SUM,
                axes,
            )
        case ReductionOperation.MEAN:
            return (
                _mean(operand, axes, operand.dtype) if is_float else _mean(converted(operand, FLOAT32), axes)
            )
        case ReductionOperation.ARG_MAX:
            return _place_of_extreme(operand, Fold.MAX, axes, attributes.select_last_index)
        case ReductionOperation.ARG_MIN:
            return _place_of_extreme(operand, Fold.MIN, axes, attributes.select_last_index)
    return converted(reduce(operand, Fold[attributes.operation.name], axes), operand.dtype)


def _mean(operand: Component, axes: Sequence[int], dtype: DType = FLOAT32) -> Component:
    count = math.prod(operand.shape[axis] for axis in axes)
    return views.elementwise(lambda total: total / count, reduce(operand, Fold.SUM, axes), dtype=dtype)


def _place_of_extreme(operand: Component, fold: Fold, axes: Sequence[int], last: bool) -> Component:
    # Both passes must see the same bits, even if float16 is stored between them.
    operand = converted(operand, computed_as(operand.dtype))
    place = ravel([axes_of(operand.shape)[axis] for axis in axes], [operand.shape[axis] for axis in axes])

    def candidate(x: Expr, extreme: Expr) -> Expr:
        matches = x >= extreme if fold is Fold.MAX else x <= extreme
        matches = matches | ~expr.equal(x, x) if x.dtype.kind == "f" else matches
        return expr.where(matches, index_value(place), 0 if last else place.high)

    candidates = views.elementwise(candidate, operand, reduce(operand, fold, axes))
    return converted(reduce(candidates, Fold.MAX if last else Fold.MIN, axes), INT64)


@attrs.frozen(kw_only=True)
class LayerNormAttributes(Options):
    """The mean and the variance are taken over `axis` and all axes after it."""

    axis: int = -1
    epsilon: float = 1e-5


class GpuLayerNorm(Operator):
    """`(src - mean) / sqrt(variance + epsilon) * gamma + beta`; gamma and beta broadcast to src."""

    Attributes = LayerNormAttributes

    @staticmethod
    def define(
        src: TensorInfo,
        gamma: TensorInfo | None = None,
        beta: TensorInfo | None = None,
        attributes: LayerNormAttributes = LayerNormAttributes(),
    ) -> Component:
        operand, epsilon = values(src), attributes.epsilon
        affine = {name: values(tensor) for name, tensor in (("gamma", gamma), ("beta", beta)) if tensor}
        dtype = common_type({"src": operand, **affine}, FLOATS)
        require(0 <= epsilon < math.inf, f"epsilon is {epsilon}; it must be finite and at least 0")
        axes = range(checked_axis(attributes.axis, len(src.shape)), len(src.shape))
        mean = _mean(operand, axes)
        variance = _mean(
            views.elementwise(lambda x, centre: (x - centre) * (x - centre), operand, mean), axes
        )
        scale = views.elementwise(lambda spread: expr.function("rsqrt", spread + epsilon), variance)

        def normalized(x: Expr, centre: Expr, unit: Expr, *rest: Expr) -> Expr:
            y = (x - centre) * unit
            y = y * rest[0] if gamma else y
            return y + rest[-1] if beta else y

        parameters = (stretched(name, part, src.shape) for name, part in affine.items())
        return views.elementwise(normalized, operand, mean, scale, *parameters, dtype=dtype)
