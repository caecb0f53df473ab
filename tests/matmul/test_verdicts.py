"""Which products are accepted: Arm Compute Library's validation data, and where we depart from it."""

import numpy as np
import pytest

import dynamic_fusion as df
from tests.support.cases import INTEGER_TYPES
from tests.support.plans import MALI, cases_for, planned
from tests.support.products import TRANSPOSITIONS, blocks, operand_shapes, planned_product

Settings = df.GpuMatMul.Settings
MMUL = df.MatMulKernel.MMUL
NN, NT, TN, TT = TRANSPOSITIONS
IMAGE = {"export_rhs_to_cl_image": True}


@pytest.fixture
def cases(context):
    return cases_for(context, MALI, target=df.GpuTarget.NONE, emulates_mmul=True)


def refusal(cases, shape, dtype="float32", adj_lhs=False, adj_rhs=False, **settings):
    lhs, rhs = (cases.info(operand, dtype) for operand in operand_shapes(shape, adj_lhs, adj_rhs))
    return cases.refusal(
        df.GpuMatMul, lhs, rhs, adj_lhs=adj_lhs, adj_rhs=adj_rhs, settings=Settings(**settings)
    )


def sized(sizes):
    return dict(zip(("m0", "n0", "k0"), sizes, strict=True))


@pytest.mark.parametrize("sides", TRANSPOSITIONS)
@pytest.mark.parametrize("shape", [(1, 5, 3), (12, 10, 3), (4, 8, 2), (6, 5, 4, 3, 4, 8, 2)])
def test_accepted_shapes(cases, shape, sides):
    kernel = planned_product(cases, shape, "float32", *sides)
    assert kernel.buffers[-1].shape == (*shape[:-2], shape[-1])


@pytest.mark.parametrize(
    ("lhs", "rhs", "complaint"),
    [
        ((4, 8), (5, 2), "K = 8"),
        ((0, 5), (5, 2), "empty"),
        ((6, 9, 4, 3, 4, 8), (6, 5, 4, 3, 8, 2), "do not broadcast"),
        ((), (5, 2), "more axes"),
        ((5,), (4,), "K = 5"),
    ],
)
def test_refused_shapes(cases, lhs, rhs, complaint):
    assert complaint in cases.refusal(df.GpuMatMul, cases.info(lhs), cases.info(rhs))


def test_a_vector_cannot_be_transposed(cases):
    assert "more axes" in cases.refusal(df.GpuMatMul, cases.info(5), cases.info((5, 2)), adj_lhs=True)


def test_batches_broadcast_unlike_in_acl(cases):
    result = cases.op(df.GpuMatMul, cases.info((1, 5, 4, 3, 4, 8)), cases.info((6, 5, 4, 3, 8, 2)))
    assert result.shape == (6, 5, 4, 3, 4, 2)


@pytest.mark.parametrize(
    ("lhs", "rhs", "result"),
    [
        ("float32", "float32", "float32"),
        ("float16", "float16", "float16"),
        ("int8", "int8", "int32"),
        ("uint8", "int8", "int32"),
    ],
)
def test_accepted_types(cases, lhs, rhs, result):
    assert cases.op(df.GpuMatMul, cases.info((4, 8), lhs), cases.info((8, 2), rhs)).dtype == result


@pytest.mark.parametrize(
    ("lhs", "rhs"),
    [("float16", "float32"), ("int8", "float32"), ("int8", "int16")]
    + [(dtype, dtype) for dtype in [*INTEGER_TYPES[2:], "bool"]],
)
def test_refused_types(cases, lhs, rhs):
    assert f"lhs is {lhs}" in cases.refusal(df.GpuMatMul, cases.info((4, 8), lhs), cases.info((8, 2), rhs))


def test_float64_is_no_tensor_type(cases):
    with pytest.raises(df.ValidationError, match="float64"):
        cases.info((4, 8), np.float64)


