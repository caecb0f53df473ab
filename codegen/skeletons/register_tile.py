"""Products in which a work-item sums m0 x n0 tiles in registers: for CPUs, for Mali, and on request."""

from __future__ import annotations

from collections.abc import Iterator

import attrs

from dynamic_fusion.codegen import operands
from dynamic_fusion.codegen.access import lanes
from dynamic_fusion.codegen.block import Block
from dynamic_fusion.codegen.geometry import count_gathers, is_contiguous
from dynamic_fusion.codegen.point import Point, named
from dynamic_fusion.codegen.row_program import RowProgram
from dynamic_fusion.codegen.schedule import RegisterTileSchedule
from dynamic_fusion.codegen.source import KernelSource, SourceWriter
from dynamic_fusion.codegen.syntax import Value, type_name
from dynamic_fusion.fusion import expr
from dynamic_fusion.fusion.body import Array, Body
from dynamic_fusion.fusion.dtypes import FLOAT32, INT32
from dynamic_fusion.fusion.expr import Expr
from dynamic_fusion.fusion.index import Index, ceil_div, round_up, unravel, variable
from dynamic_fusion.fusion.packing import VECTOR_SIZES

MMUL_LANES = 16
_EXACT_IN_FLOAT = 2**24
"""Integers up to this sum exactly in float32, which a CPU multiplies faster than int32."""
_FLOAT_TERMS = 1024
_PACK_WIDTH = 8
_CACHE_LINE_BYTES = 64


def generate(writer: SourceWriter, body: Body, schedule: RegisterTileSchedule) -> KernelSource:
    tile = _RegisterTile(writer, body, schedule)
    return writer.finish("register_tile", groups=tile.groups, group_size=schedule.group_size, tile=tile)


