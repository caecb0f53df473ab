"""The workloads, by suite. Each function is told whether it is for a GPU, which gets larger sizes."""

import itertools
import math
import random
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, get_args

import attrs
import numpy as np

from benchmarks import graphs
from benchmarks.contenders import PEERS
from benchmarks.models import QUANTIZED
from benchmarks.workload import AnyWorkload, Input, Interface, ModelWorkload, Workload

_PRODUCT_TYPES = ("float32", "float16", "int8")
# (M, N, K, batch), from the tuning tables of Arm Compute Library.
_ACL_SHAPES = (
    (3136, 64, 64, 36),
    (4096, 48, 32, 36),
    (688, 92, 68, 32),
    (24, 464, 412, 24),
    (112, 184, 144, 28),
    (5776, 64, 32, 36),
    (1568, 64, 40, 36),
    (2920, 64, 64, 24),
)


def _tensor(*shape: int) -> Input:
    return Input(shape)


def _vector(size: int) -> Input:
    return Input((size,), constant=True)


def _layer(*shape: int) -> tuple[Input, Input]:
    """Constant weights that keep their input's magnitude, and a bias for their first axis."""
    return Input(shape, constant=True, scale=math.prod(shape[1:]) ** -0.5), _vector(shape[0])


def _lookup(rows: int, width: int) -> tuple[Input, Input]:
    """An embedding table, and `rows` indices into it."""
    words = 30_000
    table = Input((words, width), constant=True, share_read=1 - math.exp(-rows / words))
    return table, Input((rows,), dtype="int32", values=range(words))


def _single(name: str, op: str, *inputs: Input, images: bool = False, **options: Any) -> Workload:
    return Workload(name, partial(graphs.single, op=op, **options), inputs, images=images)


def _name(*sizes: int) -> str:
    return "x".join(map(str, sizes))


def _in_both_types(workloads: Iterable[Workload]) -> list[Workload]:
    declared = list(workloads)
    return [attrs.evolve(workload, dtype=dtype) for dtype in ("float32", "float16") for workload in declared]


def _beyond_the_caches(gpu: bool) -> Iterator[tuple[str, int]]:
    """Each type, with the number of elements that makes a tensor too large for the caches."""
    for dtype in ("float32", "float16"):
        yield dtype, (2**27 if gpu else 2**25) // np.dtype(dtype).itemsize


def _acl(_gpu: bool) -> Iterable[Workload]:
    return _in_both_types(
        Workload(_name(m, n, k, b), graphs.product_relu, [_tensor(b, m, k), _tensor(b, k, n), _vector(n)])
        for m, n, k, b in _ACL_SHAPES
    )


def _linear(name: str, m: int, n: int, k: int, dtype: str = "float32") -> Workload:
    if dtype != "int8":
        return Workload(name, graphs.linear_relu, [_tensor(m, k), *_layer(n, k)], dtype)
    bias = Input((n,), constant=True, dtype="int32", values=range(-(2**15), 2**15))
    return Workload(name, graphs.quantized_linear, [_tensor(m, k), Input((n, k), constant=True), bias], dtype)


def _square(gpu: bool) -> Iterable[Workload]:
    n = 4096 if gpu else 1024
    return [_linear(f"{n} cubed", n, n, n, dtype) for dtype in _PRODUCT_TYPES]


def _shapes(gpu: bool) -> Iterable[Workload]:
    shapes = {
        "small": (64, 64, 64),
        "large": (8192, 3072, 768) if gpu else (1024, 1536, 768),
        "odd": (2047, 1531, 1021) if gpu else (509, 383, 257),
        "tall": (2**18 if gpu else 2**15, 48, 96),
        "flat": (32, 2**15 if gpu else 2**13, 512),
        "one row": (1, 8192, 2048) if gpu else (1, 2048, 2048),
    }
    return [
        _linear(f"{kind} {_name(*shape)}", *shape, dtype)
        for dtype in _PRODUCT_TYPES
        for kind, shape in shapes.items()
    ]


