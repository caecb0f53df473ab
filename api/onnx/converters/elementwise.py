"""Arithmetic, logic, activations and casts."""

import functools
import math
from typing import Literal

import numpy as np
import onnx

import dynamic_fusion as df
from dynamic_fusion.fusion.dtypes import BOOL, FLOAT32, INT64
from dynamic_fusion.fusion.errors import require
from dynamic_fusion.onnx.builder import Builder
from dynamic_fusion.onnx.registry import converts
from dynamic_fusion.onnx.values import Array, Constant, Value


class Log1p(df.UnaryOperator):
    """`log(1 + src)`, accurate near 0."""

    formula = staticmethod(functools.partial(df.expr.function, "log1p"))


class Expm1(df.UnaryOperator):
    """`exp(src) - 1`, accurate near 0."""

    formula = staticmethod(functools.partial(df.expr.function, "expm1"))


_PLAIN: dict[str, type[df.Operator]] = {
    "Abs": df.GpuAbs,
    "Add": df.GpuAdd,
    "And": df.GpuLogicalAnd,
    "Ceil": df.GpuCeil,
    "Cos": df.GpuCos,
    "Equal": df.GpuEqual,
    "Erf": df.GpuErf,
    "Floor": df.GpuFloor,
    "Greater": df.GpuGreater,
    "GreaterOrEqual": df.GpuGreaterEqual,
    "HardSwish": df.GpuHardSwish,
    "IsNaN": df.GpuIsNan,
    "Less": df.GpuLess,
    "LessOrEqual": df.GpuLessEqual,
    "Log": df.GpuLog,
    "Log1p": Log1p,
    "Neg": df.GpuNeg,
    "Not": df.GpuLogicalNot,
    "Or": df.GpuLogicalOr,
    "PRelu": df.GpuPRelu,
    "Relu": df.GpuRelu,
    "Round": df.GpuRound,
    "Sigmoid": df.GpuSigmoid,
    "Sign": df.GpuSign,
    "Sin": df.GpuSin,
    "Softplus": df.GpuSoftplus,
    "Sqrt": df.GpuSqrt,
    "Sub": df.GpuSub,
    "Tanh": df.GpuTanh,
    "Where": df.GpuWhere,
    "Xor": df.GpuLogicalXor,
}
_GROWING: dict[str, type[df.Operator]] = {"Exp": df.GpuExp, "Expm1": Expm1, "Reciprocal": df.GpuReciprocal}
_VARIADIC: dict[str, type[df.Operator]] = {"Max": df.GpuMaximum, "Min": df.GpuMinimum, "Sum": df.GpuAdd}


def _plain(operator: type[df.Operator], b: Builder, *inputs: Value) -> Value:
    return b.map(operator, *inputs)


def _growing(operator: type[df.Operator], b: Builder, x: Value) -> Value:
    return b.map(operator, b.widened(x))


def _variadic(operator: type[df.Operator], b: Builder, *inputs: Value) -> Value:
    return functools.reduce(functools.partial(b.map, operator), inputs)


for _table, _convert in ((_PLAIN, _plain), (_GROWING, _growing), (_VARIADIC, _variadic)):
    for _op_type, _operator in _table.items():
        converts(_op_type)(functools.partial(_convert, _operator))


@converts("Identity")
def identity(_: Builder, x: Value) -> Value:
    return x


@converts("Mul")
def mul(b: Builder, lhs: Value, rhs: Value) -> Value:
    if lhs is rhs:
        lhs = rhs = b.widened(lhs)
    return b.map(df.GpuMul, lhs, rhs)


@converts("Div")
def div(b: Builder, lhs: Value, rhs: Value) -> Value:
    quotient = b.map(df.GpuDiv, lhs, rhs)
    # Dividing by wide statistics is how a spelled-out normalization ends.
    return b.narrowed(quotient) if b.is_narrow(lhs) and not b.is_narrow(rhs) else quotient


@converts("Mean")
def mean(b: Builder, *inputs: Value) -> Value:
    return b.map(df.GpuDiv, _variadic(df.GpuAdd, b, *inputs), len(inputs))


@converts("Pow")
def power(b: Builder, base: Value, exponent: Value) -> Value:
    if base.dtype == exponent.dtype:
        return b.map(df.GpuPow, b.widened(base), exponent)
    is_whole = isinstance(exponent, Constant) and bool(np.all(exponent.compact % 1 == 0))
    if base.dtype.kind != "f" and (exponent.dtype.kind != "f" or is_whole):
        return b.cast(b.map(df.GpuPow, b.cast(base, INT64), b.cast(exponent, INT64)), base.dtype)
    result = b.map(df.GpuPow, b.widened(b.cast(base, FLOAT32)), b.cast(exponent, FLOAT32))
    if base.dtype.kind != "f":
        # A device's pow may fall just short of a whole result, which the cast would then cut down by one.
        nearest = b.map(df.GpuRound, result)
        miss = b.map(df.GpuAbs, b.map(df.GpuSub, b.map(df.GpuDiv, result, nearest), 1))
        result = b.map(df.GpuWhere, b.map(df.GpuLess, miss, 2**-20), nearest, result)
    return b.cast(result, base.dtype)


