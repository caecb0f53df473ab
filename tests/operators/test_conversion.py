import math

import numpy as np
import pytest

import dynamic_fusion as df
from dynamic_fusion import Quantization
from tests.support import references
from tests.support.cases import ALL_TYPES, FLOAT_TYPES, INTEGER_TYPES


def saturated(values, dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    return np.array([0 if math.isnan(v) else int(min(max(v, low), high)) for v in values.tolist()], dtype)


@pytest.mark.filterwarnings("ignore:overflow encountered in cast")
@pytest.mark.parametrize("source", ALL_TYPES)
@pytest.mark.sampled
def test_cast_to_every_type(cases, source):
    if source in FLOAT_TYPES:
        magnitudes = [
            0,
            0.3,
            0.9,
            1.5,
            127.9,
            128,
            256,
            2049,
            65519,
            65520,
            2.0**31,
            2.0**32,
            2.0**63,
            1e30,
            np.inf,
        ]
        x = np.array([np.nan, *magnitudes, *(-m for m in magnitudes)], source)
    else:
        x = np.concatenate(
            [cases.random(20, source), np.array([0, 1, 127, 128, 256, 40000, -1, -129]).astype(source)]
        )
    for target in ALL_TYPES:
        reference = saturated(x, target) if target in INTEGER_TYPES else x.astype(target)
        cases.expect(cases.op(df.GpuCast, x, data_type=target), reference, target, exact=True)
        if target in INTEGER_TYPES:
            wrapping = cases.op(df.GpuCast, x, data_type=target, convert_policy=df.ConvertPolicy.WRAP)
            cases.expect(wrapping, reference if source in FLOAT_TYPES else x.astype(target), target)
    cases.check()


def test_only_an_explicit_cast_rounds_to_float16(cases):
    x = np.float16([2048, 1024, 1])
    fused = cases.op(df.GpuAdd, x, 0.25)
    rounded = cases.op(df.GpuCast, fused, data_type=np.float16)
    cases.expect(cases.op(df.GpuSub, fused, x), [0.25, 0.25, 0.25], exact=True)
    cases.expect(cases.op(df.GpuSub, rounded, x), [0, 0, 0.25], exact=True)
    cases.check()


@pytest.mark.filterwarnings("ignore:.* encountered in")
def test_every_float16_widens_exactly_and_every_tie_rounds_to_even(cases):
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    ties = (halves[:-1].astype(np.float32) + halves[1:]) / 2
    for values, dtype in ((halves, np.float32), (ties, np.float16)):
        for part in (values, *(values[1021 : 1021 + width] for width in (1, 2, 4, 8))):
            cases.expect(cases.op(df.GpuCast, part, data_type=dtype), part.astype(dtype), exact=True)
    cases.check()


def test_quantize_rounds_ties_to_even_and_saturates(cases):
    x = np.float32([0.5, 1.5, 2.5, -0.5, -1.5, 0.9, 300, -300, np.inf, -np.inf])
    plain = cases.op(df.GpuQuantize, x, data_type=np.int8, quantization=Quantization(1))
    cases.expect(plain, [0, 2, 2, 0, -2, 1, 127, -128, 127, -128], "int8")
    shifted = cases.op(df.GpuQuantize, x, data_type=np.uint8, quantization=Quantization(1, 1))
    cases.expect(shifted, [1, 3, 3, 1, 0, 2, 255, 0, 255, 0], "uint8")
    cases.check()


def test_quantize_divides_instead_of_multiplying_by_a_reciprocal(cases):
    scale = np.float32(0.0123)
    x = (np.arange(-128, 127, dtype=np.float32) + 0.5) * scale
    reference = references.quantize(x, "int8", scale)
    assert (reference != np.rint(x * (1 / scale))).any()
    cases.expect(cases.op(df.GpuQuantize, x, data_type="int8", quantization=Quantization(scale)), reference)
    cases.check()


@pytest.mark.parametrize("dtype", INTEGER_TYPES[:6])
@pytest.mark.sampled
def test_quantize_and_dequantize(cases, dtype):
    limit = np.iinfo(dtype).max
    x, codes = cases.random((3, 5, 4)) * 3, cases.random((3, 5, 4), dtype)
    scales, offsets = np.float32([1, 2, 3, 4, 5]) / limit, np.array([0, 1, 7, limit // 3, limit], dtype)
    for scale, offset, axis in [(scales[1], 0, None), (scales[2], offsets[3], None), (scales, offsets, -2)]:
        at_run_time = [cases.input(np.asarray(scale)), cases.input(np.asarray(offset, dtype))]
        for quantization in (Quantization(scale, offset, axis), Quantization(*at_run_time, axis)):
            result = cases.op(df.GpuQuantize, x, data_type=dtype, quantization=quantization)
            assert result.quantization == quantization
            cases.expect(result, references.quantize(x, dtype, scale, offset, axis), dtype)
            tensor, real = cases.input(codes, quantization), references.dequantize(codes, scale, offset, axis)
            cases.expect(cases.op(df.GpuDequantize, tensor), real, "float32")
            cases.expect(cases.op(df.GpuDequantize, tensor, data_type=np.float16), real, "float16")
    cases.check()


def test_reinterpret_changes_what_codes_mean(cases):
    codes = cases.random(33, "uint8")
    tagged = cases.op(df.GpuReinterpret, codes, quantization=Quantization(0.5, 3))
    cases.expect(cases.op(df.GpuCast, tagged, data_type="float32"), references.dequantize(codes, 0.5, 3))
    again = cases.op(df.GpuQuantize, tagged, data_type="int8", quantization=Quantization(2.0))
    plain = cases.op(df.GpuReinterpret, again, quantization=None)
    cases.expect(cases.op(df.GpuAdd, plain, 1), np.rint((codes - 3.0) / 4) + 1, "int8")
    cases.check()


@pytest.mark.parametrize(
    ("operator", "dtype", "attributes", "complaint"),
    [
        (df.GpuCast, "float32", {}, "missing a required argument: 'attributes'"),
        (df.GpuCast, "float32", {"data_type": np.float64}, "data type float64 is not supported; use one of"),
        (df.GpuCast, "float32", {"data_type": None}, "data type None is not supported"),
        (df.GpuCast, "int8", {"data_type": "int8", "convert_policy": "WRAP"}, "it must be ConvertPolicy"),
        (df.GpuQuantize, "int8", {"data_type": "int8", "quantization": Quantization(1)}, "src is int8"),
        (df.GpuQuantize, "float32", {"data_type": "int8", "quantization": None}, "it must be Quantization"),
        (df.GpuQuantize, "float32", {"data_type": "float16", "quantization": Quantization(1)}, "not float16"),
        (
            df.GpuQuantize,
            "float32",
            {"data_type": "int8", "quantization": Quantization(0)},
            "must be a positive",
        ),
        (
            df.GpuQuantize,
            "float32",
            {"data_type": "int8", "quantization": Quantization(1, 200)},
            "value of int8",
        ),
        (
            df.GpuQuantize,
            "float32",
            {"data_type": "int8", "quantization": Quantization([1, 2], 0, 1)},
            "shape (2,)",
        ),
        (df.GpuDequantize, "int8", {}, "has no quantization; give its codes one with GpuReinterpret"),
        (
            df.GpuReinterpret,
            "float32",
            {"quantization": Quantization(1)},
            "codes are integers of 8 to 32 bits",
        ),
    ],
)
def test_refusals(cases, operator, dtype, attributes, complaint):
    assert complaint in cases.refusal(operator, cases.info((2, 3), dtype), **attributes)


def test_dequantize_gives_only_floats(cases):
    codes = cases.info(3, "int8", Quantization(1))
    assert "data_type is int32; it must be float32" in cases.refusal(
        df.GpuDequantize, codes, data_type="int32"
    )
