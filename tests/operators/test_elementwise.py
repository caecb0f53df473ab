import numpy as np
import pytest

import dynamic_fusion as df
from tests.support import references
from tests.support.cases import ALL_TYPES, FLOAT_TYPES, INTEGER_TYPES
from tests.support.references import wide

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

INF, NAN = np.inf, np.nan
SPECIALS = [NAN, INF, -INF, 0.0, -0.0, 1, -1, 0.5, -0.5, 1.5, 2.5, -2.5, 3, -3, 20, -20, 100, -100]
ACL_SHAPES = [(11, 11), (7, 13, 27), (2, 17, 27, 31), (4, 2, 13, 27), (5, 3, 11, 11)]

EXACT_UNARY = {
    df.GpuAbs: np.abs,
    df.GpuNeg: np.negative,
    df.GpuSign: np.sign,
    df.GpuFloor: np.floor,
    df.GpuCeil: np.ceil,
    df.GpuRound: np.round,
    df.GpuRelu: lambda x: np.maximum(x, 0),
}
FLOAT_UNARY = {
    df.GpuExp: np.exp,
    df.GpuLog: np.log,
    df.GpuSqrt: np.sqrt,
    df.GpuRsqrt: lambda x: 1 / np.sqrt(x),
    df.GpuReciprocal: np.reciprocal,
    df.GpuErf: references.erf,
    df.GpuSin: np.sin,
    df.GpuCos: np.cos,
    df.GpuTanh: np.tanh,
    df.GpuSigmoid: references.sigmoid,
    df.GpuSilu: lambda x: x * references.sigmoid(x),
    df.GpuSoftplus: lambda x: np.logaddexp(0, x),
    df.GpuGelu: references.gelu,
    df.GpuElu: lambda x: np.where(x > 0, x, np.expm1(x)),
    df.GpuLeakyRelu: lambda x: np.where(x > 0, x, 0.01 * x),
    df.GpuHardSigmoid: lambda x: np.clip(x + 3, 0, 6) / 6,
    df.GpuHardSwish: lambda x: x * np.clip(x + 3, 0, 6) / 6,
}
ARITHMETIC = {
    df.GpuAdd: np.add,
    df.GpuSub: np.subtract,
    df.GpuMul: np.multiply,
    df.GpuMinimum: np.minimum,
    df.GpuMaximum: np.maximum,
}
COMPARISONS = {
    df.GpuEqual: np.equal,
    df.GpuNotEqual: np.not_equal,
    df.GpuLess: np.less,
    df.GpuLessEqual: np.less_equal,
    df.GpuGreater: np.greater,
    df.GpuGreaterEqual: np.greater_equal,
}


def telling_values(cases, dtype):
    """The values at which operators change behaviour, and some random ones."""
    dtype = np.dtype(dtype)
    if dtype.kind == "f":
        return np.concatenate([np.array(SPECIALS, dtype), cases.random(19, dtype) * 6])
    if dtype.kind == "b":
        return cases.random(19, dtype)
    limits = np.iinfo(dtype)
    edges = [limits.min, limits.max, *(v for v in range(-3, 4) if v >= limits.min)]
    return np.concatenate([np.array(edges, dtype), cases.random(10, dtype)])


def all_pairs(values):
    return (grid.ravel() for grid in np.meshgrid(values, values))


@pytest.mark.parametrize("dtype", FLOAT_TYPES)
def test_unary_floats(cases, dtype):
    x = telling_values(cases, dtype)
    for operator, reference in EXACT_UNARY.items():
        cases.expect(cases.op(operator, x), reference(x), dtype, exact=True)
    for operator, reference in FLOAT_UNARY.items():
        cases.expect(cases.op(operator, x), reference(wide(x)), dtype)
    cases.expect(cases.op(df.GpuIsNan, x), np.isnan(x), bool)
    cases.check()


@pytest.mark.parametrize("dtype", FLOAT_TYPES)
def test_activation_attributes(cases, dtype):
    x = telling_values(cases, dtype)
    real, slope = wide(x), cases.random(x.shape, dtype)
    cases.expect(cases.op(df.GpuGelu, x, approximate=True), references.gelu(x, approximate=True), dtype)
    cases.expect(cases.op(df.GpuLeakyRelu, x, alpha=2), np.where(x > 0, real, 2 * real), dtype)
    cases.expect(cases.op(df.GpuElu, x, alpha=0.5), np.where(x > 0, real, 0.5 * np.expm1(real)), dtype)
    cases.expect(cases.op(df.GpuHardSigmoid, x, alpha=0.2, beta=0.6), np.clip(0.2 * real + 0.6, 0, 1), dtype)
    cases.expect(cases.op(df.GpuPRelu, x, slope), np.where(x > 0, real, slope * real), dtype)
    cases.check()


