"""The sketch: a growing DAG of components, with the tensors that enter and leave it."""

from __future__ import annotations

from collections.abc import Sequence

import networkx as nx

from dynamic_fusion.fusion.components import Buffer, Component, MemoryType, Origin, Source
from dynamic_fusion.fusion.context import GpuWorkloadContext
from dynamic_fusion.fusion.drawing import Drawing
from dynamic_fusion.fusion.errors import ValidationError, require
from dynamic_fusion.fusion.graph import Results, add_components, new_components
from dynamic_fusion.fusion.grouping import group_components
from dynamic_fusion.fusion.groups import Group
from dynamic_fusion.fusion.rewrites import fold_constants, simplify
from dynamic_fusion.fusion.tensor import TensorInfo

MAX_OPERATORS = 100_000


class GpuWorkloadSketch:
    """Collects operators into a DAG with any number of outputs.

    With `max_groups`, an operator that would need more kernels than that is refused, with the reason.
    """

    def __init__(self, context: GpuWorkloadContext, *, max_groups: int | None = None) -> None:
        require(isinstance(context, GpuWorkloadContext), f"{context!r} is not a GpuWorkloadContext")
        require(
            max_groups is None or (isinstance(max_groups, int) and max_groups >= 1),
            f"max_groups must be None or at least 1, not {max_groups!r}",
        )
        self.context, self.max_groups = context, max_groups
        self._graph: nx.DiGraph[Component] = nx.DiGraph()
        self._operations: dict[Origin, tuple[tuple[TensorInfo, ...], TensorInfo]] = {}
        self._tensors: dict[Buffer, TensorInfo] = {}
        self._names: dict[str, TensorInfo] = {}
        self._outputs: dict[Buffer, Component] = {}

    @property
    def graph(self) -> nx.DiGraph[Component]:
        """A read-only view of the components; an edge leads from each to those that read it."""
        return self._graph.copy(as_view=True)

    @property
    def inputs(self) -> tuple[TensorInfo, ...]:
        """The user tensors that operators read."""
        users = (t for buffer, t in self._tensors.items() if buffer not in self._outputs)
        return tuple(tensor for tensor in users if tensor.memory_type is MemoryType.USER)

    @property
    def outputs(self) -> tuple[TensorInfo, ...]:
        """The user tensors that `GpuOutput` writes."""
        return tuple(self._tensors[buffer] for buffer in self._outputs)

    @property
    def results(self) -> Results:
        """Each output buffer with the component that it receives."""
        return dict(self._outputs)

    @property
    def operations(self) -> dict[Origin, tuple[tuple[TensorInfo, ...], TensorInfo]]:
        """Each operator that was added, with its operands and its result."""
        return dict(self._operations)

    def draw(self) -> Drawing:
        """A picture of the operators in their fused groups."""
        return Drawing.of(self._operations, [group.origins for group in self._groups(self._loose_ends())])

    def _repr_svg_(self) -> str | None:
        return self.draw()._repr_svg_()

    def resolve(self, tensor: TensorInfo) -> Component:
        """What reading `tensor` gives here: for one of this sketch's outputs, the result that it stores."""
        return self._outputs.get(tensor.buffer, tensor.component) if tensor.buffer else tensor.component

    def check_operation(
        self, operands: Sequence[TensorInfo], result: TensorInfo, stored: Component | None
    ) -> None:
        """Refuse an operation that does not fit. `stored` is what `result` receives, if it is an output."""
        require(len(self._operations) < MAX_OPERATORS, f"a sketch holds at most {MAX_OPERATORS:,} operators")
        names: dict[str, TensorInfo] = {}
        for tensor in (*operands, result):
            if tensor.sketch not in (None, self):
                raise ValidationError(f"{tensor} belongs to another sketch; join them by a GpuOutput")
            if tensor.name is not None:
                holder = self._names.get(tensor.name) or names.setdefault(tensor.name, tensor)
                require(holder.buffer is tensor.buffer, f"the name {tensor.name!r} is taken by {holder}")
        if stored and (result.buffer in self._tensors or any(t.buffer is result.buffer for t in operands)):
            raise ValidationError(f"dst {result} is already read or written by this sketch; use a new tensor")
        if self.max_groups is not None:
            groups = self._groups(self._loose_ends(stored or result.component))
            if len(groups) > self.max_groups:
                raise ValidationError(
                    f"it does not fuse: the sketch would need {len(groups)} groups, "
                    f"and max_groups is {self.max_groups}; {groups[-1].reason}"
                )

    def add_operation(
        self, name: str, operands: Sequence[TensorInfo], result: TensorInfo, stored: Component | None
    ) -> None:
        """Append an operation that `check_operation` has accepted."""
        origin = Origin(name, len(self._operations))
        self._operations[origin] = tuple(operands), result
        for component in add_components(self._graph, [stored or result.component]):
            if not isinstance(component, Source):
                component.origins = (origin,)
        for tensor in (*operands, result):
            if tensor.buffer:
                self._tensors.setdefault(tensor.buffer, tensor)
            if tensor.name is not None:
                self._names.setdefault(tensor.name, tensor)
        if stored and result.buffer:
            self._outputs[result.buffer] = stored

    def _loose_ends(self, *newcomers: Component) -> Results:
        """The outputs, and every result that nothing reads, as if it were one."""
        read = {source for new in new_components(self._graph, newcomers) for source in new.inputs}
        unused = [c for c, readers in self._graph.out_degree if not readers and c not in read]
        stored = set(self._outputs.values())
        loose = [component for component in dict.fromkeys([*unused, *newcomers]) if component not in stored]
        return self._outputs | {Buffer(c.shape, c.dtype, MemoryType.USER): c for c in loose}

    def _groups(self, results: Results) -> list[Group]:
        device = self.context.description
        return group_components(fold_constants(simplify(results, device)), device).groups
