"""Looking up slices of one tensor by the values of another."""

import attrs
import numpy as np

from dynamic_fusion.fusion import expr
from dynamic_fusion.fusion.components import Map, read
from dynamic_fusion.fusion.dtypes import INT64, INTEGERS
from dynamic_fusion.fusion.index import axes_of
from dynamic_fusion.fusion.tensor import TensorInfo, checked_shape
from dynamic_fusion.operators.base import Operator, Options, Result
from dynamic_fusion.operators.indexing import index_type
from dynamic_fusion.operators.layout import movable
from dynamic_fusion.operators.operands import checked_axis, require_type, values


@attrs.frozen
class GatherAttributes(Options):
    """The axis of src that the indices choose along."""

    axis: int = 0


class GpuGather(Operator):
    """`np.take`: the axes of `indices` replace one axis of `src`. Negative indices count from its end.

    An index out of range makes a run that returns NumPy arrays raise. A device result holds NaN
    there, or 0 for integers.
    """

    Attributes = GatherAttributes

    @staticmethod
    def define(
        src: TensorInfo, indices: TensorInfo, attributes: GatherAttributes = GatherAttributes()
    ) -> Result:
        (table, quantization), choices = movable(src), values(indices)
        require_type("indices", choices, INTEGERS)
        axis = checked_axis(attributes.axis, len(src.shape))
        extent, after = src.shape[axis], axis + len(indices.shape)
        shape = checked_shape(src.shape[:axis] + indices.shape + src.shape[axis + 1 :])
        here = axes_of(shape)

        wide = index_type(extent) if np.can_cast(choices.dtype, index_type(extent)) else INT64
        given = expr.cast(
            read(1, choices, here[axis:after]), wide, saturate=not np.can_cast(choices.dtype, wide)
        )
        index = expr.where(given < 0, given + extent, given)
        called = "an index" if indices.name is None else f"an index in {indices.name!r}"
        complaint = f"GpuGather: {called} is out of range; axis {axis} of src takes {-extent} to {extent - 1}"
        is_valid = expr.checked((index >= 0) & (index < extent), complaint)

        found = read(0, table, (*here[:axis], expr.computed_index(index, extent), *here[after:]))
        body = expr.where(is_valid, found, np.nan if table.dtype.kind == "f" else 0)
        return Result(Map(shape, table.dtype, (table, choices), body), quantization)