ACCEPTED_BLOCKS = {
    NN: [(9, 1, 2), (3, 16, 3), (7, 3, 4), (32, 1, 1)],
    NT: [(5, 1, 2), (3, 3, 3), (2, 4, 8)],
    TN: [(4, 1, 22), (3, 3, 3), (1, 1, 32)],
    TT: [(4, 8, 16), (3, 3, 4), (16, 4, 8)],
}
REFUSED_BLOCKS = {
    NN: {
        (3, 5, 1): "n0",
        (3, 6, 1): "n0",
        (3, 3, 17): "k0",
        (3, 3, 7): "k0",
        (33, 1, 1): "m0",
        (-1, 1, 1): "m0",
    },
    NT: {(3, 11, 1): "n0", (3, 7, 1): "n0", (3, 3, 12): "k0", (3, 3, 6): "k0"},
    TN: {(3, 7, 1): "n0", (6, 3, 12): "m0", (5, 3, 6): "m0", (1, 1, 33): "k0"},
    TT: {(2, 1, 5): "k0", (1, 8, 7): "k0", (5, 3, 6): "m0"},
}


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
@pytest.mark.parametrize(("sides", "sizes"), [(s, b) for s, sizes in ACCEPTED_BLOCKS.items() for b in sizes])
def test_accepted_blocks_are_the_schedule(cases, sides, sizes, dtype):
    kernel = planned_product(cases, (100, 100, 100), dtype, *sides, **sized(sizes))
    assert (blocks(kernel), kernel.schedule.kernel) == (sizes, df.MatMulKernel.NATIVE)


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
@pytest.mark.parametrize(("sides", "sizes"), [(s, b) for s, sizes in REFUSED_BLOCKS.items() for b in sizes])
def test_refused_blocks_name_the_valid_ones(cases, sides, sizes, dtype):
    name = REFUSED_BLOCKS[sides][sizes]
    description = refusal(cases, (100, 100, 100), dtype, *sides, **sized(sizes))
    assert f"{name} is {sized(sizes)[name]}" in description
    assert "1, 2, 3, 4, 8, 16" in description or "1 to 32" in description


@pytest.mark.parametrize(
    ("sides", "sizes", "kernel"),
    [(NN, (0, 1, 1), "AUTO"), (NT, (0, 1, 1), "AUTO"), (TN, (1, 1, 0), "AUTO"), (NN, (0, 1, 1), "MMUL")],
)
def test_zero_is_filled_in_unlike_in_acl(cases, sides, sizes, kernel):
    found = blocks(
        planned_product(
            cases, (100, 100, 100), "float32", *sides, kernel=df.MatMulKernel[kernel], **sized(sizes)
        )
    )
    assert all(size == asked if asked else size > 0 for size, asked in zip(found, sizes, strict=True))


@pytest.mark.parametrize(
    ("sides", "accepted", "refused"),
    [
        (NN, (7, 4, 4), (7, 3, 4)),
        (NT, (2, 8, 16), (2, 4, 3)),
        (TN, (2, 16, 8), (2, 3, 8)),
        (TT, (2, 4, 4), (2, 2, 1)),
    ],
)
def test_blocks_of_an_image(cases, sides, accepted, refused):
    assert "4, 8 and 16" in refusal(cases, (100, 100, 100), "float32", *sides, **sized(refused), **IMAGE)
    kernel = planned_product(cases, (100, 100, 100), "float32", *sides, **sized(accepted), **IMAGE)
    assert (blocks(kernel), kernel.schedule.export_rhs_to_cl_image) == (accepted, True)


def with_stored_rhs(height, width, adj_rhs):
    return (2, width, height) if adj_rhs else (2, height, width)


@pytest.mark.parametrize("sides", TRANSPOSITIONS)
@pytest.mark.parametrize(("height", "width"), [(5, 4), (5, 8), (5, 12), (65536, 4), (1, 4 * 65536)])
def test_accepted_images(cases, height, width, sides):
    shape = with_stored_rhs(height, width, sides[1])
    assert "image2d_t" in planned_product(cases, shape, "float32", *sides, m0=2, n0=4, k0=4, **IMAGE).source


@pytest.mark.parametrize("sides", TRANSPOSITIONS)
@pytest.mark.parametrize(("height", "width"), [(5, 3), (5, 5), (5, 14), (65537, 4), (1, 4 * 65537)])
def test_refused_images(cases, height, width, sides):
    description = refusal(cases, with_stored_rhs(height, width, sides[1]), "float32", *sides, **IMAGE)
    assert ("multiple of 4" if width % 4 else "allows 65536 x 65536") in description


