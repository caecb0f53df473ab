"""Products of 8-bit codes: exact sums, and requantization in the same kernel."""

import numpy as np
import pytest

import dynamic_fusion as df
from dynamic_fusion import Quantization
from tests.support import references
from tests.support.plans import CPU, H100, MALI, cases_for, planned
from tests.support.products import (
    TRANSPOSITIONS,
    acl_requantized,
    expect_requantized,
    planned_product,
    product,
    stored,
)
from tests.support.references import dequantize, wide

Settings = df.GpuMatMul.Settings
DOT_EXTENSIONS = {"dot": "cl_khr_integer_dot_product", "arm_dot": "cl_arm_integer_dot_product_int8"}
WORKED_EXAMPLES = {
    0.25: {1: 1, 5: 2, -5: -1, -6: -2, 1000: 250},
    0.5: {3: 2, -3: -1, -1: 0},
    0.1: {14: 1, 15: 2, -5: -1},
    3.0: {5: 15, -6: -18},
}


@pytest.mark.parametrize(("ratio", "results"), WORKED_EXAMPLES.items())
def test_the_model_of_acl_s_rounding(ratio, results):
    assert acl_requantized(list(results), ratio).tolist() == list(results.values())


def test_codes_are_rounded_once_with_ties_to_even(cases):
    sums = np.int8([[1], [2], [5], [6], [-5], [-6], [-10], [127]])
    y = cases.op(
        df.GpuMatMul, cases.input(sums, Quantization(1)), cases.input(np.int8([[1, 8]]), Quantization(1))
    )
    codes = cases.op(df.GpuQuantize, y, data_type=np.int8, quantization=Quantization(4))
    cases.expect(codes, [[0, 2], [0, 4], [1, 10], [2, 12], [-1, -10], [-2, -12], [-2, -20], [32, 127]])
    cases.check()


@pytest.mark.parametrize(
    ("shape", "dtype", "sides", "settings"),
    [
        ((2, 3, 13, 21, 33), "uint8", TRANSPOSITIONS[0], None),
        ((5, 1, 12, 38, 21), "int8", TRANSPOSITIONS[1], Settings(m0=3, n0=4, k0=16)),
        ((2, 3, 38, 45, 21), "uint8", TRANSPOSITIONS[2], Settings(m0=4, n0=2, k0=3)),
        ((37, 600, 17), "int8", TRANSPOSITIONS[3], None),
    ],
)
def test_bias_activation_and_requantization_are_one_kernel(cases, shape, dtype, sides, settings):
    expect_requantized(cases, shape, dtype, *sides, settings=settings)
    assert len(cases.check().kernels) == 1


@pytest.mark.parametrize(("device", "atom"), [(CPU, "fma"), (MALI, "fma"), (H100, "wgmma")])
def test_one_kernel_on_every_device(context, device, atom):
    cases = cases_for(context, device)
    expect_requantized(cases, (256, 256, 256), "int8")
    assert [kernel.atom for kernel in planned(cases)] == [atom]


@pytest.mark.parametrize(
    ("rhs_offsets", "adj_rhs"), [(0, True), (np.arange(11) - 5, False)], ids=["symmetric", "offsets"]
)
def test_constant_weights_per_channel(cases, rhs_offsets, adj_rhs):
    a, b, scales = (
        cases.random((2, 7, 50), "uint8"),
        cases.random((50, 11), "int8"),
        np.linspace(0.01, 0.2, 11),
    )
    bias = cases.random(11, "int16").astype(np.int32)
    quantization = Quantization(scales, rhs_offsets, axis=0 if adj_rhs else 1)
    rhs = cases.context.create_constant(stored(b, adj_rhs), quantization=quantization)
    y = cases.op(df.GpuMatMul, cases.input(a, Quantization(0.5, 131)), rhs, adj_rhs=adj_rhs)
    y = cases.op(
        df.GpuAdd, y, cases.context.create_constant(bias, quantization=Quantization(0.5 * scales, axis=0))
    )
    expected = ((wide(a) - 131) @ (wide(b) - rhs_offsets) + bias) * 0.5 * scales
    cases.expect(y, expected, np.float32, atol=5e-4)
    assert len(cases.check().kernels) == 1


def test_scales_and_offsets_known_only_at_run_time(cases):
    a, b = cases.random((2, 7, 50), "uint8"), cases.random((50, 11), "uint8")
    row_scales, row_offsets = np.float32(2.0 ** -np.arange(7)), cases.random(7, "uint8")
    scale, offset, unit = np.array(0.25, np.float32), np.array([77], np.uint8), np.array(64, np.float32)
    lhs = cases.input(a, Quantization(cases.input(row_scales), cases.input(row_offsets), axis=1))
    y = cases.op(df.GpuMatMul, lhs, cases.input(b, Quantization(cases.input(scale), cases.input(offset))))
    expected = dequantize(a, row_scales, row_offsets, axis=1) @ dequantize(b, 0.25, 77)
    cases.expect(y, expected, exact=True)
    codes = cases.op(df.GpuQuantize, y, data_type=np.int8, quantization=Quantization(cases.input(unit), -3))
    cases.expect(codes, references.quantize(expected, np.int8, 64, -3))
    assert len(cases.check().kernels) == 1


