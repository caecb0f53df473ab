"""Every atom that the device offers, crossed with transpositions, ragged sizes and epilogues."""

import attrs
import numpy as np
import pytest

import dynamic_fusion as df
from dynamic_fusion.codegen import heuristics
from dynamic_fusion.codegen.atoms import ATOMS
from dynamic_fusion.runtime.tuner import Bench
from tests.support import references
from tests.support.cases import Cases
from tests.support.products import TRANSPOSITIONS, product

TYPES = {
    "fma": ["float32", "float16", "int8"],
    "mma": ["float16", "int8"],
    "wgmma": ["float16", "int8"],
    "tf32x3": ["float32"],
    "dmma": ["float32"],
}
ATOM_TYPES = [(atom, dtype) for atom, dtypes in TYPES.items() for dtype in dtypes]


def cases_on(context, atom, dtype):
    """Cases for a GPU like the device at hand, on which `atom` is the best there is."""
    device = df.DeviceDescription() if context.description.is_cpu else context.description
    if not ATOMS[atom].serves(np.dtype(dtype), device):
        pytest.skip(f"{device.name} has no {atom}")
    device = attrs.evolve(device, refused_atoms=frozenset(ATOMS) - {atom, "fma"})
    return Cases(df.GpuWorkloadContext(context.queue, description=device))


def atoms_of(runtime):
    return {kernel.atom for kernel in runtime.kernels if kernel.body.product}


@pytest.mark.parametrize(("adj_lhs", "adj_rhs"), TRANSPOSITIONS)
@pytest.mark.parametrize(("atom", "dtype"), ATOM_TYPES)
def test_ragged_and_unaligned_sizes(context, atom, dtype, adj_lhs, adj_rhs):
    cases = cases_on(context, atom, dtype)
    shapes = [(2, 130, 293, 237), (3, 200, 176, 400), (40, 500, 92, 68), (1, 48, 40, 2064)]
    for batch, m, n, k in shapes[: 1 if context.description.is_cpu else None]:
        a, b = cases.random((batch, m, k), dtype), cases.random((batch, k, n), dtype)
        cases.expect(
            product(cases, a, b, adj_lhs, adj_rhs), references.wide(a) @ references.wide(b), atol=1e-4
        )
    assert atom in atoms_of(cases.check())


@pytest.mark.parametrize(("atom", "dtype"), [pair for pair in ATOM_TYPES if pair[1] != "int8"])
def test_work_before_and_after_the_product(context, atom, dtype):
    cases = cases_on(context, atom, dtype)
    a, b, residual = (cases.random(shape, dtype) for shape in [(300, 200), (200, 120), (300, 120)])
    bias = cases.random(120, dtype)
    y = cases.op(df.GpuAdd, cases.op(df.GpuMatMul, cases.op(df.GpuRelu, a), b), bias)
    y = cases.op(df.GpuAdd, cases.op(df.GpuGelu, y), residual)
    expected = references.gelu(np.maximum(references.wide(a), 0) @ references.wide(b) + bias) + residual
    cases.expect(cases.op(df.GpuTranspose, y, axes=(1, 0)), expected.T, atol=2e-5)
    cases.expect(cases.op(df.GpuLayerNorm, y), references.layer_norm(expected), atol=2e-5)
    runtime = cases.check()
    assert (len(runtime.kernels), atoms_of(runtime)) == (1, {atom})


@pytest.mark.parametrize("depth", [203, 336])
@pytest.mark.parametrize(("atom", "dtype"), ATOM_TYPES)
def test_weights_give_one_answer_by_every_way_through_the_skeleton(context, atom, dtype, depth):
    cases = cases_on(context, atom, dtype)
    rows = 150 if context.description.is_cpu or depth == 336 else 20_000
    a, b = cases.random((rows, depth), dtype), cases.random((depth, 136), dtype)
    y = cases.op(df.GpuMatMul, a, cases.context.create_constant(b))
    cases.expect(y, references.wide(a) @ references.wide(b), atol=1e-4)
    assert_all_ways_agree(cases.check(), cases.context.description)


