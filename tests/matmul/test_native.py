"""Products on the device at hand, by its own schedules and by explicit register tiles."""

import re

import numpy as np
import pytest

import dynamic_fusion as df
from tests.support import references
from tests.support.cases import FLOAT_TYPES, Cases
from tests.support.plans import CPU, H100, cases_for
from tests.support.products import TRANSPOSITIONS, blocks, expect_product, planned_product, product
from tests.support.references import wide

# Arm Compute Library's shapes, as (*batch, M, K, N), each with tiles that its suites use.
ACL_SHAPES = {
    (1, 1, 1): [(1, 2, 2), (3, 4, 3)],
    (2, 2, 2): [(3, 2, 3), (1, 4, 2)],
    (2, 1, 2): [(2, 1, 8), (4, 3, 1)],
    (2, 2, 4, 3, 2): [(3, 4, 2), (1, 2, 3)],
    (6, 9, 5): [(4, 3, 4), (3, 2, 2)],
    (1, 31, 23): [(1, 16, 16), (2, 8, 3)],
    (2, 4, 8, 16): [(3, 16, 8), (4, 1, 1)],
    (2, 32, 17): [(1, 4, 3), (2, 3, 16)],
    (37, 32, 17): [(4, 8, 4), (3, 3, 8)],
    (2, 3, 13, 21, 33): [(8, 16, 2), (3, 4, 3)],
    (5, 1, 12, 38, 21): [(2, 2, 16), (8, 4, 1)],
    (2, 3, 38, 45, 21): [(3, 8, 2), (16, 2, 4)],
    (2, 2, 2, 2, 5, 5, 5): [(3, 4, 2), (1, 2, 3)],
}


@pytest.mark.parametrize(("number", "shape"), list(enumerate(ACL_SHAPES)))
def test_acl_shapes(cases, number, shape):
    """Two products of each shape. Types, transpositions and tiles take turns."""
    sides = TRANSPOSITIONS[number % 4], TRANSPOSITIONS[3 - number % 4], TRANSPOSITIONS[(number + 1) % 4]
    types = FLOAT_TYPES[number // 2 % 2], FLOAT_TYPES[1 - number // 2 % 2], ("int8", "uint8")[number // 4 % 2]
    turns = list(zip(types, sides, ACL_SHAPES[shape] * 2, strict=False))
    del turns[number % 3]
    for dtype, adjoints, (m0, n0, k0) in turns:
        expect_product(cases, shape, dtype, *adjoints, m0=m0, n0=n0, k0=k0)
    assert len(cases.check().kernels) == 2


def test_blocks_that_are_no_vector_sizes(cases):
    expect_product(cases, (20, 47, 9), m0=9, n0=3, k0=2)
    expect_product(cases, (9, 47, 5), adj_lhs=True, m0=4, n0=1, k0=22)
    assert list(map(blocks, cases.check().kernels)) == [(9, 3, 2), (4, 1, 22)]


@pytest.mark.parametrize(
    ("shape", "dtype", "sides"),
    [
        ((130, 237, 293), "float32", (False, False)),
        ((500, 8, 8), "float32", (False, False)),
        ((33, 19, 7), "float32", (False, True)),
        ((33, 19, 11), "float16", (True, False)),
        ((33, 19, 15), "float32", (True, True)),
        ((1, 1, 1), "float16", (False, False)),
    ],
)
def test_ragged_tiles_are_kept(cases, shape, dtype, sides):
    expect_product(cases, shape, dtype, *sides)
    cases.check()


@pytest.mark.parametrize(
    ("lhs", "rhs"),
    [
        ((3, 1, 5, 7), (4, 7, 6)),
        ((2, 3, 5, 7), (7, 6)),
        ((5, 7), (2, 7, 6)),
        ((7,), (2, 7, 6)),
        ((2, 5, 7), (7,)),
        ((7,), (7,)),
    ],
)
def test_batches_and_vectors_are_numpy_s(cases, lhs, rhs):
    a, b = cases.random(lhs), cases.random(rhs)
    cases.expect(product(cases, a, b), wide(a) @ wide(b))
    cases.check()


def test_float16_is_summed_in_float32(cases):
    a, b = np.ones((1, 4096), np.float16), np.ones((4096, 1), np.float16)
    cases.expect(product(cases, a, b), [[4096]], np.float16, exact=True)
    cases.expect(product(cases, a, b, m0=1, n0=1, k0=4), [[4096]], np.float16, exact=True)
    cases.check()


def test_constant_weights_bias_activation_and_residual_are_one_kernel(cases):
    x, w, bias, residual = map(cases.random, [(3, 21, 40), (37, 40), 37, (3, 21, 37)])
    y = cases.op(df.GpuMatMul, x, cases.context.create_constant(w), adj_rhs=True)
    y = cases.op(df.GpuAdd, cases.op(df.GpuGelu, cases.op(df.GpuAdd, y, bias)), residual)
    cases.expect(y, references.gelu(wide(x) @ w.T + bias) + residual, atol=5e-6)
    assert len(cases.check().kernels) == 1


def test_gelu_of_large_products_is_no_nan(cases):
    values = np.float32([[-13.24, 10.5, 20, 40]])
    y = cases.op(df.GpuGelu, product(cases, values, np.eye(4, dtype=np.float32)), approximate=True)
    cases.expect(y, [[0, 10.5, 20, 40]])
    cases.check()


def test_stale_outputs_and_strides_leave_no_trace(cases):
    a, b = cases.random((13, 9)), cases.random((9, 7))
    lhs, rhs = cases.info(a.shape), cases.info(b.shape)
    out = df.GpuOutput.create_op(cases.sketch, cases.op(df.GpuMatMul, lhs, rhs))
    result = np.full((13, 7), np.nan, np.float32)
    df.ClWorkloadRuntime(cases.sketch).run({lhs: np.asfortranarray(a), rhs: b, out: result})
    np.testing.assert_allclose(result, wide(a) @ b, atol=1e-6)


def test_work_group_tiles_on_request(cases):
    expect_product(cases, (37, 21, 35), kernel=df.MatMulKernel.WORK_GROUP)
    assert cases.check().kernels[0].schedule.kernel is df.MatMulKernel.WORK_GROUP


def test_a_device_without_work_groups(context):
    cases = cases_for(context, df.DeviceDescription(), max_work_group_size=1)
    expect_product(cases, (37, 21, 35))
    assert cases.check().kernels[0].code.group_size == 1


@pytest.mark.parametrize("device", [CPU, H100], ids=["cpu", "h100"])
@pytest.mark.parametrize(("m0", "n0", "k0"), [(1, 2, 4), (5, 8, 2), (3, 16, 3)])
def test_blocks_really_shape_the_kernel(context, device, m0, n0, k0):
    source = planned_product(cases_for(context, device), (240, 48, 96), m0=m0, n0=n0, k0=k0).source
    assert f"float{n0} acc0 = 0" in source
    assert f"k += {k0})" in source
    assert re.findall(r"acc(\d+) \+=", source) == [str(row) for row in range(m0)] * k0


@pytest.mark.parametrize(
    ("shape", "adj_lhs", "expected"),
    [((7, 9, 7), False, (7, 4, 16)), ((7, 9, 3), True, (4, 3, 16)), ((3, 9, 1), True, (3, 1, 16))],
)
def test_blocks_shrink_to_the_result(context, shape, adj_lhs, expected):
    assert blocks(planned_product(Cases(context), shape, "float32", adj_lhs, m0=8, n0=16, k0=16)) == expected
