"""The reductions and stores of one row. Every skeleton that has rows ends with this."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence

import attrs

from dynamic_fusion.codegen.access import lanes
from dynamic_fusion.codegen.block import Block
from dynamic_fusion.codegen.peers import Peers
from dynamic_fusion.codegen.point import Point, named
from dynamic_fusion.codegen.source import SourceWriter
from dynamic_fusion.codegen.syntax import type_name
from dynamic_fusion.fusion import expr
from dynamic_fusion.fusion.body import Body, Reduction
from dynamic_fusion.fusion.components import Fold
from dynamic_fusion.fusion.dtypes import BOOL
from dynamic_fusion.fusion.expr import Expr
from dynamic_fusion.fusion.index import Index, as_index, ceil_div, guard_of
from dynamic_fusion.fusion.walk import postorder

_ZERO = as_index(0)
_SUM_BLOCK = 128
"""Steps after which a running sum is set aside, so that its error grows slowly."""


@attrs.frozen(kw_only=True)
class RowProgram:
    """Covers `span` columns from vector number `first`, in vectors of `width` dealt out to `peers`.

    With `across_rows`, the lanes of a vector are rows instead, and the point is already among them.
    `product` gives the product's result at a column of the span. If that is in registers, the loop
    over the columns, which counts `step`, `unrolls`.
    """

    body: Body
    width: int
    span: int
    first: Index = _ZERO
    peers: Peers = attrs.Factory(Peers)
    across_rows: bool = False
    product: Callable[[Index], Expr] | None = None
    unrolls: bool = False

    @property
    def _columns(self) -> list[Index]:
        return [self.body.axes[axis] for axis in self.body.reduced_axes or (-1,)]

    @property
    def _lane(self) -> Index:
        return lanes(1 if self.across_rows else self.width)

    @property
    def _steps(self) -> int:
        return ceil_div(self.span, (self._lane.high + 1) * self.peers.count)

    def write(self, block: Block, row: Point) -> None:
        body = self.body
        stores = [store for store in body.stores if not store.per_row]
        passes = [[reduction.operand] for reduction in body.reductions] + [[store.value for store in stores]]
        kept = {part: block.writer.fresh_name("kept") for part in self._worth_keeping(block.writer, passes)}
        # An array's length cannot be an argument, so rows of like length share one.
        length = 1 << (self._steps - 1).bit_length() if block.writer.keeps_guards else self._steps
        for part, name in kept.items():
            block.write(f"{type_name(part.dtype, self.width)} {name}[{length}];")
        filled: set[Expr] = set()
        for reduction in body.reductions:
            result = self._reduce(block, row, reduction, kept, filled)
            row = row.having({reduction.result: result})
        for store in body.stores:
            if store.per_row:
                block.store(store, row, guard_of([0 - self.peers.number]))
        if stores:
            for point in self._pass(block, row, passes[-1], kept, filled):
                for store in stores:
                    block.store(store, point)

    def _reduce(
        self, block: Block, row: Point, reduction: Reduction, kept: dict[Expr, str], filled: set[Expr]
    ) -> Expr:
        fold, dtype, width = reduction.fold, reduction.operand.dtype, self.width
        neutral = block.value(fold.neutral(dtype)).widened(width)
        name = block.writer.fresh_name("partial")
        is_blocked = fold is Fold.SUM and dtype.kind == "f" and self._steps > 2 * _SUM_BLOCK
        for declared in [name] + [f"{name}_blocks"] * is_blocked:
            block.write(f"{type_name(dtype, width)} {declared} = {neutral};")
        for point in self._pass(block, row, [reduction.operand], kept, filled):
            if reduction is self.body.reductions[-1]:
                self._prefetch(block, point)
            inside = expr.holds(c for c in point.guard if c not in row.guard)
            value = expr.where(inside, point.resolve(reduction.operand), fold.neutral(dtype))
            block.write(f"{name} = {block.value(fold.of([named(name, dtype, width), value])).text};")
            if is_blocked:
                block.write(
                    f"if ((step + 1) % {_SUM_BLOCK} == 0) {{ {name}_blocks += {name}; {name} = 0.0f; }}"
                )
        if is_blocked:
            block.write(f"{name} += {name}_blocks;")
        total = block.value(named(name, dtype, width))
        while total.width > 1 and not self.across_rows:
            half = total.width // 2
            halves = [named(total.part(first, half), dtype, half) for first in (0, half)]
            total = block.value(fold.of(halves))
        result = block.writer.fresh_name("reduced")
        text = self.peers.fold(block.writer, fold, total.text, dtype, total.width)
        block.write(f"const {type_name(dtype, total.width)} {result} = {text};")
        return named(result, dtype, total.width)

    def _pass(
        self, block: Block, row: Point, roots: Sequence[Expr], kept: dict[Expr, str], filled: set[Expr]
    ) -> Iterator[Point]:
        """Yields the point inside a loop over this work-item's columns."""
        parts = list(postorder(roots, lambda part: () if part in filled else part.children))
        for part in parts:
            if not self._varies(part):
                block.value(part, row)
        for step, is_whole in self._loops(block):
            piece = step * self.peers.count + self.peers.number
            point = block.enter(row, "column", self._columns, self.first + piece, self._lane, depth=3)
            point = attrs.evolve(point, ragged=row.ragged) if is_whole else point
            if self.product and self.body.product:
                inside = guard_of([ceil_div(self.span, self.width) - 1 - piece])
                point = attrs.evolve(point, in_range=point.in_range + inside)
                result = point.resolve(self.product(piece * self.width + self._lane))
                point = point.having({self.body.product.result: result})
            if block.writer.device.is_cpu and self.peers.count == 1 and not row.in_range:
                point = block.leave_unless(point, "break")
            point = point.having(
                {part: named(f"{kept[part]}[step]", part.dtype, self.width) for part in filled}
            )
            for part in parts:
                if part in kept and part not in filled:
                    block.write(f"{kept[part]}[step] = {block.value(part, point).widened(self.width)};")
            yield point
        filled.update(part for part in parts if part in kept)

    def _loops(self, block: Block) -> Iterator[tuple[Index, bool]]:
        """Each loop's step, and whether its vectors are surely whole. A CPU takes a ragged last one apart."""
        writer, steps = block.writer, self._steps
        is_plain_row = not (self.product or self.across_rows or writer.keeps_guards) and self.peers.count == 1
        if writer.device.is_cpu and is_plain_row and self.span % self.width and steps > 2:
            with block.loop("step", steps - 1) as step:
                yield step, True
            with block.scope(""):
                block.write(f"const index_t step = {writer.size(steps - 1)};")
                yield as_index(steps - 1), False
            return
        is_short = not writer.device.is_cpu and steps * self.width <= 64 and steps <= 16
        unrolls = self.unrolls or is_short or (self.product is not None and steps == 1)
        with block.loop("step", steps, unroll=unrolls) as step:
            yield step, False

    def _prefetch(self, block: Block, point: Point) -> None:
        """A pass over a cached row leaves memory idle: ask for its stores and the next row's loads."""
        body = self.body
        if (
            block.writer.device.prefetches
            and len(body.reductions) > 1
            and not (self.across_rows or self.product)
        ):
            for array, offset in body.streams:
                block.prefetch(
                    array, offset.substitute(point.bindings) + body.row_length * (not array.is_written)
                )

    def _varies(self, part: Expr) -> bool:
        """Along the row. A product's result counts as varying even where the row has one column."""
        if any(part.variables & column.variables for column in self._columns):
            return True
        product = self.body.product
        return product is not None and product.columns == 1

    def _worth_keeping(self, writer: SourceWriter, passes: Sequence[Sequence[Expr]]) -> list[Expr]:
        """What a later pass needs of an earlier one, if the row is short enough to hold it."""
        computed: set[Expr] = set()
        kept: dict[Expr, None] = {}
        for roots in passes:
            parts = list(postorder(roots, lambda part: () if part in computed else part.children))
            kept.update(dict.fromkeys(part for part in parts if part in computed))
            computed.update(part for part in parts if self._varies(part) and part.dtype != BOOL)
        if writer.device.is_cpu:
            chosen = [part for part in kept if part.arguments]
            return chosen if math.prod([len(chosen), self._steps, self.width]) <= 2**16 else []
        return list(kept) if self._steps * self.width <= 32 and self._steps <= 16 and len(kept) <= 4 else []
