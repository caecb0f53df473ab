import numpy as np
import pytest

import dynamic_fusion as df
from dynamic_fusion import Quantization
from tests.support import references
from tests.support.cases import FLOAT_TYPES
from tests.support.geometry import window_attributes

REFERENCES = {
    df.GpuConv2d: references.conv2d,
    df.GpuDepthwiseConv2d: references.depthwise_conv2d,
    df.GpuTransposeConv2d: references.transpose_conv2d,
}


def convolved(cases, operator, src, wei, bia, geometry):
    attributes = window_attributes(geometry)
    if operator is df.GpuDepthwiseConv2d:
        attributes["depth_multiplier"] = wei.shape[2] // src.shape[3]
    return cases.op(operator, src, wei, bia, **attributes)


def check_floats(cases, operator, src, wei, dtype, geometry):
    """Weights are constants in float32 and inputs in float16, which are planned differently."""
    x, w = cases.random(src, dtype), cases.random(wei, dtype)
    bias = cases.random(wei[2 if operator is df.GpuDepthwiseConv2d else 0], dtype)
    weights = cases.context.create_constant(w) if dtype == "float32" else w
    reference = REFERENCES[operator](x, w, bias, **geometry)
    result = convolved(cases, operator, x, weights, bias, geometry)
    cases.expect(result, reference, dtype, atol=2e-6 * np.abs(reference).max())
    cases.check()
    return result


@pytest.mark.parametrize(
    ("src", "wei", "dtype", "geometry"),
    [
        ((1, 13, 27, 23), (17, 3, 3, 23), "float32", {"pad": (1,) * 4}),
        ((4, 5, 19, 16), (19, 8, 8, 16), "float16", {"stride": (3, 3), "pad": (3,) * 4}),
        ((2, 5, 13, 17), (1, 1, 1, 17), "float32", {"stride": (2, 1)}),
        ((1, 37, 32, 13), (3, 9, 9, 13), "float16", {"pad": (4,) * 4}),
        ((1, 800, 800, 3), (3, 9, 9, 3), "float32", {"pad": (1,) * 4}),
        (
            (2, 11, 12, 4),
            (5, 3, 2, 4),
            "float32",
            {"dilation": (2, 3), "pad": (2, 0, 1, 3), "stride": (1, 2)},
        ),
        ((2, 9, 8, 12), (6, 3, 3, 4), "float32", {"groups": 3, "pad": (1,) * 4}),
        ((1, 9, 8, 16), (16, 1, 1, 8), "float16", {"groups": 2}),
        ((2, 9, 8, 6), (12, 3, 3, 1), "float32", {"groups": 6, "pad": (1,) * 4, "stride": (2, 2)}),
    ],
)
@pytest.mark.sampled
def test_conv2d(cases, src, wei, dtype, geometry):
    check_floats(cases, df.GpuConv2d, src, wei, dtype, geometry)


@pytest.mark.parametrize(
    ("src", "wei", "geometry", "dst"),
    [
        ((1, 27, 23, 5), (21, 3, 3, 5), {"stride": (1, 2)}, (1, 25, 11, 21)),
        ((1, 31, 17, 2), (19, 5, 5, 2), {"stride": (2, 1), "pad": (1,) * 4}, (1, 15, 15, 19)),
        ((5, 27, 33, 7), (16, 7, 5, 7), {"stride": (2, 3), "pad": (2, 0, 1, 1)}, (5, 12, 11, 16)),
        ((1, 5, 1, 2), (3, 3, 1, 2), {"pad": (2, 2, 0, 0)}, (1, 7, 1, 3)),
        ((1, 1, 1, 1024), (1001, 1, 1, 1024), {}, (1, 1, 1, 1001)),
    ],
)
@pytest.mark.sampled
def test_conv2d_gives_acl_shapes(cases, src, wei, geometry, dst):
    assert check_floats(cases, df.GpuConv2d, src, wei, "float32", geometry).shape == dst


def test_more_products_than_32_bits_count(cases):
    x, w = cases.random((64, 224, 224, 3)), cases.random((24, 7, 7, 3))
    y = cases.op(df.GpuConv2d, x, cases.context.create_constant(w), stride=2, pad=3)
    reference = references.conv2d(x[-1:], w, stride=(2, 2), pad=(3,) * 4)
    cases.expect(cases.op(df.GpuSlice, y, starts=[-1], ends=[None]), reference, atol=2e-5)
    cases.check()


def test_even_kernel(cases):
    image = np.arange(16, dtype=np.float32).reshape(4, 4, 1)
    result = cases.op(df.GpuConv2d, image, np.ones((1, 2, 2, 1), np.float32))
    cases.expect(result, np.reshape([[10, 14, 18], [26, 30, 34], [42, 46, 50]], (3, 3, 1)), exact=True)
    cases.check()


