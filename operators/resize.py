"""Resampling images to another size.

Where each output row and column samples the input is worked out on the host, into small constant
tables, so that ties round the same way on every device.
"""

import enum
import math
from typing import Any

import attrs
import numpy as np
from numpy.typing import NDArray

from dynamic_fusion.fusion import expr
from dynamic_fusion.fusion.components import Component, Map, read
from dynamic_fusion.fusion.context import GpuWorkloadContext
from dynamic_fusion.fusion.dtypes import ALL, FLOAT32, NUMBERS, DType, Shape, computed_as
from dynamic_fusion.fusion.errors import require
from dynamic_fusion.fusion.expr import Expr
from dynamic_fusion.fusion.index import Index, axes_of
from dynamic_fusion.fusion.tensor import TensorInfo
from dynamic_fusion.operators.base import Operator, Options, Result
from dynamic_fusion.operators.indexing import index_type, picked
from dynamic_fusion.operators.layout import movable
from dynamic_fusion.operators.operands import require_type
from dynamic_fusion.operators.windows import as_batch, as_images

type _Array = NDArray[Any]


class InterpolationPolicy(enum.Enum):
    """How a value is made from the cells near a position. `GpuResize` refuses AREA, as ACL's does."""

    NEAREST_NEIGHBOR = enum.auto()
    BILINEAR = enum.auto()
    AREA = enum.auto()


class SamplingPolicy(enum.Enum):
    """Where output cell `o` samples the input, with `s` input cells for each output cell."""

    CENTER = enum.auto()
    """`(o + 0.5) * s - 0.5`: ONNX's half_pixel."""
    TOP_LEFT = enum.auto()
    """`o * s`: ONNX's asymmetric."""
    PYTORCH_CENTER = enum.auto()
    """CENTER, except that a single output cell samples at 0: ONNX's pytorch_half_pixel."""
    SYMMETRIC_CENTER = enum.auto()
    """CENTER, shifted so that the two images' middles meet at any scale: ONNX's half_pixel_symmetric."""


class NearestRounding(enum.Enum):
    """Which cell NEAREST_NEIGHBOR takes for a position between two."""

    FLOOR = enum.auto()
    CEIL = enum.auto()
    HALF_DOWN = enum.auto()
    HALF_UP = enum.auto()


@attrs.frozen(kw_only=True)
class ResizeAttributes(Options):
    """`align_corners` maps the corner cells onto each other, and needs TOP_LEFT.

    `nearest_rounding` defaults to ACL's: FLOOR for plain TOP_LEFT, else HALF_UP, of a float32 position.
    `scale_height` and `scale_width` are output cells per input cell, if not the ratio of the sizes.
    """

    output_height: int
    output_width: int
    interpolation_policy: InterpolationPolicy = InterpolationPolicy.BILINEAR
    sampling_policy: SamplingPolicy = SamplingPolicy.CENTER
    align_corners: bool = False
    nearest_rounding: NearestRounding | None = None
    scale_height: float | None = None
    scale_width: float | None = None


class GpuResize(Operator):
    """(B, H, W, C) gives (B, output_height, output_width, C); positions outside the image take its edge.

    Integers and per-tensor quantized codes blend in float32, then round toward zero.
    """

    Attributes = ResizeAttributes

    @staticmethod
    def define(src: TensorInfo, attributes: ResizeAttributes) -> Result:
        operand, quantization = movable(src)
        image, blends = as_batch(operand), attributes.interpolation_policy is InterpolationPolicy.BILINEAR
        require_type("src", image, NUMBERS if blends else ALL)
        _check(attributes)
        size = attributes.output_height, attributes.output_width
        shape = (image.shape[0], *size, image.shape[3])
        src.context.check_allocation("the result", math.prod(shape) * image.dtype.itemsize)
        rows = _positions(image.shape[1], size[0], attributes.scale_height, attributes)
        columns = _positions(image.shape[2], size[1], attributes.scale_width, attributes)
        sampler = _Sampler(src.context, image, shape)
        if blends:
            resized = sampler.bilinear(rows, columns)
        else:
            resized = sampler.nearest(_rounded(rows, attributes), _rounded(columns, attributes))
        return Result(as_images(resized, src, size), quantization)


def _check(attributes: ResizeAttributes) -> None:
    require(
        attributes.interpolation_policy is not InterpolationPolicy.AREA,
        "interpolation_policy is AREA; use BILINEAR or NEAREST_NEIGHBOR, or GpuPool2d for block means",
    )
    require(
        not attributes.align_corners or attributes.sampling_policy is SamplingPolicy.TOP_LEFT,
        f"sampling_policy is {attributes.sampling_policy.name}; align_corners needs TOP_LEFT",
    )
    for side in ("height", "width"):
        size, scale = getattr(attributes, f"output_{side}"), getattr(attributes, f"scale_{side}")
        require(size >= 1, f"output_{side} is {size}; it must be at least 1")
        require(
            scale is None or 2**-64 < scale < 2**64,
            f"scale_{side} is {scale}; it must be positive and finite",
        )


