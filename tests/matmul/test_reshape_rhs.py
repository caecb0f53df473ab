"""The blocked layout of a right-hand side, and products that read it."""

import itertools

import numpy as np
import pytest

import dynamic_fusion as df
from tests.support.cases import ALL_TYPES, Cases
from tests.support.plans import CPU, H100, MALI, cases_for, planned
from tests.support.products import blocks, expect_product, reshaped_rhs, stored
from tests.support.references import wide

Settings, RESHAPED_RHS = df.GpuMatMul.Settings, df.MatMulKernel.RESHAPED_RHS
ORDERS = [{"transpose": t, "interleave": i} for t, i in itertools.product([False, True], repeat=2)]


def test_worked_examples(cases):
    first, second = (np.arange(1, 3 * n + 1, dtype=np.int32).reshape(3, n) for n in (5, 4))
    rows = [
        ("1 2 6 7 3 4 8 9 11 12 0 0 13 14 0 0", "5 0 10 0 0 0 0 0 15 0 0 0 0 0 0 0"),
        ("1 2 3 4 6 7 8 9 11 12 13 14 0 0 0 0", "5 0 0 0 10 0 0 0 15 0 0 0 0 0 0 0"),
        ("1 6 2 7 3 8 4 9 11 0 12 0 13 0 14 0", "5 10 0 0 0 0 0 0 15 0 0 0 0 0 0 0"),
        ("1 6 3 8 2 7 4 9 11 0 13 0 12 0 14 0", "5 10 0 0 0 0 0 0 15 0 0 0 0 0 0 0"),
    ]
    for order, texts in zip(ORDERS, rows, strict=True):
        expected = np.array([text.split() for text in texts], int)
        assert np.array_equal(reshaped_rhs(first, n0=2, k0=2, h0=2, **order), expected)
        cases.expect(cases.op(df.GpuReshapeRhs, first, n0=2, k0=2, h0=2, **order), expected)
    rows = [[1, 5, 9, 2, 6, 10, 3, 7, 11, 4, 8, 12], [1, 5, 9, 3, 7, 11, 2, 6, 10, 4, 8, 12]]
    for order, row in zip(ORDERS[2:], rows, strict=True):
        cases.expect(cases.op(df.GpuReshapeRhs, second, n0=2, k0=3, h0=2, **order), [row])
    cases.check()


@pytest.mark.parametrize(("number", "dtype"), list(enumerate(ALL_TYPES)))
def test_layout_of_every_type(cases, number, dtype):
    order = ORDERS[number % 4]
    layout = {"n0": (2, 3, 4, 8, 16)[number % 5], "k0": (1, 16, 3, 2, 8, 4)[number % 6], "h0": 1 + number % 3}
    layout["k0"] += order["transpose"] and layout["k0"] == 1
    matrix = cases.random((2, 19, 35), dtype)
    packed = cases.op(df.GpuReshapeRhs, matrix, **layout, **order)
    cases.expect(packed, reshaped_rhs(matrix, **layout, **order), dtype, exact=True)
    cases.check()


@pytest.mark.parametrize(
    ("shape", "layout", "complaint"),
    [
        ((8, 8), {"n0": 1, "k0": 2}, "n0 is 1"),
        ((8, 8), {"n0": 5, "k0": 2}, "n0 is 5"),
        ((8, 8), {"n0": 2, "k0": 0}, "k0 is 0"),
        ((8, 8), {"n0": 2, "k0": 6}, "k0 is 6"),
        ((8, 8), {"n0": 2, "k0": 1, "transpose": True}, "k0 is 1"),
        ((8, 8), {"n0": 2, "k0": 2, "h0": 0}, "h0 is 0"),
        ((8, 8), {"n0": 2, "k0": 2, "h0": 2**40}, "allocates at most"),
        ((8,), {"n0": 2, "k0": 2}, "(..., K, N)"),
        ((8, 8), {"n0": 2, "k0": 4, "export_to_cl_image": True}, "4, 8 and 16"),
        ((8, 8), {"n0": 4, "k0": 3, "transpose": True, "export_to_cl_image": True}, "4, 8 and 16"),
        ((8, 4 * 65537), {"n0": 4, "k0": 4, "export_to_cl_image": True}, "allows 65536 x 65536"),
    ],
)
def test_refused_layouts(context, shape, layout, complaint):
    cases = cases_for(context, MALI)
    assert complaint in cases.refusal(df.GpuReshapeRhs, cases.info(shape), **layout)


@pytest.mark.parametrize(
    ("dtype", "order", "n0", "k0", "h0", "adj_lhs"),
    [
        ("float32", ORDERS[0], 4, 3, 2, False),
        ("float16", ORDERS[1], 8, 1, 3, True),
        ("int8", ORDERS[2], 3, 4, 2, False),
        ("float32", ORDERS[3], 2, 8, 4, True),
    ],
)
def test_product_with_a_declared_layout(cases, dtype, order, n0, k0, h0, adj_lhs):
    a, b = cases.random((2, 7, 19), dtype), cases.random((2, 19, 21), dtype)
    layout = {"n0": n0, "k0": k0, "h0": h0, **order}
    packed = reshaped_rhs(b, **layout)
    if dtype != "int8":
        # What lies in the padding must not matter: ACL's own kernel leaves some of it unwritten.
        packed[reshaped_rhs(np.ones(b.shape), **layout) == 0] = np.nan
    rhs = cases.context.create_tensor_info(packed.shape, dtype, reshaped=df.ReshapedRhs(k=19, n=21, **layout))
    cases.feeds[rhs] = packed
    y = cases.op(df.GpuMatMul, stored(a, adj_lhs), rhs, adj_lhs=adj_lhs, settings=Settings(m0=3))
    cases.expect(y, wide(a) @ wide(b), atol=2e-6)
    (kernel,) = cases.check().kernels
    assert (blocks(kernel), kernel.schedule.kernel) == ((3, n0, k0), RESHAPED_RHS)


