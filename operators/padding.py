"""Cells added round a tensor."""

import enum
from collections.abc import Sequence

import attrs

from dynamic_fusion.fusion import expr, views
from dynamic_fusion.fusion.components import Component, Map, View
from dynamic_fusion.fusion.context import GpuWorkloadContext
from dynamic_fusion.fusion.dtypes import FLOAT32, DType, computed_as
from dynamic_fusion.fusion.errors import require
from dynamic_fusion.fusion.index import Index, axes_of, guard_of
from dynamic_fusion.fusion.tensor import Quantization, TensorInfo
from dynamic_fusion.operators.base import Operator, Options, Result
from dynamic_fusion.operators.conversion import quantized
from dynamic_fusion.operators.indexing import index_value, picked
from dynamic_fusion.operators.layout import movable
from dynamic_fusion.operators.operands import scale_and_offset


class PaddingMode(enum.Enum):
    """What the new cells hold; each is NumPy's mode of that name."""

    CONSTANT = enum.auto()
    REFLECT = enum.auto()
    EDGE = enum.auto()
    WRAP = enum.auto()


@attrs.frozen(kw_only=True)
class PadAttributes(Options):
    """`widths` has one `(before, after)` for each axis. A negative width removes cells first.

    `value` fills the cells of CONSTANT padding; beside a quantized tensor it is a real value.
    """

    widths: Sequence[Sequence[int]]
    mode: PaddingMode = PaddingMode.CONSTANT
    value: float = 0


class GpuPad(Operator):
    """`np.pad`."""

    Attributes = PadAttributes

    @staticmethod
    def define(src: TensorInfo, attributes: PadAttributes) -> Result:
        widths, mode = attributes.widths, attributes.mode
        require(
            len(widths) == len(src.shape) and all(len(pair) == 2 for pair in widths),
            f"widths is {widths}; it needs one (before, after) for each axis of src {src.shape}",
        )
        require(
            mode is PaddingMode.CONSTANT or attributes.value == 0,
            f"value is {attributes.value}, but {mode.name} padding takes none; drop it, or use CONSTANT",
        )
        kept = [
            range(max(0, -before), n - max(0, -after))
            for n, (before, after) in zip(src.shape, widths, strict=True)
        ]
        require(all(kept), f"widths {widths} remove a whole axis of src {src.shape}; leave at least one cell")
        operand, quantization = movable(src)
        operand = views.strided(operand, kept)
        added = [(max(0, before), max(0, after)) for before, after in widths]
        shape = tuple(extent + sum(pair) for extent, pair in zip(operand.shape, added, strict=True))
        if shape == operand.shape:
            return Result(operand, quantization)
        position = [i - before for i, (before, _) in zip(axes_of(shape), added, strict=True)]
        if mode is PaddingMode.CONSTANT:
            fill = _fill(src.context, attributes.value, operand.dtype, quantization)
            return Result(refilled(views.view(operand, shape, position), fill), quantization)
        shown = [_source(index, extent, mode) for index, extent in zip(position, operand.shape, strict=True)]
        return Result(picked(operand, shape, shown), quantization)


def guarded_view(
    operand: Component, shape: Sequence[int], position: Sequence[Index], guard: Sequence[Index]
) -> View:
    """`views.view`, which is also 0 where `guard` fails."""
    view = views.view(operand, shape, position)
    both = guard_of([*view.guard, *guard])
    return attrs.evolve(view, guard=both, fill=expr.constant(0, computed_as(view.dtype)) if both else None)


def refilled(view: View, fill: Component) -> Component:
    """`view` with the scalar `fill`, which may be known only at run time, where its guard fails."""
    if not view.guard:
        return view
    if isinstance(fill, Map) and fill.body.op == "constant":
        return attrs.evolve(view, fill=fill.body)
    return views.elementwise(
        lambda x, other: expr.where(expr.holds(view.guard), x, other), view, fill, dtype=view.dtype
    )


def _fill(
    context: GpuWorkloadContext, value: float, dtype: DType, quantization: Quantization | None
) -> Component:
    if quantization is None:
        return Map((), dtype, (), expr.number(value, computed_as(dtype), "value"))
    if value == 0:
        return scale_and_offset(context, quantization, (), dtype)[1]
    return quantized(context, _fill(context, value, FLOAT32, None), quantization, dtype)


def _source(index: Index, extent: int, mode: PaddingMode) -> Index:
    """The cell that is shown at `index`, which may lie outside `range(extent)`."""
    last = extent - 1
    if mode is PaddingMode.WRAP or last == 0 or 0 <= index.low <= index.high <= last:
        return index % extent
    if mode is PaddingMode.EDGE:
        return expr.computed_index(index_value(index), extent)
    is_one_reflection = -last <= index.low and index.high <= 2 * last
    folded = abs(index_value(index)) if is_one_reflection else index_value(index % (2 * last))
    return expr.computed_index(last - abs(last - folded), extent)