def assert_all_ways_agree(runtime, device):
    """One schedule of each kind gives the answer of the default one."""
    kernel, ways = runtime.kernels[-1], {}
    for s in heuristics.candidates(kernel.body, device):
        ways.setdefault((s.held_width, s.drains, s.splits > 1, s.turns > 1, s.across > 1), s)
    trials = Bench(runtime._engine, kernel, device).trials(ways.values())
    assert [s for s, trial in zip(ways.values(), trials, strict=True) if not trial] == []


@pytest.mark.parametrize("is_constant", [False, True])
@pytest.mark.parametrize("columns", [296, 384, 501])
def test_flat_tiles_normalize_wide_rows(context, columns, is_constant):
    if context.description.ptx_architecture != 90:
        pytest.skip("flat tiles need a Hopper GPU")
    cases = cases_on(context, "mma", "float16")
    a, b, residual = (cases.random(s, "float16") for s in [(150, 512), (512, columns), (150, columns)])
    rhs = cases.context.create_constant(b) if is_constant else b
    y = cases.op(df.GpuAdd, cases.op(df.GpuMatMul, a, rhs), residual)
    expected = references.layer_norm(references.wide(a) @ references.wide(b) + residual)
    cases.expect(cases.op(df.GpuLayerNorm, y), expected, atol=2e-5)
    runtime = cases.check()
    assert len(runtime.kernels) == 1
    assert_all_ways_agree(runtime, cases.context.description)


@pytest.mark.parametrize("dtype", ["int32", "int64", "int16", "uint8"])
def test_integer_reductions_of_wide_rows(cases, dtype):
    a, b = cases.random((70, 64), "int8") // 64, cases.random((64, 600), "int8") // 64
    y = cases.op(df.GpuCast, cases.op(df.GpuMatMul, a, b), data_type=dtype)
    exact = np.clip(a.astype(np.int64) @ b, np.iinfo(dtype).min, np.iinfo(dtype).max)
    for name, reference in {"MIN": np.min, "ARG_MAX": np.argmax}.items():
        reduced = cases.op(df.GpuReduce, y, operation=df.ReductionOperation[name], axes=-1, keep_dims=True)
        cases.expect(reduced, reference(exact, -1, keepdims=True))
    cases.check()


@pytest.mark.parametrize(("channels", "window"), [(3, 7), (7, 5)])
@pytest.mark.parametrize("dtype", ["float16", "int8"])
def test_a_large_image_with_odd_channels(context, dtype, channels, window):
    cases = cases_on(context, "mma", dtype)
    x, w = cases.random((6, 201, 223, channels), dtype), cases.random((24, window, window, channels), dtype)
    y = cases.op(df.GpuConv2d, x, cases.context.create_constant(w), stride=2, pad=2)
    cases.expect(y, references.conv2d(x, w, stride=(2, 2), pad=(2, 2, 2, 2)), atol=1e-4)
    assert cases.check().kernels[-1].body.product.depth == window * window * (channels + 1)


@pytest.mark.parametrize("types", [("uint8", "int8"), ("int8", "uint8"), ("uint8", "uint8")])
@pytest.mark.parametrize("atom", ["fma", "mma", "wgmma"])
def test_offsets_of_codes(context, atom, types):
    cases = cases_on(context, atom, "int8")
    a, b = cases.random((150, 272), types[0]), cases.random((272, 72), types[1])
    offsets = np.arange(72) % 50
    lhs, rhs = cases.input(a, df.Quantization(1, 7)), cases.input(b, df.Quantization(1, offsets, axis=1))
    expected = (references.wide(a) - 7) @ (references.wide(b) - offsets)
    cases.expect(cases.op(df.GpuMatMul, lhs, rhs), expected, exact=True)
    assert atoms_of(cases.check()) == {atom}


