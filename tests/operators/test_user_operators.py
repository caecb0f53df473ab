"""Operators written with the public names alone, and the public names themselves."""

import inspect
import re
from pathlib import Path

import attrs
import numpy as np
import pytest

import dynamic_fusion as df
from dynamic_fusion import expr
from tests.support.cases import FLOAT_TYPES
from tests.support.references import wide

GUIDE = (Path(__file__).parents[2] / "docs" / "operators.md").read_text()


class GpuMish(df.UnaryOperator):
    @staticmethod
    def formula(x):
        return x * expr.function("tanh", expr.function("log1p", expr.function("exp", x)))


class GpuSquaredDifference(df.BinaryOperator):
    accepts = df.NUMBERS

    @staticmethod
    def formula(lhs, rhs):
        return (lhs - rhs) * (lhs - rhs)


class GpuLerp(df.Operator):
    @attrs.frozen
    class Attributes(df.Options):
        weight: float

    @staticmethod
    def define(start: df.TensorInfo, end: df.TensorInfo, attributes: Attributes):
        return df.map_operands(lambda a, b: a + (b - a) * attributes.weight, start=start, end=end)


@pytest.mark.parametrize("dtype", FLOAT_TYPES)
def test_they_fuse_like_the_librarys(cases, dtype):
    cases.sketch = df.GpuWorkloadSketch(cases.context, max_groups=1)
    x, w, b = (cases.random(shape, dtype) for shape in [(9, 7), (7, 5), 5])
    y = cases.op(GpuSquaredDifference, cases.op(GpuMish, cases.op(df.GpuMatMul, x, w)), 0.5)
    product = wide(x) @ w
    squared = (product * np.tanh(np.log1p(np.exp(product))) - 0.5) ** 2
    cases.expect(cases.op(GpuLerp, y, b, weight=0.25), 0.75 * squared + 0.25 * wide(b), dtype)
    cases.check()


def test_they_are_checked_like_the_librarys(cases):
    x = cases.info(3)
    assert "src is int8; it must be one of float32" in cases.refusal(GpuMish, cases.info(3, "int8"))
    assert "start is float32, end is float16" in cases.refusal(GpuLerp, x, cases.info(3, "float16"), weight=1)
    assert "weight is 'half'; it must be float" in cases.refusal(GpuLerp, x, x, weight="half")


type Factor = df.TensorInfo | float


class GpuScale(df.Operator):
    @staticmethod
    def define(src: df.TensorInfo, factor: Factor | None = None):
        return df.map_operands(lambda x, by: x * by, src=src, factor=2 if factor is None else factor)


def test_annotations_may_use_type_statements(cases):
    x = cases.random(5)
    cases.expect(cases.op(GpuScale, x, 3.0), 3 * wide(x))
    assert "it must be TensorInfo or float or None" in cases.refusal(GpuScale, cases.info(5), "twice")
    cases.check()


@pytest.mark.parametrize(
    ("formula", "dtype", "complaint"),
    [
        (lambda x: x if x > 0 else -x, "float32", "no truth value while it is being built; use where()"),
        (lambda x: 1.0, "float32", "the formula returned 1.0; it must return an Expr"),
        (lambda x: expr.function("gamma", x), "float32", "there is no function 'gamma'"),
        (lambda x: x + (x > 0), "float32", "mixes float32 and bool"),
        (lambda x: x * 0.5, "int32", "0.5; beside int32 it must be a whole number"),
        (lambda x: x & x, "float32", "and is not defined for float32"),
        (lambda x: x**2, "int32", "power is not defined for int32"),
        (lambda x: (x > 0) + (x > 1), "int32", "add is not defined for bool"),
    ],
)
def test_mistakes_in_a_formula_are_refusals(cases, formula, dtype, complaint):
    operator = type("GpuMistaken", (df.UnaryOperator,), {"formula": formula, "accepts": df.NUMBERS})
    assert complaint in cases.refusal(operator, cases.info(3, dtype))


def test_the_guides_examples_run(context):
    names = {"context": context}
    for example in re.findall(r"```python\n(.*?)```", GUIDE, re.DOTALL):
        exec(example, names)
    assert names["sketch"].outputs


def test_every_operator_is_public_and_documented():
    def descendants(base):
        return [found for child in base.__subclasses__() for found in (child, *descendants(child))]

    own = [
        o
        for o in descendants(df.Operator)
        if o.__module__.startswith("dynamic_fusion") and "Gpu" in o.__name__
    ]
    assert len(own) > 60
    for operator in own:
        assert f"`{operator.__name__}" in GUIDE
        for public in filter(
            None, [operator, *(getattr(operator, n, None) for n in ("Attributes", "Settings"))]
        ):
            assert public.__name__ in df.__all__
            assert getattr(df, public.__name__) is public
            assert public.__doc__


def test_the_three_methods_have_the_operators_signature():
    assert list(inspect.signature(df.GpuAdd.create_op).parameters) == ["sketch", "lhs", "rhs"]
    assert list(inspect.signature(df.GpuPool2d.is_supported_op).parameters) == [
        "context",
        "src",
        "attributes",
        "settings",
    ]
    assert df.GpuConv2d.Attributes(pad=1).replace(stride=2) == df.Conv2dAttributes(pad=1, stride=2)
