"""Integer index arithmetic that simplifies itself from known bounds.

An `Index` is a constant plus a weighted sum of terms. Vector widths, alignment, guards and the width
of the index type are all read off this one form.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from dynamic_fusion.fusion.interning import Interned, remembered

if TYPE_CHECKING:
    from dynamic_fusion.fusion.expr import Expr


class Term(Interned):
    """A non-negative integer of at most `high`. Terms sort by `order`, loop invariants first."""

    high: int
    order: tuple[int, str]
    variables: frozenset[Variable]
    computed: tuple[Computed, ...] = ()
    nesting = 0


class Variable(Term):
    """A counter in `range(extent)`; `depth` says how deep in a kernel's loops it changes."""

    def __init__(self, name: str, extent: int, depth: int) -> None:
        self.name, self.extent, self.high = name, extent, extent - 1
        self.order, self.variables = (depth, name), frozenset([self])


class Division(Term):
    """The quotient or the remainder of a numerator that is never negative."""

    def __init__(self, numerator: Index, divisor: int, is_remainder: bool) -> None:
        self.numerator, self.divisor, self.is_remainder = numerator, divisor, is_remainder
        self.high = divisor - 1 if is_remainder else numerator.high // divisor
        self.variables, self.computed = numerator.variables, numerator.computed
        self.nesting = numerator.nesting + 1
        depth, name = max(term.order for term, _ in numerator.terms)
        self.order = depth, f"{name[:40]}{'%' if is_remainder else '/'}"


class Computed(Term):
    """An index that comes from data. Whoever makes it keeps `value` inside `range(extent)`."""

    def __init__(self, value: Expr, extent: int) -> None:
        self.value, self.high, self.variables, self.order = value, extent - 1, value.variables, (9, "")
        self.computed = (self,)


class Index(Interned):
    """`constant + sum(weight * term)`, which lies in `[low, high]`. Equal forms are the same object."""

    def __init__(self, terms: tuple[tuple[Term, int], ...], constant: int) -> None:
        self.terms, self.constant = terms, constant
        self.low = constant + sum(weight * term.high for term, weight in terms if weight < 0)
        self.high = constant + sum(weight * term.high for term, weight in terms if weight > 0)
        self.variables: frozenset[Variable] = frozenset().union(*(term.variables for term, _ in terms))
        self.computed = tuple(dict.fromkeys(found for term, _ in terms for found in term.computed))
        self.leaves: tuple[Term, ...] = (*self.variables, *self.computed)
        self.nesting: int = max((term.nesting for term, _ in terms), default=0)

    def __add__(self, other: Index | int) -> Index:
        return weighted_sum([(self, 1), (as_index(other), 1)])

    __radd__ = __add__

    def __sub__(self, other: Index | int) -> Index:
        return weighted_sum([(self, 1), (as_index(other), -1)])

    def __rsub__(self, other: int) -> Index:
        return as_index(other) - self

    def __mul__(self, factor: int) -> Index:
        return weighted_sum([(self, factor)])

    __rmul__ = __mul__

    def __floordiv__(self, divisor: int) -> Index:
        return _divide(self, divisor)[0]

    def __mod__(self, divisor: int) -> Index:
        return _divide(self, divisor)[1]

    @property
    def alignment(self) -> int:
        """The greatest number known to divide this index; 0 if the index is 0."""
        return math.gcd(self.constant, *(weight for _, weight in self.terms))

    def stride(self, counter: Index) -> int | None:
        """The step per unit of the variable `counter`, or None where the step is not constant."""
        step = 0
        for term, weight in self.terms:
            if term in counter.variables:
                step = weight
            elif term.variables & counter.variables:
                return None
        return step

    def substitute(self, bindings: Bindings) -> Index:
        """This index with terms replaced by what `bindings` gives for them."""
        replacements = tuple(map(bindings.get, self.leaves))
        return _substituted(self, replacements) if any(replacements) else self


type Bindings = Mapping[Term, Index]
type Position = tuple[Index, ...]
type Guard = tuple[Index, ...]
"""Holds where every one of its indices is at least 0."""


def as_index(value: Index | Term | int) -> Index:
    if isinstance(value, Index):
        return value
    if isinstance(value, Term):
        return Index(((value, 1),) if value.high else (), 0)
    return Index((), int(value))


def variable(name: str, extent: int, depth: int = 0) -> Index:
    return as_index(Variable(name, extent, depth))


@remembered
def axes_of(shape: tuple[int, ...]) -> Position:
    """The position of an arbitrary element of a tensor of `shape`."""
    return tuple(variable(f"axis{axis}", extent) for axis, extent in enumerate(shape))


def bind(counters: Iterable[Index], values: Iterable[Index | int]) -> dict[Term, Index]:
    """Bindings from variables to values. A variable of extent 1 is the constant 0, and binds nothing."""
    return {c.terms[0][0]: as_index(value) for c, value in zip(counters, values, strict=True) if c.terms}


def substitute_all(indices: Iterable[Index], bindings: Bindings) -> Position:
    return tuple([index.substitute(bindings) for index in indices])


def ravel(position: Sequence[Index], shape: Sequence[int]) -> Index:
    """The row-major offset of `position`."""
    return weighted_sum([(index, math.prod(shape[axis + 1 :])) for axis, index in enumerate(position)])