@pytest.mark.parametrize("depth", [32, 128, 192, 256, 2048])
@pytest.mark.parametrize("spread", ["normal", "positive", "wide", "tiny", "huge"])
def test_split_float32_is_within_twice_a_plain_loop(context, spread, depth):
    cases, random = cases_on(context, "tf32x3", "float32"), np.random.default_rng(depth)
    a, b = random.standard_normal((512, depth)), random.standard_normal((depth, 256))
    a, b = {
        "normal": (a, b),
        "positive": (abs(a), abs(b)),
        "wide": (a * 10 ** random.uniform(-12, 12, a.shape), b * 10 ** random.uniform(-12, 12, b.shape)),
        "tiny": (a * 1e-39, b * 1e25),
        "huge": (a * 1e37, b * 1e-3),
    }[spread]
    a, b = a.astype(np.float32), b.astype(np.float32)
    output = df.GpuOutput.create_op(cases.sketch, product(cases, a, b))
    found = df.ClWorkloadRuntime(cases.sketch).run(cases.feeds)[output]
    plain = np.zeros(found.shape, np.float32)
    for k in range(depth):
        plain += a[:, k, None] * b[k]
    exact = references.wide(a) @ references.wide(b)
    assert np.linalg.norm(found - exact) <= 2 * np.linalg.norm(plain - exact)


@pytest.mark.parametrize(("atom", "dtype"), [pair for pair in ATOM_TYPES if pair[1] != "int8"])
def test_infinities_and_nan_come_out_as_in_numpy(context, atom, dtype):
    cases = cases_on(context, atom, dtype)
    a, b = cases.random((200, 1024), dtype), cases.random((1024, 136), dtype)
    a[1, 5], a[2, 7], a[3, 9], b[11, 4] = np.inf, -np.inf, np.nan, np.inf
    b[5, :3] = 1, 0, -0.5
    with np.errstate(invalid="ignore"):
        expected = np.einsum("mk,kn->mn", references.wide(a), references.wide(b))
    cases.expect(product(cases, a, b), expected, atol=1e-4)
    assert atoms_of(cases.check()) == {atom}


@pytest.mark.parametrize(
    ("queries", "keys", "depth", "width"), [(128, 256, 64, 64), (77, 131, 40, 24), (200, 70, 128, 96)]
)
@pytest.mark.parametrize(
    ("atom", "dtype"), [("fma", "float32"), ("dmma", "float32"), ("mma", "float16"), ("wgmma", "float16")]
)
def test_attention(context, atom, dtype, queries, keys, depth, width):
    cases = cases_on(context, atom, dtype)
    q, k, v = (cases.random((3, *shape), dtype) for shape in [(queries, depth), (depth, keys), (keys, width)])
    mask = np.where(cases.random((queries, keys)) > 0, 0, -np.inf).astype(dtype)
    mask[1], mask[2, :-1], mask[2, -1] = -np.inf, -np.inf, 0
    scores = cases.op(df.GpuAdd, cases.op(df.GpuMul, product(cases, q, k, adj_rhs=depth != 40), 0.25), mask)
    expected = references.softmax(references.wide(q) @ references.wide(k) * 0.25 + mask) @ references.wide(v)
    # Matrix units take the weights rounded to float16.
    cases.expect(
        cases.op(df.GpuMatMul, cases.op(df.GpuSoftmax, scores), v),
        expected,
        atol=1e-6 if dtype == "float32" else 3e-4,
    )
    runtime = cases.check()
    assert (len(runtime.kernels), atoms_of(runtime)) == (1, {atom})


@pytest.mark.parametrize("dtype", ["float32", "float16", "int8"])
def test_a_matrix_times_a_vector_is_streamed(context, dtype):
    cases = cases_on(context, "fma", dtype)
    matrix, row, column = (cases.random(shape, dtype) for shape in [(300, 260), (1, 300), (260, 1)])
    wide = references.wide(matrix)
    cases.expect(cases.op(df.GpuMatMul, row, cases.context.create_constant(matrix)), row @ wide, atol=1e-5)
    cases.expect(cases.op(df.GpuMatMul, matrix, column), wide @ column, atol=1e-5)
    assert [kernel.body.product for kernel in cases.check().kernels] == [None, None]
