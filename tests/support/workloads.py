"""Ragged workloads that between them need every skeleton."""

import numpy as np

import dynamic_fusion as df
from tests.support import references
from tests.support.products import product
from tests.support.references import wide


def pointwise(cases):
    x, y = cases.random((5, 37)), cases.random(37)
    cases.expect(cases.op(df.GpuAdd, x, y), x + y)


def transposing(cases):
    x = cases.random((19, 35), "float16")
    cases.expect(cases.op(df.GpuTranspose, x), x.T)


def rows(cases):
    x = cases.random((5, 131))
    cases.expect(cases.op(df.GpuSoftmax, x), references.softmax(x))


def columns(cases):
    x = cases.random((67, 13))
    cases.expect(cases.op(df.GpuReduce, x, operation=df.ReductionOperation.MAX, axes=[0]), x.max(0))


def matmul(cases, shape=(2, 19, 21, 35), dtype="float32", **options):
    *batch, m, k, n = shape
    a, b = cases.random((*batch, m, k), dtype), cases.random((k, n), dtype)
    y = cases.op(df.GpuRelu, product(cases, a, b, **options))
    cases.expect(y, np.maximum(wide(a) @ wide(b), 0), atol=2e-5)


def normalized_matmul(cases):
    a, b = cases.random((19, 21)), cases.random((21, 35))
    cases.expect(
        cases.op(df.GpuLayerNorm, product(cases, a, b)), references.layer_norm(wide(a) @ b), atol=2e-5
    )


def convolution(cases):
    x, w = cases.random((1, 7, 5, 3)), cases.random((5, 3, 3, 3))
    cases.expect(cases.op(df.GpuConv2d, x, w, pad=1), references.conv2d(x, w, pad=(1, 1, 1, 1)), atol=2e-5)


def attention(cases):
    q, k, v = cases.random((2, 35, 16)), cases.random((2, 16, 67)), cases.random((2, 67, 16))
    weights = cases.op(df.GpuSoftmax, cases.op(df.GpuMatMul, q, k))
    cases.expect(cases.op(df.GpuMatMul, weights, v), references.softmax(wide(q) @ k) @ v, atol=2e-5)
