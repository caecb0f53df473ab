"""A whole model with its random feeds, and ONNX Runtime's answer as the reference."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from benchmarks import models
from benchmarks.case import Array
from benchmarks.workload import ModelWorkload

# For a quantized model, the error at a cosine similarity of 0.99.
_TOLERANCES = {"float32": 1e-4, "float16": 1e-2, "int8": math.sqrt(2 * 0.01)}


class ModelCase:
    """Its weights are random: they take as long as pretrained ones, and need no download."""

    def __init__(self, workload: ModelWorkload, *, on_gpu: bool) -> None:
        self.workload, self.on_gpu = workload, on_gpu
        self.path = models.onnx_file(workload.model, pretrained=False)
        self.feeds = models.feeds(workload.model, workload.batch)
        # A quantized model takes its scales from the whole batch.
        is_whole = workload.dtype == "int8"
        self._sampled = [*range(workload.batch)] if is_whole else sorted({0, workload.batch - 1})

    @functools.cached_property
    def _reference(self) -> Array:
        import onnxruntime

        session = onnxruntime.InferenceSession(self.path, providers=["CPUExecutionProvider"])
        (result,) = session.run(None, {name: array[self._sampled] for name, array in self.feeds.items()})
        return np.asarray(result, np.float64)

    def work(self) -> tuple[float, float]:
        """The operations of all products, and the bytes of moving each weight and each input once."""
        workload = self.workload
        weight_bytes = workload.weights * np.dtype(workload.dtype).itemsize
        return 2 * workload.multiply_adds * workload.batch, weight_bytes + sum(
            a.nbytes for a in self.feeds.values()
        )

    def check(self, results: Sequence[Array]) -> tuple[float, bool]:
        """The relative error of the batch's sampled entries, and whether it is within tolerance."""
        (result,) = results
        error = math.sqrt(
            np.square(result[self._sampled] - self._reference).sum() / np.square(self._reference).sum()
        )
        return error, error <= _TOLERANCES[self.workload.dtype] and bool(np.isfinite(result).all())
