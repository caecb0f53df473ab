"""ONNX's NCHW images and window attributes, as the operators take them."""

from collections.abc import Sequence
from typing import Literal

import attrs

import dynamic_fusion as df
from dynamic_fusion.fusion.errors import require
from dynamic_fusion.fusion.index import ceil_div
from dynamic_fusion.onnx.builder import Builder
from dynamic_fusion.onnx.values import Ints, Tensor, Value

type AutoPad = Literal["NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"]
CHANNELS_LAST = (0, 2, 3, 1)


@attrs.frozen
class Window:
    """How a window moves along one axis. The defaults leave the axis as it is."""

    taps: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0

    @property
    def span(self) -> int:
        return self.dilation * (self.taps - 1) + 1

    def with_padding(self, total: int, auto_pad: AutoPad) -> "Window":
        """An odd cell goes after the image for SAME_UPPER, and otherwise before it."""
        before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
        return attrs.evolve(self, before=before, after=total - before)

    def auto_padded(self, extent: int, auto_pad: AutoPad) -> "Window":
        if auto_pad == "NOTSET":
            return self
        same = (ceil_div(extent, self.stride) - 1) * self.stride + self.span - extent
        return self.with_padding(0 if auto_pad == "VALID" else max(0, same), auto_pad)


def windows_of(
    x: Value, taps: Ints, strides: Ints | None, dilations: Ints | None, pads: Ints | None
) -> list[Window]:
    count = len(x.shape) - 2
    ones, pads = (1,) * count, pads or (0,) * (2 * count)
    columns = taps, strides or ones, dilations or ones, pads[:count], pads[count:]
    require(
        count > 0 and all(len(column) == count for column in columns),
        f"its kernel shape, strides, dilations and pads do not all fit an input of shape {x.shape}",
    )
    require(
        min(*columns[0], *columns[1], *columns[2]) > 0, "kernel shape, strides and dilations must be positive"
    )
    return list(map(Window, *columns))


def window_attributes(windows: Sequence[Window]) -> dict[str, object]:
    """For one or two axes: a row is an image of height 1."""
    rows, columns = [Window(), *windows][-2:]
    return {
        "stride": df.Size2D(height=rows.stride, width=columns.stride),
        "dilation": df.Size2D(height=rows.dilation, width=columns.dilation),
        "pad": df.Padding2D(top=rows.before, bottom=rows.after, left=columns.before, right=columns.after),
    }


def as_image(b: Builder, x: Value) -> Value:
    require(len(x.shape) in (3, 4), f"its input has shape {x.shape}; only 1-D and 2-D windows are supported")
    return b.reshape(x, (*x.shape[:2], *(1, *x.shape[2:])[-2:]))


def from_image(b: Builder, result: Tensor, like: Value) -> Value:
    """An NHWC `result` as an NCHW value of the rank of `like`."""
    image = Tensor(result.info, result.dtype, CHANNELS_LAST)
    return b.reshape(image, image.shape[:2] + image.shape[6 - len(like.shape) :])