class _RegisterTile:
    """The pieces of register_tile.cl.jinja."""

    def __init__(self, writer: SourceWriter, body: Body, schedule: RegisterTileSchedule) -> None:
        assert body.product
        product = self.product = body.product
        self._writer, self._body, self.schedule = writer, body, schedule
        is_mmul, is_fma = schedule.atom == "mmul", schedule.atom == "fma"
        self.dot_width = 1 if is_fma or product.sum_type == FLOAT32 else 4
        self.depth_step = 4 * self.dot_width if is_mmul else schedule.k0
        self.term_type = FLOAT32 if is_fma and writer.device.is_cpu else product.sum_type
        self.block_depth = product.depth
        if self.term_type == FLOAT32 and not is_mmul:
            terms = (
                _FLOAT_TERMS
                if product.sum_type == FLOAT32
                else _EXACT_IN_FLOAT // operands.largest_term(product)
            )
            self.block_depth = min(product.depth, terms // self.depth_step * self.depth_step)
        self.sums_operands = self.dot_width > 1 and operands.has_offsets(product)
        self._lhs, self._rhs = product.lhs, product.rhs
        if self.dot_width == 1:
            self._lhs = operands.widened(product.lhs, product.lhs_offset, self.term_type)
            self._rhs = operands.widened(product.rhs, product.rhs_offset, self.term_type)

        self.span = schedule.n0 * schedule.column_tiles
        self._pitch = round_up(product.depth, _PACK_WIDTH)
        self.sums = Array("sums", product.sum_type, schedule.m0 * self.span, True, "private")
        self.lhs_strip = Array("lhs_strip", self.term_type, schedule.m0 * self._pitch, True, "private")
        self.rhs_panels = Array("rhs_panels", self.term_type, self.span * self._pitch, True, "private")
        self._locate(is_mmul)

    def _locate(self, is_mmul: bool) -> None:
        """Which tiles are this work-item's. An MMUL's 16 lanes take 4 x 4, and never leave early."""
        product, schedule, side = self.product, self.schedule, 4 if is_mmul else 1
        row_tiles, column_tiles = ceil_div(product.rows, schedule.m0), ceil_div(product.columns, schedule.n0)
        counts = [
            product.batches,
            ceil_div(row_tiles, schedule.row_tiles * side),
            ceil_div(column_tiles, schedule.column_tiles * side),
            side,
            side,
        ]
        items = counts[0] * counts[1] * counts[2] * side * side
        self.groups = ceil_div(items, schedule.group_size)
        group, thread = self._writer.ids(schedule.group_size, self.groups)
        self.locate = block = Block(self._writer)
        item, in_range = block.counter("item", group * schedule.group_size + thread, items)
        block.leave_unless(Point(in_range=() if is_mmul else in_range), "return")
        batch, down, along, self._lane_row, self._lane_column = unravel(item, counts)
        self._batch = block.enter(Point(), "batch", self._body.axes[:-2], batch).known_in_range()
        self._first_row = (down * side + self._lane_row) * schedule.row_tiles
        self._first_column = (along * side + self._lane_column) * schedule.column_tiles
        self._leaves_early = not is_mmul
        self._row_turn = variable("row_turn", schedule.row_tiles, depth=1)
        self._column_turn = variable("column_turn", schedule.column_tiles, depth=2)

    def _enter_columns(self, block: Block, inner: Index) -> Point:
        number = self._first_column + self._column_turn
        point = block.enter(self._batch, "column_tile", [self.product.n], number, inner)
        return block.leave_unless(point, "break") if self._leaves_early else point

    def enter_row_tile(self) -> Block:
        block, product, m0 = Block(self._writer), self.product, self.schedule.m0
        self._row_tile, in_range = block.counter(
            "row_tile", self._first_row + self._row_turn, ceil_div(product.rows, m0)
        )
        point = attrs.evolve(self._batch, in_range=in_range)
        self._strip = block.leave_unless(point, "break") if self._leaves_early else point
        self._rows = []
        for row in range(m0):
            m = self._row_tile * m0 + row
            if m.high >= product.rows or self._writer.keeps_guards:
                last = self._writer.size(product.rows - 1)
                block.write(f"const index_t m{row} = {block.index(m)} < {last} ? {block.index(m)} : {last};")
                m = variable(f"m{row}", product.rows, depth=1)
            self._rows.append(self._strip.at([product.m], m))
        return block

    def pack_rhs(self) -> Block:
        """Whichever way the rhs lies in memory, it is read in that order."""
        block, product, n0 = Block(self._writer), self.product, self.schedule.n0
        is_turned = is_contiguous(self._rhs, product.k) and not is_contiguous(self._rhs, product.n)
        sweep = variable("sweep", _PACK_WIDTH if is_turned else 1, depth=8)
        loops = [
            ("column_turn", self.schedule.column_tiles),
            ("piece", ceil_div(product.depth, sweep.high + 1)),
        ]
        is_by_rows = not is_turned and product.rhs.op == "load"
        with block.loop(*loops[is_by_rows]) as first, block.loop(*loops[not is_by_rows]) as second:
            piece = first if is_by_rows else second
            point = block.enter(
                self._enter_columns(block, lanes(n0)), "k", [product.k], piece, sweep, depth=3
            )
            offset = (self._column_turn * self._pitch + piece * (sweep.high + 1) + sweep) * n0 + lanes(n0)
            for _ in block.sweep(sweep):
                block.put(self.rhs_panels, offset, block.value(self._rhs, point.known_in_range()))
        return block

    def pack_lhs(self) -> Block:
        block, parts = Block(self._writer), list(expr.subexpressions(self._lhs))
        width = next((n for n in (_PACK_WIDTH, 4) if not count_gathers(parts, self.product.k, n)), 1)
        with block.loop("piece", ceil_div(self.product.depth, width)) as piece:
            point = block.enter(Point(), "k", [self.product.k], piece, lanes(width), depth=3)
            for number, row in enumerate(self._rows):
                here = attrs.evolve(row, bindings={**row.bindings, **point.bindings}, ragged=point.ragged)
                offset = piece * width + lanes(width) + number * self._pitch
                block.put(self.lhs_strip, offset, block.value(self._lhs, here))
        return block

    def enter_column_tile(self) -> Block:
        block, n0 = Block(self._writer), self.schedule.n0
        self._column = lanes(n0) if self.schedule.atom == "fma" else variable("sweep", n0, depth=8)
        self._columns = self._enter_columns(block, self._column)
        if self._writer.device.prefetches and self.schedule.row_tiles > 1 and self.schedule.column_tiles > 1:
            self._prefetch_next_strip(block)
            self._prefetch_epilogue(block)
        return block

    def _prefetch_next_strip(self, block: Block) -> None:
        """A CPU does not foresee short rows read in turns. Each tile asks for its share of the next."""
        product, lhs = self.product, self.product.lhs
        if (
            lhs.op != "load"
            or lhs.indices[0].stride(product.k) != 1
            or lhs.indices[0].stride(product.m) is None
        ):
            return
        line = _CACHE_LINE_BYTES // lhs.dtype.itemsize
        count = ceil_div(product.depth, line * self.schedule.column_tiles)
        with block.loop("line", count) as number:
            point = self._strip.at([product.k], (self._column_turn * count + number) * line)
            for row in range(self.schedule.m0):
                here = point.at([product.m], (self._row_tile + 1) * self.schedule.m0 + row)
                block.prefetch(lhs.detail, lhs.indices[0].substitute(here.bindings))

    def _prefetch_epilogue(self, block: Block) -> None:
        """The strip's stores come in a burst, which stalls unless their lines arrived during the sums."""
        for array, offset in self._body.streams:
            for row in self._rows:
                block.prefetch(array, offset.substitute({**self._columns.bindings, **row.bindings}))

    def step(self, count: int) -> Block:
        """Adds the `count` terms from `k` on to every sum of the tile."""
        block = Block(self._writer)
        k = variable("k", self.product.depth - count + 1, depth=3)
        if count > 1:
            k = block.counter("k_step", k // count, self.product.depth // count, depth=3)[0] * count
        for statement in (
            self._outer_products(block, k, count)
            if self.schedule.atom == "fma"
            else self._dots(block, k, count)
        ):
            block.write(statement)
        return block

    def _outer_products(self, block: Block, k: Index, count: int) -> Iterator[str]:
        product, schedule = self.product, self.schedule
        sweep = variable("sweep", count, depth=8)
        for _ in block.sweep(sweep):
            if schedule.packs_rhs:
                offset = (self._column_turn * self._pitch + k + sweep) * schedule.n0 + self._column
                right = block.value(expr.load(self.rhs_panels, self.term_type, offset, ()))
            else:
                right = block.value(self._rhs, self._columns.at([product.k], k + sweep))
            for row, left in enumerate(self._lhs_column(block, k + sweep)):
                yield f"acc{row} += {left} * {right.widened(schedule.n0)};"

    def _lhs_column(self, block: Block, k: Index) -> Iterator[str]:
        product, m0 = self.product, self.schedule.m0
        if self.schedule.packs_lhs:
            for row in range(m0):
                yield block.value(expr.load(self.lhs_strip, self.term_type, k + row * self._pitch, ())).text
        elif m0 in VECTOR_SIZES and not self._writer.device.is_cpu and is_contiguous(self._lhs, product.m):
            m = self._row_tile * m0 + lanes(m0)
            point = attrs.evolve(self._strip.at([product.m], m), ragged=(product.rows - 1 - m,))
            column = block.value(self._lhs, point.at([product.k], k))
            yield from map(column.lane, range(m0))
        else:
            yield from (block.value(self._lhs, row.at([product.k], k)).text for row in self._rows)

    def _dots(self, block: Block, k: Index, count: int) -> Iterator[str]:
        """For atoms that take a short vector along K from each side, and add to one sum."""
        product, schedule, width = self.product, self.schedule, self.dot_width
        is_mmul = schedule.atom == "mmul"

        def vector(operand: Expr, point: Point, start: Index) -> str:
            value = point.at([product.k], start + lanes(min(width, count))).resolve(operand)
            if count < width:
                return f"({type_name(operand.dtype, width)})({block.value(value).text}, 0, 0, 0)"
            return block.value(value).widened(width)

        ones = {operand.dtype: f"({type_name(operand.dtype, width)})1" for operand in (self._lhs, self._rhs)}
        for start in [k] if is_mmul else [k + first for first in range(0, count, width)]:
            lefts = [vector(self._lhs, row, start + self._lane_column * width) for row in self._rows]
            for column in block.sweep(self._column):
                right = vector(self._rhs, self._columns, start + self._lane_row * width)
                pairs = [(f"acc{row}", left) for row, left in enumerate(lefts)]
                for name, left in pairs + [("rhs_sum", ones[self._lhs.dtype])] * self.sums_operands:
                    cell = Value(name, self.term_type, schedule.n0).lane(column)
                    yield f"{cell} = DOT({left}, {right}, {cell});"
            for row, left in enumerate(lefts * self.sums_operands):
                yield f"lhs_sum[{row}] = DOT({left}, {ones[self._rhs.dtype]}, lhs_sum[{row}]);"

    def keep_sums(self, adds: bool) -> Block:
        """Moves the tile's registers to its place in the strip."""
        block, n0 = Block(self._writer), self.schedule.n0
        for row in range(self.schedule.m0):
            offset = self._column_turn * n0 + lanes(n0) + row * self.span
            total = expr.cast(named(f"acc{row}", self.term_type, n0), self.sums.dtype)
            total = total + expr.load(self.sums, self.sums.dtype, offset, ()) if adds else total
            block.put(self.sums, offset, block.value(total))
        return block

    def epilogue(self) -> Block:
        block, product, schedule = Block(self._writer), self.product, self.schedule
        is_small = schedule.column_tiles == 1 and schedule.m0 <= 8 and not self._writer.device.is_cpu
        with block.loop("row", schedule.m0, unroll=is_small) as row:
            point = block.enter(self._strip, "m", [product.m], self._row_tile * schedule.m0 + row)

            def result(column: Index) -> Expr:
                raw = expr.load(self.sums, self.sums.dtype, row * self.span + column, ())
                if not self.sums_operands:
                    return raw
                return operands.corrected(
                    product, raw, named("lhs_sum[row]", INT32), named("rhs_sum", INT32, schedule.n0)
                )

            program = RowProgram(
                body=self._body, width=schedule.n0, span=self.span, first=self._first_column, product=result
            )
            program.write(block, block.leave_unless(point, "break"))
        return block