def test_one_sketch_packs_and_another_multiplies(cases):
    a, b = cases.random((7, 19)), cases.random((19, 21))
    packed = df.GpuOutput.create_op(cases.sketch, cases.op(df.GpuReshapeRhs, b, n0=4, k0=4, h0=2))
    assert packed.reshaped == df.ReshapedRhs(k=19, n=21, n0=4, k0=4, h0=2)
    data = df.ClWorkloadRuntime(cases.sketch).run(cases.feeds)[packed]
    later = Cases(cases.context)
    constant = cases.context.create_constant(data, reshaped=packed.reshaped)
    later.feeds[packed] = data
    for rhs in (packed, constant):
        later.expect(later.op(df.GpuMatMul, a, rhs), wide(a) @ b)
    later.check()


def test_per_channel_quantization_survives_packing(cases):
    a, b = cases.random((5, 18), "uint8"), cases.random((18, 11), "int8")
    scales, offsets = 2.0 ** -np.arange(11), np.arange(11) - 5
    weights = cases.context.create_constant(b, quantization=df.Quantization(scales, offsets, axis=-1))
    rhs = cases.op(df.GpuReshapeRhs, weights, n0=4, k0=4, h0=2, transpose=True)
    y = cases.op(df.GpuMatMul, cases.input(a, df.Quantization(1, 100)), rhs)
    cases.expect(y, (wide(a) - 100) @ (wide(b) - offsets) * scales, exact=True)
    assert len(cases.check().kernels) == 1


def test_a_plain_rhs_is_packed_on_request(cases):
    expect_product(cases, (2, 7, 19, 21), "float16", adj_rhs=True, kernel=RESHAPED_RHS, m0=2, n0=8, k0=2)
    packing, product = cases.check().kernels
    assert packing.buffers[-1].shape == (2, 3, 160)
    assert (blocks(product), product.schedule.kernel) == ((2, 8, 2), RESHAPED_RHS)


@pytest.mark.parametrize("device", [CPU, H100, MALI], ids=["cpu", "h100", "mali"])
@pytest.mark.parametrize("by_operator", [False, True])
@pytest.mark.parametrize("is_constant", [False, True])
def test_a_constant_is_packed_once(context, device, by_operator, is_constant):
    cases = cases_for(context, device)
    rhs = cases.context.create_constant(cases.random((19, 21))) if is_constant else cases.info((19, 21))
    rhs = cases.op(df.GpuReshapeRhs, rhs, n0=4, k0=4) if by_operator else rhs
    y = cases.op(df.GpuMatMul, cases.info((7, 19)), rhs, settings=Settings(kernel=RESHAPED_RHS))
    kernels = planned(cases, cases.op(df.GpuRelu, y))
    assert len(kernels) == (1 if is_constant else 2)
    assert kernels[-1].schedule.kernel is RESHAPED_RHS


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        (Settings(n0=8), "reshaped with 4"),
        (Settings(k0=4), "reshaped with 2"),
        (Settings(kernel=df.MatMulKernel.NATIVE), "needs RESHAPED_RHS or AUTO"),
        (Settings(kernel=df.MatMulKernel.WORK_GROUP), "needs RESHAPED_RHS or AUTO"),
    ],
)
def test_settings_that_conflict_with_the_layout(cases, settings, complaint):
    rhs = cases.op(df.GpuReshapeRhs, cases.info((19, 21)), n0=4, k0=2)
    assert complaint in cases.refusal(df.GpuMatMul, cases.info((7, 19)), rhs, settings=settings)


def test_a_reshaped_tensor_is_only_an_rhs(cases):
    rhs = cases.op(df.GpuReshapeRhs, cases.info((19, 21)), n0=4, k0=2)
    assert "drop adj_rhs" in cases.refusal(df.GpuMatMul, cases.info((7, 19)), rhs, adj_rhs=True)
    assert "K = 19" in cases.refusal(df.GpuMatMul, cases.info((7, 20)), rhs)
    assert "reshaped" in cases.refusal(df.GpuMatMul, rhs, cases.info((80, 3)))
    assert "reshaped" in cases.refusal(df.GpuRelu, rhs)
    assert "reshaped" in cases.refusal(df.GpuReshapeRhs, rhs, n0=4, k0=2)


@pytest.mark.parametrize(
    ("layout", "complaint"),
    [({"k": 19, "n": 21}, r"\(6, 80\)"), ({"k": 0, "n": 21}, "k and n"), ({"k": 19, "n": 21, "h0": 0}, "h0")],
)
def test_a_declared_layout_must_fit(context, layout, complaint):
    with pytest.raises(df.ValidationError, match=complaint):
        context.create_tensor_info((6, 76), np.float32, reshaped=df.ReshapedRhs(n0=4, k0=2, **layout))
