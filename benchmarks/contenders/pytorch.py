"""PyTorch with TF32 off and images channels last: eager, replayed in a CUDA graph, and compiled."""

import copy
import functools
import os
import warnings
from collections.abc import Callable
from typing import Any

import attrs

from benchmarks import graphs, models
from benchmarks.case import Array, Case
from benchmarks.ceilings import TF32_PRODUCTS
from benchmarks.contenders import Prepared, UnsupportedError
from benchmarks.model_case import ModelCase
from benchmarks.numpy_ops import requantized
from benchmarks.ops import TO_CHANNELS_FIRST, TO_CHANNELS_LAST, Ops, Tensor
from benchmarks.timing import back_to_back, seconds_per_call

# Workloads are compiled side by side, so a pool of compilers in each process would only cost its start-up.
os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")

import torch
from torch.nn import functional

warnings.filterwarnings("ignore", module="torch")  # such as its advice to turn TF32 on
torch.set_grad_enabled(False)
torch.backends.cuda.matmul.allow_tf32 = False
torch.backends.cudnn.allow_tf32 = False
torch.backends.cudnn.benchmark = True

type _Function = Callable[..., list[Tensor]]


def _first(x: Tensor) -> Tensor:
    """NHWC memory under an NCHW shape, which is PyTorch's channels-last format."""
    return x.permute(TO_CHANNELS_FIRST)


def _last(x: Tensor) -> Tensor:
    return x.permute(TO_CHANNELS_LAST)


class _TorchOps(Ops):
    def map(self, name: str, *operands: Tensor | float) -> Tensor:
        return getattr(functional if name == "gelu" else torch, name)(*operands)

    def matmul(self, a: Tensor, b: Tensor, *, transposed: bool = False) -> Tensor:
        return a @ (b.mT if transposed else b)

    def linear(self, x: Tensor, weights: Tensor, bias: Tensor) -> Tensor:
        return functional.linear(x, weights, bias)

    def quantized_linear(self, x: Tensor, weights: Tensor, bias: Tensor, *, scale: float) -> Tensor:
        return ((torch._int_mm(x, weights.T) + bias) * scale).round().clamp(0, 127).to(torch.int8)

    def conv(self, x: Tensor, weights: Tensor, bias: Tensor, *, stride: int, pad: int, groups: int) -> Tensor:
        return _last(functional.conv2d(_first(x), _first(weights), bias, stride, pad, groups=groups))

    def transposed_conv(self, x: Tensor, weights: Tensor, bias: Tensor, *, stride: int, pad: int) -> Tensor:
        return _last(functional.conv_transpose2d(_first(x), _first(weights), bias, stride, pad))

    def pool(self, kind: str, x: Tensor, *, size: int, stride: int, pad: int) -> Tensor:
        if kind == "max":
            return _last(functional.max_pool2d(_first(x), size, stride, pad))
        return _last(functional.avg_pool2d(_first(x), size, stride, pad, count_include_pad=False))

    def upsample(self, kind: str, x: Tensor, *, size: int) -> Tensor:
        return _last(
            functional.interpolate(_first(x), size, mode="nearest-exact" if kind == "nearest" else kind)
        )

    def softmax(self, x: Tensor) -> Tensor:
        return x.softmax(-1)

    def layer_norm(self, x: Tensor, gamma: Tensor, beta: Tensor) -> Tensor:
        return functional.layer_norm(x, gamma.shape, gamma, beta)

    def reduce(self, kind: str, x: Tensor, *, axis: int) -> Tensor:
        return getattr(torch, "amax" if kind == "max" else kind)(x, axis, keepdim=True)

    def reshape(self, x: Tensor, shape: tuple[int, ...]) -> Tensor:
        return x.reshape(shape)

    def transpose(self, x: Tensor, axes: tuple[int, ...]) -> Tensor:
        return x.permute(axes)

    def slice(self, x: Tensor, start: int, stop: int) -> Tensor:
        return x[..., start:stop]

    def concat(self, a: Tensor, b: Tensor) -> Tensor:
        return torch.cat([a, b], -1)

    def pad(self, x: Tensor, border: int) -> Tensor:
        return functional.pad(x, (0, 0, border, border, border, border))

    def gather(self, table: Tensor, indices: Tensor) -> Tensor:
        return functional.embedding(indices, table)


def _function(case: Case) -> _Function:
    ops, graph = _TorchOps(), case.workload.graph
    return lambda *tensors: [result.contiguous() for result in ops.evaluate(graph, tensors)]


def _captured(run: Callable[[], list[Tensor]]) -> tuple[Any, list[Tensor]]:
    """A CUDA graph of `run`, and the tensors that it writes."""
    # Compiling, tuning and library set-up cannot be captured, so they happen first, on the same stream.
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        run()
        run()
    with torch.cuda.graph(graph, stream=stream):
        outputs = run()
    return graph, outputs


def _device(case: Case | ModelCase) -> str:
    if case.on_gpu and not torch.cuda.is_available():
        raise UnsupportedError("this PyTorch has no GPU")
    return "cuda" if case.on_gpu else "cpu"


def _prepare(case: Case, function: _Function, *, replay: bool) -> Prepared:
    if case.on_gpu and case.workload.graph is graphs.quantized_linear:
        (m, k), n = case.arrays[0].shape, len(case.arrays[1])
        if m <= 16 or n % 8 or k % 8:
            raise UnsupportedError("its int8 product needs M above 16, and N and K in multiples of 8")
    return _timed(
        case, function, [torch.from_numpy(array).to(_device(case)) for array in case.arrays], replay=replay
    )


