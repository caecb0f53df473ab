"""Who competes, and on what. A contender's module is imported only where it runs."""

import importlib
from collections.abc import Callable

import attrs

from benchmarks import graphs
from benchmarks.case import Array, Case
from benchmarks.timing import Batch
from benchmarks.workload import Workload


class UnsupportedError(Exception):
    """The contender does not offer this work on this device."""


@attrs.frozen
class Prepared:
    """A contender with its inputs on its device, ready to be called."""

    batch: Batch
    results: Callable[[], list[Array]]
    """What the last call computed."""
    kernels: int | None = None


@attrs.frozen
class Contender:
    """`function` in `module` takes a `Case` and returns it `Prepared`."""

    module: str
    function: str = "prepare"
    on_gpu: bool = True
    on_cpu: bool = True
    runs: Callable[[Workload], bool] = lambda _: True
    half_on_cpu: bool = True
    """False where a CPU's float16 is a slow emulation, which nobody would choose."""
    caches_builds: bool = False
    """Its builds are slow and kept on disk, so other processes can make them ahead of time."""

    def takes(self, workload: Workload, *, on_gpu: bool) -> bool:
        fits = self.on_gpu if on_gpu else self.on_cpu and (self.half_on_cpu or workload.dtype != "float16")
        return fits and self.runs(workload)

    def load(self) -> Callable[[Case], Prepared]:
        module = importlib.import_module(f"{__name__}.{self.module}")
        prepare: Callable[[Case], Prepared] = getattr(module, self.function)
        return prepare


PEERS = {
    "clblast": Contender("clblast", runs=lambda w: w.graph in {graphs.product_relu, graphs.linear_relu}),
    "tinygrad": Contender("tinygrad", half_on_cpu=False),
    "eager": Contender("pytorch", "eager", half_on_cpu=False),
    "replay": Contender("pytorch", "replayed", on_cpu=False),
    "compile": Contender("pytorch", "compiled", on_cpu=False, caches_builds=True),
    "sdpa": Contender("pytorch", "sdpa", half_on_cpu=False, runs=lambda w: w.graph is graphs.attention),
    "int_mm": Contender("pytorch", "int_mm", on_cpu=False, runs=lambda w: w.graph is graphs.quantized_linear),
    "ort": Contender("onnxruntime", on_gpu=False),
    "numpy": Contender("numpy", on_gpu=False, runs=lambda w: w.dtype == "float32"),
}
CONTENDERS = {
    "ours": Contender("ours", caches_builds=True),
    "unfused": Contender("ours", "unfused", caches_builds=True),
    "bare": Contender("bare"),
    **PEERS,
}
