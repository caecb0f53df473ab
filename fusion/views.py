"""Ways to look at a component without computing anything, and the Maps that are built from them."""

import math
from collections.abc import Callable, Sequence

import attrs

from dynamic_fusion.fusion import expr
from dynamic_fusion.fusion.components import Component, Map, Source, View, map_of, pinned, read
from dynamic_fusion.fusion.dtypes import DType, Shape, computed_as
from dynamic_fusion.fusion.errors import ValidationError
from dynamic_fusion.fusion.expr import Expr
from dynamic_fusion.fusion.index import (
    Index,
    as_index,
    axes_of,
    bind,
    ceil_div,
    ravel,
    round_up,
    substitute_all,
    unravel,
    within,
)


def view(operand: Component, shape: Sequence[int], position: Sequence[Index], fill: float = 0) -> View:
    """`operand` at `position`, a map from `axes_of(shape)`; `fill` where that falls outside it."""
    guard = tuple(
        c for index, extent in zip(position, operand.shape, strict=True) for c in within(index, extent)
    )
    filler = expr.constant(fill, computed_as(operand.dtype)) if guard else None
    return View(tuple(shape), operand.dtype, (operand,), tuple(position), guard, filler)


def reshape(operand: Component, shape: Sequence[int]) -> Component:
    old, new = operand.shape, tuple(shape)
    if old == new:
        return operand
    position, inverse = unravel(ravel(axes_of(new), new), old), unravel(ravel(axes_of(old), old), new)
    return View(new, operand.dtype, (operand,), position, inverse=inverse)


def transpose(operand: Component, order: Sequence[int]) -> Component:
    if list(order) == sorted(order):
        return operand
    shape = tuple(operand.shape[axis] for axis in order)
    position = tuple(axes_of(shape)[list(order).index(axis)] for axis in range(len(order)))
    inverse = tuple(axes_of(operand.shape)[axis] for axis in order)
    return View(shape, operand.dtype, (operand,), position, inverse=inverse)


def swap_last_axes(operand: Component) -> Component:
    rank = len(operand.shape)
    return transpose(operand, [*range(rank - 2), rank - 1, rank - 2])


def broadcast_shape(*shapes: Shape) -> Shape:
    rank = max(map(len, shapes))
    columns = [
        set(extents) - {1} for extents in zip(*((1,) * (rank - len(s)) + s for s in shapes), strict=True)
    ]
    if any(len(extents) > 1 for extents in columns):
        raise ValidationError(
            f"shapes {' and '.join(map(str, shapes))} do not broadcast; "
            "counted from the last axis, extents must be equal or 1"
        )
    return tuple(max(extents, default=1) for extents in columns)


def broadcast(operand: Component, shape: Shape) -> Component:
    if math.prod(shape) == operand.size:
        return reshape(operand, shape)
    axes = axes_of(shape)[len(shape) - len(operand.shape) :]
    return view(
        operand, shape, [as_index(0) if n == 1 else i for i, n in zip(axes, operand.shape, strict=True)]
    )


def strided(operand: Component, ranges: Sequence[range]) -> Component:
    """The elements at `ranges`, one non-empty range for each axis."""
    if list(ranges) == [range(extent) for extent in operand.shape]:
        return operand
    shape = tuple(map(len, ranges))
    sliced = view(operand, shape, [i * r.step + r.start for i, r in zip(axes_of(shape), ranges, strict=True)])
    if any(r.step != 1 for r in ranges):
        return sliced
    inverse = tuple(i - r.start for i, r in zip(axes_of(operand.shape), ranges, strict=True))
    guard = tuple(c for index, extent in zip(inverse, shape, strict=True) for c in within(index, extent))
    return attrs.evolve(sliced, inverse=inverse, inverse_guard=guard)


def narrow(operand: Component, axis: int, start: int, length: int) -> Component:
    ranges = [range(extent) for extent in operand.shape]
    ranges[axis] = range(start, start + length)
    return strided(operand, ranges)


def pad(operand: Component, widths: Sequence[tuple[int, int]], fill: float = 0) -> Component:
    """`widths` elements of `fill` before and after each axis."""
    if not any(before or after for before, after in widths):
        return operand
    shape = tuple(
        before + extent + after for extent, (before, after) in zip(operand.shape, widths, strict=True)
    )
    return view(operand, shape, [i - w[0] for i, w in zip(axes_of(shape), widths, strict=True)], fill)


def blocks(operand: Component, axis: int, length: int, fill: float = 0) -> Component:
    """`axis` split into (count, length), the last block completed with `fill`."""
    shape, axis = operand.shape, axis % len(operand.shape)
    widths = [(0, round_up(extent, length) - extent if a == axis else 0) for a, extent in enumerate(shape)]
    split = (*shape[:axis], ceil_div(shape[axis], length), length, *shape[axis + 1 :])
    return reshape(pad(operand, widths, fill), split)


def viewed(component: Component) -> Component:
    """The first component beneath any Views."""
    return component.viewed if isinstance(component, View) else component


def offset_in_viewed(component: Component) -> Index:
    """The row-major offset in `viewed(component)` of each element, padding aside."""
    position = axes_of(component.shape)
    while isinstance(component, View) and max((index.nesting for index in position), default=0) < 8:
        position = substitute_all(component.position, bind(axes_of(component.shape), position))
        component = component.inputs[0]
    return ravel(position, component.shape)


def stored(component: Component) -> Component:
    """`component`, certain to be in a buffer in row-major order."""
    is_stored = isinstance(component, Source) or (isinstance(component, Map) and component.pinned)
    return component if is_stored else pinned(component)


def elementwise(formula: Callable[..., Expr], *operands: Component, dtype: DType | None = None) -> Map:
    """`formula` of operands that broadcast together."""
    shape = broadcast_shape(*(operand.shape for operand in operands))
    return map_of(formula, *(broadcast(operand, shape) for operand in operands), dtype=dtype)


def concatenate(operands: Sequence[Component], axis: int) -> Component:
    """Joined as a balanced tree of pairs, so that the planner can cut a long list anywhere."""
    if len(operands) == 1:
        return operands[0]
    half = len(operands) // 2
    first, second = concatenate(operands[:half], axis), concatenate(operands[half:], axis)
    seam = first.shape[axis]
    shape = (*first.shape[:axis], seam + second.shape[axis], *first.shape[axis + 1 :])
    here = axes_of(shape)
    head = view(first, shape, here)
    tail = view(second, shape, (*here[:axis], here[axis] - seam, *here[axis + 1 :]))
    body = expr.where(expr.holds([here[axis] - seam]), read(1, tail, here), read(0, head, here))
    return Map(shape, first.dtype, (head, tail), body)