def _round_trip(case: Case, *, pin: bool) -> Prepared:
    """From pageable NumPy arrays to fresh ones. Constants stay on the device."""
    device, function = _device(case), _function(case)
    pairs = zip(case.arrays, case.is_constant, strict=True)
    operands = [torch.from_numpy(array).to(device) if constant else array for array, constant in pairs]

    def upload(array: Array) -> Tensor:
        tensor = torch.from_numpy(array)
        if pin:
            # Not `pin_memory()`, which first asks the driver whether it is pinned already.
            tensor = torch.empty(tensor.shape, dtype=tensor.dtype, pin_memory=True).copy_(tensor)
        return tensor.to(device, non_blocking=pin)

    def run() -> list[Array]:
        results = function(*(x if torch.is_tensor(x) else upload(x) for x in operands))
        # A copy that does not block lands in pinned memory, which the NumPy array then holds.
        on_host = [result.to("cpu", non_blocking=pin) for result in results]
        if pin:
            torch.cuda.synchronize()
        return [result.numpy() for result in on_host]

    return Prepared.on_host(run)


def _timed(case: Case | ModelCase, function: _Function, tensors: list[Tensor], *, replay: bool) -> Prepared:
    finish = torch.cuda.synchronize if case.on_gpu else torch.cpu.synchronize

    def run() -> list[Tensor]:
        return function(*tensors)

    if not (replay and case.on_gpu):
        return Prepared(back_to_back(run, finish), lambda: [result.cpu().numpy() for result in run()])
    graph, outputs = _captured(run)

    def results(_run: object = run) -> list[Any]:  # a graph keeps neither its inputs nor its code alive
        return [result.cpu().numpy() for result in outputs]

    return Prepared(back_to_back(graph.replay, finish), results)


def eager(case: Case) -> Prepared:
    if case.workload.on_host:
        return _round_trip(case, pin=False)
    return _prepare(case, _function(case), replay=False)


def pinned(case: Case) -> Prepared:
    return _round_trip(case, pin=True)


def replayed(case: Case) -> Prepared:
    return _prepare(case, _function(case), replay=True)


def compiled(case: Case) -> Prepared:
    torch.compiler.reset()  # all workloads share one function, which may be recompiled only a few times
    return _prepare(case, torch.compile(_function(case), dynamic=False, fullgraph=True), replay=True)


def sdpa(case: Case) -> Prepared:
    return _prepare(case, lambda *tensors: [functional.scaled_dot_product_attention(*tensors)], replay=True)


def int_mm(case: Case) -> Prepared:
    """The product alone, to int32: bias and requantization are left out of its time."""
    product = _prepare(case, lambda x, weights, _bias: [torch._int_mm(x, weights.T)], replay=True)

    def results() -> list[Any]:
        return [
            requantized(product.results()[0] + case.arrays[2], graphs.REQUANTIZATION_SCALE).astype("int8")
        ]

    return attrs.evolve(product, results=results)


@functools.cache
def _network(model: str) -> Any:
    return models.module(model, pretrained=False)


def _prepare_model(case: ModelCase, *, replay: bool) -> Prepared:
    if case.workload.model == models.QUANTIZED:
        raise UnsupportedError("the quantized model exists only as ONNX")
    device, dtype = _device(case), getattr(torch, case.workload.dtype)
    try:
        network = copy.deepcopy(_network(case.workload.model))  # `to` converts it in place
    except ModuleNotFoundError as error:
        raise UnsupportedError(str(error)) from error
    network = network.to(device, dtype, memory_format=torch.channels_last)
    tensors = [torch.from_numpy(array).to(device) for array in case.feeds.values()]
    if not models.ARCHITECTURES[case.workload.model].reads_text:
        pictures = tensors[0].to(dtype, memory_format=torch.channels_last)
        return _timed(case, lambda x: [network(x)], [pictures], replay=replay)

    # A model may look at a mask of ones and zeros on the host, which a CUDA graph cannot capture.
    def bias(visible: Tensor) -> Tensor:
        return (1 - visible.to(dtype)) * torch.finfo(dtype).min

    def encode(ids: Tensor, mask: Tensor, types: Tensor) -> list[Tensor]:
        bert = network.network
        embedded = bert.embeddings(input_ids=ids, token_type_ids=types)
        return [bert.encoder(embedded, attention_mask=bias(mask[:, None, None]))[0]]

    def decode(ids: Tensor, mask: Tensor) -> list[Tensor]:
        return [network(ids, bias(mask[:, None, None].expand(-1, 1, ids.shape[1], -1).tril()))]

    return _timed(case, encode if case.workload.model == "minilm" else decode, tensors, replay=replay)


def eager_model(case: ModelCase) -> Prepared:
    return _prepare_model(case, replay=False)


def replayed_model(case: ModelCase) -> Prepared:
    return _prepare_model(case, replay=True)


def product_rates() -> dict[str, tuple[float, str]]:
    """What cuBLAS reaches on one large product, which may be more than the benchmark's own probes do."""
    side = 8192

    def rate(dtype: Any) -> float:
        a, b = torch.randn(2, side, side, device="cuda", dtype=dtype)
        batch = back_to_back(lambda: a @ b.T, torch.cuda.synchronize)
        return 2 * side**3 / seconds_per_call(batch, on_gpu=True)

    torch.backends.cuda.matmul.allow_tf32 = True
    try:
        split = rate(torch.float32) / TF32_PRODUCTS
    finally:
        torch.backends.cuda.matmul.allow_tf32 = False
    return {"float32": (split, "cuBLAS TF32 / 3"), "float16": (rate(torch.float16), "cuBLAS")}
