"""From a graph and one set of feeds to a sketch."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import attrs
import pyopencl.array as cl_array

import dynamic_fusion as df
from dynamic_fusion.fusion.collector import collector_paused
from dynamic_fusion.onnx.builder import Builder
from dynamic_fusion.onnx.errors import UnsupportedModelError
from dynamic_fusion.onnx.folding import MAX_FOLDED_ELEMENTS
from dynamic_fusion.onnx.graph import Graph
from dynamic_fusion.onnx.values import Array, Constant, Tensor, Value

MAX_DECIDING_ELEMENTS = 256
# NumPy and Python's sequences are the first to notice a node whose inputs do not fit each other.
_NODE_ERRORS = (df.ValidationError, ValueError, LookupError, TypeError, ArithmeticError, MemoryError)


@attrs.frozen
class Translation:
    """Each output of the model is an output of the sketch, or is known without it."""

    sketch: df.GpuWorkloadSketch
    outputs: Mapping[str, df.TensorInfo | Constant]
    constants: frozenset[Constant]


def known_feeds(graph: Graph, feeds: Mapping[str, Any]) -> dict[str, Array]:
    """The feeds whose values belong to the plan: those that decide shapes or axes, and empty ones."""
    return {
        name: array.get() if isinstance(array, cl_array.Array) else array
        for name, array in feeds.items()
        if array.size == 0 or (name in graph.deciding_inputs and array.size <= MAX_DECIDING_ELEMENTS)
    }


@collector_paused()
def translate(
    graph: Graph, builder: Builder, feeds: Mapping[str, Any], known: Mapping[str, Array]
) -> Translation:
    values: dict[str, Value] = dict(graph.weights)
    for name, array in feeds.items():
        dtype = array.dtype.newbyteorder("=")
        if name in known:
            values[name] = builder.literal(known[name], dtype)
        else:
            values[name] = Tensor(
                builder.sketch.context.create_tensor_info(array.shape, dtype, name=name), dtype
            )
    refusals: list[str] = []
    for node in graph.nodes:
        if all(name in values or not name for name in node.inputs):
            inputs = [values[name] if name else None for name in node.inputs]
            with _noting(refusals, node.label):
                results = node.converter(builder, inputs, node.attributes, len(node.outputs))
                values.update(zip(node.outputs, results, strict=False))
    outputs = {}
    for name in dict.fromkeys(output.name for output in graph.outputs if output.name in values):
        with _noting(refusals, f"the output {name!r}"):
            outputs[name] = _output(builder, values[name], None if name in feeds else name)
    if refusals:
        shapes = ", ".join(f"{name!r} {list(array.shape)}" for name, array in feeds.items())
        raise UnsupportedModelError(
            f"the model cannot run on the inputs {shapes or 'that it holds'}:", refusals
        )
    return Translation(builder.sketch, outputs, frozenset(builder.held))


@contextlib.contextmanager
def _noting(refusals: list[str], label: str) -> Iterator[None]:
    try:
        yield
    except _NODE_ERRORS as error:
        refusals.append(f"{label}: {error}")


def _output(builder: Builder, value: Value, name: str | None) -> df.TensorInfo | Constant:
    if isinstance(value, Constant) and value.array.size <= max(MAX_FOLDED_ELEMENTS, value.compact.size):
        return value
    return df.GpuOutput.create_op(builder.sketch, builder.info(value, value.dtype), name=name)
