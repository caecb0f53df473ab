"""The vocabulary in which a workload is written once, and which each contender translates."""

import abc
from collections.abc import Callable, Sequence
from typing import Any

type Tensor = Any
"""Whatever stands for a tensor in the contender at hand."""
type Graph = Callable[..., Any]
"""`graph(ops, *tensors)` returns a tensor or a tuple of them."""

TO_CHANNELS_FIRST = (0, 3, 1, 2)
TO_CHANNELS_LAST = (0, 2, 3, 1)


class Ops(abc.ABC):
    """Images are NHWC, and windows are square."""

    def evaluate(self, graph: Graph, tensors: Sequence[Tensor]) -> list[Tensor]:
        results = graph(self, *tensors)
        return list(results) if isinstance(results, tuple) else [results]

    def add(self, a: Tensor, b: Tensor) -> Tensor:
        return self.map("add", a, b)

    def mul(self, a: Tensor, b: Tensor) -> Tensor:
        return self.map("mul", a, b)

    def relu(self, x: Tensor) -> Tensor:
        return self.map("relu", x)

    def linear(self, x: Tensor, weights: Tensor, bias: Tensor) -> Tensor:
        return self.add(self.matmul(x, weights, transposed=True), bias)

    def depthwise(self, x: Tensor, weights: Tensor, bias: Tensor, *, channels: int, pad: int) -> Tensor:
        """`weights` is (channels, height, width, 1)."""
        return self.conv(x, weights, bias, stride=1, pad=pad, groups=channels)

    @abc.abstractmethod
    def map(self, name: str, *operands: Tensor | float) -> Tensor:
        """add, sub, mul, div, greater, where, relu, sigmoid, tanh, gelu, exp or sqrt."""

    @abc.abstractmethod
    def matmul(self, a: Tensor, b: Tensor, *, transposed: bool = False) -> Tensor:
        """`a @ b`, or with the last two axes of `b` swapped."""

    @abc.abstractmethod
    def quantized_linear(self, x: Tensor, weights: Tensor, bias: Tensor, *, scale: float) -> Tensor:
        """int8 codes of `relu(x @ weights.T + bias) * scale`, from int8 operands and an int32 bias."""

    @abc.abstractmethod
    def conv(self, x: Tensor, weights: Tensor, bias: Tensor, *, stride: int, pad: int, groups: int) -> Tensor:
        """`weights` is (outputs, height, width, inputs of a group)."""

    @abc.abstractmethod
    def transposed_conv(self, x: Tensor, weights: Tensor, bias: Tensor, *, stride: int, pad: int) -> Tensor:
        """`weights` is (inputs, height, width, outputs)."""

    @abc.abstractmethod
    def pool(self, kind: str, x: Tensor, *, size: int, stride: int, pad: int) -> Tensor:
        """max or avg; padding does not count."""

    @abc.abstractmethod
    def upsample(self, kind: str, x: Tensor, *, size: int) -> Tensor:
        """nearest or bilinear, between pixel centres, to `size` x `size`."""

    @abc.abstractmethod
    def softmax(self, x: Tensor) -> Tensor:
        """Along the last axis."""

    @abc.abstractmethod
    def layer_norm(self, x: Tensor, gamma: Tensor, beta: Tensor) -> Tensor:
        """Along the last axis, with epsilon 1e-5."""

    @abc.abstractmethod
    def reduce(self, kind: str, x: Tensor, *, axis: int) -> Tensor:
        """sum, mean, max or argmax; the axis is kept."""

    @abc.abstractmethod
    def reshape(self, x: Tensor, shape: tuple[int, ...]) -> Tensor:
        """One size may be -1."""

    @abc.abstractmethod
    def transpose(self, x: Tensor, axes: tuple[int, ...]) -> Tensor:
        """As `np.transpose`."""

    @abc.abstractmethod
    def slice(self, x: Tensor, start: int, stop: int) -> Tensor:
        """`x[..., start:stop]`."""

    @abc.abstractmethod
    def concat(self, a: Tensor, b: Tensor) -> Tensor:
        """Along the last axis."""

    @abc.abstractmethod
    def pad(self, x: Tensor, border: int) -> Tensor:
        """Zeros around an image."""

    @abc.abstractmethod
    def gather(self, table: Tensor, indices: Tensor) -> Tensor:
        """`table[indices]`."""
