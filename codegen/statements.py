"""Generated statements: scopes, loops, counters, and one named constant for each text, never two."""

from __future__ import annotations

import abc
import contextlib
import functools
import math
from collections.abc import Iterator, Sequence

import attrs

from dynamic_fusion.codegen.access import lanes_in
from dynamic_fusion.codegen.point import Point
from dynamic_fusion.codegen.source import SourceWriter
from dynamic_fusion.codegen.syntax import Value, type_name
from dynamic_fusion.fusion.dtypes import DType
from dynamic_fusion.fusion.expr import Expr
from dynamic_fusion.fusion.index import (
    Computed,
    Division,
    Guard,
    Index,
    Position,
    Term,
    as_index,
    bind,
    ceil_div,
    guard_of,
    substitute_all,
    unravel,
    variable,
)

_NO_LANE = as_index(0)


class Statements(abc.ABC):
    def __init__(self, writer: SourceWriter) -> None:
        self.writer = writer
        self._lines: list[str] = []
        self._names: dict[tuple[str, str], str] = {}
        self._values: dict[Expr, Value] = {}
        self.swept: tuple[Index, int] = _NO_LANE, 0
        """The counter of the sweep under way, and its present value."""

    def __str__(self) -> str:
        return "\n".join(self._lines)

    def write(self, line: str) -> None:
        self._lines.append(line)

    @contextlib.contextmanager
    def scope(self, header: str) -> Iterator[None]:
        names, values = dict(self._names), dict(self._values)
        self.write(f"{header} {{".lstrip())
        yield
        self.write("}")
        self._names, self._values = names, values

    @contextlib.contextmanager
    def loop(self, name: str, count: int, *, unroll: bool = False) -> Iterator[Index]:
        """`count` is a size, and so may become an argument, unless the loop is unrolled."""
        if unroll:
            self.write("#pragma unroll")
        with self.scope(
            f"for (index_t {name} = 0; {name} < {count if unroll else self.writer.size(count)}; {name}++)"
        ):
            yield variable(name, count, depth=2)

    def sweep(self, counter: Index) -> Iterator[int]:
        """Write what follows once for each value of `counter`; loads adjacent along it become one vector."""
        values = self._values
        for step in range(counter.high + 1):
            self.swept, self._values = (counter, step), dict(values)
            yield step
        self.swept, self._values = (_NO_LANE, 0), values

    def counter(self, name: str, index: Index, extent: int, *, depth: int = 1) -> tuple[Index, Guard]:
        """Name `index`. It is taken to be below `extent`, which is true where the returned guard holds."""
        if extent > 1:
            self.write(f"const index_t {name} = {self.index(index)};")
        is_inside = index.high < extent and not (self.writer.keeps_guards and index.terms and extent > 1)
        actual = variable(name, max(index.high, extent) + 1, depth) if extent > 1 else index
        return variable(name, extent, depth), () if is_inside else (extent - 1 - actual,)

    def clamped(self, name: str, index: Index, extent: int, *, depth: int = 1) -> Index:
        """`index`, or the last of `extent` where it lies past that."""
        if index.high < extent and not self.writer.keeps_guards:
            return index
        text, last = self.index(index), self.writer.size(extent - 1)
        self.write(f"const index_t {name} = {text} < {last} ? {text} : {last};")
        return variable(name, extent, depth)

    def enter(
        self,
        point: Point,
        name: str,
        axes: Sequence[Index],
        index: Index,
        inner: Index = _NO_LANE,
        depth: int = 1,
    ) -> Point:
        """`point` moved to piece `index` along `axes`; the variable `inner` runs through a piece."""
        extent, width = math.prod(axis.high + 1 for axis in axes), inner.high + 1
        piece, in_range = self.counter(name, index, ceil_div(extent, width), depth=depth)
        offset = piece * width + inner
        ragged = guard_of([extent - 1 - offset])
        if ragged and piece.terms and self.writer.keeps_guards and inner is lanes_in([inner]):
            # As if there were one piece more, so that every lane is guarded, wherever the edge falls.
            ragged = (extent - 1 - (variable(name, piece.high + 2, depth) * width + inner),)
        return attrs.evolve(
            point.at(axes, offset), in_range=point.in_range + in_range, ragged=point.ragged + ragged
        )

    def enter_any_length(
        self, point: Point, name: str, axes: Sequence[Index], index: Index, inner: Index
    ) -> Point:
        """As `enter`; but a CPU's size-generic build is the same wherever the edge falls."""
        extent, width = math.prod(axis.high + 1 for axis in axes), inner.high + 1
        if not (self.writer.keeps_guards and self.writer.device.is_cpu and width > 1):
            return self.enter(point, name, axes, index, inner, depth=3)
        self.write(f"const index_t {name} = {self.index(index)};")
        self.write(f"const index_t {name}_left = {self.writer.size(extent)} - {name} * {width};")
        piece, left = variable(name, extent // width + 2, 3), variable(f"{name}_left", extent + 2 * width, 3)
        return attrs.evolve(
            point.at(axes, piece * width + inner),
            in_range=(*point.in_range, left - 1),
            ragged=(*point.ragged, left - 1 - inner),
        )

    def digits(self, index: Index, counts: Sequence[int]) -> Position:
        """`unravel`; but a size-generic build spells out even a digit that has one value."""
        if not self.writer.keeps_guards:
            return unravel(index, counts)
        digits = []
        for place, count in enumerate(counts):
            text = f"DIV({self.index(index)}, {self.writer.size(math.prod(counts[place + 1 :]))})"
            name = self._name("i", "index_t", f"MOD({text}, {self.writer.size(count)})" if place else text)
            digits.append(variable(name, max(count, 2)))
        return tuple(digits)

    def leave_unless(self, point: Point, jump: str) -> Point:
        if point.in_range:
            self.write(f"if (!({self.condition(point.in_range)})) {jump};")
        return point.known_in_range()

    def index(self, index: Index, lane: int = 0) -> str:
        """`index` in one lane."""
        here = index.substitute(bind([self.swept[0], lanes_in([index])], [self.swept[1], lane]))
        return self.writer.index(here, functools.partial(self._term, lane=lane))

    def condition(self, guard: Guard, lane: int = 0) -> str:
        """Whether `guard` holds in one lane; empty if it always does."""
        bindings = bind([self.swept[0], lanes_in(guard)], [self.swept[1], lane])
        texts = []
        for condition in guard_of(substitute_all(guard, bindings)):
            varying = condition - condition.constant
            if all(weight < 0 for _, weight in condition.terms):
                texts.append(
                    f"{self.index(0 - varying, lane)} < {self.index(as_index(condition.constant + 1))}"
                )
            else:
                texts.append(f"{self.index(varying, lane)} >= {self.index(as_index(-condition.constant))}")
        return " && ".join(dict.fromkeys(texts))

    @abc.abstractmethod
    def value(self, root: Expr) -> Value:
        """Needed here for indices that come from data."""

    def let(self, dtype: DType, width: int, text: str) -> Value:
        return Value(self._name("v", type_name(dtype, width), text), dtype, width)

    def _name(self, prefix: str, declared_type: str, text: str) -> str:
        if (declared_type, text) not in self._names:
            self._names[declared_type, text] = self.writer.fresh_name(prefix)
            self.write(f"const {declared_type} {self._names[declared_type, text]} = {text};")
        return self._names[declared_type, text]

    def _term(self, term: Term, lane: int) -> str:
        if isinstance(term, Computed):
            return f"(index_t){self.value(term.value).lane(lane)}"
        text = self.writer.term(term, functools.partial(self._term, lane=lane))
        return self._name("i", "index_t", text) if isinstance(term, Division) else text