def test_batches_of_an_image_are_stacked(cases):
    assert "1 x 65538 pixels" in refusal(cases, (2, 2, 32769, 4), **IMAGE)


def test_what_cannot_be_an_image(cases):
    lhs, settings = cases.info((4, 8)), Settings(**IMAGE)
    locked = cases.context.create_tensor_info((8, 8), np.float32, lock_paddings=True)
    assert "lock_paddings" in cases.refusal(df.GpuMatMul, lhs, locked, settings=settings)
    quantized = cases.info((8, 8), "int8", df.Quantization(0.5))
    assert "quantized" in cases.refusal(df.GpuMatMul, lhs, quantized, settings=settings)
    assert "vector" in cases.refusal(df.GpuMatMul, lhs, cases.info(8), settings=settings)
    assert "float32 or float16" in refusal(cases, (4, 8, 8), "int8", **IMAGE)


def test_a_device_without_images(context):
    cases = cases_for(context, df.DeviceDescription())
    status = df.GpuMatMul.validate_op(
        cases.sketch, cases.info((4, 8)), cases.info((8, 8)), settings=Settings(**IMAGE)
    )
    assert status.code is df.ErrorCode.UNSUPPORTED_EXTENSION_USE


@pytest.mark.parametrize(
    ("dtype", "depth", "sides", "sizes"),
    [
        ("float32", 4, NN, (9, 1, 1)),
        ("float32", 8, NT, (3, 16, 1)),
        ("float16", 12, NN, (7, 3, 1)),
        ("int8", 16, NN, (9, 1, 4)),
        ("uint8", 32, NT, (7, 3, 4)),
        ("int8", 48, TN, (8, 3, 4)),
    ],
)
def test_accepted_mmul(cases, dtype, depth, sides, sizes):
    kernel = planned_product(cases, (100, depth, 100), dtype, *sides, kernel=MMUL, **sized(sizes))
    assert (blocks(kernel), kernel.schedule.kernel) == (sizes, MMUL)


@pytest.mark.parametrize(
    ("dtype", "depth", "sides", "sizes", "complaint"),
    [
        ("float32", 4, NN, (3, 5, 1), "n0 is 5"),
        ("float32", 16, NN, (3, 3, 4), "k0 is 4"),
        ("float32", 4, TN, (5, 3, 1), "m0 is 5"),
        ("float32", 5, NN, (1, 1, 1), "multiple of 4"),
        ("int8", 16, NN, (3, 3, 8), "k0 is 8"),
        ("int8", 16, NN, (3, 6, 4), "n0 is 6"),
        ("int8", 16, TN, (5, 3, 4), "m0 is 5"),
        ("int8", 12, NN, (1, 1, 4), "multiple of 16"),
    ],
)
def test_refused_mmul(cases, dtype, depth, sides, sizes, complaint):
    assert complaint in refusal(cases, (100, depth, 100), dtype, *sides, kernel=MMUL, **sized(sizes))


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_mmul_takes_no_image(cases, dtype):
    assert "image" in refusal(cases, (16, 16, 16), dtype, kernel=MMUL, **IMAGE)


def test_mmul_takes_one_signedness(cases):
    lhs, rhs = cases.info((4, 16), "uint8"), cases.info((16, 3), "int8")
    assert "one type" in cases.refusal(df.GpuMatMul, lhs, rhs, settings=Settings(kernel=MMUL))


@pytest.mark.parametrize(("shape", "dtype"), [(3, "int32"), (1, "int32"), ((4, 3), "int32"), (3, "float32")])
def test_any_bias_that_broadcasts_fuses_unlike_in_acl(cases, shape, dtype):
    lhs, rhs = (cases.info(operand, "int8", df.Quantization(0.5, 3)) for operand in [(4, 16), (16, 3)])
    bias = cases.info(shape, dtype, df.Quantization(0.25) if dtype == "int32" else None)
    y = cases.op(df.GpuAdd, cases.op(df.GpuMatMul, lhs, rhs, settings=Settings(kernel=MMUL)), bias)
    assert [kernel.schedule.kernel for kernel in planned(cases, y)] == [MMUL]


def test_work_group_tiles_take_no_block_sizes(cases):
    assert "register tiles" in refusal(cases, (8, 8, 8), kernel=df.MatMulKernel.WORK_GROUP, m0=4)
