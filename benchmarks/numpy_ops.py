"""The vocabulary in NumPy: the reference when given float64, and a peer when given float32."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from benchmarks.ops import Ops, Tensor


def _gelu(x: Tensor) -> Tensor:
    from scipy.special import erf

    return x * (1 + erf(x / math.sqrt(2))) / 2


_MAPS: dict[str, Callable[..., Any]] = {
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "relu": lambda x: np.maximum(x, 0),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "gelu": _gelu,
}


def _bordered(x: Tensor, border: int, fill: float = 0) -> Tensor:
    return np.pad(x, [(0, 0), (border, border), (border, border), (0, 0)], constant_values=fill)


def _taps(x: Tensor, size: int, stride: int) -> Iterator[tuple[int, int, Tensor]]:
    """For each place in a window, a view of the pixels that it meets as the window slides."""
    rows, columns = x.shape[1] - size + 1, x.shape[2] - size + 1
    for i, j in itertools.product(range(size), repeat=2):
        yield i, j, x[:, i : i + rows : stride, j : j + columns : stride]


def requantized(sums: Tensor, scale: float) -> Tensor:
    return np.clip(np.rint(sums * scale), 0, 127)


class NumpyOps(Ops):
    """Also counts, in `flops`, the arithmetic of the products that it computes."""

    flops = 0

    def map(self, name: str, *operands: Tensor | float) -> Tensor:
        return (_MAPS.get(name) or getattr(np, name))(*operands)

    def matmul(self, a: Tensor, b: Tensor, *, transposed: bool = False) -> Tensor:
        product = a @ (b.mT if transposed else b)
        self.flops += 2 * product.size * a.shape[-1]
        return product

    def quantized_linear(self, x: Tensor, weights: Tensor, bias: Tensor, *, scale: float) -> Tensor:
        return requantized(self.linear(x, weights, bias), scale)

    def conv(self, x: Tensor, weights: Tensor, bias: Tensor, *, stride: int, pad: int, groups: int) -> Tensor:
        outputs, size, _, depth = weights.shape
        grouped = weights.reshape(groups, outputs // groups, size, size, depth)
        total = bias
        for i, j, pixels in _taps(_bordered(x, pad), size, stride):
            by_group = pixels.reshape(-1, groups, depth).swapaxes(0, 1)
            product = self.matmul(by_group, np.ascontiguousarray(grouped[:, :, i, j]), transposed=True)
            total = total + product.swapaxes(0, 1).reshape(*pixels.shape[:3], outputs)
        return total

    def depthwise(self, x: Tensor, weights: Tensor, bias: Tensor, *, channels: int, pad: int) -> Tensor:
        taps = _taps(_bordered(x, pad), weights.shape[1], 1)
        return sum((pixels * weights[:channels, i, j, 0] for i, j, pixels in taps), start=bias)

    def transposed_conv(self, x: Tensor, weights: Tensor, bias: Tensor, *, stride: int, pad: int) -> Tensor:
        _, size, _, outputs = weights.shape
        rows, columns = ((extent - 1) * stride + size for extent in x.shape[1:3])
        total = np.zeros((len(x), rows, columns, outputs), x.dtype)
        for i, j, pixels in _taps(total, size, stride):
            pixels[...] += self.matmul(x, weights[:, i, j])
        return total[:, pad : rows - pad, pad : columns - pad] + bias

    def pool(self, kind: str, x: Tensor, *, size: int, stride: int, pad: int) -> Tensor:
        def fold(function: np.ufunc, image: Tensor, fill: float) -> Tensor:
            return functools.reduce(
                function, (tap[2] for tap in _taps(_bordered(image, pad, fill), size, stride))
            )

        if kind == "max":
            return fold(np.maximum, x, -np.inf)
        return fold(np.add, x, 0) / fold(np.add, np.ones_like(x[:1, :, :, :1]), 0)

    def upsample(self, kind: str, x: Tensor, *, size: int) -> Tensor:
        for axis in (1, 2):
            centres = (np.arange(size) + 0.5) * x.shape[axis] / size
            if kind == "nearest":
                x = x.take(centres.astype(int), axis)
            else:
                fraction, below = np.modf(np.maximum(centres - 0.5, 0))
                low, high = (x.take(below.astype(int) + step, axis, mode="clip") for step in (0, 1))
                x = low + (high - low) * fraction.astype(x.dtype).reshape(-1, *[1] * (3 - axis))
        return x

    def softmax(self, x: Tensor) -> Tensor:
        powers = np.exp(x - x.max(-1, keepdims=True))
        return powers / powers.sum(-1, keepdims=True)

    def layer_norm(self, x: Tensor, gamma: Tensor, beta: Tensor) -> Tensor:
        return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * gamma + beta

    def reduce(self, kind: str, x: Tensor, *, axis: int) -> Tensor:
        return getattr(x, kind)(axis, keepdims=True)

    def reshape(self, x: Tensor, shape: tuple[int, ...]) -> Tensor:
        return x.reshape(shape)

    def transpose(self, x: Tensor, axes: tuple[int, ...]) -> Tensor:
        return x.transpose(axes)

    def slice(self, x: Tensor, start: int, stop: int) -> Tensor:
        return x[..., start:stop]

    def concat(self, a: Tensor, b: Tensor) -> Tensor:
        return np.concatenate([a, b], -1)

    def pad(self, x: Tensor, border: int) -> Tensor:
        return _bordered(x, border)

    def gather(self, table: Tensor, indices: Tensor) -> Tensor:
        return table[indices.astype(np.intp, copy=False)]