def _positions(extent: int, count: int, scale: float | None, attributes: ResizeAttributes) -> _Array:
    """Where each of `count` output cells samples an axis of `extent` cells."""
    policy, length = attributes.sampling_policy, count if scale is None else extent * scale
    shift = (
        0.0
        if policy is SamplingPolicy.TOP_LEFT or (policy is SamplingPolicy.PYTORCH_CENTER and count == 1)
        else 0.5
    )
    inputs, outputs = (extent - 1, count - 1) if attributes.align_corners and count > 1 else (extent, length)
    cells = np.arange(count) + shift
    positions: _Array
    if attributes.interpolation_policy is InterpolationPolicy.BILINEAR or attributes.nearest_rounding:
        positions = cells * inputs / outputs
    else:
        positions = (cells.astype(FLOAT32) * np.float32(inputs / outputs)).astype(np.float64)
    if policy is SamplingPolicy.SYMMETRIC_CENTER:
        positions += extent / 2 * (1 - count / length)
    return np.clip(positions - shift, 0, extent - 1)


def _rounded(positions: _Array, attributes: ResizeAttributes) -> _Array:
    floors = attributes.sampling_policy is SamplingPolicy.TOP_LEFT and not attributes.align_corners
    rounding = attributes.nearest_rounding or (NearestRounding.FLOOR if floors else NearestRounding.HALF_UP)
    rule, shift = {
        NearestRounding.FLOOR: (np.floor, 0),
        NearestRounding.CEIL: (np.ceil, 0),
        NearestRounding.HALF_DOWN: (np.ceil, -0.5),
        NearestRounding.HALF_UP: (np.floor, 0.5),
    }[rounding]
    return np.asarray(rule(positions + shift))


class _Sampler:
    """Builds one Map of `shape`, whose inputs are the image and then the tables that it turns out to need."""

    def __init__(self, context: GpuWorkloadContext, image: Component, shape: Shape) -> None:
        self._context, self._image, self._shape = context, image, shape
        self._here = axes_of(shape)
        self._tables: list[Component] = []

    def nearest(self, rows: _Array, columns: _Array) -> Component:
        position = self._here[0], self._cell(1, rows), self._cell(2, columns), self._here[3]
        return picked(self._image, self._shape, position, *self._tables)

    def bilinear(self, rows: _Array, columns: _Array) -> Component:
        if (rows % 1 == 0).all() and (columns % 1 == 0).all():
            return self.nearest(rows, columns)
        (top, bottom, down), (left, right, across) = self._neighbours(1, rows), self._neighbours(2, columns)

        def at(y: Index, x: Index) -> Expr:
            return expr.cast(read(0, self._image, (self._here[0], y, x, self._here[3])), FLOAT32)

        upper, lower = (_blend(at(y, left), at(y, right), across) for y in (top, bottom))
        body = expr.cast(_blend(upper, lower, down), computed_as(self._image.dtype))
        return Map(self._shape, self._image.dtype, (self._image, *self._tables), body)

    def _neighbours(self, axis: int, positions: _Array) -> tuple[Index, Index, Expr]:
        """The cells on either side of each position, and the second one's share."""
        first, shares = self._cell(axis, np.floor(positions)), positions % 1
        if not shares.any():
            return first, first, expr.constant(0, FLOAT32)
        return first, self._cell(axis, np.ceil(positions)), self._table(axis, shares, FLOAT32)

    def _cell(self, axis: int, cells: _Array) -> Index:
        """A whole ratio needs no table, and leaves the planner and the vectorizer a plain index."""
        extent, count, output = self._image.shape[axis], len(cells), self._here[axis]
        repeats, step, start = max(1, count // extent), max(1, extent // count), int(cells[0])
        if np.array_equal(cells, np.arange(count) // repeats * step + start):
            return output // repeats * step + start
        return expr.computed_index(self._table(axis, cells, index_type(extent)), extent)

    def _table(self, axis: int, entries: _Array, dtype: DType) -> Expr:
        self._tables.append(self._context.create_constant(entries.astype(dtype)).component)
        return read(len(self._tables), self._tables[-1], [self._here[axis]])


def _blend(first: Expr, second: Expr, share: Expr) -> Expr:
    if first is second:
        return first
    # Equal neighbours give exactly their value, so a flat image stays flat even as integers.
    return expr.where(expr.equal(first, second), first, first * (1 - share) + second * share)
