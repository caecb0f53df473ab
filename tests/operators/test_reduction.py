import numpy as np
import pytest

import dynamic_fusion as df
from dynamic_fusion import ReductionOperation as Operation
from tests.support import references
from tests.support.cases import ALL_TYPES, FLOAT_TYPES
from tests.support.references import wide

FOLDS = {Operation.SUM: np.sum, Operation.MEAN: np.mean, Operation.MAX: np.max, Operation.MIN: np.min}
PLACES = {Operation.ARG_MAX: np.argmax, Operation.ARG_MIN: np.argmin}


@pytest.mark.parametrize(
    ("axes", "keep_dims"), [(-1, False), (0, True), ((2, 0), False), ((1,), False), (None, False), ((), True)]
)
@pytest.mark.sampled
def test_any_axes(cases, axes, keep_dims):
    x = cases.random((5, 12, 19))
    for operation, fold in FOLDS.items():
        result = cases.op(df.GpuReduce, x, operation=operation, axes=axes, keep_dims=keep_dims)
        cases.expect(result, fold(wide(x), axes, keepdims=keep_dims), "float32", atol=1e-5)
    cases.check()


@pytest.mark.parametrize("dtype", ALL_TYPES)
@pytest.mark.sampled
def test_every_type_gives_what_numpy_does(cases, dtype):
    x = cases.random((4, 37), dtype)
    for operation, fold in (FOLDS | PLACES).items():
        result = cases.op(df.GpuReduce, x, operation=operation, axes=1)
        if operation is Operation.MEAN and dtype not in FLOAT_TYPES:
            cases.expect(result, wide(x).mean(1), "float32", atol=1e-6 * np.abs(wide(x)).max())
        else:
            cases.expect(result, fold(wide(x) if dtype in FLOAT_TYPES else x, 1), fold(x, 1).dtype)
    cases.check()


@pytest.mark.filterwarnings("ignore:invalid value")
def test_nan_infinity_and_ties(cases):
    nan, inf = np.nan, np.inf
    x = np.float32(
        [[1, nan, 7, nan, inf], [2, 5, 5, 2, 3], [-inf] * 5, [inf, 0, -inf, inf, -inf], [0, -0.0, 0, 0, 0]]
    )
    for operation, fold in (FOLDS | PLACES).items():
        cases.expect(cases.op(df.GpuReduce, x, operation=operation, axes=1), fold(x, 1))
    for operation, fold in PLACES.items():
        last = cases.op(df.GpuReduce, x, operation=operation, axes=1, select_last_index=True)
        cases.expect(last, 4 - fold(x[:, ::-1], 1), "int64")
    cases.check()


def test_places_over_several_axes_are_row_major(cases):
    x = cases.random((3, 1, 4, 5), "float16")
    for attributes, reference in [
        ({}, x.argmax()),
        ({"axes": 0, "keep_dims": True}, x.argmax(0, keepdims=True)),
        ({"axes": 1}, x.argmax(1)),
        ({"axes": (3, 0)}, x.transpose(1, 2, 0, 3).reshape(1, 4, 15).argmax(2)),
    ]:
        cases.expect(cases.op(df.GpuReduce, x, operation=Operation.ARG_MAX, **attributes), reference, "int64")
    cases.check()


def test_long_rows(cases):
    cases.expect(
        cases.op(df.GpuReduce, np.ones(2**25, np.float32), operation=Operation.SUM), 2**25, exact=True
    )
    cases.expect(cases.op(df.GpuReduce, np.ones(70_000, np.float16), operation=Operation.MEAN), 1, exact=True)
    x = cases.random(300_000, "float16")
    scaled = cases.op(df.GpuMul, x, 1 / 3)
    cases.expect(cases.op(df.GpuReduce, scaled, operation=Operation.ARG_MAX), x.argmax())
    cases.check()


@pytest.mark.parametrize(
    ("shape", "axis", "dtype"),
    [
        ((3, 5, 384), -1, "float32"),
        ((7, 33), -1, "float16"),
        ((2, 5, 6), 1, "float32"),
        ((2, 1), -1, "float32"),
        ((2, 40_000), -1, "float16"),
    ],
)
def test_layer_norm(cases, shape, axis, dtype):
    x, gamma, beta = (
        cases.random(shape, dtype),
        cases.random(shape[axis:], dtype),
        cases.random(shape[-1], dtype),
    )
    cases.expect(
        cases.op(df.GpuLayerNorm, x, gamma, beta, axis=axis),
        references.layer_norm(x, gamma, beta, axis),
        dtype,
    )
    cases.expect(
        cases.op(df.GpuLayerNorm, x, gamma, axis=axis), references.layer_norm(x, gamma, axis=axis), dtype
    )
    cases.expect(
        cases.op(df.GpuLayerNorm, x, None, beta, axis=axis), references.layer_norm(x, 1, beta, axis), dtype
    )
    plain = references.layer_norm(x, axis=axis, epsilon=0.5)
    cases.expect(cases.op(df.GpuLayerNorm, x, axis=axis, epsilon=0.5), plain, dtype)
    cases.check()


def test_layer_norm_centres_its_variance(cases):
    x = 1000 + cases.random((4, 512)) / 10
    # float32 holds the mean to 3e-5 at best, and the deviation is 0.058.
    cases.expect(cases.op(df.GpuLayerNorm, x), references.layer_norm(x), atol=3e-3)
    large = cases.random((4, 512), "float16") * 60_000
    cases.expect(cases.op(df.GpuLayerNorm, large), references.layer_norm(large))
    cases.check()


def test_refusals(cases):
    x = cases.info((4, 6))
    assert "axis 2 is outside a tensor of rank 2" in cases.refusal(
        df.GpuReduce, x, operation=Operation.SUM, axes=2
    )
    assert "name an axis twice" in cases.refusal(df.GpuReduce, x, operation=Operation.SUM, axes=(1, -1))
    assert "operation is 'sum'; it must be ReductionOperation" in cases.refusal(
        df.GpuReduce, x, operation="sum"
    )
    assert "gamma (4,) does not broadcast to (4, 6)" in cases.refusal(df.GpuLayerNorm, x, cases.info(4))
    assert "beta (2, 4, 6) does not broadcast" in cases.refusal(
        df.GpuLayerNorm, x, None, cases.info((2, 4, 6))
    )
    assert "src is float32, gamma is float16" in cases.refusal(df.GpuLayerNorm, x, cases.info(6, "float16"))
    assert "src is int32" in cases.refusal(df.GpuLayerNorm, cases.info(6, "int32"))
    assert "epsilon is -1; it must be finite and at least 0" in cases.refusal(df.GpuLayerNorm, x, epsilon=-1)
    assert "axis -3 is outside" in cases.refusal(df.GpuLayerNorm, x, axis=-3)