def test_borders_are_written(cases):
    result = cases.op(
        df.GpuConv2d, np.ones((40, 40, 3), np.float16), np.ones((24, 3, 3, 3), np.float16), pad=1
    )
    taps = np.array([2] + [3] * 38 + [2])
    cases.expect(result, np.outer(taps, taps)[..., None] * np.full(24, 3), "float16", exact=True)
    cases.check()


def test_padding_is_zero_after_the_work_that_feeds_it(cases):
    x, w, taps = cases.random((1, 6, 6, 4)), cases.random((4, 3, 3, 4)), cases.random((3, 3, 4))
    shifted, real = cases.op(df.GpuAdd, x, 5), references.wide(x) + 5
    cases.expect(
        cases.op(df.GpuConv2d, shifted, w, pad=1), references.conv2d(real, w, pad=(1,) * 4), atol=2e-5
    )
    depthwise = references.depthwise_conv2d(real, taps, pad=(1,) * 4)
    cases.expect(cases.op(df.GpuDepthwiseConv2d, shifted, taps, pad=1), depthwise, atol=2e-5)
    cases.check()


@pytest.mark.parametrize(
    ("src", "wei", "dtype", "geometry"),
    [
        ((1, 7, 7, 1), (3, 3, 1), "float32", {}),
        ((1, 7, 7, 1), (3, 3, 4), "float16", {}),
        ((1, 27, 23, 5), (5, 3, 20), "float32", {"stride": (1, 2)}),
        ((1, 27, 33, 7), (3, 7, 14), "float32", {"stride": (2, 3), "pad": (0, 0, 1, 1)}),
        ((1, 27, 33, 7), (7, 5, 35), "float32", {"stride": (2, 3), "pad": (2, 0, 1, 1)}),
        ((1, 27, 33, 7), (7, 5, 56), "float16", {"stride": (2, 3), "pad": (0, 2, 1, 1)}),
        ((4, 13, 32, 8), (3, 4, 24), "float32", {"stride": (3, 2), "pad": (2, 1, 2, 1), "dilation": (3, 2)}),
        ((2, 8, 10, 16), (3, 3, 16), "float32", {"stride": (2, 2), "ceil": True}),
        ((2, 4, 4, 3), (1, 1, 6), "float16", {}),
    ],
)
@pytest.mark.sampled
def test_depthwise(cases, src, wei, dtype, geometry):
    check_floats(cases, df.GpuDepthwiseConv2d, src, wei, dtype, geometry)


@pytest.mark.parametrize(
    ("wei", "dtype", "geometry"),
    [
        ((5, 3, 3, 4), "float32", {}),
        ((8, 2, 2, 4), "float16", {"stride": (2, 2)}),
        ((5, 3, 3, 4), "float32", {"stride": (2, 2), "pad": (1,) * 4, "output_padding": (1, 1)}),
        ((3, 4, 5, 4), "float32", {"stride": (2, 3), "pad": (1, 0, 2, 3)}),
        ((3, 1, 2, 4), "float32", {"stride": (2, 3), "output_padding": (0, 4)}),
        ((3, 3, 4, 4), "float32", {"stride": (3, 5), "dilation": (2, 3), "pad": (2, 1, 0, 1)}),
        ((3, 3, 3, 4), "float16", {"stride": (2, 6), "dilation": (2, 4), "pad": (1, 0, 3, 0)}),
        ((6, 3, 3, 2), "float32", {"stride": (2, 2), "groups": 2}),
        ((4, 4, 4, 1), "float32", {"stride": (2, 2), "groups": 4, "pad": (1,) * 4}),
    ],
)
@pytest.mark.sampled
def test_transposed(cases, wei, dtype, geometry):
    check_floats(cases, df.GpuTransposeConv2d, (2, 5, 6, 4), wei, dtype, geometry)


def test_transposed_spreads_infinity_only_where_its_weights_reach(cases):
    x, w = cases.random((1, 4, 4, 1)), cases.random((2, 3, 3, 1))
    x[0, 1, 2] = np.inf
    reference = references.transpose_conv2d(x, w, stride=(2, 2))
    cases.expect(cases.op(df.GpuTransposeConv2d, x, w, stride=2), reference)
    cases.check()


BYTE_CONVOLUTIONS = [
    (df.GpuConv2d, (6, 3, 3, 4), {"pad": (1, 2, 0, 1)}),
    (df.GpuConv2d, (6, 3, 2, 2), {"pad": (1,) * 4, "groups": 2}),
    (df.GpuConv2d, (8, 3, 3, 1), {"pad": (1,) * 4, "groups": 4}),
    (df.GpuDepthwiseConv2d, (3, 3, 4), {"pad": (1,) * 4, "stride": (2, 1)}),
    (df.GpuTransposeConv2d, (6, 3, 3, 2), {"stride": (2, 2), "groups": 2}),
]


