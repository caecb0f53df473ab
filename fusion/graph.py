"""The networkx DAG of components, and rewriting it."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable

import networkx as nx

from dynamic_fusion.fusion.components import Buffer, Component, Origin, Source
from dynamic_fusion.fusion.walk import postorder

type Results = dict[Buffer, Component]
"""A computation: each buffer to fill, with the component that it receives."""


def new_components(known: Container[Component], roots: Iterable[Component]) -> list[Component]:
    """What `roots` need beyond `known`, inputs first."""
    fresh = (root for root in roots if root not in known)
    return list(postorder(fresh, lambda component: (c for c in component.inputs if c not in known)))


def add_components(graph: nx.DiGraph[Component], roots: Iterable[Component]) -> list[Component]:
    added = new_components(graph, roots)
    graph.add_nodes_from(added)
    graph.add_edges_from((source, component) for component in added for source in component.inputs)
    return added


def graph_of(results: Results) -> nx.DiGraph[Component]:
    """The components that `results` need, and so no dead code. It iterates in topological order."""
    graph: nx.DiGraph[Component] = nx.DiGraph()
    add_components(graph, results.values())
    return graph


def merged_origins(components: Iterable[Component]) -> tuple[Origin, ...]:
    origins = {origin for component in components for origin in component.origins}
    return tuple(sorted(origins, key=lambda origin: origin.number))


def rewrite(results: Results, replace: Callable[[Component, Component], Component]) -> Results:
    """Rebuild inputs first; `replace(old, new)` sees each component before and after its inputs changed."""
    done: dict[Component, Component] = {}
    settled: set[Component] = set()
    for old in new_components((), results.values()):
        inputs = tuple(done[source] for source in old.inputs)
        new = old if inputs == old.inputs else old.with_inputs(inputs)
        done[old] = replace(old, new)
        for added in [new] if done[old] is new else new_components(settled, [done[old]]):
            settled.add(added)
            if not added.origins and not isinstance(added, Source):
                added.origins = old.origins
    return {buffer: done[component] for buffer, component in results.items()}
