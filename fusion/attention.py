"""Finding matmul -> scores -> softmax -> matmul by what it computes, however it was spelled."""

from __future__ import annotations

import itertools

import networkx as nx

from dynamic_fusion.fusion import expr, views
from dynamic_fusion.fusion.body import PRODUCT
from dynamic_fusion.fusion.components import Attention, Component, Contract, Fold, Map, Reduce, View, read
from dynamic_fusion.fusion.dtypes import FLOAT32, FLOATS
from dynamic_fusion.fusion.expr import Expr
from dynamic_fusion.fusion.graph import Results, graph_of, merged_origins, rewrite
from dynamic_fusion.fusion.index import Position, axes_of, bind, ravel, substitute_all
from dynamic_fusion.fusion.walk import postorder

MAX_WIDTH = 256
"""A kernel keeps a whole row of the queries and of the result at hand."""
_MAX_COMPONENTS = 48
_MAX_SEARCHED = 256


class _MismatchError(Exception):
    """The components compute something else."""


def find_attention(results: Results) -> Results:
    """Replace each attention whose scores nothing else needs by one Attention component."""
    graph, stored = graph_of(results), set(results.values())
    rebuilt: dict[Component, Component] = {}

    def replace(old: Component, new: Component) -> Component:
        rebuilt[old] = new
        for first, between in _score_products(old, graph, stored):
            try:
                rebuilt[old] = _Softmax(first, between, old).as_attention(rebuilt)
            except _MismatchError:
                continue
            break
        return rebuilt[old]

    return rewrite(results, replace)


def _is_plain_product(component: Component) -> bool:
    is_product = isinstance(component, Contract) and not component.hints.is_explicit
    return is_product and component.inputs[0].dtype in FLOATS


def _score_products(
    second: Component, graph: nx.DiGraph[Component], stored: set[Component]
) -> list[tuple[Component, set[Component]]]:
    """Products that may be the scores of `second`, each with the components from it up to `second`."""
    if not _is_plain_product(second) or second.shape[-1] > MAX_WIDTH:
        return []
    weights = second.inputs[0]
    nearby = {weights: None}
    queue = [weights]
    for component in itertools.islice(queue, _MAX_SEARCHED):
        if isinstance(component, Map | View | Reduce):
            queue.extend(operand for operand in component.inputs if operand not in nearby)
            nearby.update(dict.fromkeys(component.inputs))
    found = []
    for first in filter(_is_plain_product, nearby):
        if first.size == weights.size and first.inputs[0].shape[-1] <= MAX_WIDTH:
            onward = postorder(
                [first], lambda c: (r for r in graph.succ[c] if r is not second and c in nearby)
            )
            between = set(onward)
            is_private = between <= nearby.keys() and not between & stored and second.inputs[1] not in between
            if is_private and len(between) <= _MAX_COMPONENTS:
                found.append((first, between))
    return found


class _Softmax:
    """The weights of the second product, written out over the first product and whatever else they read."""

    def __init__(self, first: Component, between: set[Component], second: Component) -> None:
        self._first, self._between, self._second = first, between, second
        self._shape = second.inputs[0].shape
        self._others: dict[Component, int] = {}
        self._folded: dict[Expr, tuple[Fold, Expr]] = {}
        self._known: dict[tuple[Component, Position], Expr] = {}

    def as_attention(self, rebuilt: dict[Component, Component]) -> Attention:
        weights = self._value(self._second.inputs[0], axes_of(self._shape))
        peaks = [(result, operand) for result, (fold, operand) in self._folded.items() if fold is Fold.MAX]
        if len(self._folded) != 2 or len(peaks) != 1:
            raise _MismatchError
        peak, score = peaks[0]
        total = next(result for result in self._folded if result is not peak)
        numerator = expr.function("exp", score - peak)
        spellings = [numerator * (1 / total), numerator / total]
        zeroing = [expr.where(~expr.equal(value, value), 0, value) for value in spellings]
        queries, keys, values = (rebuilt[part] for part in (*self._first.inputs, self._second.inputs[1]))
        if (
            self._folded[total] != (Fold.SUM, numerator)
            or weights not in spellings + zeroing
            or self._first.shape[-2:] != self._shape[-2:]
            or queries.dtype != values.dtype
        ):
            raise _MismatchError
        queries, keys = (views.reshape(part, self._shape[:-2] + part.shape[-2:]) for part in (queries, keys))
        inputs = (queries, keys, values, *(rebuilt[other] for other in self._others))
        origins = merged_origins([*self._between, self._second])
        return Attention(
            self._second.shape, self._second.dtype, inputs, score, weights in zeroing, origins=origins
        )

    def _value(self, component: Component, position: Position) -> Expr:
        if (component, position) not in self._known:
            if len(self._known) > 4 * _MAX_COMPONENTS:
                raise _MismatchError
            self._known[component, position] = self._expand(component, position)
        return self._known[component, position]

    def _expand(self, component: Component, position: Position) -> Expr:
        here, bindings = axes_of(self._shape), bind(axes_of(component.shape), position)
        if component not in self._between:
            return read(self._others.setdefault(component, 3 + len(self._others)), component, position)
        if component is self._first and ravel(position, component.shape) is ravel(here, self._shape):
            return Expr("result", FLOAT32, (), here, PRODUCT)
        if isinstance(component, View) and not component.guard:
            return self._value(component.inputs[0], substitute_all(component.position, bindings))
        if isinstance(component, Map) and component.is_elementwise:
            return expr.transform(
                component.body,
                bindings,
                lambda part: (
                    self._value(component.inputs[part.detail], position) if part.op == "read" else part
                ),
            )
        if isinstance(component, Reduce) and len(component.axes) == 1 and component.dtype == FLOAT32:
            (operand,), (axis,) = component.inputs, component.axes
            if operand.shape[axis] == self._shape[-1] and not any(
                i.variables & here[-1].variables for i in position
            ):
                folded = self._value(operand, (*position[:axis], here[-1], *position[axis + 1 :]))
                result = Expr("result", FLOAT32, (folded,), (), component.fold)
                self._folded[result] = component.fold, folded
                return result
        raise _MismatchError
