"""Arm Compute Library's choices for Mali GPUs. The expected values are that library's."""

import numpy as np
import pytest

import dynamic_fusion as df
from dynamic_fusion.codegen.heuristics.mali import nearest_row
from dynamic_fusion.codegen.heuristics.sizes import adjust_vec_size
from tests.support import references
from tests.support.cases import Cases
from tests.support.plans import MALI, cases_for, planned
from tests.support.products import TRANSPOSITIONS, blocks, expect_product, planned_product
from tests.support.references import wide

Target, Kernel = df.GpuTarget, df.MatMulKernel

# As (batches, M, K, N).
TUNED_SHAPES = [
    (36, 3136, 64, 64),
    (36, 4096, 32, 48),
    (32, 688, 68, 92),
    (24, 24, 412, 464),
    (28, 112, 144, 184),
    (36, 5776, 32, 64),
    (36, 1568, 40, 64),
    (24, 2920, 64, 64),
]
# Type, whether lhs and rhs are transposed, table, then m0,n0,k0 for each tuned shape.
TABLES = """
float32 NN best     4,4,16 4,4,4  2,8,4  2,8,4  4,4,16 2,4,16 2,8,8  4,4,16
float32 NN fallback 4,4,8  4,4,8  5,4,4  6,2,8  6,4,4  5,4,4  4,4,8  4,4,8
float32 NT best     4,4,4  2,2,16 4,4,4  6,2,8  4,2,16 4,4,4  4,4,8  4,4,4
float32 NT fallback 5,4,4  5,4,4  5,4,4  6,2,4  5,4,4  5,4,4  5,4,4  6,2,4
float32 TN best     4,4,16 4,4,4  2,8,4  2,8,4  4,4,16 2,8,8  4,4,8  4,4,16
float32 TN fallback 4,4,4  4,4,4  4,4,4  4,4,4  4,4,4  4,4,8  4,4,4  4,4,4
float32 TT best     4,4,4  4,4,4  4,4,4  2,2,16 4,4,4  4,4,4  4,4,4  4,4,4
float32 TT fallback 4,4,4  4,4,4  4,4,4  4,2,8  4,4,4  4,4,4  4,4,4  4,4,4
float16 NN best     4,4,16 4,4,8  4,4,16 4,4,4  4,4,16 4,4,8  4,4,8  4,4,16
float16 NN fallback 6,4,8  6,4,8  6,4,8  4,4,8  6,4,8  6,4,8  6,4,8  6,4,8
float16 NT best     6,4,8  6,4,8  4,4,4  6,2,4  4,2,16 6,4,8  6,4,8  6,4,8
float16 NT fallback 6,2,16 5,4,8  6,2,16 6,2,16 6,2,16 5,4,8  5,4,8  6,2,16
float16 TN best     4,4,16 4,4,4  4,4,4  4,4,4  4,4,4  4,4,4  4,4,4  4,4,4
float16 TN fallback 4,4,4  4,4,4  4,4,4  4,4,4  4,4,4  4,4,4  4,4,4  4,4,4
float16 TT best     4,4,16 4,4,8  4,4,4  4,2,8  4,2,16 4,4,16 4,4,8  4,4,16
float16 TT fallback 4,4,8  4,4,8  4,4,8  4,4,8  4,4,8  4,4,8  4,4,8  4,4,8
int8    NN fallback 6,4,4  6,4,4  2,8,4  4,4,4  6,4,4  6,4,4  6,4,4  5,4,4
int8    NT fallback 4,4,16 4,4,16 4,4,16 6,2,16 4,4,16 4,4,16 6,4,4  4,4,16
int8    TN fallback 4,4,8  4,4,8  4,4,4  4,4,4  4,4,8  4,4,8  4,4,8  4,4,8
int8    TT fallback 4,2,16 4,4,4  4,4,8  4,2,16 4,2,16 4,4,4  4,4,8  4,2,16
"""
BEST, FALLBACK = ((4, 4, 16), True), ((4, 4, 8), False)


def choice(kernel):
    return blocks(kernel), kernel.schedule.export_rhs_to_cl_image


@pytest.mark.parametrize(
    ("name", "target"),
    [
        ("Mali-G710 r0p0", "G710"),
        ("Mali-G78AE r0p1", "G78AE"),
        ("Mali-G51BIG", "G51BIG"),
        ("Mali-G615MC2", "G615"),
        ("Mali-G715-Immortalis MC11 r1p2", "G715"),
        ("Immortalis-G720 MC12", "G720"),
        ("Mali-G71", "G71"),
        ("Mali-T800", "T800"),
        ("Mali-T860", "MIDGARD"),
        ("Mali-G925", "FIFTH_GENERATION"),
        ("NVIDIA H100 80GB HBM3", "NONE"),
    ],
)
def test_target_from_the_device_name(name, target):
    assert Target.from_device_name(name) is Target[target]


@pytest.mark.parametrize(
    ("m_n_k_batches", "row"),
    [
        ((1, 1, 1, 1), 4),
        ((256, 256, 256, 1), 4),
        ((512, 512, 512, 1), 3),
        ((1024, 1024, 1024, 1), 3),
        ((4096, 4096, 4096, 1), 1),
        ((3028, 64, 64, 24), 0),  # Row 7 is nearer, but not once distances are rounded down.
    ],
)
def test_nearest_row(m_n_k_batches, row):
    assert nearest_row(*m_n_k_batches) == row


@pytest.mark.parametrize(
    ("size", "extent", "expected"),
    [(4, 3, 3), (16, 3, 3), (2, 3, 2), (16, 7, 4), (8, 5, 4), (3, 2, 1), (4, 1, 1), (8, 100, 8)],
)
def test_adjust_vec_size(size, extent, expected):
    assert adjust_vec_size(size, extent) == expected


