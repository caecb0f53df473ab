"""How a body's accesses lie in memory: what schedules and skeletons both need to know."""

import math
from collections.abc import Iterable, Sequence

import attrs

from dynamic_fusion.codegen.access import lanes, lanes_in, uniform_where_possible
from dynamic_fusion.fusion import expr
from dynamic_fusion.fusion.body import Body
from dynamic_fusion.fusion.expr import Expr, subexpressions
from dynamic_fusion.fusion.index import (
    Guard,
    Index,
    Position,
    bind,
    ceil_div,
    guard_of,
    substitute_all,
    variable,
)


def extent(axes: Sequence[Index]) -> int:
    return math.prod(axis.high + 1 for axis in axes)


def step(offset: Index, axis: Index) -> int | None:
    """How far `offset` moves between the first two elements of `axis`, whatever it does further on."""
    moved = offset.substitute(bind([axis], [1])) - offset.substitute(bind([axis], [0]))
    return None if moved.terms else moved.constant


def is_contiguous(value: Expr, axis: Index) -> bool:
    """Whether neighbours along `axis` are neighbours in the largest array that `value` loads."""
    loads = [part for part in subexpressions(value) if part.op == "load" and part.variables & axis.variables]
    return bool(loads) and step(max(loads, key=lambda load: load.detail.size).indices[0], axis) == 1


def count_gathers(parts: Iterable[Expr], axis: Index, width: int) -> int:
    """The loads among `parts` that a vector of `width` along `axis` would have to make lane by lane."""
    lane = lanes(width)
    along = bind([axis], [variable("vector", ceil_div(axis.high + 1, width)) * width + lane])
    loads = (substitute_all(part.indices, along) for part in parts if part.op == "load")
    return sum(
        offset.stride(lane) not in (0, 1) or lanes_in(uniform_where_possible(tuple(guard), lane)).high > 0
        for offset, *guard in loads
    )


def unguarded(value: Expr, axes: Sequence[Index]) -> tuple[Expr, Guard]:
    """`value` as if all of its guards held, and where they do so all along `axes`."""
    conditions: list[Index] = []

    def stripped(part: Expr) -> Expr:
        if part.op not in ("load", "holds") or part.computed:
            return part
        is_load = part.op == "load"
        conditions.extend(part.indices[is_load:])
        return expr.load(part.detail, part.dtype, part.indices[0], ()) if is_load else expr.holds(())

    return expr.transform(value, {}, stripped), throughout(conditions, axes)


def throughout(guard: Iterable[Index], axes: Sequence[Index]) -> Guard:
    """Conditions without `axes` that make `guard` hold wherever those are."""
    varying = frozenset().union(*(axis.variables for axis in axes))

    def at_worst(condition: Index) -> Index:
        along = Index(tuple(pair for pair in condition.terms if pair[0].variables & varying), 0)
        return condition - along + along.low

    return guard_of(map(at_worst, guard))


def kept_axes(body: Body) -> list[Index]:
    return [axis for number, axis in enumerate(body.axes) if axis.terms and number not in body.reduced_axes]


def reduces_contiguous_rows(body: Body) -> bool:
    innermost = body.axes[body.reduced_axes[-1]]
    return not kept_axes(body) or is_contiguous(body.reductions[0].operand, innermost)


def vector_width(body: Body) -> int:
    """Elements in 16 bytes of the narrowest array that matters."""
    arrays = [array for array, _ in body.accesses]
    largest = max(array.size for array in arrays)
    return 16 // min(
        array.dtype.itemsize for array in arrays if array.is_written or 4 * array.size >= largest
    )


@attrs.frozen
class Walk:
    """A point-wise kernel's axes, in the order of its first store. Vectors lie along `inner`.

    `swept` are the axes along which neighbours share loads: of a window, or of a `transposed` input.
    """

    outer: Position
    swept: Position
    middle: Position
    inner: Position
    transposed: bool


def walk_of(body: Body) -> Walk:
    axes = sorted(kept_axes(body), key=lambda axis: -abs(step(body.stores[0].offset, axis) or 0))
    indices = [index for part in body.expressions if part.op != "result" for index in part.indices]
    indices += [index for store in body.stores for index in (store.offset, *store.guard)]
    merged: list[Position] = []
    for axis in axes:
        if merged and all(_continues(index, merged[-1][-1], axis) for index in indices):
            merged[-1] += (axis,)
        else:
            merged.append((axis,))
    *others, inner = merged or [()]
    loads = [(array.size, offset) for array, offset in body.accesses if not array.is_written]
    swept, transposed = None, False
    if loads and others:
        main = max(loads, key=lambda load: load[0])[1]
        if main.stride(inner[-1]) not in (0, 1, None):
            swept = next((n for n, run in enumerate(others) if main.stride(run[-1]) == 1), None)
            transposed = swept is not None
        if swept is None and body.reductions:
            swept = len(others) - 1
    if swept is None:
        return Walk(sum(others, ()), (), (), inner, False)
    return Walk(sum(others[:swept], ()), others[swept], sum(others[swept + 1 :], ()), inner, transposed)


def _continues(index: Index, outer: Index, inner: Index) -> bool:
    stride = index.stride(inner)
    return stride is not None and index.stride(outer) == stride * (inner.high + 1)
