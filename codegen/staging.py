"""Moving a slab of one operand from global to local memory."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import attrs

from dynamic_fusion.codegen import access
from dynamic_fusion.codegen.access import Run, lanes
from dynamic_fusion.codegen.atoms import Atom, TileLayout
from dynamic_fusion.codegen.block import Block
from dynamic_fusion.codegen.geometry import is_contiguous
from dynamic_fusion.codegen.point import Point
from dynamic_fusion.codegen.source import SourceWriter
from dynamic_fusion.codegen.syntax import type_name
from dynamic_fusion.fusion import expr
from dynamic_fusion.fusion.expr import Expr
from dynamic_fusion.fusion.index import Guard, Index, as_index, ceil_div, guard_of, variable


def layout_for(atom: Atom, side: int, depth: int) -> TileLayout:
    """The layout of the atom's lhs (side 0) or rhs (side 1)."""
    value, free = atom.operands[side], (atom.product.m, atom.product.n)[side]
    lies_along_k = is_contiguous(value, atom.product.k) or not is_contiguous(value, free)
    return atom.layout(value.dtype, (atom.rows, atom.columns)[side], depth, lies_along_k=lies_along_k)


class Staging:
    """Work-items take 16 bytes of the tile each, in the order in which global memory lies.

    A plain load is copied asynchronously where the device can. Anything else is fetched into
    registers and put in place later. What lies past the operand's edges becomes 0.
    """

    def __init__(self, writer: SourceWriter, atom: Atom, side: int, depth: int, batch: Point) -> None:
        product = atom.product
        self._writer, self._atom, self._side, self._batch = writer, atom, side, batch
        self._value, self._free, self._k = atom.operands[side], (product.m, product.n)[side], product.k
        self.layout = layout = layout_for(atom, side, depth)
        self.name = writer.fresh_name(("lhs_next", "rhs_next")[side])
        self._counts = (
            (layout.extent, depth // layout.width)
            if layout.along_k
            else (layout.extent // layout.width, depth)
        )
        self._turns = ceil_div(self._counts[0] * self._counts[1], atom.group_size)
        self.is_copied = self._can_copy()

    @property
    def declaration(self) -> str:
        return (
            ""
            if self.is_copied
            else f"{type_name(self.layout.dtype, self.layout.width)} {self.name}[{self._turns}];"
        )

    def copy(self, tile: Index, slab: Index, at: str) -> Block:
        """Starts copying rows number `tile` and depth number `slab` to the local byte offset `at`."""
        block = Block(self._writer)
        if self.is_copied:
            with self._turn(block) as (row, k, is_mine):
                load = self._point(block, tile, slab, row, k).resolve(self._value, exactly=True)
                target = f"{at} + {self._offset(row, k)}"
                with block.scope(f"if ({block.condition(is_mine)})" if is_mine else ""):
                    for run in self._runs(load):
                        self._write_copy(block, load, run, target)
        return block

    def fetch(self, tile: Index, slab: Index) -> Block:
        block = Block(self._writer)
        if not self.is_copied:
            with self._turn(block) as (row, k, is_mine):
                point = self._point(block, tile, slab, row, k)
                point = attrs.evolve(point, in_range=point.in_range + is_mine)
                value = point.resolve(self._value, exactly=True)
                if not expr.is_load(self._value):
                    value = expr.where(expr.holds(point.guard), value, 0)
                block.write(f"{self.name}[turn] = {block.value(value).widened(self.layout.width)};")
        return block

    def put(self, at: str) -> Block:
        block = Block(self._writer)
        if not self.is_copied:
            with (
                self._turn(block) as (row, k, is_mine),
                block.scope(f"if ({block.condition(is_mine)})" if is_mine else ""),
            ):
                target = f"{at} + {self._offset(row, k)}"
                block.write(
                    self._writer.render("put", layout=self.layout, target=target, value=f"{self.name}[turn]")
                )
        return block

    def _offset(self, row: Index, k: Index) -> str:
        width = self.layout.width
        if not self.layout.along_k:
            return self.layout.offset(self._writer, row * width, k)
        return self.layout.offset(self._writer, self._atom.rhs_line(row) if self._side else row, k * width)

    @contextlib.contextmanager
    def _turn(self, block: Block) -> Iterator[tuple[Index, Index, Guard]]:
        """Yields this turn's piece of the tile, counted in vectors along the layout's direction."""
        rows, depths = self._counts
        with block.loop("turn", self._turns, unroll=True) as turn:
            piece = turn * self._atom.group_size + variable("thread", self._atom.group_size)
            if is_contiguous(self._value, self._free) and not is_contiguous(self._value, self._k):
                yield piece % rows, piece // rows, guard_of([rows * depths - 1 - piece])
            else:
                yield piece // depths, piece % depths, guard_of([rows * depths - 1 - piece])

    def _point(self, block: Block, tile: Index, slab: Index, row: Index, k: Index) -> Point:
        lane, none = lanes(self.layout.width), as_index(0)
        row_lane, k_lane = (none, lane) if self.layout.along_k else (lane, none)
        point = block.enter(self._batch, "row", [self._free], tile * self._counts[0] + row, row_lane)
        return block.enter(point, "k", [self._k], slab * self._counts[1] + k, k_lane, depth=3)

    def _runs(self, load: Expr) -> list[Run]:
        offset, *guard = load.indices
        return list(
            access.runs(load.detail, offset, tuple(guard), lanes(self.layout.width), self._writer.device)
        )

    def _can_copy(self) -> bool:
        if self._writer.device.ptx_architecture < 80 or self._value.op != "load" or self.layout.planes > 1:
            return False
        point = self._point(Block(self._writer), as_index(0), as_index(0), *map(variable, "ab", self._counts))
        load = point.resolve(self._value, exactly=True)
        least = 8 if self.layout.dtype.itemsize == 4 else 4
        return load.op == "load" and all(
            run.width * load.dtype.itemsize >= least and all(c.stride(run.lane) in (0, -1) for c in run.guard)
            for run in self._runs(load)
        )

    @staticmethod
    def _write_copy(block: Block, load: Expr, run: Run, target: str) -> None:
        for computed in load.computed:
            block.value(computed.value)
        size, inside = run.width * load.dtype.itemsize, block.condition(run.guard_at(0), run.first)
        # The instruction fills what it is not told to read with zeros.
        read = str(size)
        for last_lane in (c + run.lane for c in run.guard if c.stride(run.lane)):
            read = f"min((index_t)({read}), (index_t)({block.index((last_lane + 1) * load.dtype.itemsize)}))"
        source = f"{load.detail.name} + ({block.index(run.offset, run.first)})"
        block.write(
            f'asm volatile("cp.async.{"cg" if size == 16 else "ca"}.shared.global [%0], [%1], {size}, %2;"\n'
            f':: "r"(tiles_address + (uint)({target} + {run.first * load.dtype.itemsize})), "l"({source}), '
            f'"r"((int)({f"{inside} ? {read} : 0" if inside else read})) : "memory");'
        )
