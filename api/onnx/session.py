"""The session that users hold."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Self

import attrs
import numpy as np

import dynamic_fusion as df
from dynamic_fusion.fusion.errors import require
from dynamic_fusion.fusion.tensor import checked_shape
from dynamic_fusion.onnx.builder import Builder
from dynamic_fusion.onnx.feeds import NodeArg, checked_feeds
from dynamic_fusion.onnx.files import ModelSource
from dynamic_fusion.onnx.graph import Graph
from dynamic_fusion.onnx.plans import Plan, PlanCache
from dynamic_fusion.onnx.translation import known_feeds, translate
from dynamic_fusion.onnx.values import Array, ConstantPool
from dynamic_fusion.runtime.building import Progress


@attrs.frozen
class _Loaded:
    graph: Graph
    pool: ConstantPool
    plans: PlanCache


class InferenceSession:
    """Runs an ONNX model, given as a path, as bytes or as a `ModelProto`. Threads may share it.

    `float16` stores and multiplies a float32 model in float16; its inputs and outputs stay float32.
    `tune` and `progress` are passed to each `ClWorkloadRuntime`. A model is planned for each set of input
    shapes, and the plans used last are kept, up to `cache_bytes` beside the weights that they share.
    """

    def __init__(
        self,
        model: ModelSource,
        *,
        context: df.GpuWorkloadContext | None = None,
        float16: bool = False,
        tune: bool | float = False,
        cache_bytes: int = 256 * 2**20,
        progress: Progress = lambda *_: None,
    ) -> None:
        require(isinstance(context, df.GpuWorkloadContext | None), f"{context!r} is not a GpuWorkloadContext")
        require(
            isinstance(cache_bytes, int) and cache_bytes >= 0, f"cache_bytes is {cache_bytes!r}, not a size"
        )
        graph = Graph.load(model)
        self.context = context or df.GpuWorkloadContext()
        self._float16, self._tune, self._progress = float16, tune, progress
        self._loaded: _Loaded | None = _Loaded(graph, ConstantPool(self.context), PlanCache(cache_bytes))

    def get_inputs(self) -> list[NodeArg]:
        """The inputs that must be fed, each with its `name`, `type` and `shape`."""
        return list(self._open.graph.inputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The inputs that may be fed, in place of the values that the model holds for them."""
        return list(self._open.graph.optional_inputs)

    def get_outputs(self) -> list[NodeArg]:
        """The outputs, in the order in which `run` returns them."""
        return list(self._open.graph.outputs)

    def run(self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any]) -> list[Any]:
        """The named outputs, or all. If pyopencl arrays are fed, what kernels compute stays on the device."""
        declared = [output.name for output in self._open.graph.outputs]
        if isinstance(output_names, str | Mapping):
            raise df.BindingError(f"output_names must be None or a list of names, such as {declared[:1]}")
        if unknown := [name for name in output_names or () if name not in declared]:
            raise df.BindingError(f"{unknown[0]!r} is not an output of the model, which has {declared}")
        plan, feeds = self._plan(input_feed)
        results = plan.run(feeds)
        return [results[name] for name in output_names or declared]

    def runtime_for(self, input_feed: Mapping[str, Any]) -> df.ClWorkloadRuntime:
        """The runtime behind a `run` on these feeds. Its tensors have the model's names.

        It lacks any input that no kernel reads, and any output that follows from shapes and constants alone.
        """
        runtime = self._plan(input_feed)[0].runtime
        if runtime is None:
            raise df.FusionError(
                "the model needs no kernel: its outputs follow from shapes and constants alone"
            )
        return runtime

    def prepare(self, *shapes: Mapping[str, Sequence[int] | Array]) -> None:
        """Build and run the model once for each mapping of input names to shapes, so that requests need not.

        An input whose shape the model fixes may be left out. One whose values decide shapes needs an array.
        """
        for given in shapes or [{}]:
            self.run(None, self.blank_feeds(given))

    def blank_feeds(self, shapes: Mapping[str, Sequence[int] | Array]) -> dict[str, Array]:
        """Feeds of zeros, for `shapes` as `prepare` takes them."""
        graph = self._open.graph
        if not isinstance(shapes, Mapping):
            raise df.BindingError(f"shapes must map input names to shapes, not be a {type(shapes).__name__}")
        feeds: dict[str, Any] = dict(shapes)
        for declared in graph.inputs:
            shape: Any = shapes.get(declared.name, declared.shape)
            if isinstance(shape, np.ndarray):
                continue
            if declared.name in graph.deciding_inputs:
                raise df.BindingError(
                    f"the values of the input {declared.name!r} decide the plan; give an array"
                )
            if declared.name not in shapes and (shape is None or not all(isinstance(n, int) for n in shape)):
                raise df.BindingError(f"the input {declared.name!r} has the free shape {shape}; give one")
            extents = checked_shape(shape)
            self.context.check_allocation(
                f"the input {declared.name!r}", math.prod(extents) * declared.dtype.itemsize
            )
            feeds[declared.name] = np.zeros(extents, declared.dtype)
        return feeds

    def close(self) -> None:
        """Let go of the weights and the plans. Runs in progress finish first, and later ones raise."""
        self._loaded = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def _open(self) -> _Loaded:
        if (loaded := self._loaded) is None:
            raise df.FusionError("the session is closed")
        return loaded

    def _plan(self, input_feed: Mapping[str, Any]) -> tuple[Plan, dict[str, Any]]:
        loaded = self._open
        graph = loaded.graph
        feeds = checked_feeds(input_feed, graph.inputs, graph.optional_inputs)
        known = known_feeds(graph, feeds)

        def build() -> Plan:
            shapes_vary = loaded.plans.started > 1
            translation = translate(graph, Builder(loaded.pool, float16=self._float16), feeds, known)
            return Plan(translation, tune=self._tune, size_generic=shapes_vary, progress=self._progress)

        shapes = tuple((name, array.shape) for name, array in feeds.items())
        values = tuple((array.dtype, array.tobytes()) for array in known.values())
        return loaded.plans.get((shapes, values), build), feeds
