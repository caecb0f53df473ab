"""The graphs that must be one kernel: planned at a model's size for a CPU and an H100, and run small.

A pattern takes `cases`, an element type and a number `n` that scales its extents. It returns its
results, and a function that gives their references.
"""

import functools

import numpy as np
import pytest

import dynamic_fusion as df
from tests.support import references
from tests.support.cases import FLOAT_TYPES
from tests.support.plans import CPU, H100, cases_for, planned
from tests.support.references import wide

MEAN, MAX, SUM = (df.ReductionOperation[name] for name in ("MEAN", "MAX", "SUM"))
DEVICES = pytest.mark.parametrize("device", [CPU, H100], ids=["cpu", "h100"])


def weights(cases, shape, dtype):
    array = cases.random(shape, dtype)
    return array, cases.context.create_constant(array)


def pad_convolution_bias_residual_activation(cases, dtype, n):
    x, residual = (cases.random((2, 7 * n, 7 * n, channels * n), dtype) for channels in (8, 12))
    (w, wei), (b, bia) = weights(cases, (12 * n, 3, 3, 8 * n), dtype), weights(cases, 12 * n, dtype)
    padded = cases.op(df.GpuPad, x, widths=[(0, 0), (1, 1), (2, 0), (0, 0)])
    y = cases.op(df.GpuRelu, cases.op(df.GpuAdd, cases.op(df.GpuConv2d, padded, wei, bia), residual))
    return [y], lambda: [np.maximum(references.conv2d(x, w, b, pad=(1, 1, 2, 0)) + residual, 0)]


def depthwise_and_elementwise(cases, dtype, n):
    x, (w, wei) = cases.random((2, 7 * n, 7 * n, 12 * n), dtype), weights(cases, (3, 3, 12 * n), dtype)
    y = cases.op(df.GpuClamp, cases.op(df.GpuDepthwiseConv2d, x, wei, pad=1), min_val=0, max_val=1)
    y = cases.op(df.GpuMul, y, x)
    return [y], lambda: [np.clip(references.depthwise_conv2d(x, w, pad=(1, 1, 1, 1)), 0, 1) * x]


def pooling_and_elementwise(cases, dtype, n):
    x = cases.random((2, 7 * n, 7 * n, 12 * n), dtype)
    y = cases.op(df.GpuPool2d, cases.op(df.GpuAbs, x), pool_size=3, stride=2, pool_type=df.PoolingType.AVG)
    y = cases.op(df.GpuSigmoid, y)
    return [y], lambda: [references.sigmoid(references.pool2d(abs(x), "AVG", (3, 3), stride=(2, 2)))]


def scale_mask_softmax(cases, dtype, n):
    x, mask = cases.random((3, 20 * n, 67 * n), dtype), cases.random((3, 1, 67 * n), dtype)
    y = cases.op(df.GpuSoftmax, cases.op(df.GpuAdd, cases.op(df.GpuMul, x, 0.125), mask))
    return [y], lambda: [references.softmax(wide(x) * 0.125 + mask)]


def spelled_softmax(cases, dtype, n):
    x = cases.random((60 * n, 67 * n), dtype)
    peak = cases.op(df.GpuReduce, x, operation=MAX, axes=-1, keep_dims=True)
    powers = cases.op(df.GpuExp, cases.op(df.GpuSub, x, peak))
    y = cases.op(df.GpuDiv, powers, cases.op(df.GpuReduce, powers, operation=SUM, axes=-1, keep_dims=True))
    return [y], lambda: [references.softmax(x)]


def add_layer_norm(cases, dtype, n):
    x, residual = (cases.random((3, 20 * n, 50 * n), dtype) for _ in range(2))
    (g, gamma), (b, beta) = (weights(cases, 50 * n, dtype) for _ in range(2))
    total = cases.op(df.GpuAdd, x, residual)
    y = cases.op(df.GpuLayerNorm, total, gamma, beta)
    return [total, y], lambda: [wide(x) + residual, references.layer_norm(wide(x) + residual, g, b)]


def spelled_layer_norm(cases, dtype, n):
    x, residual = (cases.random((3, 20 * n, 50 * n), dtype) for _ in range(2))
    (g, gamma), (b, beta) = (weights(cases, 50 * n, dtype) for _ in range(2))
    mean = functools.partial(cases.op, df.GpuReduce, operation=MEAN, axes=-1, keep_dims=True)
    total = cases.op(df.GpuAdd, x, residual)
    centred = cases.op(df.GpuSub, total, mean(total))
    deviation = cases.op(df.GpuSqrt, cases.op(df.GpuAdd, mean(cases.op(df.GpuPow, centred, 2)), 1e-5))
    y = cases.op(df.GpuAdd, cases.op(df.GpuMul, cases.op(df.GpuDiv, centred, deviation), gamma), beta)
    return [y], lambda: [references.layer_norm(wide(x) + residual, g, b)]


