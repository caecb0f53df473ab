"""The vocabulary in ONNX, for ONNX Runtime and for the library's own session and command line."""

import itertools
from typing import Any

import numpy as np
from onnx import helper, numpy_helper

from benchmarks.case import Array, Case, ChannelsFirst
from benchmarks.ops import TO_CHANNELS_FIRST, TO_CHANNELS_LAST, Ops, Tensor

# ONNX Runtime's fast 8-bit products take unsigned activations: the same values with this zero point.
_ZERO_POINT = np.uint8(128)


class _OnnxOps(Ops):
    """Tensors are names. ONNX has no shapes before it runs, so ranks are tracked here."""

    def __init__(self, dtype: str) -> None:
        self.nodes: list[Any] = []
        self.initializers: list[Any] = []
        self.ranks: dict[str, int] = {}
        self._dtype = dtype
        self._numbers = itertools.count()

    def name(self, rank: int) -> str:
        name = f"t{next(self._numbers)}"
        self.ranks[name] = rank
        return name

    def constant(self, value: Any) -> str:
        name = self.name(np.ndim(value))
        self.initializers.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def _node(self, op: str, *operands: Any, rank: int | None = None, **attributes: Any) -> str:
        inputs = [operand if isinstance(operand, str) else self.constant(operand) for operand in operands]
        output = self.name(rank or max(self.ranks.get(name, 0) for name in inputs))
        self.nodes.append(helper.make_node(op, inputs, [output], **attributes))
        return output

    def _on_image(self, op: str, x: str, *operands: Any, **attributes: Any) -> str:
        result = self._node(op, self.transpose(x, TO_CHANNELS_FIRST), *operands, **attributes)
        return self.transpose(result, TO_CHANNELS_LAST)

    def map(self, name: str, *operands: Tensor | float) -> Tensor:
        typed = (o if isinstance(o, str) else np.array(o, self._dtype) for o in operands)
        return self._node(name.capitalize(), *typed)

    def matmul(self, a: Tensor, b: Tensor, *, transposed: bool = False) -> Tensor:
        *batch, rows, columns = range(self.ranks[b])
        return self._node("MatMul", a, self.transpose(b, (*batch, columns, rows)) if transposed else b)

    def quantized_linear(self, x: Tensor, weights: Tensor, bias: Tensor, *, scale: float) -> Tensor:
        unit, step = np.float32(1), np.float32(1 / scale)
        operands = x, unit, _ZERO_POINT, weights, unit, np.int8(0), bias, step, _ZERO_POINT
        return self._node(
            "Clip", self._node("QGemm", *operands, domain="com.microsoft", transB=1), _ZERO_POINT
        )

    def conv(self, x: Tensor, weights: Tensor, bias: Tensor, *, stride: int, pad: int, groups: int) -> Tensor:
        filters = self.transpose(weights, TO_CHANNELS_FIRST)
        return self._on_image("Conv", x, filters, bias, strides=[stride] * 2, pads=[pad] * 4, group=groups)

    def transposed_conv(self, x: Tensor, weights: Tensor, bias: Tensor, *, stride: int, pad: int) -> Tensor:
        filters = self.transpose(weights, TO_CHANNELS_FIRST)
        return self._on_image("ConvTranspose", x, filters, bias, strides=[stride] * 2, pads=[pad] * 4)

    def pool(self, kind: str, x: Tensor, *, size: int, stride: int, pad: int) -> Tensor:
        op = "MaxPool" if kind == "max" else "AveragePool"
        return self._on_image(op, x, kernel_shape=[size] * 2, strides=[stride] * 2, pads=[pad] * 4)

    def upsample(self, kind: str, x: Tensor, *, size: int) -> Tensor:
        mode = "nearest" if kind == "nearest" else "linear"
        return self._on_image("Resize", x, "", "", [size, size], mode=mode, axes=[2, 3])

    def softmax(self, x: Tensor) -> Tensor:
        return self._node("Softmax", x)

    def layer_norm(self, x: Tensor, gamma: Tensor, beta: Tensor) -> Tensor:
        return self._node("LayerNormalization", x, gamma, beta)

    def reduce(self, kind: str, x: Tensor, *, axis: int) -> Tensor:
        if kind == "argmax":
            return self._node("ArgMax", x, axis=axis)
        return self._node(f"Reduce{kind.capitalize()}", x, [axis])

    def reshape(self, x: Tensor, shape: tuple[int, ...]) -> Tensor:
        return self._node("Reshape", x, shape, rank=len(shape))

    def transpose(self, x: Tensor, axes: tuple[int, ...]) -> str:
        return self._node("Transpose", x, perm=axes)

    def slice(self, x: Tensor, start: int, stop: int) -> Tensor:
        return self._node("Slice", x, [start], [stop], [-1])

    def concat(self, a: Tensor, b: Tensor) -> Tensor:
        return self._node("Concat", a, b, axis=-1)

    def pad(self, x: Tensor, border: int) -> Tensor:
        return self._on_image("Pad", x, [0, 0, border, border] * 2)

    def gather(self, table: Tensor, indices: Tensor) -> Tensor:
        return self._node("Gather", table, indices, rank=self.ranks[table] + self.ranks[indices] - 1)


def _unsigned(array: Array) -> Array:
    return array.view(np.uint8) ^ _ZERO_POINT if array.dtype == np.int8 else array


def _signed(array: Array) -> Array:
    return (array ^ _ZERO_POINT).view(np.int8) if array.dtype == np.uint8 else array


class OnnxCase:
    """A case as a serialized `model` with its constants as initializers, and the `feeds` for it."""

    def __init__(self, case: Case) -> None:
        ops, self._native = _OnnxOps(case.workload.dtype), ChannelsFirst(case)
        self.feeds: dict[str, Array] = {}
        names = []
        for array, constant in zip(self._native.arrays, case.is_constant, strict=True):
            names.append(ops.constant(array) if constant else ops.name(array.ndim))
            if not constant:
                self.feeds[names[-1]] = _unsigned(array)
        self.outputs: list[str] = self._native.evaluate(ops, names)
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
            for name, array in self.feeds.items()
        ]
        results = [helper.make_empty_tensor_value_info(name) for name in self.outputs]
        graph = helper.make_graph(ops.nodes, "workload", inputs, results, ops.initializers)
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
        self.model: bytes = helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()

    def restore(self, results: list[Array]) -> list[Array]:
        """The model's results as the case expects them."""
        return self._native.restore([_signed(result) for result in results])
