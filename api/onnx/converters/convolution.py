"""Convolutions, built in NHWC."""

from collections.abc import Sequence
from typing import Any

import dynamic_fusion as df
from dynamic_fusion.fusion.dtypes import FLOAT16, FLOAT32
from dynamic_fusion.fusion.errors import require
from dynamic_fusion.onnx.builder import Builder
from dynamic_fusion.onnx.converters.normalization import normalizing_line
from dynamic_fusion.onnx.converters.products import product_result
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
from dynamic_fusion.onnx.values import Ints, Value

ONE_OR_TWO_AXES = "1-D and 2-D"


@converts("Conv", note=ONE_OR_TWO_AXES)
def conv(
    b: Builder,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints | None = None,
    group: int = 1,
    kernel_shape: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Value:
    windows = windows_of(x, _taps(weights, kernel_shape), strides, dilations, pads)
    windows = [
        window.auto_padded(extent, auto_pad) for window, extent in zip(windows, x.shape[2:], strict=True)
    ]
    return _filtered(b, df.GpuConv2d, x, weights, bias, windows, groups=group)


def conv_batch_normalization(
    b: Builder,
    x: Value,
    weights: Value,
    bias: Value | None,
    *statistics: Value,
    epsilon: float,
    **attributes: Any,
) -> Value:
    """A Conv and the BatchNormalization after it, which scales the weights."""
    scale, offset, mean, variance = statistics
    mean = b.map(df.GpuSub, b.cast(mean, FLOAT32), b.cast(bias, FLOAT32)) if bias else mean
    slope, shift = normalizing_line(b, scale, offset, mean, variance, epsilon)
    scaled = b.map(df.GpuMul, b.cast(weights, FLOAT32), b.along(slope, 0, len(weights.shape)))
    return conv(b, x, b.cast(scaled, x.dtype), b.cast(shift, x.dtype), **attributes)


@converts("ConvTranspose", note=ONE_OR_TWO_AXES)
def conv_transpose(
    b: Builder,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints | None = None,
    group: int = 1,
    kernel_shape: Ints | None = None,
    output_padding: Ints | None = None,
    output_shape: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Value:
    taps = _taps(weights, kernel_shape)
    windows = windows_of(x, taps, strides, dilations, None if auto_pad == "VALID" else pads)
    extras = list(output_padding or [0] * len(windows))
    require(len(extras) == len(windows), f"output_padding {extras} does not fit an input of shape {x.shape}")
    if output_shape or auto_pad.startswith("SAME"):
        for axis, (window, extent) in enumerate(zip(windows, x.shape[2:], strict=True)):
            wanted = output_shape[axis - len(windows)] if output_shape else extent * window.stride
            surplus = (extent - 1) * window.stride + window.span + extras[axis] - wanted
            windows[axis] = window.with_padding(max(0, surplus), auto_pad)
            extras[axis] += max(0, -surplus)
    inputs, outputs = weights.shape[0] // group, weights.shape[1]
    by_group = b.transpose(
        b.reshape(weights, (group, inputs, outputs, *taps)), (0, 2, 1, *range(3, 3 + len(taps)))
    )
    weights = b.reshape(by_group, (group * outputs, inputs, *taps))
    height, width = [0, *extras][-2:]
    extra = df.Size2D(height=height, width=width)
    return _filtered(b, df.GpuTransposeConv2d, x, weights, bias, windows, groups=group, output_padding=extra)


def _taps(weights: Value, kernel_shape: Ints | None) -> Ints:
    require(
        kernel_shape in (None, weights.shape[2:]), f"kernel_shape is {kernel_shape}, but W is {weights.shape}"
    )
    return weights.shape[2:]


def _filtered(
    b: Builder,
    operator: type[df.Operator],
    x: Value,
    weights: Value,
    bias: Value | None,
    windows: Sequence[Window],
    **attributes: object,
) -> Value:
    """`weights` are (Co, Ci / groups, *taps)."""
    image, filters = b.factors(as_image(b, x), as_image(b, weights), order=CHANNELS_LAST)
    kept = FLOAT32 if image.quantization else image.dtype
    # Over a deep network, biases rounded to float16 cost more accuracy than all the weights together.
    stays_wide = kept == FLOAT16 and x.dtype == FLOAT32
    addend = b.info(bias, kept) if bias and not stays_wide else None
    info = b.op(operator, image, filters, addend, **window_attributes(windows), **attributes)
    result = from_image(b, product_result(b, info, x), x)
    if not (bias and stays_wide):
        return result
    total = b.map(df.GpuAdd, b.widened(result), b.along(bias, 1, len(x.shape)))
    return b.narrowed(total) if b.is_narrow(bias) else total
