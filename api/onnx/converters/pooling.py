"""Pooling, built in NHWC."""

import math
from collections.abc import Sequence

import dynamic_fusion as df
from dynamic_fusion.fusion.errors import require
from dynamic_fusion.onnx.builder import Builder
from dynamic_fusion.onnx.converters.windows import (
    CHANNELS_LAST,
    AutoPad,
    Window,
    as_image,
    from_image,
    window_attributes,
    windows_of,
)
from dynamic_fusion.onnx.registry import converts
from dynamic_fusion.onnx.values import Ints, Tensor, Value


@converts("MaxPool", note="without the Indices output")
def max_pool(
    b: Builder,
    x: Value,
    *,
    kernel_shape: Ints,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints | None = None,
    pads: Ints | None = None,
    storage_order: int = 0,
    strides: Ints | None = None,
) -> Value:
    del storage_order  # it orders the Indices
    windows = windows_of(x, kernel_shape, strides, dilations, pads)
    return _pool(b, x, windows, auto_pad, ceil_mode, pool_type=df.PoolingType.MAX)


@converts("AveragePool", note="`ceil_mode` with `count_include_pad` as in PyTorch, and not with dilations")
def average_pool(
    b: Builder,
    x: Value,
    *,
    kernel_shape: Ints,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Value:
    windows = windows_of(x, kernel_shape, strides, dilations, pads)
    # ONNX's reference counts the cells of a last window that overhang the padding, and ONNX Runtime does not.
    # An undilated pool is most likely PyTorch's, which does not either; of a dilated one nobody can tell.
    overhangs = any(
        (w.before + n + w.after - w.span) % w.stride for w, n in zip(windows, x.shape[2:], strict=True)
    )
    require(
        not (ceil_mode and count_include_pad and overhangs and any(w.dilation > 1 for w in windows)),
        "runtimes disagree on ceil_mode with count_include_pad and dilations, so it is not supported",
    )
    return _pool(
        b,
        x,
        windows,
        auto_pad,
        ceil_mode,
        pool_type=df.PoolingType.AVG,
        exclude_padding=not count_include_pad,
    )


@converts("GlobalAveragePool")
def global_average_pool(b: Builder, x: Value) -> Value:
    return b.reduce(x, df.ReductionOperation.MEAN, range(2, len(x.shape)))


@converts("GlobalMaxPool")
def global_max_pool(b: Builder, x: Value) -> Value:
    return b.reduce(x, df.ReductionOperation.MAX, range(2, len(x.shape)))


def _pool(
    b: Builder, x: Value, windows: Sequence[Window], auto_pad: AutoPad, ceil_mode: int, **attributes: object
) -> Value:
    windows = [
        window.auto_padded(extent, auto_pad) for window, extent in zip(windows, x.shape[2:], strict=True)
    ]
    # Automatic padding fixes the result's size, however it is rounded.
    rounding = df.DimensionRoundingType["CEIL" if ceil_mode and auto_pad == "NOTSET" else "FLOOR"]
    return _pooled(b, x, windows, {**attributes, "dimension_rounding_type": rounding})


def _pooled(b: Builder, x: Value, windows: Sequence[Window], attributes: dict[str, object]) -> Value:
    if len(windows) > 2:
        # Both kinds are separable: first within each slice of the outermost axis, then across the slices.
        batch, channels, slices, *inner = x.shape
        within = _pooled(b, b.reshape(x, (batch, channels * slices, *inner)), windows[1:], attributes)
        stacked = b.reshape(within, (batch, channels, slices, math.prod(within.shape[2:])))
        across = _pooled(b, stacked, [windows[0], Window()], attributes)
        return b.reshape(across, across.shape[:3] + within.shape[2:])
    rows, columns = [Window(), *windows][-2:]
    image, size = b.info(as_image(b, x), None, CHANNELS_LAST), df.Size2D(height=rows.taps, width=columns.taps)
    info = b.op(df.GpuPool2d, image, pool_size=size, **window_attributes(windows), **attributes)
    return from_image(b, Tensor(info, x.dtype), x)
