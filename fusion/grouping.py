"""Deciding which components share a kernel.

Components are visited in topological order. A product or a reduction opens a group, unless the
reduction runs along the rows of the group that feeds it. A Map joins the latest group that it depends
on if it needs that group's values only where they are produced; every edge between groups then leads
forward, so they cannot form a cycle. Any other Map or View *floats*: whoever reads it computes it,
until that costs more than storing it.
"""

from __future__ import annotations

from collections.abc import Generator, Iterator

import attrs

from dynamic_fusion.fusion import costs
from dynamic_fusion.fusion.components import Attention, Buffer, Component, Contract, Map, Reduce, Source, View
from dynamic_fusion.fusion.description import DeviceDescription
from dynamic_fusion.fusion.graph import Results, graph_of
from dynamic_fusion.fusion.groups import Group, Placement, row_major
from dynamic_fusion.fusion.index import Position, as_index, axes_of, bind, substitute_all
from dynamic_fusion.fusion.walk import evaluate, postorder


@attrs.frozen
class Grouping:
    """The groups in launch order, and the one place where each component that does not float is computed."""

    groups: list[Group]
    placements: dict[Component, Placement]


@attrs.frozen
class _Cone:
    """What reading a component takes: its evaluations with their arithmetic, from stored `leaves`."""

    evaluations: dict[int, int]
    leaves: frozenset[Component]
    nesting: int = 0

    @property
    def cost(self) -> int:
        return sum(self.evaluations.values())


def group_components(results: Results, device: DeviceDescription, *, fuse: bool = True) -> Grouping:
    """Without `fuse`, only components of one operator share a group."""
    return _Planner(results, device, fuse).plan()