def matmul_bias_activation_residual(cases, dtype, n):
    x, residual = (cases.random((2, 33 * n, columns * n), dtype) for columns in (20, 36))
    (w, wei), (b, bia) = weights(cases, (20 * n, 36 * n), dtype), weights(cases, 36 * n, dtype)
    y = cases.op(df.GpuTanh, cases.op(df.GpuAdd, cases.op(df.GpuMatMul, x, wei), bia))
    return [cases.op(df.GpuAdd, y, residual)], lambda: [np.tanh(wide(x) @ w + b) + residual]


def matmul_bias_residual_layer_norm(cases, dtype, n):
    x, residual = (cases.random((70 * n * n, columns * n), dtype) for columns in (20, 14))
    (w, wei), (b, bia) = weights(cases, (20 * n, 14 * n), dtype), weights(cases, 14 * n, dtype)
    y = cases.op(df.GpuAdd, cases.op(df.GpuAdd, cases.op(df.GpuMatMul, x, wei), bia), residual)
    return [cases.op(df.GpuLayerNorm, y)], lambda: [references.layer_norm(wide(x) @ w + b + residual)]


def matmul_softmax(cases, dtype, n):
    x, (w, wei) = cases.random((70 * n * n, 20 * n), dtype), weights(cases, (20 * n, 13 * n), dtype)
    return [cases.op(df.GpuSoftmax, cases.op(df.GpuMatMul, x, wei))], lambda: [
        references.softmax(wide(x) @ w)
    ]


def queries_keys_values(cases, dtype, n):
    x, results, layers = cases.random((2, 17 * n, 24 * n), dtype), [], []
    for heads in (4, 2, 2):
        (w, wei), (b, bia) = (
            weights(cases, (heads * 8 * n, 24 * n), dtype),
            weights(cases, heads * 8 * n, dtype),
        )
        y = cases.op(df.GpuAdd, cases.op(df.GpuMatMul, x, wei, adj_rhs=True), bia)
        y = cases.op(df.GpuReshape, y, shape=(2, 17 * n, heads, -1))
        results.append(cases.op(df.GpuTranspose, y, axes=(0, 2, 1, 3)))
        layers.append((w, b))
    return results, lambda: [
        (wide(x) @ w.T + b).reshape(2, 17 * n, -1, 8 * n).swapaxes(1, 2) for w, b in layers
    ]


PATTERNS = [
    pad_convolution_bias_residual_activation,
    depthwise_and_elementwise,
    pooling_and_elementwise,
    scale_mask_softmax,
    spelled_softmax,
    add_layer_norm,
    spelled_layer_norm,
    matmul_bias_activation_residual,
    matmul_bias_residual_layer_norm,
    matmul_softmax,
    queries_keys_values,
]


@DEVICES
@pytest.mark.parametrize("dtype", FLOAT_TYPES)
@pytest.mark.parametrize("pattern", PATTERNS)
def test_one_kernel(context, device, dtype, pattern):
    cases = cases_for(context, device)
    (kernel,) = planned(cases, *pattern(cases, dtype, 8)[0])
    has_product = any(operator in kernel.operators for operator in ("GpuMatMul", "GpuConv2d"))
    assert (kernel.body.product is not None) == has_product
    if has_product and device is H100 and dtype == "float16":
        assert kernel.atom == "wgmma"


@pytest.mark.parametrize(("number", "pattern"), list(enumerate(PATTERNS)))
def test_values(cases, number, pattern):
    results, expected = pattern(cases, FLOAT_TYPES[number % 2], 1)
    for result, reference in zip(results, expected(), strict=True):
        cases.expect(result, reference, atol=1e-5)
    assert len(cases.check().kernels) == 1


@pytest.mark.parametrize(("refused", "count"), [(frozenset(), 1), (frozenset({"mma"}), 2)])
def test_flat_tiles_span_the_wide_rows_of_a_small_product(context, refused, count):
    cases = cases_for(context, H100, refused_atoms=refused)
    y = cases.op(df.GpuMatMul, cases.info((128, 1536), "float16"), weights(cases, (1536, 384), "float16")[1])
    assert len(planned(cases, cases.op(df.GpuLayerNorm, y))) == count


def test_work_group_tiles_on_request_before_a_reduction_of_wide_rows(cases):
    a, b = cases.random((9, 7)), cases.random((7, 130))
    y = cases.op(df.GpuMatMul, a, b, settings=df.GpuMatMul.Settings(kernel=df.MatMulKernel.WORK_GROUP))
    cases.expect(cases.op(df.GpuSoftmax, y), references.softmax(wide(a) @ b))
    assert cases.check().kernels[0].schedule.kernel is df.MatMulKernel.WORK_GROUP


