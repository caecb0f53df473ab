"""tinygrad on the same OpenCL device, by its kernels' time alone."""

import ctypes
import os
from collections.abc import Callable
from pathlib import Path

import pyopencl as cl

from benchmarks import models
from benchmarks.case import Array, Case, ChannelsFirst
from benchmarks.contenders import Prepared
from benchmarks.model_case import ModelCase
from benchmarks.opencl import shared_queue
from benchmarks.ops import TO_CHANNELS_FIRST, TO_CHANNELS_LAST, Ops, Tensor

os.environ["DEV"] = "CL"
os.environ.setdefault("PARALLEL", "0")  # its pool of compilers takes longer to start than it saves here
# pyopencl's wheel brings its own loader, which may be the only one on the machine.
for _loader in Path(cl.__file__).parent.glob(".libs/libOpenCL*"):
    os.environ.setdefault("OPENCL_PATH", str(_loader))

import tinygrad  # noqa: E402
from tinygrad.engine.realize import compile_linear, run_linear  # noqa: E402
from tinygrad.nn import onnx  # noqa: E402
from tinygrad.runtime.autogen.opencl import cl_device_id  # noqa: E402
from tinygrad.runtime.ops_cl import CLDevice  # noqa: E402

# Left alone, it takes the first platform's device.
CLDevice.device_ids = (cl_device_id * 1)(ctypes.cast(shared_queue().device.int_ptr, cl_device_id))
# And it works out a model's shapes on its CPU device, which needs Clang.
onnx._to_python_const = lambda tensor: tensor.clone("CL").tolist()


def _first(x: Tensor) -> Tensor:
    return x.permute(TO_CHANNELS_FIRST)


def _last(x: Tensor) -> Tensor:
    return x.permute(TO_CHANNELS_LAST)


class _TinygradOps(Ops):
    def map(self, name: str, *operands: Tensor) -> Tensor:
        first, *others = operands
        if name == "gelu":
            return first.gelu(approximate="none")
        return getattr(first, "__gt__" if name == "greater" else name)(*others)

    def matmul(self, a: Tensor, b: Tensor, *, transposed: bool = False) -> Tensor:
        return a @ (b.transpose(-1, -2) if transposed else b)

    def quantized_linear(self, x: Tensor, weights: Tensor, bias: Tensor, *, scale: float) -> Tensor:
        sums = x.cast("int32") @ weights.T.cast("int32") + bias
        return (sums.float() * scale).round().clip(0, 127).cast("int8")

    def conv(self, x: Tensor, weights: Tensor, bias: Tensor, *, stride: int, pad: int, groups: int) -> Tensor:
        filters = _first(weights).contiguous().realize()  # constant, so laid out once
        return _last(_first(x).conv2d(filters, bias, groups=groups, stride=stride, padding=pad))

    def transposed_conv(self, x: Tensor, weights: Tensor, bias: Tensor, *, stride: int, pad: int) -> Tensor:
        filters = _first(weights).contiguous().realize()
        return _last(_first(x).conv_transpose2d(filters, bias, stride=stride, padding=pad))

    def pool(self, kind: str, x: Tensor, *, size: int, stride: int, pad: int) -> Tensor:
        options = {"count_include_pad": False} if kind == "avg" and pad else {}
        return _last(getattr(_first(x), f"{kind}_pool2d")((size, size), stride, padding=pad, **options))

    def upsample(self, kind: str, x: Tensor, *, size: int) -> Tensor:
        return _last(_first(x).interpolate((size, size), "nearest-exact" if kind == "nearest" else "linear"))

    def softmax(self, x: Tensor) -> Tensor:
        return x.softmax(-1)

    def layer_norm(self, x: Tensor, gamma: Tensor, beta: Tensor) -> Tensor:
        return x.layernorm() * gamma + beta

    def reduce(self, kind: str, x: Tensor, *, axis: int) -> Tensor:
        return getattr(x, kind)(axis, keepdim=True)

    def reshape(self, x: Tensor, shape: tuple[int, ...]) -> Tensor:
        return x.reshape(shape)

    def transpose(self, x: Tensor, axes: tuple[int, ...]) -> Tensor:
        return x.permute(axes)

    def slice(self, x: Tensor, start: int, stop: int) -> Tensor:
        return x[..., start:stop]

    def concat(self, a: Tensor, b: Tensor) -> Tensor:
        return a.cat(b, dim=-1)

    def pad(self, x: Tensor, border: int) -> Tensor:
        return x.pad((0, 0, border, border, border, border))

    def gather(self, table: Tensor, indices: Tensor) -> Tensor:
        return table[indices]


def prepare(case: Case, *, beam: int = 0) -> Prepared:
    tinygrad.Device["CL"].allocator.free_cache()  # it would keep every earlier workload's buffers
    native = ChannelsFirst(case)
    tensors = [tinygrad.Tensor(array).realize() for array in native.arrays]
    return _scheduled(native.evaluate(_TinygradOps(), tensors), native.restore, beam)


def searched(case: Case) -> Prepared:
    """As with `BEAM=2`. It keeps what it found on disk."""
    return prepare(case, beam=2)


def model(case: ModelCase) -> Prepared:
    tinygrad.Device["CL"].allocator.free_cache()
    runner = onnx.OnnxRunner(
        models.float16_file(case.path) if case.workload.dtype == "float16" else case.path
    )
    # Small tensors stay where they are, since the runner reads shapes and axes from them.
    for name, weights in runner.graph_values.items():
        if isinstance(weights, tinygrad.Tensor) and weights.is_floating_point() and weights.ndim:
            runner.graph_values[name] = tinygrad.Tensor(weights.numpy()).realize()
    feeds = {name: tinygrad.Tensor(array).realize() for name, array in case.feeds.items()}
    return _scheduled(list(runner(feeds).values()), list)


def _scheduled(
    results: list[Tensor], restore: Callable[[list[Array]], list[Array]], beam: int = 0
) -> Prepared:
    outputs = [result.contiguous() for result in results]
    program = compile_linear(tinygrad.Tensor.schedule_linear(*outputs), beam=beam)

    def batch(count: int) -> float:
        tinygrad.GlobalCounters.reset()
        for _ in range(count):
            run_linear(program, jit=True, wait=True)
        return float(tinygrad.GlobalCounters.time_sum_s)

    return Prepared(batch, lambda: restore([result.numpy() for result in outputs]), len(program.src))