class _Planner:
    def __init__(self, results: Results, device: DeviceDescription, fuse: bool) -> None:
        self._results, self._device, self._fuse = results, device, fuse
        self._graph = graph_of(results)
        self._unread = dict(self._graph.out_degree)
        self._groups: list[Group] = []
        self._placed: dict[Component, Placement] = {}
        self._located_views: dict[Component, Placement] = {}
        self._cones: dict[Component, _Cone] = {}
        self._refusals: dict[Component, str] = {}
        self._last_reader: dict[Component, Group] = {}

    def plan(self) -> Grouping:
        for component in self._graph:
            self._store_costly_inputs(component)
            if isinstance(component, View):
                self._locate(component)
            elif isinstance(component, Map):
                self._place_map(component)
            elif isinstance(component, Reduce):
                self._place_reduction(component)
            elif isinstance(component, Contract | Attention):
                reason = (
                    "a matrix product reads its operands whole, so they must be complete before it starts"
                )
                group = self._open(component, reason)
                group.product = component
                self._place(component, group.whole)
        for buffer, component in self._results.items():
            self._place_output(buffer, component)
        for group in self._groups[:1]:
            group.reason = "it is the first kernel"
        return Grouping(self._groups, self._placed)

    def _store_costly_inputs(self, component: Component) -> None:
        for operand, evaluations in self._demands(component):
            base = self._under_views(operand)
            if not self._floats(base):
                continue
            cost = self._cone(base).cost
            in_inner_loop = (
                isinstance(component, Contract | Attention) and cost > costs.MAX_PRODUCT_OPERAND_COST
            )
            if not self._fuse and base.origins != component.origins:
                self._store(base, "fusion is off")
            elif isinstance(component, Attention) and self._graph.out_degree(operand) > 1 and cost:
                self._store(base, "several attentions read it")
            elif in_inner_loop or costs.worth_storing(base, cost, evaluations, self._device):
                host = self._latest_group(component) if isinstance(component, Map) else None
                self._store(base, "its reader would compute each element many times over", host)
        while not self._fits_a_kernel(self._own_cone(component)):
            floating = [operand for operand in component.inputs if self._floats(operand)]
            if not floating:
                break
            largest = max(floating, key=lambda operand: len(self._cone(operand).evaluations))
            self._store(largest, "one kernel would be too long, or take too many buffers")

    def _demands(self, component: Component) -> Iterator[tuple[Component, int]]:
        """Each input, with the number of times that its elements would be evaluated in all."""
        for number, operand in enumerate(component.inputs):
            if isinstance(component, Map):
                yield operand, component.size * sum(read.detail == number for read in component.reads)
            elif isinstance(component, Contract) and number < 2:
                yield operand, costs.operand_loads(operand, component.shape[-1 - number], self._device)
            elif isinstance(component, Attention) and number > 2:
                yield operand, component.size // component.shape[-1] * component.inputs[1].shape[-1]
            elif isinstance(component, Attention) and number > 0:
                yield operand, costs.operand_loads(operand, component.shape[-2], self._device)
            elif not isinstance(component, View):
                yield operand, operand.size

    def _locate(self, view: View) -> None:
        inner = self._placement(view.inputs[0])
        placement = inner and inner.through(view)
        if placement:
            self._located_views[view] = placement
            self._expose(view, placement)

    def _place_map(self, component: Map) -> None:
        group = self._latest_group(component)
        placement = group and self._find_place(component, group)
        if placement:
            layout = row_major(component.shape) if component.pinned else placement.layout
            self._place(component, attrs.evolve(placement, layout=layout))
        elif component.pinned:
            self._store(component, "it is stored in the layout that its reader needs")

    def _place_reduction(self, component: Reduce) -> None:
        (operand,) = component.inputs
        placement = next(filter(None, (self._find_rows(component, g) for g in self._hosts(component))), None)
        if placement is None:
            reason = self._refusals.get(
                component, "a reduction runs along other axes than the work before it"
            )
            placement = self._open(operand, reason).whole
            placement.group.reduced_axes = component.axes
        group = placement.group
        group.reductions[component] = placement.position
        group.reduced_axes = group.reduced_axes or (len(group.space) - 1,)
        group.frames.setdefault(operand.shape, placement)
        row = tuple(as_index(0) if a in component.axes else i for a, i in enumerate(placement.position))
        self._place(component, Placement(group, row, row_major(component.shape), per_row=True))

    def _find_rows(self, reduction: Reduce, group: Group) -> Placement | None:
        """The operand's place in `group`, if the reduction runs along that group's rows."""
        axes = group.reduced_axes
        if not axes and isinstance(group.product, Contract):
            if not costs.tile_can_span_rows(group.product, self._device):
                self._refusals[reduction] = (
                    "tiles that span the product's rows would be slower than a second kernel"
                )
                return None
            axes = (len(group.space) - 1,)
        if not axes or not self._has_room(reduction, group):
            return None
        columns = frozenset().union(*(axes_of(group.space)[axis].variables for axis in axes))
        for placement in self._candidates(reduction.inputs[0], group):
            along_rows = all(
                index.variables <= columns if axis in reduction.axes else not index.variables & columns
                for axis, index in enumerate(placement.position)
            )
            is_whole = not (placement.guard or placement.per_row)
            if along_rows and is_whole and self._agrees(reduction.inputs[0], placement):
                return placement
        return None

    def _place_output(self, buffer: Buffer, component: Component) -> None:
        placement = self._placement(component)
        if placement is None:
            places = (self._find_place(component, group) for group in self._hosts(component))
            placement = next(filter(None, places), None)
        elif self._buffers(placement.group) >= self._device.max_buffers:
            self._refusals[component], placement = "one kernel would take too many buffers", None
        if placement is None:
            reason = self._refusals.get(component, "this output shares no iteration space with earlier work")
            placement = self._open(component, reason).whole
        group = placement.group
        self._absorb(component, self._cone(component), group)
        group.frames.setdefault(component.shape, placement)
        group.outputs.append((buffer, component, placement))

    def _hosts(self, component: Component) -> list[Group]:
        """The latest group that `component` depends on, then later ones that may suit it as a sibling."""
        latest = self._latest_group(component)
        siblings = {self._last_reader.get(leaf) for leaf in self._own_cone(component).leaves}
        is_brief = isinstance(component, Reduce) and component.inputs[0].size <= costs.MAX_BRIEF_REDUCTION
        siblings.update(g for g in self._groups[-1:] if not g.product and (is_brief or not g.reductions))
        later = [g for g in siblings if g and (latest is None or g.number > latest.number)]
        return ([latest] if latest else []) + sorted(later, key=lambda group: group.number)

    def _find_place(self, component: Component, group: Group) -> Placement | None:
        if not self._has_room(component, group):
            return None
        found = next((p for p in self._candidates(component, group) if self._agrees(component, p)), None)
        if found is None:
            self._refusals[component] = (
                "it needs values of the kernel before it at other positions than its own"
            )
        return found

    def _candidates(self, component: Component, group: Group) -> Iterator[Placement]:
        for neighbour in (component, *component.inputs):
            placement = self._placement(neighbour)
            if placement and placement.group is group and neighbour.shape == component.shape:
                yield placement
        if component.shape in group.frames:
            yield group.frames[component.shape]

    def _agrees(self, component: Component, placement: Placement) -> bool:
        """Whether `component`, put at `placement`, needs the group's values only where the group has them."""

        def needs(item: tuple[Component, Position]) -> Iterator[tuple[Component, Position]]:
            reader, position = item
            if not self._floats(reader):
                return
            bindings = bind(axes_of(reader.shape), position)
            if isinstance(reader, View):
                yield reader.inputs[0], substitute_all(reader.position, bindings)
            elif isinstance(reader, Map):
                yield from (
                    (reader.inputs[r.detail], substitute_all(r.indices, bindings)) for r in reader.reads
                )

        for needed, position in postorder([(component, placement.position)], needs):
            held = self._placed.get(needed)
            in_group = held is not None and held.group is placement.group
            if (
                held
                and in_group
                and (held.position != position or not set(held.guard) <= set(placement.guard))
            ):
                return False
        return True

    def _has_room(self, component: Component, group: Group) -> bool:
        cone = self._own_cone(component)
        added = [leaf for leaf in cone.leaves - group.reads if leaf not in group.components]
        # A group that only copies an input has no components.
        last = next(reversed(group.components), None)
        if not self._fuse and (last is None or last.origins != component.origins):
            self._refusals[component] = "fusion is off"
        elif (
            len(group.evaluations) + len(cone.evaluations.keys() - group.evaluations)
            > costs.MAX_MAPS_PER_KERNEL
        ):
            self._refusals[component] = "one kernel would be too long"
        elif self._buffers(group) + len(added) + 1 > self._device.max_buffers:
            self._refusals[component] = "one kernel would take too many buffers"
        elif isinstance(component, Reduce) and len(group.reductions) >= 8:
            self._refusals[component] = "one kernel would hold too many reductions"
        else:
            return True
        return False

    def _fits_a_kernel(self, cone: _Cone) -> bool:
        return (
            len(cone.evaluations) <= costs.MAX_MAPS_PER_KERNEL
            and len(cone.leaves) + 2 <= self._device.max_buffers
            and cone.nesting <= costs.MAX_INDEX_NESTING
        )

    @staticmethod
    def _buffers(group: Group) -> int:
        return len(group.reads) + len(group.exposed) + len(group.outputs)

    def _open(self, spanning: Component, reason: str, before: Group | None = None) -> Group:
        number = before.number if before else len(self._groups)
        for later in self._groups[number:]:
            later.number += 1
        self._groups.insert(number, Group(number, spanning.shape, reason if self._fuse else "fusion is off"))
        return self._groups[number]

    def _store(self, component: Component, reason: str, host: Group | None = None) -> None:
        """Give a floating component a group of its own: ahead of `host`, if its reader can then join that."""
        before = None if host is self._latest_group(component) else host
        self._place(component, self._open(component, reason, before).whole)
        self._cones.clear()

    def _place(self, component: Component, placement: Placement) -> None:
        self._absorb(component, self._own_cone(component), placement.group)
        self._placed[component] = placement
        self._cones.pop(component, None)
        self._expose(component, placement)

    def _absorb(self, component: Component, cone: _Cone, group: Group) -> None:
        group.evaluations.update(cone.evaluations)
        group.reads.update(leaf for leaf in cone.leaves if leaf not in group.components)
        self._last_reader.update(dict.fromkeys(cone.leaves, group))
        if component not in self._placed and not isinstance(component, Source):
            inlined = postorder([component], lambda reader: filter(self._floats, reader.inputs))
            group.components.update(dict.fromkeys(inlined))

    def _expose(self, component: Component, placement: Placement) -> None:
        group = placement.group
        group.frames.setdefault(component.shape, placement)
        group.exposed.add(component)
        for operand in group.exposed.intersection(component.inputs):
            self._unread[operand] -= 1
            if not self._unread[operand]:
                group.exposed.remove(operand)

    def _placement(self, component: Component) -> Placement | None:
        return self._placed.get(component) or self._located_views.get(component)

    def _floats(self, component: Component) -> bool:
        return isinstance(component, Map | View) and component not in self._placed

    def _under_views(self, component: Component) -> Component:
        while isinstance(component, View) and self._floats(component):
            component = component.inputs[0]
        return component

    def _latest_group(self, component: Component) -> Group | None:
        groups = (
            self._placed[leaf].group for leaf in self._own_cone(component).leaves if leaf in self._placed
        )
        return max(groups, key=lambda group: group.number, default=None)

    def _cone(self, component: Component) -> _Cone:
        def step(current: Component) -> Generator[Component, _Cone, _Cone]:
            if not self._floats(current):
                return _Cone({}, frozenset([current]))
            cones = []
            for operand in current.inputs:
                cones.append((yield operand))  # noqa: PERF401
            return _joined(current, cones)

        return evaluate(component, step, self._cones)

    def _own_cone(self, component: Component) -> _Cone:
        """What computing `component` takes, whether or not it floats."""
        if self._floats(component):
            return self._cone(component)
        return _joined(component, [self._cone(operand) for operand in component.inputs])


def _joined(component: Component, cones: list[_Cone]) -> _Cone:
    """A component read at several positions is evaluated at each, so those evaluations get distinct keys."""
    evaluations: dict[int, int] = {}
    nesting = max((cone.nesting for cone in cones), default=0)
    if isinstance(component, View):
        evaluations = {hash((key, id(component))): cost for key, cost in cones[0].evaluations.items()}
        nesting += any(index.nesting for index in component.position)
    elif isinstance(component, Map) and not component.is_elementwise:
        for read in component.reads:
            evaluations |= {
                hash((key, id(read))): cost for key, cost in cones[read.detail].evaluations.items()
            }
    else:
        for cone in cones:
            evaluations |= cone.evaluations
    evaluations[id(component)] = costs.arithmetic(component) if isinstance(component, Map) else 0
    return _Cone(evaluations, frozenset().union(*(cone.leaves for cone in cones)), nesting)
