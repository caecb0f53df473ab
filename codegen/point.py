"""Where in a body's space some generated code stands."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import attrs

from dynamic_fusion.fusion import expr
from dynamic_fusion.fusion.dtypes import BOOL, DType
from dynamic_fusion.fusion.expr import Expr
from dynamic_fusion.fusion.index import Bindings, Guard, Index, as_index, bind, unravel
from dynamic_fusion.fusion.walk import postorder


def named(text: str, dtype: DType, width: int = 1) -> Expr:
    """A value that the skeleton already holds."""
    return expr.operation("named", dtype, detail=(text, width))


@attrs.frozen
class Point:
    """`bindings` give the body's axes in the kernel's variables, and `given` the values at hand.

    Those variables are within their extents where `in_range` holds, and a vector's last lanes are real
    where `ragged` does. Elsewhere nothing may be accessed, and values do not matter.
    """

    bindings: Bindings = attrs.Factory(dict)
    in_range: Guard = ()
    ragged: Guard = ()
    given: Mapping[Expr, Expr] = attrs.Factory(dict)

    @property
    def guard(self) -> Guard:
        return self.in_range + self.ragged

    def at(self, axes: Sequence[Index], offset: Index | int) -> Point:
        """With `axes` at the row-major `offset` among them."""
        position = unravel(as_index(offset), [axis.high + 1 for axis in axes])
        return attrs.evolve(self, bindings={**self.bindings, **bind(axes, position)})

    def having(self, given: Mapping[Expr, Expr]) -> Point:
        return attrs.evolve(self, given={**self.given, **given})

    def known_in_range(self) -> Point:
        """For code that the skeleton runs only where `in_range` holds."""
        return attrs.evolve(self, in_range=())

    def resolve(self, root: Expr, *, exactly: bool = False) -> Expr:
        """`root` in the kernel's variables, its loads and checks guarded.

        `exactly` makes loads give 0 past a ragged edge even where reading on would do no harm.
        """
        done = dict(self.given)
        for part in postorder([root], lambda parent: () if parent in self.given else parent.children):
            if part not in self.given:
                done[part] = self._guarded(expr.rebuilt(part, done, self.bindings), exactly)
        return done[root]

    def _guarded(self, part: Expr, exactly: bool) -> Expr:
        if part.op == "checked":
            passed = part.arguments[0] | ~expr.holds(part.indices + self.guard)
            return expr.operation("checked", BOOL, passed, part.arguments[0], detail=part.detail)
        if part.op != "load":
            return part
        offset, *own = part.indices
        is_harmless = not own and offset.low >= 0 and offset.high < part.detail.size
        ragged = [c for c in self.ragged if exactly or (not is_harmless and _shares_counter(c, part))]
        return expr.load(part.detail, part.dtype, offset, (*self.in_range, *ragged, *own))


def _shares_counter(condition: Index, load: Expr) -> bool:
    """A ragged edge is crossed by its innermost variable, so it cannot affect a load without that."""
    return not condition.terms or bool(condition.terms[-1][0].variables & load.variables)