@pytest.mark.parametrize("dtype", FLOAT_TYPES)
def test_binary_floats(cases, dtype):
    a, b = all_pairs(telling_values(cases, dtype))
    for operator, reference in (ARITHMETIC | {df.GpuDiv: np.divide, df.GpuPow: np.power}).items():
        cases.expect(cases.op(operator, a, b), reference(wide(a), wide(b)), dtype)
    for operator, reference in COMPARISONS.items():
        cases.expect(cases.op(operator, a, b), reference(a, b), bool)
    cases.check()


def quotient(a, b):
    return 0 if b == 0 else abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def power(a, b):
    return pow(a, b, 2**64) if b >= 0 else a ** (b % 2) if abs(a) == 1 else 0


def wrapped(function, a, b):
    exact = [function(x, y) % 2**64 for x, y in zip(a.tolist(), b.tolist(), strict=True)]
    return np.array(exact, np.uint64).astype(a.dtype)


@pytest.mark.parametrize("dtype", INTEGER_TYPES)
@pytest.mark.sampled
def test_integers(cases, dtype):
    a, b = all_pairs(telling_values(cases, dtype))
    for operator, reference in EXACT_UNARY.items():
        cases.expect(cases.op(operator, a), reference(a), dtype)
    for operator, reference in (ARITHMETIC | COMPARISONS).items():
        cases.expect(cases.op(operator, a, b), reference(a, b), reference(a, b).dtype)
    cases.expect(cases.op(df.GpuDiv, a, b), wrapped(quotient, a, b), dtype)
    cases.expect(cases.op(df.GpuPow, a, b), wrapped(power, a, b), dtype)
    cases.expect(cases.op(df.GpuPow, a, 5), a**5, dtype)
    cases.expect(cases.op(df.GpuPRelu, a, b), np.where(a < 0, a * b, a), dtype)
    cases.expect(cases.op(df.GpuIsNan, a), np.zeros(a.shape), bool)
    cases.check()


def test_bools(cases):
    a, b = all_pairs(telling_values(cases, bool))
    logic = {
        df.GpuLogicalAnd: np.logical_and,
        df.GpuLogicalOr: np.logical_or,
        df.GpuLogicalXor: np.logical_xor,
    }
    for operator, reference in (
        logic | COMPARISONS | {df.GpuMinimum: np.minimum, df.GpuMaximum: np.maximum}
    ).items():
        cases.expect(cases.op(operator, a, b), reference(a, b), bool)
    cases.expect(cases.op(df.GpuLogicalNot, a), ~a, bool)
    cases.expect(cases.op(df.GpuLogicalXor, a, True), ~a, bool)
    cases.check()


def test_constant_exponents_keep_the_special_cases_of_pow(cases):
    x = np.concatenate([telling_values(cases, "float32"), np.float32([1e-20, -1e20, 1e12])])
    for exponent in [0, 1, 2, 3, 4, 5, -1, -2, -3, -4, 0.5, -0.5, 1.5]:
        # An array of exponents, since NumPy takes short cuts for a scalar one.
        reference = np.power(wide(x), np.full(x.shape, float(exponent)))
        result = cases.op(df.GpuPow, x, exponent)
        cases.expect(result, reference, atol=1e-37)
        zeros = cases.op(df.GpuWhere, cases.op(df.GpuEqual, x, 0), result, 1)
        cases.expect(cases.op(df.GpuReciprocal, zeros), 1 / np.where(x == 0, reference, 1))
    cases.expect(cases.op(df.GpuPow, 2, x), 2 ** wide(x))
    cases.check()


