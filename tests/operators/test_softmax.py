import numpy as np
import pytest

import dynamic_fusion as df
from tests.support import references

ACL_SHAPES = [
    (9, 9),
    (10, 256),
    (8, 353),
    (5, 781),
    (10, 1000),
    (10, 3989),
    (11, 7339),
    (9, 9, 9, 9),
    (9, 1, 10, 256),
    (2, 8, 353),
]


def expect_softmax(cases, x, axis=-1, beta=1.0, log=False):
    result = cases.op(df.GpuSoftmax, x, axis=axis, beta=beta, is_log_softmax=log)
    cases.expect(result, references.softmax(x, axis, beta, log), x.dtype, atol=1e-6 if log else 3e-8)


@pytest.mark.parametrize(("number", "shape"), list(enumerate(ACL_SHAPES)))
@pytest.mark.sampled
def test_acl_shapes(cases, number, shape):
    x = cases.random(shape, "float16" if number % 3 == 1 else "float32") * 5
    for beta in (1, 2):
        expect_softmax(cases, x, beta=beta)
        expect_softmax(cases, x, beta=beta, log=True)
    cases.check()


@pytest.mark.parametrize("axis", [0, 1, -2, -1])
def test_any_axis_of_any_rank(cases, axis):
    x = cases.random((3, 1, 2, 7, 20)) * 5
    expect_softmax(cases, x, axis)
    expect_softmax(cases, x, axis, beta=-0.5, log=True)
    cases.check()


def test_axes_are_numpys(cases):
    x = np.float32([[4, 5, 8], [2, 9, 15]]).reshape(2, 3, 1, 1)
    reference = np.reshape([[0.017148, 0.046613, 0.936240], [2.2547e-6, 0.002473, 0.997525]], x.shape)
    cases.expect(cases.op(df.GpuSoftmax, x, axis=1), reference)
    cases.check()


def test_extreme_and_masked_rows(cases):
    inf = np.inf
    x = np.float32(
        [[1e4, 1e4, -1e4], [-3e38, -3e38, -3e38], [-inf, 0, -inf], [-inf] * 3, [inf, 1, 2], [1, np.nan, 2]]
    )
    expect_softmax(cases, x)
    expect_softmax(cases, x, log=True)
    cases.check()


def test_refusals(cases):
    x = cases.info((13, 32))
    assert "axis 2 is outside a tensor of rank 2; use -2 to 1" in cases.refusal(df.GpuSoftmax, x, axis=2)
    assert "axis -3 is outside" in cases.refusal(df.GpuSoftmax, x, axis=-3)
    assert "src is int32; it must be one of float32" in cases.refusal(df.GpuSoftmax, cases.info(3, "int32"))
    y = cases.op(df.GpuSoftmax, x)
    for dst in (cases.info((13, 32), "float16"), cases.info((13, 31))):
        assert "must have the shape and type of" in cases.refusal(df.GpuOutput, y, dst)
