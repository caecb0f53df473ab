"""The blocked layout of a reshaped right-hand side, as a pair of views; and when one can be an image."""

import math
from typing import Self

import attrs

from dynamic_fusion.fusion import views
from dynamic_fusion.fusion.components import Component, Hints
from dynamic_fusion.fusion.description import DeviceDescription
from dynamic_fusion.fusion.dtypes import FLOATS, DType, Shape
from dynamic_fusion.fusion.errors import require
from dynamic_fusion.fusion.index import ceil_div, round_up

VECTOR_SIZES = (1, 2, 3, 4, 8, 16)


@attrs.frozen(kw_only=True)
class ReshapedRhs:
    """A `k` x `n` matrix cut into `k0` x `n0` blocks, `h0` of them side by side in each row.

    `transpose` stores a block column by column; `interleave` alternates the vectors of the `h0` blocks.
    """

    k: int
    n: int
    n0: int
    k0: int
    h0: int = 1
    transpose: bool = False
    interleave: bool = False
    export_to_cl_image: bool = False

    @classmethod
    def for_hints(cls, hints: Hints, k: int, n: int) -> Self:
        """The layout that the RESHAPED_RHS kernel gives a plain rhs."""
        return cls(k=k, n=n, n0=hints.n0 or 16, k0=hints.k0 or 4)

    def check(self) -> None:
        """Refuse a layout whose sizes are not valid."""
        sizes = (self.k, self.n, self.n0, self.k0, self.h0)
        require(
            all(isinstance(size, int) for size in sizes), f"k, n, n0, k0 and h0 must be integers, not {sizes}"
        )
        require(min(self.k, self.n) >= 1, f"k and n are {self.k} and {self.n}; each must be at least 1")
        require(self.n0 in VECTOR_SIZES[1:], f"n0 is {self.n0}; valid values are {VECTOR_SIZES[1:]}")
        valid = VECTOR_SIZES[self.transpose :]
        require(
            self.k0 in valid, f"k0 is {self.k0}; with transpose={self.transpose}, valid values are {valid}"
        )
        require(self.h0 >= 1, f"h0 is {self.h0}; it must be at least 1")

    @property
    def shape(self) -> Shape:
        """The last two extents of the reshaped tensor."""
        return ceil_div(self.n, self.n0 * self.h0), round_up(self.k, self.k0) * self.n0 * self.h0

    @property
    def vector_length(self) -> int:
        """How many neighbouring elements of the matrix stay neighbours."""
        return self.k0 if self.transpose else self.n0

    def _order(self, batch_rank: int) -> list[int]:
        """The stored order of the axes (K block, k, row, h, n)."""
        across, along = (4, 1) if self.transpose else (1, 4)
        inner = (across, 3, along) if self.interleave else (3, across, along)
        return [*range(batch_rank), *(batch_rank + axis for axis in (2, 0, *inner))]

    def pack(self, matrix: Component) -> Component:
        """A view of (..., k, n) in this layout, padded with zeros."""
        batch = matrix.shape[:-2]
        cut = views.blocks(
            views.blocks(views.blocks(matrix, -2, self.k0), -1, self.n0 * self.h0), -1, self.n0
        )
        return views.reshape(views.transpose(cut, self._order(len(batch))), batch + self.shape)

    def unpack(self, packed: Component) -> Component:
        """The view that undoes `pack`."""
        batch, rows = packed.shape[:-2], self.shape[0]
        cut = (*batch, ceil_div(self.k, self.k0), self.k0, rows, self.h0, self.n0)
        order = self._order(len(batch))
        stored = views.reshape(packed, [cut[axis] for axis in order])
        blocks = views.transpose(stored, [order.index(axis) for axis in range(len(order))])
        padded = views.reshape(blocks, (*batch, round_up(self.k, self.k0), rows * self.h0 * self.n0))
        return views.narrow(views.narrow(padded, -2, 0, self.k), -1, 0, self.n)


def image_obstacle(device: DeviceDescription, shape: Shape, dtype: DType, block: int) -> str | None:
    """Why a tensor read `block` elements at a time cannot be an image of 4-element pixels, if it cannot."""
    width, height = shape[-1] // 4, math.prod(shape[:-1])
    max_width, max_height = device.max_image_size
    if dtype not in FLOATS:
        return f"it is {dtype}, and images hold float32 or float16"
    if shape[-1] % 4:
        return f"its last extent is {shape[-1]}, not a multiple of 4"
    if block not in (4, 8, 16):
        return f"the block size along its last axis is {block}; valid values are 4, 8 and 16"
    if width > max_width or height > max_height:
        return f"it needs {width} x {height} pixels, and the device allows {max_width} x {max_height}"
    return None