def test_where(cases):
    mask = cases.random((5, 19), bool)
    for dtype in ALL_TYPES:
        a, b = cases.random((5, 19), dtype), cases.random(19, dtype)
        cases.expect(cases.op(df.GpuWhere, mask, a, b), np.where(mask, a, b), dtype, exact=True)
        cases.expect(cases.op(df.GpuWhere, mask, 1, a), np.where(mask, a.dtype.type(1), a), dtype, exact=True)
    for lhs, rhs, dtype in [(0, -INF, "float32"), (3, -4, "int64"), (False, True, "bool")]:
        cases.expect(cases.op(df.GpuWhere, mask, lhs, rhs), np.where(mask, lhs, rhs), dtype)
    cases.check()


def test_numbers_as_operands(cases):
    half, codes, large = cases.random(9, "float16"), cases.random(9, "uint8"), cases.random(9, "uint64")
    cases.expect(cases.op(df.GpuSub, 1, half), 1 - wide(half), "float16")
    cases.expect(cases.op(df.GpuMul, half, np.float64(0.1)), wide(half) * 0.1, "float16")
    cases.expect(cases.op(df.GpuMul, cases.op(df.GpuMul, half, 1e6), 1e-6), half, "float16")
    cases.expect(cases.op(df.GpuAdd, half, -(10**400)), np.full(9, -INF), "float16")
    cases.expect(cases.op(df.GpuAdd, codes, 255.0), codes + np.uint8(255), "uint8")
    cases.expect(cases.op(df.GpuSub, 2**64 - 1, large), ~large, "uint64")
    cases.check()


@pytest.mark.parametrize("width", [1, 2, 3, 4, 8, 16, 37])
@pytest.mark.sampled
def test_clamp_by_python_numbers(cases, width):
    for dtype in FLOAT_TYPES + INTEGER_TYPES:
        x = np.resize(telling_values(cases, dtype), width)
        bounds = (0.1, 0.6) if dtype in FLOAT_TYPES else (2, 100)
        result = cases.op(df.GpuClamp, x, min_val=bounds[0], max_val=bounds[1])
        cases.expect(result, np.clip(x, *bounds), dtype, exact=True)
    cases.check()


def test_clamp_bounds_may_be_absent_equal_or_out_of_reach(cases):
    x, codes = np.float32([NAN, -INF, INF, 0.5]), np.uint8([0, 9, 200, 255])
    cases.expect(cases.op(df.GpuClamp, x), x)
    cases.expect(cases.op(df.GpuClamp, x, max_val=0), [NAN, -INF, 0, 0])
    cases.expect(cases.op(df.GpuClamp, x, min_val=2, max_val=2), [NAN, 2, 2, 2])
    cases.expect(cases.op(df.GpuClamp, codes, min_val=10), [10, 10, 200, 255])
    cases.expect(cases.op(df.GpuClamp, codes, min_val=-5, max_val=300), codes)
    cases.check()


@pytest.mark.parametrize("shape", ACL_SHAPES)
@pytest.mark.sampled
def test_acl_shapes(cases, shape):
    for dtype in FLOAT_TYPES:
        a, b = cases.random(shape, dtype), cases.random(shape, dtype)
        for operator in (df.GpuAdd, df.GpuSub, df.GpuMul):
            cases.expect(cases.op(operator, a, b), ARITHMETIC[operator](wide(a), b), dtype)
        for operator in (df.GpuSigmoid, df.GpuTanh):
            twice = FLOAT_UNARY[operator](FLOAT_UNARY[operator](wide(a)))
            cases.expect(cases.op(operator, cases.op(operator, a)), twice, dtype)
        cases.expect(cases.op(df.GpuClamp, a, min_val=0.3, max_val=0.7), np.clip(a, 0.3, 0.7), exact=True)
        cases.expect(cases.op(df.GpuCast, a, data_type="float16"), a, "float16", exact=True)
    cases.check()


@pytest.mark.parametrize(
    "shapes",
    [
        [(5, 9, 9), (5, 9, 9), (5, 9, 9)],
        [(5, 9, 9), (1, 1, 1), (5, 9, 9)],
        [(2, 13, 27), (1, 1, 27), (2, 13, 27)],
        [(2, 13, 27), (2, 13, 27), (1, 1, 27)],
        [(3, 23, 15), (3, 1, 15), (15,)],
        [(4, 1, 1), (3, 1), (2, 1, 1, 5)],
        [(), (), ()],
        [(2, 1) * 4, (1, 2) * 4, ()],
    ],
)
@pytest.mark.sampled
def test_chains_broadcast_as_in_numpy(cases, shapes):
    for dtype in ("float32", "int16"):
        a, b, c = (cases.random(shape, dtype) for shape in shapes)
        reference = (wide(a) + b) * c if dtype == "float32" else (a + b) * c
        cases.expect(cases.op(df.GpuMul, cases.op(df.GpuAdd, a, b), c), reference, dtype)
    cases.check()


