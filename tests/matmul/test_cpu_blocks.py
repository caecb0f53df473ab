"""A CPU's products: tiles abreast, blocks of K, packed windows, and 8-bit weights in words."""

import re

import numpy as np
import pytest

import dynamic_fusion as df
from dynamic_fusion.codegen.heuristics import candidates
from dynamic_fusion.runtime.programs import Programs
from dynamic_fusion.runtime.records import Records
from tests.support import references
from tests.support.cases import assert_close
from tests.support.guards import run_guarded
from tests.support.plans import CPU, cases_for, planned
from tests.support.products import expect_product
from tests.support.references import wide


@pytest.fixture(autouse=True)
def _needs_a_cpu(context):
    if not context.description.is_cpu:
        pytest.skip("these kernels need a CPU's private memory")


@pytest.fixture(params=[8, 16], ids=["8 lanes", "16 lanes"])
def cpu_cases(context, request):
    return cases_for(context, vector_lanes=request.param, compute_units=2)


def emulated_vnni(match):
    signed, unsigned = (f"as_int16({'ab'[int(number) - 1]})" for number in match.groups())
    terms = (f"({signed} << {24 - bit} >> 24) * ({unsigned} >> {bit} & 255)" for bit in (0, 8, 16, 24))
    return f"sum = as_int16(as_uint16(sum) + as_uint16({' + '.join(terms)}))"


def emulated_madd(match):
    products = f"convert_int16(as_short16(a)) * convert_int16({match[1]})"
    return f"pairs = ({products}).even + ({products}).odd;"


# For each word atom: a device that has it, its line of assembly, and the same sums in plain C.
WORD_ATOMS = {
    "vnni": ({"vector_lanes": 16, "has_vnni": True}, r'__asm__\("vpdpbusd %(.), %(.), .*', emulated_vnni),
    "madd": ({"vector_lanes": 8, "has_avx2": True}, r'__asm__\("vpmaddwd .*, "x"\((.*)\)\);', emulated_madd),
}


@pytest.fixture(params=WORD_ATOMS)
def word_cases(context, request, monkeypatch):
    """An instruction that this CPU lacks is emulated."""
    changes, assembly, emulated = WORD_ATOMS[request.param]
    if context.description.word_atom != request.param:
        build = Programs.build
        monkeypatch.setattr(Programs, "build", lambda self, c: build(self, re.sub(assembly, emulated, c)))
    return cases_for(context, compute_units=2, **changes)


def check_on_words(cases):
    assert {kernel.atom for kernel in cases.check().kernels} == {cases.context.description.word_atom}


@pytest.mark.parametrize(
    ("shape", "dtype", "sides"),
    [
        ((2, 29, 1201, 83), "float32", (False, False)),
        ((31, 577, 109), "float16", (True, True)),
        ((23, 531, 35), "uint8", (False, True)),
    ],
)
def test_blocks_of_k_and_tiles_abreast_at_ragged_sizes(cpu_cases, shape, dtype, sides):
    expect_product(cpu_cases, shape, dtype, *sides)
    (kernel,) = cpu_cases.check().kernels
    assert 0 < kernel.schedule.block_depth < shape[-2]
    assert (kernel.schedule.abreast > 1) == (cpu_cases.context.description.vector_lanes == 16)


def test_blocks_of_k_that_k0_does_not_divide(cpu_cases):
    expect_product(cpu_cases, (9, 600, 5), "uint8", adj_lhs=True, m0=4, n0=4, k0=31)
    assert cpu_cases.check().kernels[0].schedule.block_depth % 31


@pytest.mark.parametrize("place", [1, 2, -1])
def test_the_tuner_s_other_candidates_stay_in_bounds(context, monkeypatch, place):
    cases = cases_for(context, vector_lanes=16)
    monkeypatch.setattr(Records, "find", lambda _, body, device: list(candidates(body, device))[place])
    x, w = cases.random((50, 1100)), cases.random((1100, 150))
    out = df.GpuOutput.create_op(cases.sketch, cases.op(df.GpuMatMul, x, cases.context.create_constant(w)))
    assert_close(run_guarded(df.ClWorkloadRuntime(cases.sketch), cases.feeds)[out], wide(x) @ w, atol=4e-5)


def test_rows_are_reduced_after_the_last_block_of_k(cpu_cases):
    x, w = cpu_cases.random((60, 700)), cpu_cases.random((700, 40)) / 8
    y = cpu_cases.op(df.GpuSoftmax, cpu_cases.op(df.GpuMatMul, x, cpu_cases.context.create_constant(w)))
    cpu_cases.expect(y, references.softmax(wide(x) @ w))
    (kernel,) = cpu_cases.check().kernels
    assert kernel.schedule.block_depth


def test_a_ragged_panel_of_weights_is_read_without_a_guard(cpu_cases):
    x, w = cpu_cases.random((13, 1201)), cpu_cases.random((1201, 37))
    y = cpu_cases.op(df.GpuMatMul, x, cpu_cases.context.create_constant(w))
    out, runtime = df.GpuOutput.create_op(cpu_cases.sketch, y), df.ClWorkloadRuntime(cpu_cases.sketch)
    assert_close(run_guarded(runtime, cpu_cases.feeds)[out], wide(x) @ w, atol=4e-5)
    assert "in1[" not in runtime.kernels[0].source


