"""What a benchmark computes, apart from any data or contender."""

from typing import ClassVar, Literal

import attrs

from benchmarks.ops import Graph

type Interface = Literal["bind", "device", "numpy", "session", "command"]
"""A bound call; `run` on device arrays or on NumPy's; `InferenceSession.run`; a whole command's process."""


@attrs.frozen
class Input:
    """A random tensor: floats are normal with deviation `scale`, integers are drawn from `values`."""

    shape: tuple[int, ...]
    constant: bool = False
    dtype: str | None = None
    """The workload's, if None."""
    scale: float = 1.0
    values: range = range(-64, 64)
    """Seven bits by default: on full bytes, ONNX Runtime's AVX2 products saturate."""
    share_read: float = 1.0
    """How much of it the workload has to read, for the floor."""


@attrs.frozen
class Workload:
    """`graph` applied to `inputs`."""

    name: str
    graph: Graph
    inputs: tuple[Input, ...] = attrs.field(converter=tuple[Input, ...])
    dtype: str = "float32"
    batch_axes: int = 1
    """Leading axes that all run-time inputs share with the results; the reference samples them."""
    images: bool = False
    """Run-time inputs and results are NHWC images, which a peer that prefers NCHW gets in that order."""
    launches: int = 1
    """Above 1, the operators are kept apart and make this many kernels."""
    interface: Interface = "bind"
    group: str = ""
    """What it is summarized under within its suite, if not its type."""

    @property
    def on_host(self) -> bool:
        """Each call takes NumPy arrays and gives fresh ones."""
        return self.interface not in {"bind", "device"}

    @property
    def label(self) -> str:
        return f"{self.name} {self.dtype}"


@attrs.frozen
class ModelWorkload:
    """One of `benchmarks.models`. `multiply_adds` are a batch entry's; `weights` those that it reads."""

    model: str
    multiply_adds: float
    weights: float
    batch: int
    dtype: str
    launches: ClassVar[int] = 1

    @property
    def group(self) -> str:
        return f"batch {self.batch} {self.dtype}"

    @property
    def name(self) -> str:
        return f"{self.model} x{self.batch}"

    @property
    def label(self) -> str:
        return f"{self.name} {self.dtype}"


type AnyWorkload = Workload | ModelWorkload
