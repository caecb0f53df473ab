"""How a CPU's register tiles are fed: operands packed a block of K at a time, and memory asked for ahead."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import attrs

from dynamic_fusion.codegen.access import lanes
from dynamic_fusion.codegen.block import Block
from dynamic_fusion.codegen.geometry import count_gathers, is_contiguous, unguarded
from dynamic_fusion.codegen.point import Point
from dynamic_fusion.codegen.schedule import RegisterTileSchedule
from dynamic_fusion.codegen.syntax import type_name
from dynamic_fusion.fusion import expr
from dynamic_fusion.fusion.body import Array, Product
from dynamic_fusion.fusion.expr import Expr
from dynamic_fusion.fusion.index import Index, as_index, ceil_div, round_up, substitute_all, variable

PACK_WIDTH = 16
_TURNED_WIDTH = 8
_CACHE_LINE_BYTES = 64
_LONGEST_UNROLLED = 512

type EnterPart = Callable[[Block, Index], Point]


class Panels:
    """`lhs` and `rhs` are the product's operands as the atom takes them. Offsets along K count from the
    start of the block under way, `depth_block`.
    """

    def __init__(
        self, product: Product, schedule: RegisterTileSchedule, lhs: Expr, rhs: Expr, block_depth: int
    ) -> None:
        self._product, self._schedule, self._lhs, self._rhs = product, schedule, lhs, rhs
        self._block_depth, self._pitch = block_depth, round_up(block_depth, PACK_WIDTH)
        self.depth_block = variable("depth_block", ceil_div(product.depth, block_depth))
        self.first_k = self.depth_block * block_depth
        self.strip = Array("lhs_strip", lhs.dtype, schedule.m0 * self._pitch, True, "private")
        span = schedule.n0 * schedule.column_tiles
        self._panels = Array("rhs_panels", rhs.dtype, span * self._pitch, True, "private")
        self.arrays = [self.strip] * schedule.packs_lhs + [self._panels] * schedule.packs_rhs

    def left_offset(self, row: Index | int, k: Index) -> Index:
        return k + row * self._pitch

    def left(self, row: int, k: Index) -> Expr:
        return expr.load(self.strip, self.strip.dtype, self.left_offset(row, k), ())

    def right(self, tile: Index, k: Index) -> Expr:
        return expr.load(self._panels, self._panels.dtype, self._right_offset(tile, k), ())

    def point_at_rows(self, block: Block, rows: Sequence[Point]) -> list[str]:
        """Pointers to the `rows` of an lhs that can be read in place; else none.

        Given offsets from one pointer instead, LLVM works them out in vector registers inside the inner loop.
        """
        lhs, k = self._lhs, self._product.k
        offset = _foreseeable_offset(lhs)
        if offset is None or offset.stride(k) != 1 or lhs.indices[1:]:
            return []
        names = [f"lhs_row{number}" for number in range(len(rows))]
        for name, row in zip(names, rows, strict=True):
            start = block.index(offset.substitute(row.at([k], self.first_k).bindings))
            block.write(f"const global {type_name(lhs.dtype)}* const {name} = {lhs.detail.name} + ({start});")
        return names

    def pack_lhs(self, block: Block, rows: Sequence[Point], row_at: EnterPart) -> None:
        """In the widest pieces that lie together in memory. `row_at` gives any one of `rows`."""
        product, parts = self._product, list(expr.subexpressions(self._lhs))
        width = next((n for n in (PACK_WIDTH, 8, 4) if not count_gathers(parts, product.k, n)), 1)
        is_short = product.depth * len(parts) <= _LONGEST_UNROLLED and not self.depth_block.terms
        if width > 1 or (is_contiguous(self._lhs, product.m) and not is_short):
            self._copy(block, self._lhs, {as_index(n): row for n, row in enumerate(rows)}, width)
            return
        inner, interior = unguarded(self._lhs, [product.k])
        with block.loop("row", len(rows)) as row:
            point = row_at(block, row)
            if is_short:
                # Away from the edges, a window of a few channels is a list of moves from fixed offsets.
                with block.scope(f"if ({block.condition(substitute_all(interior, point.bindings)) or 1})"):
                    self._copy(block, inner, {row: point}, 1, unroll=True)
                    block.write("continue;")
            block.write("#pragma clang loop vectorize(disable)")  # Gathers are slower than single loads.
            self._copy(block, self._lhs, {row: point}, 1)

    def _copy(
        self, block: Block, lhs: Expr, rows: Mapping[Index, Point], width: int, *, unroll: bool = False
    ) -> None:
        with block.loop("piece", ceil_div(self._block_depth, width), unroll=unroll) as piece:
            point = self._enter_depth(block, Point(), piece, lanes(width))
            for number, row in rows.items():
                here = attrs.evolve(row, bindings={**row.bindings, **point.bindings}, ragged=point.ragged)
                offset = self.left_offset(number, piece * width + lanes(width))
                block.put(self.strip, offset, block.value(lhs, here))

    def pack_rhs(self, block: Block, enter_columns: EnterPart) -> None:
        """Whichever way the rhs lies in memory, it is read in that order."""
        product, schedule = self._product, self._schedule
        is_turned = is_contiguous(self._rhs, product.k) and not is_contiguous(self._rhs, product.n)
        sweep = variable("sweep", _TURNED_WIDTH if is_turned else 1, depth=8)
        loops = [("tile", schedule.column_tiles), ("piece", ceil_div(self._block_depth, sweep.high + 1))]
        is_by_rows = not is_turned and product.rhs.op == "load"
        outer, inner = loops[::-1] if is_by_rows else loops
        with block.loop(*outer) as first, block.loop(*inner) as second:
            piece, tile = (first, second) if is_by_rows else (second, first)
            point = self._enter_depth(block, enter_columns(block, tile), piece, sweep)
            offset = self._right_offset(tile, piece * (sweep.high + 1) + sweep)
            for _ in block.sweep(sweep):
                block.put(self._panels, offset, block.value(self._rhs, point))

    def prefetch_strip(self, block: Block, batch: Point, row_tile: Index, turn: Index) -> None:
        """A CPU does not foresee short rows read in turns. Each `turn` asks for its share of a strip."""
        product, lhs, m0 = self._product, self._product.lhs, self._schedule.m0
        offset = _foreseeable_offset(lhs)
        if offset is None or offset.stride(product.k) != 1 or offset.stride(product.m) is None:
            return
        line = _CACHE_LINE_BYTES // lhs.dtype.itemsize
        count = ceil_div(self._block_depth, line * (turn.high + 1))
        with block.loop("row", m0) as row, block.loop("line", count) as number:
            point = batch.at([product.k], self.first_k + (turn * count + number) * line)
            block.prefetch(lhs.detail, offset.substitute(point.at([product.m], row_tile * m0 + row).bindings))

    def aim_ahead(
        self, block: Block, condition: str, same: Point, following: Point, own: Point
    ) -> Index | None:
        """The offset, for each `k`, of a line of the rhs that the next block will need.

        That block is further along K at the columns of `same`, or else the first at `following`. Where
        `condition` fails it is the line at `own`, which is being read anyway.
        """
        product, rhs = self._product, self._product.rhs
        offset = _foreseeable_offset(rhs)
        if offset is None or not is_contiguous(rhs, product.n) or not (stride := offset.stride(product.k)):
            return None
        deeper, onward, idle = (
            block.index(offset.substitute(point.at([product.k], k).bindings))
            for point, k in ((same, self.first_k + self._block_depth), (following, 0), (own, self.first_k))
        )
        if self.depth_block.terms:
            onward = f"{self.is_last_block(block)} ? {onward} : {deeper}"
        block.write(f"const index_t ahead = {condition} ? {onward} : {idle};")
        return variable("ahead", rhs.detail.size + 1, depth=2) + variable("k", self._block_depth, 3) * stride

    def is_last_block(self, block: Block) -> str:
        return block.condition((self.depth_block - self.depth_block.high,))

    def _right_offset(self, tile: Index, k: Index) -> Index:
        return (tile * self._pitch + k) * self._schedule.n0 + lanes(self._schedule.n0)

    def _enter_depth(self, block: Block, point: Point, piece: Index, inner: Index) -> Point:
        """At `piece` of the block; the last block may be short."""
        number = self.depth_block * (self._block_depth // (inner.high + 1)) + piece
        return block.leave_unless(block.enter(point, "k", [self._product.k], number, inner, depth=3), "break")


def _foreseeable_offset(operand: Expr) -> Index | None:
    """Of a plain load whose place is known without evaluating anything else."""
    return operand.indices[0] if operand.op == "load" and not operand.computed else None
