"""The inner products of work-group tiles. An atom is a class here and a template in templates/atoms.

Every atom keeps its sums in `name[held_rows][held_columns]`, and says which cell of the tile each one
is, so that what comes before and after the product is the same for all of them.
"""

from __future__ import annotations

import abc
import re
from typing import ClassVar

import attrs

from dynamic_fusion.codegen import operands
from dynamic_fusion.codegen.source import SourceWriter
from dynamic_fusion.fusion.body import Product
from dynamic_fusion.fusion.description import DeviceDescription
from dynamic_fusion.fusion.dtypes import FLOAT16, FLOAT32, INT32, DType
from dynamic_fusion.fusion.expr import Expr
from dynamic_fusion.fusion.index import Index, as_index, round_up

_LINE_BYTES = 128


@attrs.frozen
class TileLayout:
    """`extent` rows of an operand by `depth` along K, in local memory; neighbours lie `along_k` or across it.

    A `swizzled` tile is made of 128-byte lines, as NVIDIA's matrix units read them. In any other the
    lines are padded, and rows 4 apart are neighbours, since neighbouring work-items read those together.
    """

    dtype: DType
    extent: int
    depth: int
    along_k: bool
    swizzled: bool
    planes: int = 1

    @property
    def width(self) -> int:
        """Elements in the 16 bytes that move together."""
        return 16 // self.dtype.itemsize

    @property
    def line(self) -> int:
        return _LINE_BYTES // self.dtype.itemsize

    @property
    def _pitch(self) -> int:
        """Of a padded line: an odd number of 16-byte pieces, so that neighbours start in other banks."""
        return (self.depth if self.along_k else self.extent) | self.width

    @property
    def plane_bytes(self) -> int:
        if not self.swizzled:
            return self._pitch * (self.extent if self.along_k else self.depth) * self.dtype.itemsize
        return round_up(self.extent, 8 if self.along_k else self.line) * self.depth * self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.plane_bytes * self.planes

    def linear_offset(self, row: Index | int, k: Index | int) -> Index:
        row, k = as_index(row), as_index(k)
        if not self.swizzled:
            line, place = (row % 4 * (self.extent // 4) + row // 4, k) if self.along_k else (k, row)
            return (line * self._pitch + place) * self.dtype.itemsize
        along, across, lines = (k, row, self.extent) if self.along_k else (row, k, self.depth)
        return (along // self.line * lines + across) * _LINE_BYTES + along % self.line * self.dtype.itemsize

    def offset(self, writer: SourceWriter, row: Index | int, k: Index | int) -> str:
        """The byte at which an element sits."""
        linear = self.linear_offset(row, k)
        if not self.swizzled:
            return writer.index(linear)
        swizzle = writer.helper("swizzle", INT32)
        return f"{writer.index(linear // 1024 * 1024)} + {swizzle}({writer.index(linear % 1024)})"


@attrs.frozen
class Atom(abc.ABC):
    """The product of one `rows` x `columns` tile by `group_size` work-items, `across` units side by side.

    A matrix unit leaves pairs of neighbours in a work-item. With the rhs's lines in another order, it
    leaves `wanted_run` of them.
    """

    product: Product
    rows: int
    columns: int
    group_size: int
    across: int
    wanted_run: int = 0

    name: ClassVar[str]
    summary: ClassVar[str]
    least_run: ClassVar[int]
    peer_stride: ClassVar[int] = 1
    in_flight: ClassVar[int] = 0
    """Slabs that may still be read after `finish`."""
    reads_asynchronously: ClassVar[bool] = False
    slab_type: ClassVar[str | None] = None
    """The C type of `name_slab`, where the atom sums before it adds to `name`."""
    may_overflow: ClassVar[bool] = False
    """A sum that is not finite has to be done again, plainly."""

    @classmethod
    @abc.abstractmethod
    def serves(cls, dtype: DType, device: DeviceDescription) -> bool: ...

    @classmethod
    @abc.abstractmethod
    def slab_depth(cls, dtype: DType) -> int: ...

    @property
    @abc.abstractmethod
    def peers(self) -> int:
        """Work-items that hold one row; `peer_stride` apart if one unit spans it."""

    @property
    def run(self) -> int:
        """Held columns that are neighbours in the tile."""
        return max(self.least_run, self.wanted_run)

    @property
    def held_columns(self) -> int:
        return self.columns // self.peers

    @property
    def held_rows(self) -> int:
        return self.rows * self.peers // self.group_size

    @property
    def operands(self) -> tuple[Expr, Expr]:
        """The values that the tiles hold."""
        return self.product.lhs, self.product.rhs

    @property
    def sums_operands(self) -> bool:
        """Whether offsets have to be made up for afterwards."""
        return operands.has_offsets(self.product)

    @property
    def takes_held_lhs(self) -> bool:
        """Whether another product's sums can be its lhs where they are held, as pairs of float16."""
        return False

    @abc.abstractmethod
    def layout(self, dtype: DType, extent: int, depth: int, *, lies_along_k: bool) -> TileLayout: ...

    def rhs_line(self, column: Index) -> Index:
        """Where in the rhs's tile a column goes."""
        return column

    @abc.abstractmethod
    def row(self, thread: Index, i: Index | int) -> Index: ...

    @abc.abstractmethod
    def column(self, thread: Index, j: Index | int) -> Index: ...


class Fma(Atom):
    """Portable: each work-item sums outer products of 4 x 4 blocks.

    Four neighbours form a 2 x 2 square, so that pairs of them read the same 16 bytes of either operand,
    which local memory serves at twice the rate.
    """

    name, summary, least_run = "fma", "work-group tiles in local memory", 4
    peer_stride = 2

    @classmethod
    def serves(cls, dtype: DType, device: DeviceDescription) -> bool:
        return True

    @classmethod
    def slab_depth(cls, dtype: DType) -> int:
        return 16

    @property
    def peers(self) -> int:
        return self.across

    @property
    def operands(self) -> tuple[Expr, Expr]:
        product = self.product
        return (
            operands.widened(product.lhs, product.lhs_offset, product.sum_type),
            operands.widened(product.rhs, product.rhs_offset, product.sum_type),
        )

    @property
    def sums_operands(self) -> bool:
        return False

    def layout(self, dtype: DType, extent: int, depth: int, *, lies_along_k: bool) -> TileLayout:
        return TileLayout(dtype, extent, depth, along_k=lies_along_k, swizzled=False)

    def row(self, thread: Index, i: Index | int) -> Index:
        down = thread // (2 * self.across) * 2 + thread % 2
        return (as_index(i) // 4 * (self.group_size // self.across) + down) * 4 + as_index(i) % 4

    def column(self, thread: Index, j: Index | int) -> Index:
        return (as_index(j) // 4 * self.across + thread // 2 % self.across) * 4 + as_index(j) % 4


class Mma(Atom):
    """NVIDIA's warp-wide 16 x 8 product. Warps lie `across` at a time side by side."""

    name, summary, least_run = "mma", "matrix units (mma.sync) for float16 and 8-bit", 2

    @classmethod
    def serves(cls, dtype: DType, device: DeviceDescription) -> bool:
        return device.ptx_architecture >= 80 and dtype != FLOAT32

    @classmethod
    def slab_depth(cls, dtype: DType) -> int:
        return _LINE_BYTES // dtype.itemsize

    @property
    def peers(self) -> int:
        return 4 * self.across

    @property
    def takes_held_lhs(self) -> bool:
        return self.product.lhs.dtype == FLOAT16 and self.across == 1

    def layout(self, dtype: DType, extent: int, depth: int, *, lies_along_k: bool) -> TileLayout:
        return TileLayout(dtype, extent, depth, along_k=lies_along_k or dtype.itemsize == 1, swizzled=True)

    def row(self, thread: Index, i: Index | int) -> Index:
        return (thread // (32 * self.across) * self.held_rows + i) * 8 + thread % 32 // 4

    def column(self, thread: Index, j: Index | int) -> Index:
        first = thread // 32 % self.across * (self.columns // self.across)
        return first + (as_index(j) // self.run * 4 + thread % 4) * self.run + as_index(j) % self.run

    def rhs_line(self, column: Index) -> Index:
        if self.run == self.least_run:
            return column
        block, holder, pair = column // (4 * self.run), column // self.run % 4, column % self.run // 2
        return block * 4 * self.run + pair * 8 + holder * 2 + column % 2


class Wgmma(Mma):
    """Hopper's asynchronous product: 128 work-items take 64 rows, straight from local memory."""

    name, summary, in_flight = "wgmma", "matrix units (wgmma) for float16 and 8-bit", 1
    reads_asynchronously = True

    @classmethod
    def serves(cls, dtype: DType, device: DeviceDescription) -> bool:
        return device.ptx_architecture == 90 and dtype != FLOAT32


class SplitTf32(Mma):
    """float32 on Hopper's matrix units: three products of high and low TF32 parts."""

    name, summary, may_overflow = "tf32x3", "matrix units (three TF32 wgmma products) for float32", True
    reads_asynchronously, slab_type = True, "float"

    @classmethod
    def serves(cls, dtype: DType, device: DeviceDescription) -> bool:
        return device.ptx_architecture == 90 and dtype == FLOAT32

    def layout(self, dtype: DType, extent: int, depth: int, *, lies_along_k: bool) -> TileLayout:
        return TileLayout(dtype, extent, depth, along_k=True, swizzled=True, planes=2)


class Dmma(Mma):
    """float32 on Hopper's float64 matrix units, which are as fast as its float32 ones and easier to feed."""

    name, summary, slab_type = "dmma", "matrix units (float64 mma.sync) for short float32 sums", "double"

    @classmethod
    def serves(cls, dtype: DType, device: DeviceDescription) -> bool:
        is_cut_down = re.search(r"\bH(20|800)\b", device.name)  # sold with most float64 units off
        return device.ptx_architecture == 90 and dtype == FLOAT32 and not is_cut_down


ATOMS: dict[str, type[Atom]] = {atom.name: atom for atom in (Wgmma, SplitTf32, Dmma, Mma, Fma)}
"""The best first."""


def atoms_for(dtype: DType, device: DeviceDescription) -> list[type[Atom]]:
    return [
        atom
        for atom in ATOMS.values()
        if atom.serves(dtype, device) and atom.name not in device.refused_atoms
    ]
