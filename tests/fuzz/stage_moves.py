"""Moves that add products, windows and reductions."""

import functools

import numpy as np

import dynamic_fusion as df
from tests.fuzz import bounds, elementwise_moves
from tests.fuzz.bounds import FUNCTION, ROUNDING, Ball
from tests.fuzz.graphs import MAX_ELEMENTS
from tests.support import references
from tests.support.geometry import window_attributes

_BLOCKS = [0, 0, 1, 2, 3, 4, 4, 8, 16, 5]


def _factor(graph, ranks):
    """A float, a plain byte or a quantized one."""
    if not graph.one_in(5):
        return graph.operand("f", ranks)
    if graph.nodes and graph.one_in(2):
        return elementwise_moves.quantize(graph, graph.operand("f", ranks))
    shape, dtype = graph.shape(graph.pick(ranks)), graph.pick(["int8", "uint8"])
    return graph.fresh(shape, dtype, quantized=graph.one_in(2))


def _other_factor(graph, first, shape):
    if first.tensor.dtype.kind == "f":
        return graph.partner(shape, first.dtype, broadcasts=False)
    dtype, quantized = graph.pick(["int8", "uint8"]), bool(first.tensor.quantization)
    return graph.fresh(tuple(shape), dtype, quantized=quantized, constant=graph.one_in(2))


def _settings(graph):
    if not graph.one_in(2):
        return None
    kernel = graph.pick(df.MatMulKernel)
    if kernel is df.MatMulKernel.WORK_GROUP:
        return df.GpuMatMul.Settings(kernel=kernel)
    sizes = {name: graph.pick(_BLOCKS) for name in ("m0", "n0", "k0")[: 3 - (kernel is df.MatMulKernel.MMUL)]}
    return df.GpuMatMul.Settings(kernel=kernel, export_rhs_to_cl_image=graph.one_in(5), **sizes)


def _multiply(graph, lhs, rhs, adj_lhs=False, adj_rhs=False, settings=None):
    def product(a, b):
        return (a.swapaxes(-1, -2) if adj_lhs else a) @ (b.swapaxes(-1, -2) if adj_rhs else b)

    reference = functools.partial(bounds.bilinear, product)
    return graph.add(df.GpuMatMul, [lhs, rhs], reference, settings, adj_lhs=adj_lhs, adj_rhs=adj_rhs)


