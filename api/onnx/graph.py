"""A model as plans are made from it: checked nodes with their converters, weights, inputs and outputs."""

from __future__ import annotations

import collections
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import attrs
import onnx

from dynamic_fusion.fusion.dtypes import ALL
from dynamic_fusion.onnx.converters.convolution import conv_batch_normalization
from dynamic_fusion.onnx.errors import ModelError, UnsupportedModelError
from dynamic_fusion.onnx.feeds import NodeArg, type_name
from dynamic_fusion.onnx.files import ModelFile, ModelSource
from dynamic_fusion.onnx.outline import ONNX_ERRORS, Outline
from dynamic_fusion.onnx.registry import FIRST_OPSET, Converter, converter_for
from dynamic_fusion.onnx.values import Constant

_DEVICE_TYPES = {
    type_name(onnx.helper.make_tensor_type_proto(onnx.helper.np_dtype_to_tensor_dtype(t), None)) for t in ALL
}
_HOST_TYPES = _DEVICE_TYPES | {"tensor(double)"}
_READ_ONLY_SHAPES = ("Shape", "Size")
_CONVOLUTIONS = {"Conv": 1, "ConvInteger": 1, "ConvTranspose": 1, "QLinearConv": 3}
"""With the place of the weights among their inputs."""


@attrs.frozen
class Node:
    """An input that is left out has the name ""."""

    label: str
    op_type: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: Mapping[str, Any]
    converter: Converter


@attrs.frozen
class Graph:
    """`optional_inputs` have a weight as their default. The values of `deciding_inputs` shape the plan."""

    nodes: Sequence[Node]
    weights: Mapping[str, Constant]
    inputs: Sequence[NodeArg]
    optional_inputs: Sequence[NodeArg]
    outputs: Sequence[NodeArg]
    deciding_inputs: frozenset[str]

    @classmethod
    def load(cls, source: ModelSource) -> Graph:
        file = ModelFile(source)
        try:
            return _Reader(file).graph()
        except (*ONNX_ERRORS, TypeError) as error:
            raise ModelError(f"{file.label} is not valid ONNX: {error}") from error


class _Reader:
    def __init__(self, file: ModelFile) -> None:
        self._file, full = file, file.model.graph
        self._outline = Outline(file.model)
        if (opset := self._outline.opsets.get("", 0)) > onnx.defs.onnx_opset_version():
            raise UnsupportedModelError(f"{file.label} has opset {opset}, which needs a newer onnx package")
        if full.sparse_initializer:
            raise UnsupportedModelError(f"{file.label} has sparse initializers, which are not supported")
        self._opset, light = opset, self._outline.model.graph
        self._types = {value.name: value.type for value in (*light.value_info, *light.output, *light.input)}
        self._wanted = _wanted_values(light)

    def graph(self) -> Graph:
        light, tensors = self._outline.model.graph, self._outline.weights
        given = [NodeArg.of(value) for value in self._file.model.graph.input]
        outputs = [NodeArg.of(value) for value in light.output]
        inputs = [value for value in given if value.name not in tensors]
        nodes = self._converted(inputs, outputs)
        read = {name for node in nodes for name in node.inputs} | {output.name for output in outputs}
        weights = {
            name: Constant(self._file.array(tensor)) for name, tensor in tensors.items() if name in read
        }
        return Graph(
            _with_batch_norm_folded(nodes, weights, outputs),
            weights,
            inputs,
            [value for value in given if value.name in tensors],
            outputs,
            _deciding(nodes) & {value.name for value in given},
        )

    def _converted(self, inputs: list[NodeArg], outputs: list[NodeArg]) -> list[Node]:
        foreign = [f"the input {i.name!r} is {i.type}" for i in inputs if i.type not in _DEVICE_TYPES]
        foreign += [f"the output {o.name!r} is {o.type}" for o in outputs if o.type not in {*_HOST_TYPES, ""}]
        refusals = [f"{value}, a type that is not supported" for value in foreign]
        nodes, computed = [], {value.name for value in inputs}
        for proto in self._outline.model.graph.node:
            if not self._wanted.intersection(proto.output):
                continue
            if proto.op_type not in _READ_ONLY_SHAPES and computed.intersection(proto.input):
                computed.update(filter(None, proto.output))
            converter = None if proto.domain else converter_for(proto.op_type, self._opset)
            if converter is None or self._outline.schema(proto) is None:
                objections = ["the operator is not supported"]
            elif fault := self._outline.fault(proto):
                objections = [fault]
            else:
                nodes.append(node := self._node(proto, converter))
                objections = list(self._objections(proto, node, on_device=node.outputs[-1] in computed))
            if objections:
                refusals.append(f"{_label(proto)}: {'; '.join(objections)}")
        if refusals:
            raise UnsupportedModelError(f"{self._file.label} has parts that cannot run:", refusals)
        return nodes

    def _node(self, proto: onnx.NodeProto, converter: Converter) -> Node:
        outputs = tuple(proto.output)
        if converter.max_outputs:  # optional outputs that nothing reads need no support
            outputs = _trimmed([name if name in self._wanted else "" for name in outputs])
        attributes = {attribute.name: self._value_of(attribute) for attribute in proto.attribute}
        return Node(_label(proto), proto.op_type, _trimmed(proto.input), outputs, attributes, converter)

    def _objections(self, proto: onnx.NodeProto, node: Node, *, on_device: bool) -> Iterator[str]:
        yield from node.converter.objections(node.attributes, node.outputs)
        if self._outline.predates_first_opset(proto):
            yield f"its form in opset {self._opset} is not supported; use opset {FIRST_OPSET} or later"
        types = {
            type_name(self._types[name]) for name in (*node.inputs, *node.outputs) if name in self._types
        }
        for unsupported in sorted(types - (_DEVICE_TYPES if on_device else _HOST_TYPES) - {""}):
            yield f"the type {unsupported} is not supported"
        if node.op_type in _CONVOLUTIONS:
            weights = self._types.get(node.inputs[_CONVOLUTIONS[node.op_type]])
            if weights and len(weights.tensor_type.shape.dim) > 4:
                yield "only 1-D and 2-D windows are supported"

    def _value_of(self, attribute: onnx.AttributeProto) -> object:
        match value := onnx.helper.get_attribute_value(attribute):
            case onnx.TensorProto():
                return Constant(self._file.array(value))
            case bytes():
                return value.decode(errors="replace")
            case list():
                return tuple(value)
        return value