@pytest.mark.parametrize(("shape", "adj_rhs"), [((300, 301, 1), False), ((1, 301, 300), True)])
def test_a_matrix_that_lies_along_its_vector_is_summed_in_rows(cpu_cases, shape, adj_rhs):
    expect_product(cpu_cases, shape, "float32", adj_rhs=adj_rhs)
    (kernel,) = cpu_cases.check().kernels
    assert kernel.body.reductions


@pytest.mark.parametrize(("channels", "side", "stride"), [(24, 5, 2), (37, 3, 1)])
def test_depthwise_windows_inside_the_image_and_over_its_edges(cpu_cases, channels, side, stride):
    image, taps = cpu_cases.random((2, 11, 14, channels)), cpu_cases.random((side, side, channels))
    y = cpu_cases.op(df.GpuDepthwiseConv2d, image, taps, pad=side // 2, stride=stride)
    out, runtime = df.GpuOutput.create_op(cpu_cases.sketch, y), df.ClWorkloadRuntime(cpu_cases.sketch)
    expected = references.depthwise_conv2d(image, taps, pad=(side // 2,) * 4, stride=(stride, stride))
    assert_close(run_guarded(runtime, cpu_cases.feeds)[out], expected, atol=2e-6)


def test_an_lhs_whose_place_is_computed(cpu_cases):
    x, w = cpu_cases.random((4, 64, 32)), cpu_cases.random((6, 32, 128))
    widths = [(1, 1), (0, 0), (0, 0)]
    padded = cpu_cases.op(df.GpuPad, x, widths=widths, mode=df.PaddingMode.REFLECT)
    cpu_cases.expect(cpu_cases.op(df.GpuMatMul, padded, w), np.pad(wide(x), widths, "reflect") @ w, atol=4e-6)
    assert len(cpu_cases.check().kernels) == 1


@pytest.mark.parametrize(("channels", "side"), [(3, 5), (67, 3), (80, 3)])
def test_windows_inside_the_image_and_over_its_edges(cpu_cases, channels, side):
    image, filters = cpu_cases.random((2, 9, 11, channels)), cpu_cases.random((20, side, side, channels))
    y = cpu_cases.op(df.GpuConv2d, image, cpu_cases.context.create_constant(filters), pad=side // 2)
    padded = np.pad(wide(image), [(0, 0), (side // 2,) * 2, (side // 2,) * 2, (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (side, side), (1, 2))
    cpu_cases.expect(y, np.einsum("bhwcij,oijc->bhwo", windows, filters), atol=2e-5)
    assert len(cpu_cases.check().kernels) == 1


@pytest.mark.parametrize(
    ("types", "shape"),
    [
        (("int8", "int8"), (2, 13, 2405, 70)),
        (("int8", "uint8"), (1, 1, 64, 3)),
        (("uint8", "int8"), (1, 37, 27, 100)),
        (("uint8", "uint8"), (3, 7, 2, 16)),
        (("uint8", "int8"), (1, 64, 256, 1)),
    ],
)
def test_sums_of_words_are_exact(word_cases, types, shape):
    batch, rows, depth, columns = shape
    a, b = word_cases.random((batch, rows, depth), types[0]), word_cases.random((depth, columns), types[1])
    word_cases.expect(
        word_cases.op(df.GpuMatMul, a, word_cases.context.create_constant(b)), wide(a) @ wide(b)
    )
    check_on_words(word_cases)


def test_sums_of_words_may_wrap_on_the_way(word_cases):
    a, b = np.full((17, 131_071), 127, np.int8), np.full((131_071, 17), -128, np.int8)
    word_cases.expect(
        word_cases.op(df.GpuMatMul, a, word_cases.context.create_constant(b)), wide(a) @ wide(b)
    )
    check_on_words(word_cases)


def test_convolution_of_words_with_an_offset_at_the_border(word_cases):
    image, filters = word_cases.random((1, 6, 7, 5), "int8"), word_cases.random((18, 3, 3, 5), "int8")
    codes = word_cases.input(image, df.Quantization(1, -9))
    weights = word_cases.context.create_constant(filters, quantization=df.Quantization(1))
    padded = np.pad(wide(image) + 9, [(0, 0), (1, 1), (1, 1), (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (1, 2))
    expected = np.einsum("bhwcij,oijc->bhwo", windows, filters)
    word_cases.expect(word_cases.op(df.GpuConv2d, codes, weights, pad=1), expected, exact=True)
    check_on_words(word_cases)


@pytest.mark.parametrize("atom", [*WORD_ATOMS, "fma"])
def test_a_large_quantized_layer_is_one_kernel(context, atom):
    cases = cases_for(context, CPU, **(WORD_ATOMS[atom][0] if atom in WORD_ATOMS else {}))
    codes = cases.info((4096, 512), "int8", df.Quantization(0.5))
    weights = cases.context.create_constant(np.ones((512, 2048), np.int8), quantization=df.Quantization(0.25))
    y = cases.op(df.GpuRelu, cases.op(df.GpuMatMul, codes, weights))
    y = cases.op(df.GpuQuantize, y, data_type=np.int8, quantization=df.Quantization(2))
    assert [kernel.atom for kernel in planned(cases, y)] == [atom]