def matmul(graph):
    first, adj_lhs, adj_rhs = _factor(graph, [2, 2, 3, 3, 4]), graph.one_in(3), graph.one_in(2)
    is_rhs = graph.one_in(4)
    depth = first.shape[-1 if (adj_rhs if is_rhs else not adj_lhs) else -2]
    batch = [1 if graph.one_in(4) else n for n in first.shape[:-2]] * graph.below(2)
    depth_is_last = not adj_lhs if is_rhs else adj_rhs
    matrix = [graph.extent(max(1, min(600, MAX_ELEMENTS * depth // first.ball.value.size))), depth][
        :: 1 if depth_is_last else -1
    ]
    other = _other_factor(graph, first, [depth] if graph.one_in(15) else batch + matrix)
    lhs, rhs = (other, first) if is_rhs else (first, other)
    return _multiply(graph, lhs, rhs, adj_lhs, adj_rhs, _settings(graph))


def siblings(graph):
    """Products of one input and several constants, which the planner merges."""
    source = graph.operand("f", [2, 3])
    for _ in range(2 + graph.below(2)):
        weights = graph.fresh((source.shape[-1], graph.extent(65)), source.dtype, constant=True)
        _multiply(graph, source, weights)


def reshaped_matmul(graph):
    lhs = graph.operand("f", [2, 3])
    rhs = graph.partner((lhs.shape[-1], graph.extent()), lhs.dtype, broadcasts=False)
    layout = {name: graph.pick([2, 3, 4, 8]) for name in ("n0", "k0", "h0")}
    layout |= {name: graph.one_in(2) for name in ("transpose", "interleave")}
    attributes = df.GpuReshapeRhs.Attributes(**layout)
    if df.GpuReshapeRhs.validate_op(graph.sketch, rhs.tensor, attributes):
        packed = df.GpuReshapeRhs.create_op(graph.sketch, rhs.tensor, attributes)
        graph.note(packed, f"GpuReshapeRhs({graph.names[rhs.tensor]}) {layout}")
        _multiply(graph, lhs, rhs._replace(tensor=packed))


def attention(graph):
    queries = graph.operand("f", [3, 3, 4, 2])
    *batch, _, width = queries.shape
    most = max(1, min(300, MAX_ELEMENTS * width // queries.ball.value.size))
    keys = graph.partner((*batch, graph.extent(most), width), queries.dtype, broadcasts=False)
    scores = _multiply(graph, queries, keys, adj_rhs=True)
    for operator in [df.GpuMul, df.GpuAdd][: graph.below(3)]:
        scores = scores and elementwise_moves.arithmetic(graph, operator, scores)
    if weights := scores and _softmax(graph, scores, -1, 0.125, False):
        shape = (*batch, keys.shape[-2], width if graph.one_in(2) else graph.extent(65))
        _multiply(graph, weights, graph.partner(shape, queries.dtype, broadcasts=False))


def _pair(graph, options):
    return graph.pick(options), graph.pick(options)


def _geometry(graph):
    pad = _pair(graph, [0, 1, 1, 2]) + _pair(graph, [0, 1, 1, 2])
    return {"stride": _pair(graph, [1, 1, 2, 3]), "pad": pad, "dilation": _pair(graph, [1, 1, 1, 2])}


def convolution(graph):
    source, taps, geometry = _factor(graph, [4]), _pair(graph, [1, 2, 3, 3]), _geometry(graph)
    channels, operator = (
        source.shape[-1],
        graph.pick([df.GpuConv2d, df.GpuDepthwiseConv2d, df.GpuTransposeConv2d]),
    )
    if operator is df.GpuDepthwiseConv2d:
        attributes = {"depth_multiplier": graph.pick([1, 1, 2])}
        shape, function = (*taps, channels * attributes["depth_multiplier"]), references.depthwise_conv2d
    else:
        attributes, groups = {}, graph.pick([1, 1] + [n for n in (2, 3, channels) if channels % n == 0])
        geometry["groups"], shape = (
            groups,
            (groups * graph.extent(max(1, 33 // groups)), *taps, channels // groups),
        )
        function = references.conv2d if operator is df.GpuConv2d else references.transpose_conv2d
    operands = [source, _other_factor(graph, source, shape)]
    if source.dtype.kind == "f" and graph.one_in(2):
        operands.append(graph.fresh((shape[0 if len(shape) == 4 else -1],), source.dtype))

    def reference(x, w, bias=None):
        # A weight that is not finite may or may not meet the zeros of the padding.
        result = bounds.bilinear(functools.partial(function, **geometry), x, w)
        result = result.open_where(~np.isfinite(w.value + w.error).all())
        return result if bias is None else bounds.elementwise(np.add, result, bias.widened(FUNCTION))

    return graph.add(operator, operands, reference, **attributes, **window_attributes(geometry))


def pooling(graph):
    source, kind, size = graph.operand("fiu", [4]), graph.pick(["MAX", "AVG"]), _pair(graph, [2, 3, 1, 5])
    geometry = _geometry(graph) | {"ceil": graph.one_in(3), "exclude_padding": graph.one_in(2)}
    pool = functools.partial(references.pool2d, kind=kind, size=size, **geometry)
    attributes = window_attributes(geometry | {"pool_size": size, "pool_type": df.PoolingType[kind]})
    return graph.add(
        df.GpuPool2d,
        [source],
        lambda x: x.moved(pool) if kind == "MAX" else bounds.linear(pool, x),
        **attributes,
    )


def resize(graph):
    is_nearest, is_centred = graph.one_in(2), graph.one_in(2)
    source = graph.operand("fiub" if is_nearest else "f", [4])
    if source.tensor.quantization:
        return None
    # Powers of two keep a nearest neighbour's position exact.
    size = [n * graph.pick([2, 1, 4]) if is_nearest else graph.extent(17) for n in source.shape[1:3]]
    rounding = graph.pick(references.ROUNDINGS) if is_nearest else None
    mode = "half_pixel" if is_centred else "asymmetric"
    sample = functools.partial(references.resize, size=size, mode=mode, rounding=rounding)

    def reference(x):
        if is_nearest:
            return x.moved(sample)
        slope = ROUNDING * max(source.shape[1:3]) * 4 * x.magnitude.max()
        return x.moved(sample).widened(0, FUNCTION + slope).open_where(~np.isfinite(x.value + x.error).all())

    return graph.add(
        df.GpuResize,
        [source],
        reference,
        output_height=size[0],
        output_width=size[1],
        interpolation_policy=df.InterpolationPolicy["NEAREST_NEIGHBOR" if is_nearest else "BILINEAR"],
        sampling_policy=df.SamplingPolicy["CENTER" if is_centred else "TOP_LEFT"],
        nearest_rounding=rounding and df.NearestRounding[rounding],
    )


def reduction(graph):
    source, operation = graph.operand(ranks=range(1, 9)), graph.pick(df.ReductionOperation)
    rank, name = len(source.shape), operation.name
    axes = tuple(sorted({rank - 1 - graph.below(rank) for _ in range(1 + graph.below(2))}))
    keeps, last = not graph.one_in(3), name.startswith("ARG") and graph.one_in(2)

    def folded(x):
        if name.startswith("ARG"):
            return bounds.position_of_extreme(x, axes, name == "ARG_MAX", last)
        if name == "SUM":
            return bounds.linear(lambda array: array.sum(axes), x)
        if name == "MEAN":
            return bounds.linear(lambda array: array.mean(axes), x.moved(references.wide))
        return Ball(getattr(x.value, name.lower())(axes), x.error.max(axes))

    def reference(x):
        return folded(x).moved(lambda array: np.expand_dims(array, axes if keeps else ()))

    attributes = {"operation": operation, "axes": axes, "keep_dims": keeps, "select_last_index": last}
    return graph.add(df.GpuReduce, [source], reference, **attributes)


def _softmax(graph, source, axis, beta, log):
    reference = functools.partial(bounds.softmax, axis=axis, beta=beta, log=log)
    return graph.add(df.GpuSoftmax, [source], reference, axis=axis, beta=beta, is_log_softmax=log)


def softmax(graph):
    source = graph.operand("f", range(1, 9))
    axis = graph.below(len(source.shape)) if graph.one_in(2) else -1
    return _softmax(graph, source, axis, graph.pick([1.0, 0.5, -2.0]), graph.one_in(3))


def layer_norm(graph):
    source = graph.operand("f", range(1, 9))
    axis = graph.below(len(source.shape)) if graph.one_in(3) else len(source.shape) - 1
    affine = [graph.fresh(source.shape[axis:], source.dtype) for _ in range(graph.below(3))]

    def reference(x, *factors):
        result = bounds.normalized(x, axis)
        for function, factor in zip([np.multiply, np.add], factors, strict=False):
            result = bounds.elementwise(function, result, factor).widened(ROUNDING)
        return result

    return graph.add(df.GpuLayerNorm, [source, *affine], reference, axis=axis)