def test_brief_reductions_of_unrelated_tensors_share_a_kernel(cases):
    x, y = cases.random((40, 30)), cases.random((40, 30))
    peak, total = (cases.op(df.GpuReduce, v, operation=o, axes=(0, 1)) for v, o in [(x, MAX), (y, SUM)])
    cases.expect(cases.op(df.GpuSub, peak, total), x.max() - wide(y).sum(), atol=1e-4)
    assert len(cases.check().kernels) == 1


def moved(cases, how, shape):
    """A tensor of `shape` that comes out of a layout operator, and its values."""
    if how == "reshape":
        x = cases.random(shape[::-1])
        return cases.op(df.GpuReshape, x, shape=shape), x.reshape(shape)
    if how == "transpose":
        x = cases.random((shape[0], shape[3], *shape[1:3]))
        return cases.op(df.GpuTranspose, x, axes=(0, 2, 3, 1)), x.transpose(0, 2, 3, 1)
    if how == "slice":
        x = cases.random((*shape[:3], 2 * shape[3] + 1))
        return cases.op(df.GpuSlice, x, starts=[1], ends=[None], steps=[2], axes=[3]), x[..., 1::2]
    if how == "concat":
        parts = [cases.random((*shape[:3], channels)) for channels in (4, shape[3] - 7, 3)]
        return cases.op(df.GpuConcat, parts, axis=-1), np.concatenate(parts, -1)
    table, indices = cases.random((100, shape[3])), cases.random(shape[:3], "uint8") % 100
    return cases.op(df.GpuGather, table, indices), table[indices]


def staged(cases, stage, x, values):
    """`x` through one operator, and a function that gives the reference."""
    channels = x.shape[-1]
    if stage == "convolution":
        w, wei = weights(cases, (channels, 3, 3, channels), "float32")
        return cases.op(df.GpuConv2d, x, wei), lambda: references.conv2d(values, w)
    if stage == "depthwise":
        w, wei = weights(cases, (3, 3, channels), "float32")
        return cases.op(df.GpuDepthwiseConv2d, x, wei), lambda: references.depthwise_conv2d(values, w)
    if stage == "pooling":
        return cases.op(df.GpuPool2d, x, pool_size=2), lambda: references.pool2d(values, "MAX", (2, 2))
    if stage == "matmul":
        w, wei = weights(cases, (channels, channels), "float32")
        return cases.op(df.GpuMatMul, x, wei), lambda: wide(values) @ w
    operator, reference = {
        "softmax": (df.GpuSoftmax, references.softmax),
        "layer norm": (df.GpuLayerNorm, references.layer_norm),
    }[stage]
    return cases.op(operator, x), lambda: reference(values)


def between_layouts(cases, how, stage, shape):
    y, reference = staged(cases, stage, *moved(cases, how, shape))
    y = cases.op(df.GpuTranspose, cases.op(df.GpuReshape, y, shape=(shape[0], -1, shape[3])), axes=(0, 2, 1))
    return y, lambda: reference().reshape(shape[0], -1, shape[3]).swapaxes(1, 2)


MOVES = ["reshape", "transpose", "slice", "concat", "gather"]
STAGES = ["convolution", "depthwise", "pooling", "matmul", "softmax", "layer norm"]


@DEVICES
@pytest.mark.parametrize("stage", STAGES)
@pytest.mark.parametrize("how", MOVES)
def test_layout_operators_add_no_kernel(context, device, how, stage):
    cases = cases_for(context, device)
    assert len(planned(cases, between_layouts(cases, how, stage, (8, 28, 28, 64))[0])) == 1


@pytest.mark.parametrize(("how", "stage"), list(zip(["concat", *MOVES], STAGES, strict=True)))
def test_values_between_layout_operators(cases, how, stage):
    y, reference = between_layouts(cases, how, stage, (2, 6, 5, 12))
    cases.expect(y, reference(), atol=1e-5)
    assert len(cases.check().kernels) == 1


@DEVICES
@pytest.mark.parametrize("length", [2, 9, 1000, 4097, 50257])
@pytest.mark.parametrize("operator", [df.GpuSoftmax, df.GpuLayerNorm])
def test_rows_of_any_length(context, device, operator, length):
    cases = cases_for(context, device)
    total = cases.op(df.GpuAdd, cases.info((512, length)), cases.info(length))
    assert len(planned(cases, cases.op(operator, total))) == 1


@DEVICES
@pytest.mark.parametrize("operator", [df.GpuSoftmax, df.GpuLayerNorm])
def test_rows_that_no_tile_spans_take_a_second_kernel(context, device, operator):
    cases = cases_for(context, device)
    y = cases.op(df.GpuMatMul, cases.info((4096, 512)), weights(cases, (512, 4096), "float32")[1])
    first, second = planned(cases, cases.op(operator, cases.op(df.GpuAdd, y, cases.info(4096))))
    assert first.operators[:2] == ("GpuMatMul", "GpuAdd")
    assert "span the product's rows" in second.reason