def test_scales_along_k_and_float_operands_use_real_values(cases):
    a, b, x = cases.random((7, 9), "int8"), cases.random((9, 5), "int8"), cases.random((7, 9))
    scales = 2.0 ** -np.arange(3, 12)
    along_k, weights = cases.input(a, Quantization(scales, axis=1)), cases.input(b, Quantization(2**-7, 3))
    real_weights = dequantize(b, 2**-7, 3)
    cases.expect(cases.op(df.GpuMatMul, along_k, weights), dequantize(a, scales, axis=1) @ real_weights)
    cases.expect(cases.op(df.GpuMatMul, x, weights), wide(x) @ real_weights)
    cases.check()


def test_quantized_vectors_and_scales_per_batch(cases):
    a, b, scales = cases.random((3, 4, 9), "int8"), cases.random(9, "uint8"), [1, 0.5, 0.25]
    y = cases.op(
        df.GpuMatMul,
        cases.input(a, Quantization(scales, [1, 2, 3], axis=0)),
        cases.input(b, Quantization(2, 9)),
    )
    cases.expect(y, dequantize(a, scales, [1, 2, 3], axis=0) @ dequantize(b, 2, 9), exact=True)
    cases.check()


def test_codes_do_not_mix_with_plain_bytes(cases):
    lhs, rhs = cases.info((4, 8), "int8", Quantization(0.5)), cases.info((8, 2), "int8")
    assert "agree in type" in cases.refusal(df.GpuMatMul, lhs, rhs)


@pytest.mark.parametrize(
    ("types", "quantization", "limit"),
    [
        (("int8", "int8"), None, 131071),
        (("uint8", "int8"), None, 65793),
        (("uint8", "uint8"), None, 33025),
        (("int8", "int8"), Quantization(1, 1), 33025),
    ],
)
def test_a_sum_that_could_overflow_is_refused(cases, types, quantization, limit):
    def operands(depth):
        return cases.info((2, depth), types[0], quantization), cases.info((depth, 2), types[1], quantization)

    assert df.GpuMatMul.validate_op(cases.sketch, *operands(limit))
    assert f"K up to {limit}" in cases.refusal(df.GpuMatMul, *operands(limit + 1))


@pytest.mark.parametrize(("dtype", "code", "depth"), [("int8", -128, 131071), ("uint8", 255, 33025)])
def test_the_longest_sums_are_exact(cases, dtype, code, depth):
    a, b = np.full((2, depth), code, dtype), np.full((depth, 3), code, dtype)
    a[1], b[:, 2] = cases.random(depth, dtype), cases.random(depth, dtype)
    cases.expect(product(cases, a, b), wide(a) @ wide(b), np.int32)
    cases.check()


def test_the_longest_sum_with_offsets(cases):
    a, b = np.full((2, 33025), -128, np.int8), np.full((33025, 2), 127, np.int8)
    y = cases.op(df.GpuMatMul, cases.input(a, Quantization(1, 127)), cases.input(b, Quantization(1, -128)))
    cases.expect(y, np.full((2, 2), -255 * 255 * 33025), exact=True)
    cases.check()


@pytest.mark.parametrize(
    ("types", "sides", "depth", "k0"),
    [
        (("int8", "int8"), TRANSPOSITIONS[0], 37, 4),
        (("uint8", "uint8"), TRANSPOSITIONS[1], 50, 16),
        (("uint8", "int8"), TRANSPOSITIONS[2], 27, 8),
        (("int8", "uint8"), TRANSPOSITIONS[3], 3, 4),
    ],
)
@pytest.mark.parametrize("atom", DOT_EXTENSIONS)
def test_integer_dot_products(context, atom, types, sides, depth, k0):
    if DOT_EXTENSIONS[atom] not in context.description.extensions or (
        atom == "arm_dot" and len(set(types)) > 1
    ):
        pytest.skip(f"the device has no {atom} for these types")
    cases = cases_for(context, refused_atoms=frozenset(DOT_EXTENSIONS) - {atom})
    a, b, offsets = (
        cases.random((2, 7, depth), types[0]),
        cases.random((2, depth, 11), types[1]),
        np.arange(11),
    )
    lhs = cases.input(stored(a, sides[0]), Quantization(1, 7))
    rhs = cases.input(stored(b, sides[1]), Quantization(1, offsets, axis=-2 if sides[1] else -1))
    y = cases.op(
        df.GpuMatMul, lhs, rhs, adj_lhs=sides[0], adj_rhs=sides[1], settings=Settings(m0=3, n0=4, k0=k0)
    )
    cases.expect(y, (wide(a) - 7) @ (wide(b) - offsets), exact=True)
    assert [kernel.atom for kernel in cases.check().kernels] == [atom]


@pytest.mark.parametrize(("atom", "extension"), DOT_EXTENSIONS.items())
def test_mali_uses_the_dot_product_that_it_has(context, atom, extension):
    cases = cases_for(context, MALI, extensions=frozenset({extension}))
    assert planned_product(cases, (64, 64, 64), "uint8").atom == atom
