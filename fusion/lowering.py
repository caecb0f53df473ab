"""From groups to bodies: following each stored value back through Views and Maps to loads and stages."""

from __future__ import annotations

from collections.abc import Generator

import attrs

from dynamic_fusion.fusion import expr
from dynamic_fusion.fusion.body import PRODUCT, Array, Body, Product, Reduction, Scores, Store, depth_axis
from dynamic_fusion.fusion.components import (
    Attention,
    Buffer,
    Component,
    Contract,
    Fold,
    Map,
    MemoryType,
    Reduce,
    Source,
    View,
)
from dynamic_fusion.fusion.dtypes import BOOL, UINT8, DType, computed_as
from dynamic_fusion.fusion.expr import Expr
from dynamic_fusion.fusion.grouping import Grouping
from dynamic_fusion.fusion.groups import Group, Placement, row_major
from dynamic_fusion.fusion.index import (
    Bindings,
    Guard,
    Index,
    Position,
    as_index,
    axes_of,
    bind,
    guard_of,
    substitute_all,
)
from dynamic_fusion.fusion.walk import evaluate

type _Request = tuple[Component, Position, Guard]
type _Steps = Generator[_Request, Expr, Expr]


@attrs.frozen
class Lowered:
    """`buffers` are what the body's parameters stand for."""

    group: Group
    body: Body
    buffers: tuple[Buffer, ...]


def lower(grouping: Grouping) -> list[Lowered]:
    """Last group first: what a group must store is known once all its readers have been lowered."""
    storage: dict[Component, tuple[Buffer, Index]] = {}
    wanted: list[list[Component]] = [[] for _ in grouping.groups]
    for group in grouping.groups:
        for buffer, component, placement in group.outputs:
            if grouping.placements.get(component) is placement:
                storage.setdefault(component, (buffer, row_major(component.shape)))
    lowered = [_Lowering(grouping, group, storage, wanted).lowered() for group in reversed(grouping.groups)]
    return [one for one in reversed(lowered) if one.body.stores]


def _stored_as(dtype: DType) -> DType:
    return UINT8 if dtype == BOOL else dtype