def _fresh(gpu: bool, *, seed: int) -> Iterable[Workload]:
    """Sizes that no heuristic was fitted to. The batch brings the work well above a launch's cost."""
    draw = random.Random(seed)

    def size(least: float, most: float, multiple: int = 1) -> int:
        return multiple * math.ceil(least * math.pow(most / least, draw.random()) / multiple)

    def entries(multiply_adds: float, results: float) -> int:
        """Not so many that the tuner spends its time comparing results."""
        total = size(2e9, 1e10) if gpu else size(1e8, 5e8)
        return math.ceil(min(total / multiply_adds, size(2**22, 2**23) / results))

    def rows(width: int) -> int:
        return (size(2**23, 2**24) if gpu else size(2**20, 2**22)) // width

    def product(multiple: int) -> Workload:
        n, k = size(128, 3072, multiple), size(256, 3072, multiple)
        m = entries(n * k, n)
        return _linear(f"linear {_name(m, n, k)}", m, n, k)

    def convolution(window: int, stride: int) -> Workload:
        side, inputs, outputs = size(12, 64), size(64, 384, 8), size(64, 384, 8)
        results = (side / stride) ** 2 * outputs
        batch = entries(results * window**2 * inputs, results)
        workload = _convolution(batch, side, inputs, outputs, window, stride)
        return attrs.evolve(workload, name=f"{batch}x{workload.name}")

    def reduction(op: str, *vectors: Callable[[int], Input], **options: Any) -> Workload:
        width = size(48, 12_000)
        shape = rows(width), width
        return _single(f"{op} {_name(*shape)}", op, Input(shape), *(v(width) for v in vectors), **options)

    workloads = [
        *map(product, (1, 1, 8, 8)),
        *map(convolution, (3, 3, 1), (1, 2, 1)),
        reduction("softmax"),
        reduction("layer_norm", _vector, _vector),
        reduction("reduce", kind="sum", axis=1),
    ]
    dtypes = itertools.cycle(["float32", "float16"] if gpu else ["float32"])
    return [attrs.evolve(workload, dtype=next(dtypes), group="drawn") for workload in workloads]


def _interfaces(gpu: bool) -> Iterable[Workload]:
    for scale, rows, width in (("small", 16, 256), ("large", 2**14 if gpu else 2**12, 1024)):
        workloads = [
            _linear("linear", rows, width, width),
            Workload("chain", graphs.chain, [_tensor(rows, width)] * 3),
            _single("softmax", "softmax", _tensor(rows, width)),
        ]
        for interface in get_args(Interface.__value__):
            group = f"{scale} {interface}"
            # A command takes seconds, whatever it computes.
            for workload in workloads[:1] if interface == "command" else workloads:
                yield attrs.evolve(
                    workload, name=f"{group} {workload.name}", interface=interface, group=group
                )


