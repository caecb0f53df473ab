"""One atom at work in a kernel: its sums and its instructions."""

from __future__ import annotations

from collections.abc import Callable

from dynamic_fusion.codegen.atoms import Atom, TileLayout
from dynamic_fusion.codegen.source import SourceWriter
from dynamic_fusion.codegen.syntax import Value, type_name, vector
from dynamic_fusion.fusion.dtypes import FLOAT32
from dynamic_fusion.fusion.index import ceil_div, variable

_PTX_TYPES = {"float32": "tf32", "float16": "f16", "int8": "s8", "uint8": "u8"}


class TileProduct:
    """What an atom's template calls `unit`: sums called `name`, of tiles laid out as `lhs` and `rhs`.

    `held_lhs` names registers that take the place of the lhs tile: see `Atom.takes_held_lhs`.
    """

    def __init__(
        self,
        writer: SourceWriter,
        atom: Atom,
        name: str,
        lhs: TileLayout,
        rhs: TileLayout,
        held_lhs: str | None = None,
        *,
        drains: bool = False,
    ) -> None:
        self.held_lhs, self.in_flight = held_lhs, 0 if drains else atom.in_flight
        self.writer, self.atom, self.name, self.lhs, self.rhs = writer, atom, name, lhs, rhs
        self.thread = variable("thread", atom.group_size)
        self.sum_type = atom.product.sum_type
        self.depth = lhs.depth if writer.keeps_guards else min(lhs.depth, atom.product.depth)
        self.instructions = ceil_div(self.depth, 2 * lhs.width)
        self.constraint = "f" if self.sum_type == FLOAT32 else "r"
        self.macros = writer.macros(f"atoms/{atom.name}")

    @property
    def ptx_types(self) -> str:
        sums = "f32" if self.sum_type == FLOAT32 else "s32"
        return f"{sums}.{_PTX_TYPES[self.lhs.dtype.name]}.{_PTX_TYPES[self.rhs.dtype.name]}"

    @property
    def declaration(self) -> str:
        cells = f"[{self.atom.held_rows}][{self.atom.held_columns}] = {{{{0}}}};"
        inner = f"\n{self.atom.slab_type} {self.name}_slab{cells}" if self.atom.slab_type else ""
        return f"{type_name(self.sum_type)} {self.name}{cells}{inner}"

    def each_cell(self, caller: Callable[[], str], step: int = 1) -> str:
        """A Jinja call block, repeated for each held `[i][j]`."""
        return (
            f"#pragma unroll\nfor (int i = 0; i < {self.atom.held_rows}; i++) {{\n"
            f"#pragma unroll\nfor (int j = 0; j < {self.atom.held_columns}; j += {step}) {{\n"
            f"{caller()}\n}}\n}}"
        )

    def cells(self, i: str, first: str, count: int) -> Value:
        """`count` neighbouring sums as a vector."""
        parts = [f"{self.name}[{i}][{first} + {number}]" for number in range(count)]
        return Value(vector(self.sum_type, count, parts), self.sum_type, count)