def test_float16_tanh_does_not_overflow(cases):
    x = np.arange(4, 13, dtype=np.float16)
    cases.expect(cases.op(df.GpuTanh, x), [0.9995] + [1] * 8, exact=True)
    cases.check()


def test_tanh_gelu_is_finite_alone_and_after_a_product(cases):
    x = np.float32([[-13.24, 10.5, 20, 40]])
    for operand in (x, cases.op(df.GpuMatMul, x, np.eye(4, dtype=np.float32))):
        cases.expect(cases.op(df.GpuGelu, operand, approximate=True), [[0, 10.5, 20, 40]])
    cases.check()


def test_quantized_operands_are_read_as_real_values(cases):
    codes, x = cases.random(9, "uint8"), cases.random(9)
    tensor, real = cases.input(codes, df.Quantization(0.02, 128)), references.dequantize(codes, 0.02, 128)
    for operator, others in [(df.GpuAdd, [x]), (df.GpuSigmoid, []), (df.GpuTanh, [])]:
        reference = (ARITHMETIC | FLOAT_UNARY)[operator](real, *others)
        cases.expect(cases.op(operator, tensor, *others), reference, "float32")
    cases.check()


@pytest.mark.parametrize(
    ("operator", "operands", "attributes", "complaint"),
    [
        (df.GpuAdd, ["float32", "float16"], {}, "lhs is float32, rhs is float16; convert with GpuCast"),
        (df.GpuAdd, ["bool", "bool"], {}, "lhs is bool; it must be one of float32"),
        (df.GpuAdd, [1, 2.0], {}, "lhs or rhs must be a tensor"),
        (df.GpuAdd, ["float32", None], {}, "rhs is None; it must be TensorInfo or float"),
        (df.GpuAdd, ["float32"], {}, "missing a required argument: 'rhs'"),
        (df.GpuMul, ["int32", 0.5], {}, "rhs is 0.5; beside int32 it must be a whole number"),
        (df.GpuSub, [-1, "uint8"], {}, "lhs is -1; beside uint8 it must be a whole number from 0 to 255"),
        (df.GpuLess, ["int8", NAN], {}, "rhs is nan; beside int8"),
        (df.GpuExp, ["int32"], {}, "src is int32; it must be one of float32, float16"),
        (df.GpuRelu, [1.0], {}, "src is 1.0; it must be TensorInfo"),
        (df.GpuLogicalAnd, ["uint8", "uint8"], {}, "lhs is uint8; it must be one of bool"),
        (df.GpuWhere, ["float32", 1, 2], {}, "condition is float32; it must be one of bool"),
        (df.GpuWhere, ["bool", "int8", "int16"], {}, "lhs is int8, rhs is int16"),
        (df.GpuWhere, ["bool", 2**70, 0], {}, "beside int64 it must be a whole number"),
        (df.GpuClamp, ["float32"], {"min_val": 9, "max_val": 1}, "min_val must be at most max_val"),
        (df.GpuClamp, ["float32"], {"min_val": NAN}, "min_val is nan"),
        (df.GpuClamp, ["int8"], {"max_val": 0.5}, "max_val is 0.5; beside int8"),
        (df.GpuClamp, ["uint8"], {"min_val": 300}, "min_val is 300; beside uint8"),
        (df.GpuGelu, ["float32"], {"approximate": "tanh"}, "approximate is 'tanh'; it must be bool"),
    ],
)
def test_refusals(cases, operator, operands, attributes, complaint):
    tensors = [
        cases.info((2, 13, 32), operand) if isinstance(operand, str) else operand for operand in operands
    ]
    assert complaint in cases.refusal(operator, *tensors, **attributes)


def test_shapes_that_do_not_broadcast_or_are_empty_are_refused(cases):
    mismatch = cases.refusal(df.GpuAdd, cases.info((2, 13, 32)), cases.info((2, 11, 48)))
    assert "shapes (2, 13, 32) and (2, 11, 48) do not broadcast" in mismatch
    assert "rhs has the empty shape (0, 3)" in cases.refusal(df.GpuAdd, cases.info(3), cases.info((0, 3)))