def _label(node: onnx.NodeProto) -> str:
    operator = f"{node.domain}.{node.op_type}" if node.domain else node.op_type
    return f"{operator} {node.name or node.output[0]!r}"


def _wanted_values(graph: onnx.GraphProto) -> set[str]:
    """The names that some output depends on."""
    wanted = {output.name for output in graph.output}
    if not wanted:
        raise ValueError("it has no outputs")
    for node in reversed(graph.node):
        if wanted.intersection(node.output):
            wanted.update(filter(None, node.input))
    sources = collections.Counter(name for node in graph.node for name in node.output if name)
    sources.update(value.name for value in graph.input)
    if faulty := sorted(repr(name) for name in wanted if sources[name] != 1 or not isinstance(name, str)):
        raise ValueError(f"each value needs a name in UTF-8 and one source, unlike {', '.join(faulty)}")
    return wanted


def _trimmed(names: Sequence[str]) -> tuple[str, ...]:
    """Without the optional ones that are left out at the end."""
    return tuple(names[: max((place + 1 for place, name in enumerate(names) if name), default=0)])


def _deciding(nodes: Sequence[Node]) -> frozenset[str]:
    """The values from which shapes and axes are computed."""
    deciding: set[str] = set()
    for node in reversed(nodes):
        if deciding.intersection(node.outputs) and node.op_type not in _READ_ONLY_SHAPES:
            deciding.update(node.inputs[:1] if node.op_type == "CastLike" else node.inputs)
        deciding.update(
            name for place, name in enumerate(node.inputs) if place in node.converter.known_inputs
        )
        deciding.discard("")
    return frozenset(deciding)


def _with_batch_norm_folded(
    nodes: list[Node], weights: Mapping[str, Constant], outputs: Sequence[NodeArg]
) -> list[Node]:
    """Each BatchNormalization takes in the Conv before it, if nothing else reads that."""
    readers = collections.Counter(
        [*(name for node in nodes for name in node.inputs), *(o.name for o in outputs)]
    )
    by_output = {node.outputs[-1]: node for node in nodes}
    for norm in nodes:
        conv = by_output.get(norm.inputs[0]) if norm.op_type == "BatchNormalization" else None
        if conv and conv.op_type == "Conv" and readers[norm.inputs[0]] == 1 and conv.inputs[1] in weights:
            del by_output[norm.inputs[0]]
            by_output[norm.outputs[-1]] = attrs.evolve(
                conv,
                op_type="Conv with BatchNormalization",
                inputs=(*conv.inputs, "")[:3] + norm.inputs[1:],
                outputs=norm.outputs,
                attributes={**conv.attributes, "epsilon": norm.attributes.get("epsilon", 1e-5)},
                converter=attrs.evolve(conv.converter, function=conv_batch_normalization),
            )
    return list(by_output.values())
