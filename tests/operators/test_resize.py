import numpy as np
import pytest

import dynamic_fusion as df
from dynamic_fusion import InterpolationPolicy, NearestRounding, SamplingPolicy
from tests.support import references

MODES = {
    "half_pixel": {"sampling_policy": SamplingPolicy.CENTER},
    "asymmetric": {"sampling_policy": SamplingPolicy.TOP_LEFT},
    "align_corners": {"sampling_policy": SamplingPolicy.TOP_LEFT, "align_corners": True},
    "pytorch_half_pixel": {"sampling_policy": SamplingPolicy.PYTORCH_CENTER},
    "half_pixel_symmetric": {"sampling_policy": SamplingPolicy.SYMMETRIC_CENTER},
}
ACL_ROUNDINGS = {"half_pixel": "HALF_UP", "asymmetric": "FLOOR", "align_corners": "HALF_UP"}
NEAREST = {"interpolation_policy": InterpolationPolicy.NEAREST_NEIGHBOR}


def resized(cases, x, size, mode="half_pixel", **attributes):
    return cases.op(df.GpuResize, x, output_height=size[0], output_width=size[1], **MODES[mode], **attributes)


@pytest.mark.parametrize("dtype", ["float32", "float16", "uint8", "int16"])
@pytest.mark.sampled
def test_acl_policies(cases, dtype):
    edge = 16 // np.dtype(dtype).itemsize + 1
    # Sizes whose ratios and shares are exact in float32, so that integers are too.
    for shape, size in [((1, edge, 3, 3), (8, 4)), ((3, 3, edge, 3), (2, 32))]:
        x = cases.random(shape, dtype)
        for mode, rounding in ACL_ROUNDINGS.items():
            counts = [count + (mode == "align_corners") for count in size]
            cases.expect(resized(cases, x, counts, mode), references.resize(x, counts, mode), dtype)
            nearest = references.resize(x, counts, mode, rounding)
            cases.expect(resized(cases, x, counts, mode, **NEAREST), nearest, dtype, exact=True)
    cases.check()


@pytest.mark.parametrize(
    ("size", "scales"),
    [
        ((7, 10), (None, None)),
        ((1, 3), (None, None)),
        ((4, 12), (None, None)),
        ((2, 13), (float(np.float32(0.6)), 2.25)),
    ],
)
def test_onnx_modes(cases, size, scales):
    x = cases.random((2, 4, 6, 4))
    explicit = {"scale_height": scales[0], "scale_width": scales[1]}
    for mode in MODES:
        cases.expect(
            resized(cases, x, size, mode, **explicit), references.resize(x, size, mode, scales=scales)
        )
        for rounding in NearestRounding:
            result = resized(cases, x, size, mode, nearest_rounding=rounding, **NEAREST, **explicit)
            cases.expect(result, references.resize(x, size, mode, rounding.name, scales), exact=True)
    cases.check()


def test_default_nearest_positions_are_float32_as_in_acl(cases):
    x = np.arange(26, dtype=np.int32).reshape(1, 26, 1)
    cells = np.trunc(np.arange(22, dtype=np.float32) * (np.float32(26) / np.float32(22)))
    assert (cells != np.arange(22) * 26 // 22).any()
    cases.expect(resized(cases, x, (1, 22), "asymmetric", **NEAREST), cells.reshape(1, 22, 1))
    cases.check()


def test_flat_images_stay_flat(cases):
    for x in (np.float32([[[0.1, np.inf, 3e38]]]), np.full((2, 3, 3), 100, np.uint8)):
        cases.expect(resized(cases, x, (7, 11)), np.broadcast_to(x[0, 0], (7, 11, 3)), exact=True)
    cases.check()


def test_codes_keep_their_quantization(cases):
    codes, quantization = cases.random((1, 3, 5, 3), "int8"), df.Quantization(0.5, -1)
    result = resized(cases, cases.input(codes, quantization), (4, 8))
    assert result.quantization == quantization
    cases.expect(result, references.resize(codes, (4, 8), "half_pixel"), "int8")
    cases.check()


@pytest.mark.parametrize(
    ("dtype", "attributes", "complaint"),
    [
        ("float32", {"align_corners": True}, "sampling_policy is CENTER; align_corners needs TOP_LEFT"),
        ("float32", {"interpolation_policy": InterpolationPolicy.AREA}, "is AREA; use BILINEAR"),
        ("float32", {"output_width": 0}, "output_width is 0; it must be at least 1"),
        ("float32", {"output_width": 10**15}, "the device allocates at most"),
        ("float32", {"scale_height": np.nan}, "scale_height is nan; it must be positive and finite"),
        ("bool", {}, "src is bool; it must be one of float32"),
    ],
)
def test_refusals(cases, dtype, attributes, complaint):
    attributes = {"output_height": 4, "output_width": 4} | attributes
    assert complaint in cases.refusal(df.GpuResize, cases.info((2, 3, 3), dtype), **attributes)
