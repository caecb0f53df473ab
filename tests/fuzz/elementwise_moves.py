"""Moves that add an element-wise operator to a `Graph`."""

import functools
import math

import numpy as np

import dynamic_fusion as df
from tests.fuzz.bounds import FUNCTION, ROUNDING, Ball, elementwise
from tests.fuzz.graphs import real_values
from tests.support import references
from tests.support.cases import ALL_TYPES


def _whole(function):
    """In Python's integers, which neither round nor overflow, wrapped to the type of the first operand."""

    def wrapped(*arrays):
        results = np.frompyfunc(lambda *n: function(*map(int, n)) % 2**64, len(arrays), 1)(*arrays)
        return np.asarray(results, np.uint64).astype(arrays[0].dtype)

    return wrapped


def _divide(a, b):
    if a.dtype.kind == "f":
        return a / b
    return _whole(lambda x, y: y and abs(x) // abs(y) * (1 if (x < 0) == (y < 0) else -1))(a, b)


def _near_zero(ball):
    return ball.is_float & (abs(ball.value) <= ball.error)


_EXACT = {
    df.GpuAbs: np.abs,
    df.GpuNeg: np.negative,
    df.GpuSign: np.sign,
    df.GpuRelu: lambda x: np.maximum(x, 0),
    df.GpuFloor: lambda x: np.floor(x) if x.dtype.kind == "f" else x,
    df.GpuCeil: lambda x: np.ceil(x) if x.dtype.kind == "f" else x,
    df.GpuRound: lambda x: np.rint(x) if x.dtype.kind == "f" else x,
    df.GpuIsNan: np.isnan,
    df.GpuLogicalNot: np.logical_not,
}
_FUNCTIONS = {
    df.GpuExp: np.exp,
    df.GpuLog: np.log,
    df.GpuSqrt: np.sqrt,
    df.GpuRsqrt: lambda x: 1 / np.sqrt(x),
    df.GpuReciprocal: lambda x: 1 / x,
    df.GpuErf: references.erf,
    df.GpuSin: np.sin,
    df.GpuCos: np.cos,
    df.GpuTanh: np.tanh,
    df.GpuSigmoid: references.sigmoid,
    df.GpuSilu: lambda x: x * references.sigmoid(x),
    df.GpuSoftplus: lambda x: np.logaddexp(0, x),
    df.GpuGelu: references.gelu,
    df.GpuElu: lambda x: np.where(x > 0, x, np.expm1(x)),
    df.GpuLeakyRelu: lambda x: np.where(x < 0, 0.01 * x, x),
    df.GpuHardSigmoid: lambda x: np.clip(x / 6 + 0.5, 0, 1),
    df.GpuHardSwish: lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
}
_ARITHMETIC = {
    df.GpuAdd: np.add,
    df.GpuSub: np.subtract,
    df.GpuMul: np.multiply,
    df.GpuDiv: _divide,
    df.GpuMinimum: np.minimum,
    df.GpuMaximum: np.maximum,
    df.GpuPRelu: lambda x, slope: np.where(x < 0, slope * x, x),
}
_COMPARISONS = {
    df.GpuEqual: np.equal,
    df.GpuNotEqual: np.not_equal,
    df.GpuLess: np.less,
    df.GpuLessEqual: np.less_equal,
    df.GpuGreater: np.greater,
    df.GpuGreaterEqual: np.greater_equal,
}
_LOGIC = {df.GpuLogicalAnd: np.logical_and, df.GpuLogicalOr: np.logical_or, df.GpuLogicalXor: np.logical_xor}


def _as_ball(operand, dtype):
    return operand if isinstance(operand, Ball) else Ball.exact(np.array(operand, dtype))


def _second(graph, first):
    return graph.pick([2, 3, 1, 0, -1, 0.5]) if graph.one_in(5) else graph.partner(first.shape, first.dtype)


def exact(graph):
    operator = graph.pick(_EXACT)
    source = graph.operand("b" if operator is df.GpuLogicalNot else "fiu")
    return graph.add(operator, [source], functools.partial(elementwise, _EXACT[operator]))


def clamp(graph):
    reference = functools.partial(elementwise, lambda x: np.clip(x, 1, 5))
    return graph.add(df.GpuClamp, [graph.operand("fiu")], reference, min_val=1, max_val=5)


def function(graph):
    operator = graph.pick(_FUNCTIONS)
    attributes = {"approximate": graph.one_in(2)} if operator is df.GpuGelu else {}

    def reference(x):
        result = elementwise(functools.partial(_FUNCTIONS[operator], **attributes), x)
        # Between the corners, a function with a turning point strays by at most the square of the width.
        result = result.widened(FUNCTION, 1e-6 + x.error**2)
        return result.open_where(_near_zero(x) & (operator in (df.GpuReciprocal, df.GpuRsqrt, df.GpuLog)))

    return graph.add(operator, [graph.operand("f")], reference, **attributes)


def arithmetic(graph, operator=None, first=None):
    operator = operator or graph.pick([df.GpuAdd, df.GpuAdd, df.GpuMul, *_ARITHMETIC])
    first = first or graph.operand("fiu")

    def reference(*operands):
        a, b = (_as_ball(operand, first.dtype) for operand in operands)
        result = elementwise(_ARITHMETIC[operator], a, b)
        is_rounded = result.is_float and operator not in (df.GpuMinimum, df.GpuMaximum)
        result = result.widened(ROUNDING) if is_rounded else result
        return result.open_where(_near_zero(b) & (operator is df.GpuDiv))

    return graph.add(operator, graph.shuffled([first, _second(graph, first)]), reference)


def power(graph):
    base = graph.operand("fiu")
    exponent = graph.pick([2, 3, 0, 1, 7, -1, -2, 1.5] if base.dtype.kind == "f" else [2, 3, 0, 1, 7])

    def reference(x, _):
        if not x.is_float:
            return elementwise(_whole(lambda n: n**exponent), x)
        return elementwise(lambda v: v**exponent, x).widened(FUNCTION).open_where(_near_zero(x))

    return graph.add(df.GpuPow, [base, exponent], reference)


def comparison(graph, first=None, table=_COMPARISONS):
    first = first or graph.operand()
    operator = graph.pick(table)

    def reference(*operands):
        a, b = (_as_ball(operand, first.dtype) for operand in operands)
        reach = a.error + b.error
        is_close = (abs(references.wide(a.value) - b.value) <= reach) & (reach > 0)
        return elementwise(table[operator], a, b).open_where(is_close)

    return graph.add(operator, [first, _second(graph, first)], reference)


def logic(graph):
    return comparison(graph, graph.operand("b"), _LOGIC)


def where(graph):
    first = graph.operand()
    condition = comparison(graph, first) if graph.one_in(2) else graph.partner(first.shape, np.dtype(bool))

    def reference(chosen, *operands):
        a, b = (_as_ball(operand, first.dtype) for operand in operands)
        return Ball(*(np.where(chosen.value, *pair) for pair in zip(a, b, strict=True))).open_where(
            chosen.is_open
        )

    return condition and graph.add(df.GpuWhere, [condition, first, _second(graph, first)], reference)


def cast(graph):
    source, wraps = graph.operand(), graph.one_in(3)
    dtype = np.dtype(graph.pick(["float32", "float16"] * 3 + ALL_TYPES))

    def saturated(number):
        return 0 if math.isnan(number) else int(min(max(number, np.iinfo(dtype).min), np.iinfo(dtype).max))

    def convert(x):
        if dtype.kind in "fb" or (wraps and x.dtype.kind != "f"):
            return references.wide(x) if dtype.kind == "f" else x.astype(dtype)
        return np.array([saturated(number) for number in x.ravel().tolist()], dtype).reshape(x.shape)

    def reference(x):
        return elementwise(convert, x).open_where(_near_zero(x) & (x.error > 0) & (dtype.kind == "b"))

    policy = df.ConvertPolicy.WRAP if wraps else df.ConvertPolicy.SATURATE
    return graph.add(df.GpuCast, [source], reference, data_type=dtype, convert_policy=policy)


def quantize(graph, source=None):
    source, dtype = source or graph.operand("f"), graph.pick(["int8", "uint8"])
    how = graph.quantization(source.shape, dtype)

    def rounded(x):
        return real_values(np.asarray(references.quantize(x, dtype, how.scale, how.offset, how.axis)), how)

    def reference(x):
        return elementwise(rounded, x.widened(ROUNDING)).widened(ROUNDING).open_where(np.isnan(x.value))

    return graph.add(df.GpuQuantize, [source], reference, data_type=dtype, quantization=how)


def dequantize(graph):
    if graph.one_in(2):
        codes = quantize(graph)
    else:
        plain = graph.operand("iu")
        codes = graph.add(
            df.GpuReinterpret,
            [plain],
            lambda x: x.moved(lambda array: references.wide(array) / 64).widened(ROUNDING),
            quantization=df.Quantization(1 / 64),
        )
    dtype = graph.pick(["float32", "float16"])
    return codes and graph.add(df.GpuDequantize, [codes], lambda x: x, data_type=dtype)
