"""The maximum or the average of each window of an image."""

import enum
from collections.abc import Sequence

import attrs
import numpy as np

from dynamic_fusion.fusion import expr, views
from dynamic_fusion.fusion.components import Component, Fold, reduce
from dynamic_fusion.fusion.dtypes import FLOAT32, FLOATS, NUMBERS, value_range
from dynamic_fusion.fusion.errors import require
from dynamic_fusion.fusion.expr import Value
from dynamic_fusion.fusion.index import Index, axes_of
from dynamic_fusion.fusion.tensor import TensorInfo
from dynamic_fusion.operators.base import Operator, Options
from dynamic_fusion.operators.elementwise import converted
from dynamic_fusion.operators.indexing import index_value
from dynamic_fusion.operators.operands import require_type, values
from dynamic_fusion.operators.windows import (
    WINDOW_AXES,
    DimensionRoundingType,
    Padding2D,
    Size2D,
    Slide,
    as_batch,
    as_images,
    checked_size,
    slides_of,
    window_view,
)


class PoolingType(enum.Enum):
    """What each window gives."""

    MAX = enum.auto()
    AVG = enum.auto()


@attrs.frozen(kw_only=True)
class Pool2dAttributes(Options):
    """An average counts a window's cells in the image, and its padding unless `exclude_padding`."""

    pool_size: int | Size2D
    pool_type: PoolingType = PoolingType.MAX
    pad: int | Padding2D = 0
    stride: int | Size2D = 1
    dilation: int | Size2D = 1
    exclude_padding: bool = True
    dimension_rounding_type: DimensionRoundingType = DimensionRoundingType.FLOOR


@attrs.frozen(kw_only=True)
class GpuPool2dSettings(Options):
    """Without `use_inf_as_limit`, a maximum starts from the lowest finite value instead of -infinity."""

    use_inf_as_limit: bool = True


class GpuPool2d(Operator):
    """(B, H, W, C) gives (B, Ho, Wo, C). Windows at the edges are as in PyTorch."""

    Attributes = Pool2dAttributes
    Settings = GpuPool2dSettings

    @staticmethod
    def define(
        src: TensorInfo, attributes: Pool2dAttributes, settings: GpuPool2dSettings = GpuPool2dSettings()
    ) -> Component:
        image, is_max = as_batch(values(src)), attributes.pool_type is PoolingType.MAX
        require_type("src", image, NUMBERS if is_max else FLOATS)
        taps = checked_size("pool_size", attributes.pool_size)
        slides = slides_of(image, taps, attributes.stride, attributes.dilation, attributes.pad)
        size = [_window_count(slide, attributes) for slide in slides]
        if is_max:
            pooled = _maxima(image, slides, size, settings)
        else:
            pooled = _averages(image, slides, size, attributes.exclude_padding)
        return as_images(pooled, src, size)


def _window_count(slide: Slide, attributes: Pool2dAttributes) -> int:
    def last_starts_inside(count: int) -> bool:
        return (count - 1) * slide.stride < slide.before + slide.extent

    count = slide.count(attributes.dimension_rounding_type)
    if attributes.dimension_rounding_type is DimensionRoundingType.CEIL and not last_starts_inside(count):
        count -= 1
    counts_padding = attributes.pool_type is PoolingType.AVG and not attributes.exclude_padding
    require(
        counts_padding or (slide.before < slide.span and last_starts_inside(count)),
        f"pad is {attributes.pad}, so a window lies wholly in the padding; "
        f"along the {slide.name} it must be less than the window's span of {slide.span}",
    )
    # Starts repeat modulo the dilation, so one more window than the image has cells shows them all.
    starts = range(-slide.before, 0, slide.stride)[: min(count, slide.extent + 1)]
    require(
        counts_padding
        or slide.dilation <= slide.extent
        or all(s % slide.dilation < slide.extent for s in starts),
        f"dilation is {attributes.dilation}, so a window steps over the whole {slide.name} of {slide.extent}",
    )
    return count


def _maxima(
    image: Component, slides: Sequence[Slide], size: Sequence[int], settings: GpuPool2dSettings
) -> Component:
    peaks = reduce(window_view(image, slides, size, value_range(image.dtype)[0]), Fold.MAX, WINDOW_AXES)
    if settings.use_inf_as_limit or image.dtype not in FLOATS:
        return converted(peaks, image.dtype)
    lowest = float(np.finfo(image.dtype).min)
    return views.elementwise(lambda peak: expr.maximum(peak, lowest), peaks, dtype=image.dtype)


def _averages(
    image: Component, slides: Sequence[Slide], size: Sequence[int], exclude_padding: bool
) -> Component:
    sums = reduce(window_view(image, slides, size), Fold.SUM, WINDOW_AXES)
    windows = axes_of(sums.shape)[1:3]
    rows, columns = (
        _cells(slide, window, exclude_padding) for slide, window in zip(slides, windows, strict=True)
    )
    return views.elementwise(lambda total: total / (rows * columns), sums, dtype=image.dtype)


def _cells(slide: Slide, window: Index, exclude_padding: bool) -> Value:
    """How many taps of `window` count. Those that overhang the padding never do."""
    low, high = (0, slide.extent) if exclude_padding else (-slide.before, slide.extent + slide.after)
    first, end = ((edge + slide.dilation - 1 - slide.start(window)) // slide.dilation for edge in (low, high))
    return slide.taps - _positive_part(first) - _positive_part(slide.taps - end)


def _positive_part(index: Index) -> Value:
    return expr.maximum(expr.cast(index_value(index), FLOAT32), 0) if index.high > 0 else 0
