"""Sliding windows over NHWC images, for the convolutions and pooling."""

import enum
import math
from collections.abc import Sequence

import attrs

from dynamic_fusion.fusion import views
from dynamic_fusion.fusion.components import Component, View
from dynamic_fusion.fusion.errors import require
from dynamic_fusion.fusion.index import Index, axes_of, ceil_div
from dynamic_fusion.fusion.tensor import TensorInfo

WINDOW_AXES = (3, 4)


@attrs.frozen(kw_only=True)
class Size2D:
    """One number for each axis of an image."""

    height: int
    width: int


@attrs.frozen(kw_only=True)
class Padding2D:
    """The cells added on each side of an image."""

    top: int = 0
    bottom: int = 0
    left: int = 0
    right: int = 0


class DimensionRoundingType(enum.Enum):
    """Whether a last window that overhangs the padded image is dropped (FLOOR) or kept (CEIL)."""

    FLOOR = enum.auto()
    CEIL = enum.auto()


@attrs.frozen
class Slide:
    """How a window of `taps` cells moves along one axis of an image."""

    name: str
    extent: int
    taps: int
    stride: int
    dilation: int
    before: int
    after: int

    @property
    def span(self) -> int:
        return self.dilation * (self.taps - 1) + 1

    def count(self, rounding: DimensionRoundingType = DimensionRoundingType.FLOOR) -> int:
        """The number of windows."""
        padded = self.before + self.extent + self.after
        room = padded - self.span
        steps = ceil_div(room, self.stride) if rounding is DimensionRoundingType.CEIL else room // self.stride
        require(
            steps >= 0,
            f"the window spans {self.span} cells, but the {self.name} of src is {padded} with its padding; "
            "use a smaller window or more padding",
        )
        return steps + 1

    def start(self, window: Index) -> Index:
        return window * self.stride - self.before


def checked_size(name: str, size: int | Size2D, least: int = 1) -> tuple[int, int]:
    pair = (size.height, size.width) if isinstance(size, Size2D) else (size, size)
    require(
        least <= min(pair) <= max(pair) < 2**31, f"{name} is {size}; it must be from {least} to {2**31 - 1}"
    )
    return pair


def slides_of(
    image: Component, taps: Sequence[int], stride: int | Size2D, dilation: int | Size2D, pad: int | Padding2D
) -> list[Slide]:
    """The window's movement along the height and along the width."""
    sides = attrs.astuple(pad) if isinstance(pad, Padding2D) else (pad,) * 4
    require(0 <= min(sides) <= max(sides) < 2**31, f"pad is {pad}; it must be from 0 to {2**31 - 1}")
    steps = checked_size("stride", stride), checked_size("dilation", dilation)
    columns = zip(("height", "width"), image.shape[1:3], taps, *steps, sides[::2], sides[1::2], strict=True)
    return [Slide(*column) for column in columns]


def window_view(image: Component, slides: Sequence[Slide], counts: Sequence[int], fill: float = 0) -> View:
    """(B, H, W, C) seen as (B, Ho, Wo, kh, kw, C), with `fill` outside the image."""
    rows, columns = slides
    shape = (image.shape[0], *counts, rows.taps, columns.taps, image.shape[3])
    batch, y, x, i, j, channel = axes_of(shape)
    position = batch, rows.start(y) + i * rows.dilation, columns.start(x) + j * columns.dilation, channel
    return views.view(image, shape, position, fill)


def as_batch(src: Component) -> Component:
    """(B, H, W, C), where a lone image is a batch of one."""
    require(len(src.shape) in (3, 4), f"src has shape {src.shape}; it must be (B, H, W, C) or (H, W, C)")
    return views.reshape(src, (1, *src.shape)[-4:])


def as_images(result: Component, src: TensorInfo, size: Sequence[int]) -> Component:
    """`result`, in NHWC order, as images of `size` with the batch axis of `src`, if that has one."""
    pixels = (*src.shape[:-3], *size)
    return views.reshape(result, (*pixels, result.size // math.prod(pixels)))