@pytest.mark.parametrize("line", TABLES.strip().splitlines(), ids=lambda line: "-".join(line.split()[:3]))
def test_g710_tables(context, line):
    dtype, sides, table, *entries = line.split()
    device = {} if table == "best" else {"extensions": frozenset()}
    for shape, entry in zip(TUNED_SHAPES, entries, strict=True):
        kernel = planned_product(cases_for(context, MALI, **device), shape, dtype, *(s == "T" for s in sides))
        assert choice(kernel) == (tuple(map(int, entry.split(","))), table == "best"), shape
        assert kernel.schedule.kernel is Kernel.NATIVE


@pytest.mark.parametrize(
    ("device", "expected"),
    [
        ({}, BEST),
        ({"target": Target.G52}, BEST),
        ({"target": Target.G720}, BEST),
        ({"extensions": frozenset()}, FALLBACK),
        ({"image_pitch_pixels": 0}, FALLBACK),
        ({"max_image_size": (16, 36 * 64)}, BEST),
        ({"max_image_size": (15, 36 * 64)}, FALLBACK),
        ({"max_image_size": (16, 36 * 64 - 1)}, FALLBACK),
    ],
)
def test_best_needs_a_device_that_can_view_the_rhs(context, device, expected):
    assert choice(planned_product(cases_for(context, MALI, **device), TUNED_SHAPES[0])) == expected


@pytest.mark.parametrize(
    ("columns", "locked", "expected"), [(64, False, BEST), (64, True, FALLBACK), (62, False, FALLBACK)]
)
def test_best_needs_an_rhs_that_can_be_an_image(context, columns, locked, expected):
    cases = cases_for(context, MALI)
    rhs = cases.context.create_tensor_info((36, 64, columns), np.float32, lock_paddings=locked)
    (kernel,) = planned(cases, cases.op(df.GpuMatMul, cases.info((36, 3136, 64)), rhs))
    assert choice(kernel) == expected


@pytest.mark.parametrize("operator", [df.GpuRelu, df.GpuTranspose])
def test_best_needs_an_rhs_that_is_read_as_it_is_stored(context, operator):
    cases = cases_for(context, MALI)
    rhs = cases.op(operator, cases.info((8, 8)))
    (kernel,) = planned(cases, cases.op(df.GpuMatMul, cases.info((8, 8)), rhs))
    assert choice(kernel) == ((6, 4, 4), False)


def test_batches_that_share_the_rhs_still_count_as_batches(context):
    cases = cases_for(context, MALI)
    (kernel,) = planned(cases, cases.op(df.GpuMatMul, cases.info((32, 688, 68)), cases.info((68, 92))))
    assert choice(kernel) == ((2, 8, 4), True)


def test_settings_win_and_the_table_fills_in_the_rest(context):
    assert choice(planned_product(cases_for(context, MALI), TUNED_SHAPES[0], m0=7)) == ((7, 4, 8), False)


@pytest.mark.parametrize("target", [Target.G715, Target.G615])
@pytest.mark.parametrize(
    ("dtype", "depth", "has_extension", "kernel"),
    [
        ("float32", 12, True, "MMUL"),
        ("float16", 12, True, "MMUL"),
        ("float32", 13, True, "NATIVE"),
        ("float32", 12, False, "NATIVE"),
        ("int8", 32, True, "MMUL"),
        ("uint8", 24, True, "NATIVE"),
        ("uint8", 32, False, "NATIVE"),
    ],
)
def test_g715_rules(context, target, dtype, depth, has_extension, kernel):
    extensions = MALI.extensions | ({"cl_arm_matrix_multiply"} if has_extension else set())
    cases = cases_for(context, MALI, target=target, extensions=extensions)
    found = planned_product(cases, (3, 50, depth, 64), dtype)
    assert found.schedule.kernel is Kernel[kernel]
    assert choice(found) == ((1, 4, 1) if "float" in dtype else (4, 16, 4), False)


@pytest.mark.parametrize(
    ("target", "dtype", "sides"),
    [
        (Target.G710, "float32", TRANSPOSITIONS[0]),
        (Target.G710, "float16", TRANSPOSITIONS[1]),
        (Target.G710, "float32", TRANSPOSITIONS[2]),
        (Target.G710, "uint8", TRANSPOSITIONS[3]),
        (Target.G715, "float16", TRANSPOSITIONS[2]),
        (Target.G615, "int8", TRANSPOSITIONS[1]),
    ],
)
def test_targets_run_on_this_device(context, target, dtype, sides):
    cases = Cases(df.GpuWorkloadContext(context.queue, target=target))
    expect_product(cases, (2, 13, 36, 20), dtype, *sides)
    (kernel,) = cases.check().kernels
    assert cases.context.target is target
    assert "register tile" in str(kernel.schedule)


def test_best_runs_on_this_device_and_fuses(context):
    if context.description.max_image_size == (0, 0):
        pytest.skip("the device has no images")
    cases = cases_for(context, MALI, max_work_group_size=min(64, context.description.max_work_group_size))
    x, w, bias = map(cases.random, [(2, 13, 36), (36, 20), 20])
    y = cases.op(df.GpuAdd, cases.op(df.GpuMatMul, x, cases.context.create_constant(w)), bias)
    cases.expect(cases.op(df.GpuSigmoid, y), references.sigmoid(wide(x) @ w + bias))
    assert [choice(kernel) for kernel in cases.check().kernels] == [BEST]
