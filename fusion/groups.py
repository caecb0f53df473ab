"""A group: the components that one kernel computes, and where in its iteration space each one sits."""

from __future__ import annotations

import attrs

from dynamic_fusion.fusion.components import Attention, Buffer, Component, Contract, Origin, Reduce, View
from dynamic_fusion.fusion.costs import MAX_INDEX_NESTING
from dynamic_fusion.fusion.dtypes import Shape
from dynamic_fusion.fusion.graph import merged_origins
from dynamic_fusion.fusion.index import Guard, Index, Position, axes_of, bind, guard_of, ravel, substitute_all
from dynamic_fusion.fusion.views import viewed


@attrs.frozen(eq=False)
class Placement:
    """At each point of `group`'s space where `guard` holds, the kernel has the element at `position`.

    `layout` maps the component's own axes to an offset, in the order in which the kernel produces it.
    A `per_row` component exists once for each row of a reduction.
    """

    group: Group
    position: Position
    layout: Index
    guard: Guard = ()
    per_row: bool = False

    def through(self, view: View) -> Placement | None:
        """Where `view` of the placed component sits, if each of its elements has one place."""
        if view.inverse is None:
            return None
        bindings = bind(axes_of(view.inputs[0].shape), self.position)
        position = substitute_all(view.inverse, bindings)
        guard = guard_of(self.guard + substitute_all(view.inverse_guard, bindings))
        if view.inverse_guard:
            layout = row_major(view.shape)
        else:
            layout = self.layout.substitute(bind(axes_of(view.inputs[0].shape), view.position))
        if max(index.nesting for index in (layout, *position)) > MAX_INDEX_NESTING or len(guard) > 16:
            return None
        return Placement(self.group, position, layout, guard, self.per_row)


@attrs.define(eq=False, repr=False)
class Group:
    """`reason` says why this work is not part of an earlier group."""

    number: int
    space: Shape
    reason: str
    product: Contract | Attention | None = None
    reductions: dict[Reduce, Position] = attrs.Factory(dict)
    """Each with the position of its operand."""
    reduced_axes: tuple[int, ...] = ()
    outputs: list[tuple[Buffer, Component, Placement]] = attrs.Factory(list)
    components: dict[Component, None] = attrs.Factory(dict)
    """Everything that the kernel computes, in order, with what it repeats from other groups."""
    frames: dict[Shape, Placement] = attrs.Factory(dict)
    """For each shape seen in the group, a placement that covers it."""
    evaluations: set[int] = attrs.Factory(set)
    reads: set[Component] = attrs.Factory(set)
    exposed: set[Component] = attrs.Factory(set)
    """Members that something outside may yet read, each of which may cost a buffer."""

    @property
    def whole(self) -> Placement:
        return Placement(self, axes_of(self.space), row_major(self.space))

    @property
    def origins(self) -> tuple[Origin, ...]:
        """A View that only ends an operator computed elsewhere does not make it one of this group's."""
        return merged_origins(
            component
            for component in self.components
            if not (isinstance(component, View) and component.is_constant)
            if viewed(component) in self.components
            or not set(component.origins) <= set(viewed(component).origins)
        )


def row_major(shape: Shape) -> Index:
    return ravel(axes_of(shape), shape)