@pytest.mark.parametrize(("operator", "wei", "geometry"), BYTE_CONVOLUTIONS)
def test_plain_bytes_give_exact_int32(cases, operator, wei, geometry):
    x, w = cases.random((2, 6, 5, 4), "uint8"), cases.random(wei, "int8")
    bias = cases.random(wei[2 if operator is df.GpuDepthwiseConv2d else 0], "int32") // 4
    result = convolved(cases, operator, x, w, bias, geometry)
    cases.expect(result, REFERENCES[operator](x, w, bias, **geometry), "int32")
    cases.check()


@pytest.mark.parametrize("is_dynamic", [False, True], ids=["constant", "dynamic"])
@pytest.mark.parametrize(("operator", "wei", "geometry"), BYTE_CONVOLUTIONS)
@pytest.mark.sampled
def test_quantized_with_per_channel_weights(cases, operator, wei, geometry, is_dynamic):
    axis = 2 if operator is df.GpuDepthwiseConv2d else 0
    x, w, bias = (
        cases.random((2, 6, 5, 4), "uint8"),
        cases.random(wei, "int8"),
        cases.random(wei[axis], "int16"),
    )
    scales = np.linspace(0.01, 0.02, wei[axis], dtype=np.float32)
    offsets = cases.random(wei[axis], "int8") * is_dynamic
    if is_dynamic:
        src = cases.input(
            x, Quantization(cases.input(np.array(0.5, "float32")), cases.input(np.array(77, "uint8")))
        )
        weights = cases.input(w, Quantization(cases.input(scales), cases.input(offsets), axis))
    else:
        src = cases.input(x, Quantization(0.5, 77))
        weights = cases.context.create_constant(w, quantization=Quantization(scales, offsets, axis))
    bia = cases.input(bias.astype(np.int32), Quantization(scales * 0.5, axis=0))
    reals = references.dequantize(x, 0.5, 77), references.dequantize(w, scales, offsets, axis)
    reference = REFERENCES[operator](*reals, references.dequantize(bias, scales * 0.5, axis=0), **geometry)
    # One unit of the sum is at least 0.005, so this tolerance shows that it is exact.
    cases.expect(convolved(cases, operator, src, weights, bia, geometry), reference, "float32", atol=1e-4)
    cases.check()


def test_quantized_convolution_with_activation_and_requantization(cases):
    x, w = cases.random((1, 7, 7, 8), "int8"), cases.random((5, 3, 3, 8), "uint8")
    weights = cases.context.create_constant(w, quantization=Quantization(2**-7, 120))
    y = cases.op(df.GpuRelu, cases.op(df.GpuConv2d, cases.input(x, Quantization(2**-4, -3)), weights, pad=1))
    real = references.conv2d(
        references.dequantize(x, 2**-4, -3), references.dequantize(w, 2**-7, 120), pad=(1,) * 4
    )
    codes = cases.op(df.GpuQuantize, y, data_type="int8", quantization=Quantization(0.25, -100))
    cases.expect(codes, references.quantize(np.maximum(real, 0), "int8", 0.25, -100), "int8")
    cases.check()


def test_scales_that_vary_within_a_sum_are_applied_first(cases):
    x, codes, w = (
        cases.random((1, 5, 5, 2)),
        cases.random((1, 5, 5, 2), "int8"),
        cases.random((3, 2, 2, 2), "int8"),
    )
    weights, real = cases.input(w, Quantization(0.01)), references.dequantize(w, 0.01)
    cases.expect(cases.op(df.GpuConv2d, x, weights), references.conv2d(x, real), "float32")
    per_input_channel = cases.input(codes, Quantization([0.01, 0.002], [1, -1], axis=-1))
    reference = references.conv2d(
        references.dequantize(codes, [0.01, 0.002], [1, -1], -1), real, pad=(1,) * 4
    )
    cases.expect(cases.op(df.GpuConv2d, per_input_channel, weights, pad=1), reference, "float32")
    cases.check()


@pytest.mark.parametrize("dtype", FLOAT_TYPES)
def test_acl_accepts(cases, dtype):
    src = cases.info((13, 27, 2), dtype)
    for wei, stride, dst in [
        ((4, 13, 13, 2), 1, (1, 15, 4)),
        ((4, 3, 5, 2), 1, (11, 23, 4)),
        ((4, 3, 3, 2), 3, (4, 9, 4)),
    ]:
        assert cases.op(df.GpuConv2d, src, cases.info(wei, dtype), stride=stride).shape == dst
    operands = cases.info((13, 27, 8), dtype), cases.info((3, 3, 16), dtype), cases.info(16, dtype)
    assert cases.op(df.GpuDepthwiseConv2d, *operands, depth_multiplier=2).shape == (11, 25, 16)


