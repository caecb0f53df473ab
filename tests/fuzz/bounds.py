"""NumPy references that carry a bound on what rounding may do to each element.

A fixed tolerance cannot serve a random graph: a comparison or a cancellation magnifies any error without
limit. An infinite bound marks an element that the rounding rules leave open. Nothing here uses the library.
"""

import itertools
from typing import NamedTuple

import numpy as np

from tests.support import references

ROUNDING = 2.0**-22
"""Of one float32 operation, with room for a division that is not correctly rounded."""
FUNCTION = 1e-5
"""Of a function relative to its result, and of a sum relative to the magnitudes of its terms."""
TINY = 2.0**-126
"""A device may flush what is smaller to zero."""
LEAST_WEIGHT = np.exp(-86)
"""A softmax may give 0 for what is smaller."""


class Ball(NamedTuple):
    """Floats are held as float64, and other types as themselves."""

    value: np.ndarray
    error: np.ndarray

    @classmethod
    def exact(cls, array):
        array = np.asarray(array)
        return cls(references.wide(array) if array.dtype.kind == "f" else array, np.zeros(array.shape))

    @property
    def is_float(self):
        return self.value.dtype.kind == "f"

    @property
    def magnitude(self):
        return np.nan_to_num(abs(references.wide(self.value)), posinf=0)

    @property
    def is_open(self):
        return np.isinf(self.error)

    def open_where(self, mask):
        return Ball(np.asarray(self.value), np.where(mask | np.isnan(self.error), np.inf, self.error))

    def widened(self, relative, absolute=TINY):
        return Ball(self.value, self.error + relative * self.magnitude + absolute)

    def moved(self, function):
        return Ball(np.asarray(function(self.value)), np.asarray(function(self.error)))

    def held_as(self, dtype):
        """A value between operators may or may not have been rounded to its type."""
        if dtype.kind != "f":
            return Ball(np.asarray(self.value).astype(dtype), self.open_where(self.error > 0).error)
        limits = np.finfo(dtype)
        is_exact = (self.error == 0) & (self.value.astype(dtype) == self.value)
        reach = self.magnitude + self.error
        step = reach * float(limits.eps) / 2 + float(limits.smallest_subnormal)
        rounded = Ball(self.value, np.where(is_exact, 0, self.error + step))
        return rounded.open_where(reach > float(limits.max))

    def misses(self, found):
        """Where `found` is outside the bounds."""
        is_right = (found == self.value) | self.is_open
        if self.is_float:
            is_right |= (abs(found - self.value) <= self.error) | (np.isnan(found) & np.isnan(self.value))
        return ~is_right


def elementwise(function, *operands):
    """For a function that is monotonic over a small ball, or nearly so: its extremes are at the corners."""
    value = np.asarray(function(*(ball.value for ball in operands)))
    ends = [(b.value - b.error, b.value + b.error) if b.is_float else (b.value,) for b in operands]
    error = np.zeros(value.shape)
    for corner in itertools.product(*ends):
        other = function(*corner)
        is_same = (other == value) | ((other != other) & (value != value))
        error = np.maximum(
            error, np.where(is_same, 0, abs(other - value) if value.dtype.kind == "f" else np.inf)
        )
    is_vague = sum(ball.error > 0.05 * (1 + ball.magnitude * ball.is_float) for ball in operands) > 0
    return Ball(value, error).open_where(is_vague)


def linear(function, ball):
    """For sums with weights that are not negative."""
    if not ball.is_float:
        return Ball(np.asarray(function(ball.value)), function(ball.error))
    spread = function(ball.error + FUNCTION * ball.magnitude)
    overflows = function(ball.magnitude) > 1e38
    return Ball(np.asarray(function(ball.value)), spread + TINY).open_where(overflows)


def bilinear(function, first, second):
    """Infinities are left open, since their signs and the zeros of padding decide what they give."""
    value = np.asarray(function(references.wide(first.value), references.wide(second.value)))
    open_first, open_second = (ball.is_open | np.isinf(ball.value) for ball in (first, second))
    plain = function(first.magnitude, second.magnitude)
    widest = function(
        np.where(open_first, 0, first.magnitude + first.error),
        np.where(open_second, 0, second.magnitude + second.error),
    )
    touched = function(1.0 * open_first, np.ones(open_second.shape))
    touched = touched + function(np.ones(open_first.shape), 1.0 * open_second)
    error = abs(widest - plain) + (FUNCTION * widest + TINY) * first.is_float
    return Ball(value, error).open_where((touched > 0) | (widest > 1e38))


def _row_error(ball, axes):
    return (ball.error + ROUNDING * ball.magnitude).max(axes, keepdims=True)


def softmax(ball, axis, beta, log):
    result = Ball.exact(references.softmax(ball.value, axis, beta, log))
    shift = 2 * abs(beta) * _row_error(ball, axis) + FUNCTION
    error = shift + FUNCTION * result.magnitude if log else result.magnitude * np.expm1(shift) + LEAST_WEIGHT
    return Ball(result.value, error).open_where(shift > 1)


def normalized(ball, axis):
    axes = tuple(range(axis, ball.value.ndim))
    result = Ball.exact(references.layer_norm(ball.value, axis=axis))
    shift, deviation = 4 * _row_error(ball, axes), np.sqrt(ball.value.var(axes, keepdims=True) + 1e-5)
    error = (1 + result.magnitude) * (2 * shift / deviation + FUNCTION)
    return Ball(result.value, error).open_where((2 * shift > deviation) | (deviation > 1e15))


def position_of_extreme(ball, axes, largest, last):
    """Row-major over `axes`, which are dropped."""
    kept = [axis for axis in range(ball.value.ndim) if axis not in axes]
    rows = ball.moved(lambda a: a.transpose(*kept, *axes).reshape(*(a.shape[axis] for axis in kept), -1))
    rows = rows.moved(lambda a: a[..., ::-1]) if last else rows
    found = (np.argmax if largest else np.argmin)(rows.value, -1, keepdims=True)
    best = rows.moved(lambda a: np.take_along_axis(a, found, -1))
    reach = rows.error + best.error
    is_close = ~(abs(references.wide(rows.value) - best.value) > reach) & (reach > 0)
    has_rival = (is_close & (np.arange(reach.shape[-1]) != found)).any(-1) | rows.is_open.any(-1)
    return Ball.exact((reach.shape[-1] - 1 - found if last else found)[..., 0]).open_where(has_rival)