@converts("Mod", note="integers only")
def mod(b: Builder, lhs: Value, rhs: Value, *, fmod: Literal[0, 1] = 0) -> Value:
    require(lhs.dtype.kind != "f", f"its inputs are {lhs.dtype}; only integers are supported")
    rest = b.map(df.GpuSub, lhs, b.map(df.GpuMul, b.map(df.GpuDiv, lhs, rhs), rhs))
    if fmod or lhs.dtype.kind == "u":
        return rest
    signs = b.map(df.GpuMul, b.map(df.GpuSign, rest), b.map(df.GpuSign, rhs))
    return b.map(df.GpuWhere, b.map(df.GpuLess, signs, 0), b.map(df.GpuAdd, rest, rhs), rest)


@converts("IsInf")
def is_inf(b: Builder, x: Value, *, detect_negative: int = 1, detect_positive: int = 1) -> Value:
    sought = [-math.inf] * bool(detect_negative) + [math.inf] * bool(detect_positive)
    return _variadic(
        df.GpuLogicalOr, b, b.full(x.shape, False, BOOL), *(b.map(df.GpuEqual, x, s) for s in sought)
    )


@converts("Clip")
def clip(b: Builder, x: Value, min: Value | float | None = None, max: Value | float | None = None) -> Value:  # noqa: A002
    x = x if min is None else b.map(df.GpuMaximum, x, min)
    return x if max is None else b.map(df.GpuMinimum, x, max)


@converts("Elu")
def elu(b: Builder, x: Value, *, alpha: float = 1.0) -> Value:
    return b.map(df.GpuElu, x, alpha=alpha)


@converts("LeakyRelu")
def leaky_relu(b: Builder, x: Value, *, alpha: float = 0.01) -> Value:
    return b.map(df.GpuLeakyRelu, x, alpha=alpha)


@converts("Selu")
def selu(b: Builder, x: Value, *, alpha: float = 1.6732632, gamma: float = 1.0507010) -> Value:
    return b.map(df.GpuMul, elu(b, x, alpha=alpha), gamma)


@converts("ThresholdedRelu")
def thresholded_relu(b: Builder, x: Value, *, alpha: float = 1.0) -> Value:
    return b.map(df.GpuWhere, b.map(df.GpuGreater, x, alpha), x, 0)


@converts("Shrink")
def shrink(b: Builder, x: Value, *, bias: float = 0.0, lambd: float = 0.5) -> Value:
    shrunk = b.map(df.GpuSub, x, b.map(df.GpuMul, b.map(df.GpuSign, x), bias))
    return b.map(df.GpuWhere, b.map(df.GpuGreater, b.map(df.GpuAbs, x), lambd), shrunk, 0)


@converts("Softsign")
def softsign(b: Builder, x: Value) -> Value:
    return b.map(df.GpuDiv, x, b.map(df.GpuAdd, b.map(df.GpuAbs, x), 1))


@converts("HardSigmoid")
def hard_sigmoid(b: Builder, x: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return b.map(df.GpuHardSigmoid, x, alpha=alpha, beta=beta)


@converts("Gelu")
def gelu(b: Builder, x: Value, *, approximate: Literal["none", "tanh"] = "none") -> Value:
    return b.map(df.GpuGelu, x, approximate=approximate == "tanh")


@converts("Dropout", max_outputs=2, note="not in training mode, unless the ratio is 0")
def dropout(
    b: Builder, x: Value, ratio: Array | None = None, training_mode: Array | None = None, *, seed: int = 0
) -> list[Value]:
    del seed  # nothing is drawn
    require(not training_mode or ratio == 0, "training mode is not supported")
    return [x, b.full(x.shape, True, BOOL)]


@converts("Cast")
def cast(b: Builder, x: Value, *, to: int, saturate: int = 1, round_mode: str = "up") -> Value:
    del saturate, round_mode  # they concern only 8-bit floats
    dtype = onnx.helper.tensor_dtype_to_np_dtype(to)
    require(dtype in (*df.NUMBERS, BOOL, np.float64), f"the type {dtype} is not supported")
    return b.cast(x, dtype)


@converts("CastLike")
def cast_like(b: Builder, x: Value, target: Value, *, saturate: int = 1, round_mode: str = "up") -> Value:
    to = onnx.helper.np_dtype_to_tensor_dtype(target.dtype)
    return cast(b, x, to=to, saturate=saturate, round_mode=round_mode)
