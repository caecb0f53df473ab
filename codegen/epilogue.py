"""The ways from a work-group's sums to the stores. Each ends in a `RowProgram`."""

from __future__ import annotations

import abc
import math

from dynamic_fusion.codegen import operands
from dynamic_fusion.codegen.access import lanes
from dynamic_fusion.codegen.atoms import Atom
from dynamic_fusion.codegen.block import Block
from dynamic_fusion.codegen.geometry import vector_width
from dynamic_fusion.codegen.peers import Peers
from dynamic_fusion.codegen.point import Point, named
from dynamic_fusion.codegen.row_program import RowProgram
from dynamic_fusion.codegen.tile_product import TileProduct
from dynamic_fusion.fusion import expr
from dynamic_fusion.fusion.body import Array, Body
from dynamic_fusion.fusion.description import DeviceDescription
from dynamic_fusion.fusion.dtypes import INT32
from dynamic_fusion.fusion.expr import Expr
from dynamic_fusion.fusion.index import Index, ceil_div, guard_of, variable

_STAGE_PADDING = 8


def store_width(body: Body) -> int:
    return math.gcd(min(8, vector_width(body)), body.space[-1])


def stage_bytes(atom: Atom, device: DeviceDescription) -> int:
    return _band_bytes(atom, _bands(atom, device))


def _bands(atom: Atom, device: DeviceDescription) -> int:
    """In how many bands of rows a tile's sums pass through local memory."""
    bands = 1
    while _band_bytes(atom, bands) > device.local_bytes * 3 // 4:
        bands *= 2
    return bands


def _band_bytes(atom: Atom, bands: int) -> int:
    return atom.rows // bands * (atom.columns + _STAGE_PADDING) * 4


class Epilogue(abc.ABC):
    """Of the tile at `tile_row` and `tile_column`. With reductions, it spans its rows."""

    stage: Array | None = None
    operand_sums: Array | None = None

    def __init__(
        self, unit: TileProduct, body: Body, batch: Point, tile_row: Index, tile_column: Index
    ) -> None:
        self.unit, self._body, self._batch = unit, body, batch
        self._tile_row, self._tile_column = tile_row, tile_column

    @abc.abstractmethod
    def rows(self) -> Block: ...

    def redo_plainly(self) -> Block:
        """Sums again, term by term, each of this work-item's sums in `cells` that is not finite."""
        block, unit, atom = Block(self.unit.writer), self.unit, self.unit.atom
        block.write("#pragma unroll 1")
        with block.loop("cell", atom.held_rows * atom.held_columns) as cell:
            column = self._tile_column * atom.columns + atom.column(unit.thread, cell % atom.held_columns)
            point = self._enter_row(block, atom.row(unit.thread, cell // atom.held_columns))
            point = block.leave_unless(block.enter(point, "n", [atom.product.n], column), "continue")
            block.write("if (isfinite(cells[cell])) continue;\nfloat sum = 0.0f;\n#pragma unroll 1")
            with block.loop("k", atom.product.depth) as k:
                factors = [block.value(side, point.at([atom.product.k], k)).text for side in atom.operands]
                block.write(f"sum += {' * '.join(factors)};")
            block.write("cells[cell] = sum;")
        return block

    def _enter_row(self, block: Block, in_tile: Index) -> Point:
        atom = self.unit.atom
        return block.enter(self._batch, "m", [atom.product.m], self._tile_row * atom.rows + in_tile)

    def _peers(self, count: int) -> Peers:
        return Peers(number=self.unit.thread % count, count=count, group_size=self.unit.atom.group_size)


class HeldEpilogue(Epilogue):
    """Each work-item finishes the sums that it holds, which lie in runs as wide as its stores."""

    def rows(self) -> Block:
        block, unit, atom = Block(self.unit.writer), self.unit, self.unit.atom
        cells = unit.cells("i", f"step * {atom.run}", atom.run)
        span = atom.columns // atom.across
        with block.loop("i", atom.held_rows, unroll=True) as i:
            row = atom.row(unit.thread, i)
            RowProgram(
                body=self._body,
                width=atom.run,
                span=span,
                first=(self._tile_column * atom.across + unit.thread // 32 % atom.across)
                * (span // atom.run),
                peers=self._peers(4),
                product=lambda _: named(f"({cells.text})", unit.sum_type, atom.run),
                unrolls=True,
            ).write(block, self._enter_row(block, row))
        return block


class StagedEpilogue(Epilogue):
    """The sums go to local memory and come back row by row, so stores are wide whoever held which sum."""

    stage: Array

    def __init__(
        self, unit: TileProduct, body: Body, batch: Point, tile_row: Index, tile_column: Index
    ) -> None:
        super().__init__(unit, body, batch, tile_row, tile_column)
        atom = unit.atom
        self.bands = _bands(atom, unit.writer.device)
        self._band_rows, self._pitch = atom.rows // self.bands, atom.columns + _STAGE_PADDING
        self.stage = Array("stage", unit.sum_type, self._band_rows * self._pitch, True, "local")
        self._band = variable("band", self.bands)
        if atom.sums_operands:
            self.operand_sums = unit.writer.local_array("operand_sums", INT32, atom.rows + atom.columns)

    def spill(self) -> Block:
        block, unit, atom = Block(self.unit.writer), self.unit, self.unit.atom
        with (
            block.loop("i", atom.held_rows, unroll=True) as i,
            block.loop("j", atom.held_columns // atom.run, unroll=True) as j,
        ):
            row = atom.row(unit.thread, i) - self._band * self._band_rows
            offset = row * self._pitch + atom.column(unit.thread, j * atom.run) + lanes(atom.run)
            cells = unit.cells("i", f"j * {atom.run}", atom.run)
            block.put(self.stage, offset, cells, guard_of([row, self._band_rows - 1 - row]))
        return block

    def rows(self) -> Block:
        block, unit, atom, body = Block(self.unit.writer), self.unit, self.unit.atom, self._body
        width = store_width(body)
        count = math.gcd(32, atom.columns // width)
        side_by_side = atom.group_size // count
        block.write("" if body.reductions else f"#pragma unroll {4 if len(body.expressions) < 24 else 1}")
        with block.loop("turn", ceil_div(self._band_rows, side_by_side)) as turn:
            row = turn * side_by_side + unit.thread // count
            in_tile = self._band * self._band_rows + row
            point = self._enter_row(block, in_tile)
            point = Point(point.bindings, point.in_range + guard_of([self._band_rows - 1 - row]))

            def result(column: Index) -> Expr:
                raw = expr.load(self.stage, unit.sum_type, row * self._pitch + column, ())
                if self.operand_sums is None:
                    return raw
                sums = (expr.load(self.operand_sums, INT32, at, ()) for at in (in_tile, column + atom.rows))
                return operands.corrected(atom.product, raw, *sums)

            RowProgram(
                body=body,
                width=width,
                span=atom.columns,
                first=self._tile_column * (atom.columns // width),
                peers=self._peers(count),
                product=result,
            ).write(block, point)
        return block
