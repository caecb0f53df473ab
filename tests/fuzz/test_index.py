"""The index algebra against the same arithmetic on every point of a small grid."""

import math
import operator

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from dynamic_fusion.fusion.index import Division, as_index, axes_of, bind, ravel, unravel, within

thorough = settings(max_examples=200, deadline=None, derandomize=True)
shapes = st.tuples(*[st.sampled_from([1, 2, 3, 4, 5, 6, 8, 12])] * 3)
divisors = st.sampled_from([1, 2, 3, 4, 5, 6, 8, 12, 16, 24])
formulas = st.recursive(
    st.sampled_from(["x", "y", "z"]) | st.integers(-9, 30),
    lambda inner: st.one_of(
        st.tuples(st.sampled_from([operator.add, operator.sub]), inner, inner),
        st.tuples(st.just(operator.mul), inner, divisors | st.integers(-8, 8)),
        st.tuples(st.sampled_from([operator.floordiv, operator.mod]), inner, divisors),
        st.tuples(st.just(lambda a, b, c, d: a // c % d * c + b % c), inner, inner, divisors, divisors),
        st.tuples(st.just(lambda a, c, d: a // c % d * c + a % c), inner, divisors, divisors),
    ),
    max_leaves=10,
)


def apply(formula, axes):
    if isinstance(formula, tuple):
        return formula[0](*(apply(part, axes) for part in formula[1:]))
    return axes["xyz".index(formula)] if isinstance(formula, str) else formula


def values_of(index, shape):
    """As a kernel computes it, whose division is right only for numerators that are not negative."""
    total = np.full(shape, index.constant)
    for term, weight in index.terms:
        if isinstance(term, Division):
            numerator = values_of(term.numerator, shape)
            assert numerator.min() >= 0
            values = numerator % term.divisor if term.is_remainder else numerator // term.divisor
        else:
            values = np.indices(shape)[int(term.name.removeprefix("axis"))]
        assert values.max() <= term.high
        total += weight * values
    return total


@thorough
@given(formulas, shapes)
def test_a_simplified_index_has_the_values_bounds_and_strides_of_its_formula(formula, shape):
    index = as_index(apply(formula, axes_of(shape)))
    expected = np.broadcast_to(apply(formula, np.indices(shape)), shape)
    assert np.array_equal(values_of(index, shape), expected)
    assert index.low <= expected.min() <= expected.max() <= index.high
    assert not (expected % index.alignment if index.alignment else expected).any()
    for axis, counter in enumerate(axes_of(shape)):
        assert index.stride(counter) is None or (np.diff(expected, axis=axis) == index.stride(counter)).all()
    inside = np.ones(shape, bool)
    for condition in within(index, 7):
        inside &= values_of(condition, shape) >= 0
    assert np.array_equal(inside, (expected >= 0) & (expected < 7))


@thorough
@given(formulas, shapes, st.tuples(formulas, formulas, formulas), shapes)
def test_substitution_is_composition(outer, outer_shape, inner, shape):
    def position(axes):
        return [apply(formula, axes) % extent for formula, extent in zip(inner, outer_shape, strict=True)]

    bindings = bind(axes_of(outer_shape), position(axes_of(shape)))
    composed = as_index(apply(outer, axes_of(outer_shape))).substitute(bindings)
    assert (values_of(composed, shape) == apply(outer, position(np.indices(shape)))).all()


@thorough
@given(shapes, st.data())
def test_chains_of_reshapes_and_transposes_move_elements_as_numpy_does(shape, data):
    position, extents = axes_of(shape), shape
    array = numbers = np.arange(math.prod(shape)).reshape(shape)
    for _ in range(data.draw(st.integers(1, 4))):
        order = data.draw(st.permutations(range(3)))
        array, target = array.transpose(order), data.draw(st.permutations(extents))
        position = unravel(ravel([position[axis] for axis in order], array.shape), target)
        array, extents = array.reshape(target), target
    assert np.array_equal(array[tuple(values_of(index, shape) for index in position)], numbers)