class _Lowering:
    def __init__(
        self,
        grouping: Grouping,
        group: Group,
        storage: dict[Component, tuple[Buffer, Index]],
        wanted: list[list[Component]],
    ) -> None:
        self._placements, self._group, self._storage, self._wanted = (
            grouping.placements,
            group,
            storage,
            wanted,
        )
        self._arrays: dict[tuple[Buffer, int], Array] = {}
        self._known: dict[_Request, Expr] = {}
        self._never_positive: set[Expr] = set()
        self._image_width = 0

    def lowered(self) -> Lowered:
        group = self._group
        product, scores = self._product(group.product) if group.product else (None, None)
        reductions = tuple(map(self._reduction, group.reductions))
        stores = [
            self._store(buffer, row_major(c.shape), c, placement) for buffer, c, placement in group.outputs
        ]
        stores += [self._store(*self._storage[c], c, self._placements[c]) for c in self._wanted[group.number]]
        parameters = tuple(self._arrays.values())
        body = Body(group.space, parameters, tuple(stores), product, scores, reductions, group.reduced_axes)
        return Lowered(group, body, tuple(buffer for buffer, _ in self._arrays))

    def _product(self, stage: Contract | Attention) -> tuple[Product, Scores | None]:
        if isinstance(stage, Attention):
            queries, keys, values = stage.inputs[:3]
            space = (*stage.shape[:-1], keys.shape[-1])
            first = Product(space, keys.shape[-2], self._operand(queries, -1), self._operand(keys, -2))
            score = self._run(self._formula(stage.score, stage.inputs, {}, ()))
            second = Product(
                stage.shape, space[-1], expr.constant(0, values.dtype), self._operand(values, -2)
            )
            return second, Scores(first, score, stage.zeroes_nan_rows)
        lhs = self._operand(stage.inputs[0], -1)
        if stage.hints.rhs_as_image:
            self._image_width, self._known = stage.hints.image_width, {}
        rhs = self._operand(stage.inputs[1], -2)
        self._image_width, self._known = 0, {}
        offsets = [self._value(offset, axes_of(stage.shape), ()) for offset in stage.inputs[2:]]
        present = [None if expr.is_constant(offset, 0) else offset for offset in offsets]
        return Product(stage.shape, stage.depth, lhs, rhs, stage.hints, *present), None

    def _operand(self, operand: Component, depth_at: int) -> Expr:
        """Its value in its stored type, so that a plain load stays one."""
        position = list(axes_of(operand.shape))
        position[depth_at] = depth_axis(operand.shape[depth_at])
        return expr.cast(self._value(operand, tuple(position), ()), operand.dtype)

    def _reduction(self, stage: Reduce) -> Reduction:
        placement = self._placements[stage]
        operand = self._value(stage.inputs[0], self._group.reductions[stage], ())
        result = self._value(stage, placement.position, ())
        if stage.fold is Fold.MAX and operand.dtype.kind == "f":
            self._never_positive.add(operand - result)
        return Reduction(stage.fold, operand, result)

    def _store(self, buffer: Buffer, layout: Index, component: Component, placement: Placement) -> Store:
        value = expr.cast(
            self._value(component, placement.position, placement.guard), _stored_as(buffer.dtype)
        )
        offset = layout.substitute(bind(axes_of(component.shape), placement.position))
        return Store(self._array(buffer, is_written=True), offset, value, placement.guard, placement.per_row)

    def _array(self, buffer: Buffer, *, is_written: bool = False) -> Array:
        key = buffer, self._image_width
        if key not in self._arrays:
            number = sum(array.is_written == is_written for array in self._arrays.values())
            name = f"{'out' if is_written else 'in'}{number}"
            dtype = computed_as(buffer.dtype) if self._image_width else _stored_as(buffer.dtype)
            size = buffer.nbytes // buffer.dtype.itemsize
            self._arrays[key] = Array(name, dtype, size, is_written, image_width=self._image_width)
        return self._arrays[key]

    def _value(self, component: Component, position: Position, guard: Guard) -> Expr:
        return evaluate((component, position, guard), self._steps, self._known)

    def _run(self, steps: _Steps) -> Expr:
        try:
            request = next(steps)
            while True:
                request = steps.send(self._value(*request))
        except StopIteration as finished:
            return finished.value  # type: ignore[no-any-return]

    def _steps(self, request: _Request) -> _Steps:
        component, position, guard = request
        bindings = bind(axes_of(component.shape), position)
        placement = self._placements.get(component)
        if isinstance(component, Source) or (placement and placement.group.number < self._group.number):
            buffer, layout = self._stored(component)
            array = self._array(buffer)
            loaded = expr.load(array, array.dtype, layout.substitute(bindings), guard)
            return expr.cast(loaded, computed_as(component.dtype))
        if isinstance(component, View):
            inside = guard_of(substitute_all(component.guard, bindings))
            inner = substitute_all(component.position, bindings)
            value = yield component.inputs[0], inner, guard_of(guard + inside)
            return _filled(value, inside, component.fill) if component.fill is not None else value
        if isinstance(component, Map):
            return (yield from self._formula(component.body, component.inputs, bindings, guard))
        space = axes_of(self._group.space)
        if isinstance(component, Reduce):
            row = tuple(as_index(0) if a in self._group.reduced_axes else i for a, i in enumerate(space))
            return Expr("result", component.dtype, (), row, list(self._group.reductions).index(component))
        return Expr("result", computed_as(component.dtype), (), space, PRODUCT)

    def _formula(self, body: Expr, inputs: tuple[Component, ...], bindings: Bindings, guard: Guard) -> _Steps:
        done: dict[Expr, Expr] = {}
        for part in expr.subexpressions(body):
            here = expr.rebuilt(part, done, bindings)
            if part.op == "read":
                here = yield inputs[part.detail], here.indices, guard
            elif part.op == "checked":
                here = Expr("checked", BOOL, here.arguments, guard, part.detail)
            elif part.op == "exp" and here.arguments[0] in self._never_positive:
                here = expr.operation("weight", here.dtype, *here.arguments)
            done[part] = here
        return done[body]

    def _stored(self, component: Component) -> tuple[Buffer, Index]:
        if isinstance(component, Source):
            return component.buffer, row_major(component.shape)
        if component not in self._storage:
            placement = self._placements[component]
            self._storage[component] = (
                Buffer(component.shape, component.dtype, MemoryType.AUXILIARY),
                placement.layout,
            )
            self._wanted[placement.group.number].append(component)
        return self._storage[component]


def _filled(value: Expr, inside: Guard, fill: Expr) -> Expr:
    """A guarded load gives 0 by itself, and must stay a plain load for asynchronous copies."""
    loaded = value.arguments[0] if value.op == "cast" else value
    if loaded.op == "load" and expr.is_constant(fill, 0) and set(inside) <= set(loaded.indices[1:]):
        return value
    return expr.where(expr.holds(inside), value, fill)
