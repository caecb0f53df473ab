"""Indices as values, and reading at indices that were computed."""

from collections.abc import Sequence

from dynamic_fusion.fusion import expr, views
from dynamic_fusion.fusion.components import Component, Map, read
from dynamic_fusion.fusion.dtypes import INT32, INT64, DType, Shape
from dynamic_fusion.fusion.expr import Expr
from dynamic_fusion.fusion.index import Index


def index_type(magnitude: int) -> DType:
    """The narrower type that holds indices of `magnitude`, and sums of two of them."""
    return INT32 if magnitude < 2**30 else INT64


def index_value(index: Index) -> Expr:
    return expr.index_value(index, index_type(max(index.high, -index.low)))


def picked(operand: Component, shape: Shape, position: Sequence[Index], *tables: Component) -> Component:
    """`operand` at `position`, a map from `axes_of(shape)` that may read `tables` as inputs 1 and on."""
    if any(index.computed for index in position):
        return Map(shape, operand.dtype, (operand, *tables), read(0, operand, position))
    return views.view(operand, shape, position)