IMAGE, FILTERS = (13, 27, 2), (4, 3, 3, 2)


@pytest.mark.parametrize(
    ("operator", "shapes", "attributes", "complaint"),
    [
        (df.GpuConv2d, [IMAGE, (4, 3, 3, 3)], {}, "src (13, 27, 2) has 2 channels, but wei (4, 3, 3, 3)"),
        (df.GpuConv2d, [(1, 2, 13, 27), FILTERS], {}, "images are NHWC"),
        (df.GpuConv2d, [IMAGE, (1, *FILTERS)], {}, "wei has shape (1, 4, 3, 3, 2); it must be (Co, kh, kw"),
        (df.GpuConv2d, [(27, 2), FILTERS], {}, "src has shape (27, 2); it must be (B, H, W, C)"),
        (df.GpuConv2d, [IMAGE, FILTERS, 3], {}, "bia has shape (3,); it must be (4,)"),
        (df.GpuConv2d, [IMAGE, FILTERS, (2, 4)], {}, "bia has shape (2, 4)"),
        (
            df.GpuConv2d,
            [IMAGE, FILTERS],
            {"groups": 3},
            "groups is 3; it must be a positive divisor of the 4",
        ),
        (df.GpuConv2d, [IMAGE, FILTERS], {"groups": 0}, "groups is 0"),
        (df.GpuConv2d, [IMAGE, FILTERS], {"stride": (1, 2)}, "stride is (1, 2); it must be int or Size2D"),
        (df.GpuConv2d, [IMAGE, FILTERS], {"pad": (1, 1, 1, 1)}, "it must be int or Padding2D"),
        (df.GpuConv2d, [IMAGE, FILTERS], {"stride": 0}, "stride is 0; it must be from 1"),
        (df.GpuConv2d, [IMAGE, FILTERS], {"pad": df.Padding2D(left=-1)}, "left=-1"),
        (df.GpuConv2d, [IMAGE, FILTERS], {"pad": df.Padding2D(left=0.5)}, "left is 0.5; it must be int"),
        (df.GpuConv2d, [IMAGE, FILTERS], {"dilation": 7}, "spans 15 cells, but the height of src is 13"),
        (df.GpuDepthwiseConv2d, [IMAGE, (3, 3, 4)], {}, "times depth_multiplier, which is 1"),
        (df.GpuDepthwiseConv2d, [IMAGE, (3, 3, 2, 1)], {}, "it must be (kh, kw, C * depth_multiplier)"),
        (df.GpuDepthwiseConv2d, [IMAGE, (3, 3, 2), 4], {}, "bia has shape (4,); it must be (2,)"),
        (df.GpuDepthwiseConv2d, [IMAGE, (3, 3, 2)], {"dilation": df.Size2D(height=1, width=0)}, "width=0"),
        (df.GpuTransposeConv2d, [IMAGE, FILTERS], {"pad": 8}, "pad removes all of the result's height of 15"),
        (df.GpuTransposeConv2d, [IMAGE, FILTERS], {"output_padding": -1}, "output_padding is -1"),
    ],
)
def test_refused_shapes(cases, operator, shapes, attributes, complaint):
    assert complaint in cases.refusal(operator, *map(cases.info, shapes), **attributes)


@pytest.mark.parametrize("operator", [df.GpuConv2d, df.GpuDepthwiseConv2d])
def test_refused_types(cases, operator):
    def refusal(*dtypes, quantization=None, taps=3):
        shapes = (taps, taps, 2), (2, taps, taps, 2) if operator is df.GpuConv2d else (taps, taps, 2), 2
        parts = zip(shapes, dtypes, [quantization, quantization, None], strict=False)
        return cases.refusal(operator, *(cases.info(*part) for part in parts))

    assert "src is float32, wei is float16" in refusal("float32", "float16")
    assert "src is int32; it must be one of float32, float16, int8, uint8" in refusal("int32", "int32")
    assert "bia is float32; it must be float16" in refusal("float16", "float16", "float32")
    assert "or int32 with Quantization(" in refusal("int8", "int8", "int32", quantization=Quantization(1))
    assert "could overflow int32" in refusal("uint8", "uint8", taps=200)


def test_attributes_in_the_place_of_the_bias_get_a_hint(cases):
    image, filters = cases.info((1, 4, 4, 2)), cases.info((3, 1, 1, 2))
    assert "pass that as attributes=" in cases.refusal(df.GpuConv2d, image, filters, df.Conv2dAttributes())
