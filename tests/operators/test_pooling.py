import itertools

import numpy as np
import pytest

import dynamic_fusion as df
from dynamic_fusion import PoolingType
from tests.support import references
from tests.support.geometry import window_attributes


def expect_pooled(cases, x, kind, size, **geometry):
    result = cases.op(
        df.GpuPool2d, x, pool_type=PoolingType[kind], **window_attributes({"pool_size": size, **geometry})
    )
    cases.expect(result, references.pool2d(x, kind, size, **geometry), x.dtype, exact=kind == "MAX")
    return result


@pytest.mark.parametrize("stride", [(1, 1), (1, 2), (7, 5)])
@pytest.mark.sampled
def test_acl_windows(cases, stride):
    for kind, (size, dtype) in itertools.product(["MAX", "AVG"], [(2, "float16"), (3, "float32")]):
        expect_pooled(cases, cases.random((2, 13, 27, 7), dtype), kind, (size, size), stride=stride)
    cases.check()


@pytest.mark.parametrize(
    ("shape", "dtype", "kind", "size", "geometry"),
    [
        ((1, 13, 27, 2), "float32", "AVG", (13, 27), {}),
        ((4, 13, 27, 2), "float16", "MAX", (13, 27), {}),
        ((1, 37, 79, 11), "float32", "MAX", (37, 79), {}),
        ((4, 37, 79, 11), "float16", "AVG", (37, 79), {}),
        ((1, 3, 2, 4), "float32", "AVG", (2, 2), {"stride": (3, 3)}),
        ((2, 52, 60, 3), "float32", "AVG", (100, 100), {"stride": (5, 5), "pad": (50,) * 4}),
        ((1, 14, 14, 832), "float32", "MAX", (2, 2), {}),
        ((1, 5, 5, 3), "float16", "AVG", (1, 1), {"stride": (2, 2)}),
        ((1, 3, 3, 2), "float32", "AVG", (2, 2), {"pad": (2,) * 4, "exclude_padding": False}),
        ((2, 7, 7, 5), "int8", "MAX", (3, 3), {"pad": (1,) * 4}),
        ((2, 7, 7, 5), "uint64", "MAX", (2, 2), {"pad": (1,) * 4}),
    ],
)
@pytest.mark.sampled
def test_special_windows(cases, shape, dtype, kind, size, geometry):
    expect_pooled(cases, cases.random(shape, dtype), kind, size, **geometry)
    cases.check()


def test_padding_after_the_image_counts_towards_the_size(cases):
    result = expect_pooled(
        cases, cases.random((1, 112, 112, 32)), "MAX", (3, 3), stride=(2, 2), pad=(0, 1, 0, 1)
    )
    assert result.shape == (1, 56, 56, 32)
    cases.check()


@pytest.mark.parametrize(
    ("shape", "size", "geometry", "counts"),
    [
        ((22, 22), (3, 3), {"stride": (2, 2)}, (10, 10)),
        ((22, 22), (3, 3), {"stride": (2, 2), "ceil": True}, (11, 11)),
        ((6, 5), (3, 2), {"stride": (2, 2), "pad": (1,) * 4, "ceil": True}, (4, 3)),
        ((9, 11), (3, 2), {"stride": (2, 3), "dilation": (2, 3), "pad": (3, 1, 1, 2), "ceil": True}, (5, 4)),
    ],
)
def test_edge_windows(cases, shape, size, geometry, counts):
    x = cases.random((2, *shape, 4)) - 2
    assert expect_pooled(cases, x, "MAX", size, **geometry).shape[1:3] == counts
    for exclude_padding in (True, False):
        expect_pooled(cases, x, "AVG", size, exclude_padding=exclude_padding, **geometry)
    cases.check()


def test_maximum_keeps_nan_and_can_start_from_a_finite_limit(cases):
    x = np.float32([np.nan, 7, 1, np.nan, -np.inf, -np.inf]).reshape(1, 6, 1)
    window = {"pool_size": df.Size2D(height=1, width=2), "stride": 2}
    for use_inf_as_limit, limit in [(True, -np.inf), (False, np.finfo(np.float32).min)]:
        settings = df.GpuPool2d.Settings(use_inf_as_limit=use_inf_as_limit)
        result = cases.op(df.GpuPool2d, x, settings=settings, **window)
        cases.expect(result, [[[np.nan], [np.nan], [limit]]], exact=True)
    cases.check()


def test_quantized_images_pool_as_real_values(cases):
    codes = cases.random((1, 13, 15, 5), "uint8")
    result = cases.op(
        df.GpuPool2d, cases.input(codes, df.Quantization(0.01, 9)), pool_type=PoolingType.AVG, pool_size=13
    )
    cases.expect(result, references.pool2d(references.dequantize(codes, 0.01, 9), "AVG", (13, 13)), "float32")
    cases.check()


@pytest.mark.parametrize(
    ("shape", "dtype", "attributes", "complaint"),
    [
        ((8, 8, 2), "float32", {}, "missing a required argument: 'attributes'"),
        ((8, 8, 2), "float32", {"pool_size": 0}, "pool_size is 0; it must be from 1"),
        ((8, 8, 2), "float32", {"pool_size": (2, 3)}, "pool_size is (2, 3); it must be int or Size2D"),
        ((8, 8, 2), "float32", {"pool_size": 9}, "spans 9 cells, but the height of src is 8"),
        ((8, 8, 2), "float32", {"pool_size": 2, "pad": 2}, "a window lies wholly in the padding"),
        ((8, 8, 2), "float32", {"pool_size": 2, "pad": df.Padding2D(right=2)}, "along the width"),
        (
            (8, 8, 2),
            "float32",
            {"pool_size": 2, "pool_type": "L2"},
            "pool_type is 'L2'; it must be PoolingType",
        ),
        (
            (8, 8, 2),
            "int8",
            {"pool_size": 2, "pool_type": PoolingType.AVG},
            "src is int8; it must be one of float32",
        ),
        ((8, 8), "float32", {"pool_size": 2}, "src has shape (8, 8); it must be (B, H, W, C)"),
    ],
)
def test_refusals(cases, shape, dtype, attributes, complaint):
    assert complaint in cases.refusal(df.GpuPool2d, cases.info(shape, dtype), **attributes)


def test_a_window_that_steps_over_the_image_is_refused(cases):
    assert "steps over" in cases.refusal(
        df.GpuPool2d, cases.info((1, 1, 5, 2)), pool_size=2, pad=1, dilation=2
    )
