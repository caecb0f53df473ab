"""Expanding the functions that a model defines for itself."""

from collections.abc import Iterable, Iterator, Mapping

import networkx as nx
import onnx
import onnx.inliner

from dynamic_fusion.fusion.sketch import MAX_OPERATORS
from dynamic_fusion.onnx.errors import ModelError, UnsupportedModelError

_MAX_NESTING = 100
type _Key = tuple[str, str, str]


def inline(model: onnx.ModelProto, functions: Iterable[onnx.FunctionProto]) -> onnx.ModelProto:
    """Callers first, so that each call is in the graph when its defaults are filled in."""
    defined: dict[_Key, onnx.FunctionProto] = {}
    for function in functions:
        if defined.setdefault((function.domain, function.name, function.overload), function) != function:
            raise ModelError(f"the function {function.name!r} is defined in two ways")
    if not defined:
        return model
    levels = _levels(defined)
    _check_growth(model.graph, levels)
    for level in levels:
        for node in _nested(model.graph.node):
            if called := level.get(_callee(node)):
                _check_attributes(node, called)
                add_defaults(node, called.attribute_proto)
        model.functions.extend(level.values())
        model = onnx.inliner.inline_local_functions(model)
    return model


def add_defaults(call: onnx.NodeProto, defaults: Iterable[onnx.AttributeProto]) -> None:
    """The inliner ignores them: the function's body would go without the attribute."""
    given = {attribute.name for attribute in call.attribute}
    call.attribute.extend(default for default in defaults if default.type and default.name not in given)


def _check_attributes(call: onnx.NodeProto, function: onnx.FunctionProto) -> None:
    """The inliner would drop a misspelt one, and the body would run on its default."""
    declared = {*function.attribute, *(default.name for default in function.attribute_proto)}
    if unknown := [attribute.name for attribute in call.attribute if attribute.name not in declared]:
        raise ModelError(f"the function {function.name!r} has no attribute {unknown[0]!r}")


def _levels(defined: Mapping[_Key, onnx.FunctionProto]) -> list[dict[_Key, onnx.FunctionProto]]:
    """Each calls only those after it."""
    calls: nx.DiGraph[_Key] = nx.DiGraph()
    calls.add_nodes_from(defined)
    calls.add_edges_from((key, _callee(node)) for key, f in defined.items() for node in _nested(f.node))
    if not nx.is_directed_acyclic_graph(calls):
        raise ModelError(f"the function {nx.find_cycle(calls)[0][0][1]!r} calls itself")
    generations = list(nx.topological_generations(calls.subgraph(defined)))
    if len(generations) > _MAX_NESTING:
        raise UnsupportedModelError(f"the model's functions are nested more than {_MAX_NESTING} deep")
    return [{key: defined[key] for key in generation} for generation in generations]


def _check_growth(graph: onnx.GraphProto, levels: list[dict[_Key, onnx.FunctionProto]]) -> None:
    """A few lines, each calling the next twice, can stand for more nodes than any machine holds."""
    sizes: dict[_Key, tuple[int, int]] = {}

    def expanded(nodes: Iterable[onnx.NodeProto]) -> tuple[int, int]:
        parts = [sizes.get(_callee(node)) or (1, node.ByteSize()) for node in _nested(nodes)]
        return max(1, sum(count for count, _ in parts)), sum(nbytes for _, nbytes in parts)

    for level in reversed(levels):
        sizes |= {key: expanded(function.node) for key, function in level.items()}
    count, nbytes = expanded(graph.node)
    if count > MAX_OPERATORS or nbytes > onnx.checker.MAXIMUM_PROTOBUF:
        raise UnsupportedModelError(
            f"the model's functions expand to {count:,} nodes in {nbytes:,} bytes; "
            f"the limits are {MAX_OPERATORS:,} and {onnx.checker.MAXIMUM_PROTOBUF:,}"
        )


def _nested(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    """With those in their branches and loops, which the inliner expands too."""
    for node in nodes:
        yield node
        for attribute in node.attribute:
            for graph in (attribute.g, *attribute.graphs):
                yield from _nested(graph.node)


def _callee(node: onnx.NodeProto) -> _Key:
    return node.domain, node.op_type, node.overload
