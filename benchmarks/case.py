"""A workload with its random data and its float64 reference."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks.numpy_ops import NumpyOps
from benchmarks.ops import TO_CHANNELS_FIRST, TO_CHANNELS_LAST, Graph, Ops, Tensor
from benchmarks.workload import Input, Workload

type Array = NDArray[Any]

# Large inputs repeat a block of random numbers. Its length is prime, so no wrong stride lands on a copy.
_PERIOD = 1_000_003
_SAMPLED_ELEMENTS = 2**19
# Relative error for floats, where TF32 fails float32's; steps for 8-bit codes. Indices must be exact.
_TOLERANCES = {"float32": 1e-4, "float16": 5e-3, "int8": 1}

_random = np.random.default_rng()


@functools.cache
def _normals() -> Array:
    return _random.standard_normal(2 * _PERIOD, np.float32)


def _draw(spec: Input, dtype: str) -> Array:
    count = min(math.prod(spec.shape), _PERIOD)
    block: Array
    if np.dtype(dtype).kind == "f":
        start = _random.integers(_PERIOD)
        block = _normals()[start : start + count] * spec.scale
    else:
        block = _random.integers(spec.values.start, spec.values.stop, count)
    return np.resize(block.astype(dtype), spec.shape)


class Case:
    """The arrays that every contender gets, and the judge of what it returns."""

    def __init__(self, workload: Workload, *, on_gpu: bool) -> None:
        self.workload = workload
        self.on_gpu = on_gpu
        self.arrays = [_draw(spec, spec.dtype or workload.dtype) for spec in workload.inputs]
        self.is_constant = [spec.constant for spec in workload.inputs]
        varying = [spec.shape for spec in workload.inputs if not spec.constant]
        self._batch = varying[0][: workload.batch_axes]
        self._batch_size = entries = math.prod(self._batch)
        count = min(entries, max(3, _SAMPLED_ELEMENTS * entries // max(map(math.prod, varying))))
        self._sampled = np.sort(_random.choice(entries, count, replace=False))
        self._sampled[[0, -1]] = 0, entries - 1

    def _sample(self, array: Array) -> Array:
        """Some entries of the batch, the first and last among them, at the same rank and in float64."""
        rest = array.shape[len(self._batch) :]
        picked = array[np.unravel_index(self._sampled, self._batch)]
        return picked.reshape(-1, *[1] * (len(self._batch) - 1), *rest).astype(np.float64)

    @functools.cached_property
    def _reference(self) -> tuple[list[Array], int]:
        ops, pairs = NumpyOps(), zip(self.arrays, self.is_constant, strict=True)
        inputs = [array.astype(np.float64) if constant else self._sample(array) for array, constant in pairs]
        return ops.evaluate(self.workload.graph, inputs), ops.flops

    def work(self) -> tuple[float, float]:
        """The operations of all products, and the bytes of moving each input and each result once."""
        expected, flops = self._reference
        whole = self._batch_size / len(self._sampled)
        read = sum(
            a.nbytes * spec.share_read for a, spec in zip(self.arrays, self.workload.inputs, strict=True)
        )
        written = sum(result.size for result in expected) * whole * np.dtype(self.workload.dtype).itemsize
        return flops * whole, read + written

    def check(self, results: Sequence[Array]) -> tuple[float, bool]:
        """The largest error among `results`, and whether all are within tolerance. NaN never is."""
        errors, right = [], True
        for result, expected in zip(results, self._reference[0], strict=True):
            shape = (*self._batch, *expected.shape[len(self._batch) :])
            if result.shape != shape:
                raise ValueError(f"a result has shape {result.shape}, not {shape}")
            difference = self._sample(result) - expected
            if result.dtype.kind == "f":
                # Not `np.linalg.norm`: BLAS threads would go on spinning while the contender is timed.
                errors.append(math.sqrt(np.square(difference).sum() / np.square(expected).sum()))
            else:
                errors.append(np.abs(difference).max())
            right &= bool(errors[-1] <= _TOLERANCES.get(result.dtype.name, 0))
        return float(np.max(errors)), right


class ChannelsFirst:
    """A case as a peer sees it that keeps images in NCHW order. Its own rewrites cancel the transposes."""

    def __init__(self, case: Case) -> None:
        self._images = case.workload.images
        self._graph: Graph = case.workload.graph
        self._turned = [self._images and not constant for constant in case.is_constant]
        self.arrays = [
            np.ascontiguousarray(array.transpose(TO_CHANNELS_FIRST)) if turned else array
            for array, turned in zip(case.arrays, self._turned, strict=True)
        ]

    def evaluate(self, ops: Ops, tensors: Sequence[Tensor]) -> list[Tensor]:
        pairs = zip(tensors, self._turned, strict=True)
        results = ops.evaluate(
            self._graph, [ops.transpose(t, TO_CHANNELS_LAST) if turn else t for t, turn in pairs]
        )
        return [ops.transpose(result, TO_CHANNELS_FIRST) for result in results] if self._images else results

    def restore(self, results: list[Array]) -> list[Array]:
        return [result.transpose(TO_CHANNELS_LAST) for result in results] if self._images else results