def unravel(offset: Index, shape: Sequence[int]) -> Position:
    """The position at a row-major `offset` that lies inside `shape`."""
    outermost = next((axis for axis, extent in enumerate(shape) if extent > 1), None)
    quotients = [offset // math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    return tuple(q if axis == outermost else q % shape[axis] for axis, q in enumerate(quotients))


def guard_of(conditions: Iterable[Index]) -> Guard:
    """`conditions` without those that always hold."""
    return tuple(dict.fromkeys(condition for condition in conditions if condition.low < 0))


def within(index: Index, extent: int) -> Guard:
    """The guard for `0 <= index < extent`."""
    return guard_of([index, extent - 1 - index])


def ceil_div(numerator: int, divisor: int) -> int:
    return -(-numerator // divisor)


def round_up(value: int, multiple: int) -> int:
    return ceil_div(value, multiple) * multiple


def weighted_sum(parts: Iterable[tuple[Index, int]], constant: int = 0) -> Index:
    return _sum(tuple(parts), constant)


@remembered
def _sum(parts: tuple[tuple[Index, int], ...], constant: int) -> Index:
    weights: dict[Term, int] = {}
    for index, factor in parts:
        constant += index.constant * factor
        for term, weight in index.terms:
            weights[term] = weights.get(term, 0) + weight * factor
    return _rejoin(_normal_form(weights.items(), constant))


def _normal_form(terms: Iterable[tuple[Term, int]], constant: int) -> Index:
    kept = [(term, weight) for term, weight in terms if weight and term.high]
    return Index(tuple(sorted(kept, key=lambda pair: (pair[0].order, -pair[1]))), constant)


def _rejoin(index: Index) -> Index:
    """Undo a split in digits: `x // c * c + x % c` is `x`, and `x // c % d * c + x % c` is `x % (c * d)`."""
    if len(index.terms) < 2:
        return index
    weights = dict(index.terms)
    for term, weight in index.terms:
        if not (isinstance(term, Division) and term.is_remainder):
            continue
        quotient = term.numerator // term.divisor
        candidates = [(quotient, 0)] + [
            (quotient % other.divisor, other.divisor)
            for other in weights
            if isinstance(other, Division) and other.is_remainder and other.variables <= term.variables
        ]
        for digit, base in candidates:
            if digit.terms and all(weights.get(t) == w * weight * term.divisor for t, w in digit.terms):
                joined = term.numerator % (term.divisor * base) if base else term.numerator
                if len(joined.terms) <= len(digit.terms) or not base:
                    rest = [(as_index(term), -weight), (digit, -weight * term.divisor)]
                    return weighted_sum([(index, 1), (joined, weight), *rest])
    return index


def _split(index: Index, divisor: int) -> tuple[Index, Index]:
    """`(whole, rest)` with `index = whole * divisor + rest` and the least value of `rest` below `divisor`."""
    rest = Index(tuple(pair for pair in index.terms if pair[1] % divisor), index.constant)
    carried = rest.low // divisor
    whole = _normal_form(((t, w // divisor) for t, w in index.terms if w % divisor == 0), carried)
    return whole, Index(rest.terms, rest.constant - carried * divisor)


@remembered
def _divide(index: Index, divisor: int) -> tuple[Index, Index]:
    whole, rest = _split(index, divisor)
    if rest.high < divisor:
        return whole, rest
    # A part below a common factor never carries: (4q + lane) // 8 is q // 2.
    for factor in sorted({math.gcd(weight, divisor) for _, weight in rest.terms} - {1}, reverse=True):
        upper, lower = _split(rest, factor)
        if lower.high < factor:
            quotient, remainder = _divide(upper, divisor // factor)
            return whole + quotient, _normal_form_sum(remainder, factor, lower)
    quotient = as_index(Division(rest, divisor, False))
    remainder = as_index(Division(rest, divisor, True))
    for term, weight in rest.terms:
        if isinstance(term, Division) and weight == 1:
            others = Index(tuple(pair for pair in rest.terms if pair[0] is not term), rest.constant)
            if not term.is_remainder:
                quotient = _normal_form_sum(others, term.divisor, term.numerator) // (term.divisor * divisor)
            elif term.divisor % divisor == 0 and others.low == others.high == 0:
                quotient = term.numerator // divisor % (term.divisor // divisor)
                remainder = term.numerator % divisor
    return whole + quotient, remainder


def _normal_form_sum(scaled: Index, factor: int, other: Index) -> Index:
    """`scaled * factor + other` without rejoining digits, which would ask for the division under way."""
    weights = {term: weight * factor for term, weight in scaled.terms}
    for term, weight in other.terms:
        weights[term] = weights.get(term, 0) + weight
    return _normal_form(weights.items(), scaled.constant * factor + other.constant)


@remembered
def _substituted(index: Index, replacements: tuple[Index | None, ...]) -> Index:
    bindings = {leaf: new for leaf, new in zip(index.leaves, replacements, strict=True) if new}

    def replaced(term: Term) -> Index:
        if isinstance(term, Division):
            return _divide(term.numerator.substitute(bindings), term.divisor)[term.is_remainder]
        return bindings.get(term) or as_index(term)

    return weighted_sum([(replaced(term), weight) for term, weight in index.terms], index.constant)