def _elementwise(gpu: bool) -> Iterable[Workload]:
    for dtype, size in _beyond_the_caches(gpu):
        yield Workload("chain of 7", graphs.chain, [_tensor(size // 4096, 4096)] * 3, dtype)


def _launch(_gpu: bool) -> Iterable[Workload]:
    for count in (1, 10):
        yield Workload(
            f"chain of {count}", partial(graphs.increments, count=count), [_tensor(64)], launches=count
        )


def _memory(gpu: bool) -> Iterable[Workload]:
    for dtype, size in _beyond_the_caches(gpu):
        rows, long_rows = _tensor(size // 1024, 1024), _tensor(size // 16384, 16384)
        image = _tensor(size // (56 * 56 * 128), 56, 56, 128)
        workloads = [
            _single("softmax 1024", "softmax", rows),
            _single("softmax 16384", "softmax", long_rows),
            _single("layer norm 1024", "layer_norm", rows, _vector(1024), _vector(1024)),
            _single("max pool 3/2", "pool", image, images=True, kind="max", size=3, stride=2, pad=1),
            _single("average pool 2/2", "pool", image, images=True, kind="avg", size=2, stride=2, pad=0),
            _single(
                "depthwise 3", "depthwise", image, *_layer(128, 3, 3, 1), images=True, channels=128, pad=1
            ),
            _single("transpose 1024", "transpose", _tensor(size // 2**20, 1024, 1024), axes=(0, 2, 1)),
            _single("transpose to NCHW", "transpose", image, axes=(0, 3, 1, 2)),
        ]
        yield from (attrs.evolve(workload, dtype=dtype) for workload in workloads)


def _attention(gpu: bool) -> Iterable[Workload]:
    shapes = [(8, 12, 512, 64), (4, 16, 4096, 64)] if gpu else [(1, 12, 512, 64), (1, 2, 2048, 64)]
    return _in_both_types(
        Workload(_name(*shape), graphs.attention, [Input(shape)] * 3, batch_axes=2) for shape in shapes
    )


def _resnet50_convolutions() -> Iterable[tuple[int, int, int, int, int]]:
    """The distinct (image side, inputs, outputs, kernel side, stride) of torchvision's ResNet-50."""
    layers = [(224, 3, 64, 7, 2)]
    side, inputs = 56, 64
    for width, stride in ((64, 1), (128, 2), (256, 2), (512, 2)):
        small, wide = side // stride, 4 * width
        layers += [(side, inputs, width, 1, 1), (side, width, width, 3, stride), (small, width, wide, 1, 1)]
        layers += [(side, inputs, wide, 1, stride), (small, wide, width, 1, 1), (small, width, width, 3, 1)]
        side, inputs = small, wide
    return dict.fromkeys(layers)


def _convolution(batch: int, side: int, inputs: int, outputs: int, size: int, stride: int) -> Workload:
    image = Input((batch, side, side, inputs), share_read=min(1, size / stride) ** 2)
    return Workload(
        f"{side}px {inputs}-{outputs} {size}/{stride}",
        partial(graphs.conv_relu, stride=stride, pad=size // 2),
        [image, *_layer(outputs, size, size, inputs)],
        images=True,
    )


def _conv(gpu: bool) -> Iterable[Workload]:
    return _in_both_types(_convolution(32 if gpu else 1, *layer) for layer in _resnet50_convolutions())


def _patterns(gpu: bool) -> Iterable[Workload]:
    batch = 64 if gpu else 4
    image, heads = _tensor(batch, 56, 56, 64), _tensor(batch, 6, 128, 64)
    rows, mask = batch * 512, _tensor(batch, 1, 1, 128)
    tokens, norm, dense = _tensor(rows, 384), [_vector(384)] * 2, _layer(384, 384)
    depthwise = partial(graphs.depthwise_swish, channels=64)
    on_image, sliced = partial(Workload, images=True), Input((rows, 512), share_read=0.75)
    workloads = [
        on_image("pad conv add relu", graphs.padded_conv_residual, [image, *_layer(64, 3, 3, 64), image]),
        on_image("depthwise swish", depthwise, [image, *_layer(64, 3, 3, 1)]),
        on_image("pool scale relu", graphs.pool_scale_relu, [image]),
        Workload("scale mask softmax", graphs.masked_softmax, [_tensor(batch, 12, 128, 128), mask]),
        Workload("add norm", graphs.add_norm, [tokens, tokens, *norm]),
        Workload("add norm spelled out", graphs.add_norm_spelled_out, [tokens, tokens, *norm]),
        Workload("gather norm", graphs.gather_norm, [*_lookup(rows, 384), *norm]),
        Workload("slice concat softmax", graphs.slice_concat_softmax, [sliced, tokens]),
        Workload("heads linear heads", graphs.linear_between_heads, [heads, *dense]),
        Workload("linear add norm", graphs.linear_add_norm, [tokens, *dense, tokens, *norm]),
        Workload("linear softmax", graphs.linear_softmax, [tokens, *_layer(128, 384)]),
        Workload("masked attention", graphs.attention, [heads, heads, heads, mask]),
        Workload("q k v", graphs.projections, [_tensor(batch * 32, 384), *dense * 3]),
    ]
    return _in_both_types(workloads) if gpu else workloads


def _families(gpu: bool) -> Iterable[Workload]:
    batch = 32 if gpu else 2
    rows, image = _tensor(batch * 1024, 1024), _tensor(batch, 56, 56, 64)
    on_image = partial(_single, images=True)
    upward = Input((64, 4, 4, 32), constant=True, scale=1 / 16), _vector(32)
    return [
        _single("gelu", "map", rows, kind="gelu"),
        Workload("tanh exp sqrt", graphs.maths, [rows]),
        Workload("compare where", graphs.select, [rows] * 3),
        _single("sum of rows", "reduce", rows, kind="sum", axis=1),
        _single("max of columns", "reduce", _tensor(batch * 4, 256, 1024), kind="max", axis=1),
        _single("mean of long rows", "reduce", _tensor(4, batch * 2**18), kind="mean", axis=1),
        _single("argmax", "reduce", rows, kind="argmax", axis=1),
        _single("slice", "slice", attrs.evolve(rows, share_read=0.5), start=256, stop=768),
        _single("concat", "concat", rows, rows),
        _single("gather", "gather", *_lookup(batch * 2048, 384)),
        _single("matrix by vector", "linear", _tensor(1, 4096), *_layer(4096, 4096)),
        on_image("pad", "pad", image, border=2),
        on_image("resize nearest", "upsample", image, kind="nearest", size=112),
        on_image("resize bilinear", "upsample", image, kind="bilinear", size=112),
        on_image("global pool", "pool", _tensor(batch * 8, 7, 7, 2048), kind="avg", size=7, stride=1, pad=0),
        on_image("grouped conv", "conv", image, *_layer(64, 3, 3, 16), stride=1, pad=1, groups=4),
        on_image("transposed conv", "transposed_conv", image, *upward, stride=2, pad=1),
    ]


def _models(gpu: bool) -> Iterable[ModelWorkload]:
    sizes = [
        ("resnet18", 1.81e9, 11.7e6),
        ("resnet50", 4.09e9, 25.5e6),
        ("mobilenetv2", 0.30e9, 3.5e6),
        ("minilm", 1.43e9, 10.6e6),
    ]
    return _at_both_batches(sizes, gpu)


def _transformers(gpu: bool) -> Iterable[ModelWorkload]:
    quantized = [ModelWorkload(QUANTIZED, 1.43e9, 10.6e6, batch, "int8") for batch in (1, 32)]
    return _at_both_batches([("vit", 17.56e9, 86.6e6), ("distilgpt2", 10.53e9, 81.1e6)], gpu) + quantized


def _at_both_batches(sizes: list[tuple[str, float, float]], gpu: bool) -> list[ModelWorkload]:
    dtypes = ["float32", "float16"] if gpu else ["float32"]
    return [ModelWorkload(*size, batch, dtype) for dtype in dtypes for batch in (1, 32) for size in sizes]


@attrs.frozen
class Suite:
    """Workloads that are summarized together."""

    workloads: Callable[[bool], Iterable[AnyWorkload]]
    baselines: tuple[str, ...] = ()
    """Contenders that belong to the suite, whichever peers are selected."""
    peers: tuple[str, ...] = tuple(PEERS)
    """Those that it makes sense to select."""
    in_turns: bool = False
    """Ours and the baselines are so close that they are timed in turns."""


def suites(seed: int = 0) -> dict[str, Suite]:
    return {
        "acl": Suite(_acl, ("eventless",)),
        "square": Suite(_square),
        "shapes": Suite(_shapes),
        "fresh": Suite(partial(_fresh, seed=seed), ("tuned",), in_turns=True),
        "elementwise": Suite(_elementwise, ("unfused",)),
        "launch": Suite(_launch, ("bare",), peers=(), in_turns=True),
        "memory": Suite(_memory),
        "attention": Suite(_attention),
        "conv": Suite(_conv),
        "patterns": Suite(_patterns, ("unfused",)),
        "families": Suite(_families),
        "interfaces": Suite(_interfaces, peers=("eager", "pinned", "ort")),
        "models": Suite(_models),
        "transformers": Suite(_transformers),
    }
