"""The operands of a convolution, and the arithmetic that their types call for."""

import numpy as np

from dynamic_fusion.fusion import expr, views
from dynamic_fusion.fusion.components import Component, Fold, View, reduce
from dynamic_fusion.fusion.dtypes import BYTES, FLOAT32, FLOATS, INT32, computed_as
from dynamic_fusion.fusion.errors import require
from dynamic_fusion.fusion.tensor import TensorInfo
from dynamic_fusion.operators.elementwise import converted
from dynamic_fusion.operators.operands import require_same_type, require_type, scale_and_offset, values
from dynamic_fusion.operators.padding import refilled
from dynamic_fusion.operators.product import Codes, product, quantized_product
from dynamic_fusion.operators.windows import WINDOW_AXES, as_batch

_MAX_BYTE_TAPS = (2**31 - 1) // 255**2


class Filtering:
    """An image, weights whose `channel_axis` runs over the result's channels, and perhaps a bias.

    `image` and `weights` are 8-bit codes where scales and offsets are the same throughout each sum,
    and otherwise real values.
    """

    def __init__(self, src: TensorInfo, wei: TensorInfo, bia: TensorInfo | None, channel_axis: int) -> None:
        on_codes = _varies_only_along(src, None) and _varies_only_along(wei, channel_axis)
        self._codes = (_codes(src), _codes(wei)) if on_codes else None
        image, self.weights = (tensor.component if on_codes else values(tensor) for tensor in (src, wei))
        self.image, self.channels = as_batch(image), wei.shape[channel_axis]
        require_type("src", image, FLOATS + BYTES)
        if not (image.dtype in BYTES and self.weights.dtype in BYTES):
            require_same_type(src=image, wei=self.weights)
        self._dtype = FLOAT32 if on_codes else INT32 if image.dtype in BYTES else image.dtype
        self._bias = self._checked_bias(bia) if bia else None

    def zero_padded(self, patches: View) -> Component:
        """`patches` of the image, with whatever stands for the real value 0 outside it."""
        offset = self._codes[0].offset if self._codes else None
        return refilled(patches, offset) if offset else patches

    def product(self, patches: Component, weights: Component) -> Component:
        """(..., pixels, K) times (..., K, channels of a group). Groups are the outermost batch axis."""
        if self._codes is None:
            return product(patches, weights, dtype=computed_as(self._dtype) if self._bias else self._dtype)
        image_codes, weight_codes = self._codes
        groups, columns = self.channels // weights.shape[-1], weights.shape[-1]
        by_column = (groups, *(1,) * (len(weights.shape) - 2), columns)

        def arranged(part: Component) -> Component:
            return views.reshape(part, by_column) if part.shape else part

        weight_codes = Codes(
            arranged(weight_codes.scale), weight_codes.offset and arranged(weight_codes.offset)
        )
        return quantized_product(patches, weights, image_codes, weight_codes)

    def factors(self, weights: Component) -> tuple[Component, Component]:
        """The image and (kh, kw, channels) `weights`, as values that `window_sums` can multiply."""
        if self.image.dtype not in BYTES:
            return self.image, weights
        taps = weights.size // self.channels
        require(
            taps <= _MAX_BYTE_TAPS,
            f"a sum of {taps} products could overflow int32; use at most {_MAX_BYTE_TAPS}",
        )
        offsets = [codes.offset for codes in self._codes] if self._codes else [None, None]
        return _centred(self.image, offsets[0]), _centred(weights, offsets[1])

    def window_sums(self, windows: Component, weights: Component) -> Component:
        """The sum over each of the `windows` of one of the `factors`, weighted by the other."""
        sums = reduce(
            views.elementwise(lambda x, weight: x * weight, windows, weights), Fold.SUM, WINDOW_AXES
        )
        if self._codes is None:
            return sums
        unit = views.elementwise(
            lambda first, second: first * second, *(codes.scale for codes in self._codes)
        )
        return views.elementwise(lambda total, scale: expr.cast(total, FLOAT32) * scale, sums, unit)

    def finished(self, sums: Component) -> Component:
        """`sums`, whose last axis is the channels, plus the bias, in the result's type."""
        if self._bias is None:
            return converted(sums, self._dtype)
        return views.elementwise(lambda total, bias: total + bias, sums, self._bias, dtype=self._dtype)

    def _checked_bias(self, bia: TensorInfo) -> Component:
        bias = values(bia)
        require(
            bia.shape == (self.channels,),
            f"bia has shape {bia.shape}; it must be ({self.channels},), one value for each output channel",
        )
        is_bare_code = bias.dtype == INT32 and self._dtype == FLOAT32
        require(
            bias.dtype == self._dtype,
            f"bia is {bias.dtype}; it must be {self._dtype}"
            + (", or int32 with Quantization(src_scale * wei_scale)" if is_bare_code else ""),
        )
        return bias


def grouped_filtering(src: TensorInfo, wei: TensorInfo, bia: TensorInfo | None, groups: int) -> Filtering:
    """For weights laid out as (Co, kh, kw, Ci / groups)."""
    require(len(wei.shape) == 4, f"wei has shape {wei.shape}; it must be (Co, kh, kw, Ci / groups)")
    filtering = Filtering(src, wei, bia, channel_axis=0)
    require(
        groups >= 1 and wei.shape[0] % groups == 0,
        f"groups is {groups}; it must be a positive divisor of the {wei.shape[0]} output channels of wei",
    )
    require(
        wei.shape[3] * groups == src.shape[-1],
        f"src {src.shape} has {src.shape[-1]} channels, but wei {wei.shape} with groups={groups} takes "
        f"{wei.shape[3] * groups}; images are NHWC, and weights (Co, kh, kw, Ci / groups)",
    )
    return filtering


def _varies_only_along(tensor: TensorInfo, axis: int | None) -> bool:
    if not (tensor.quantization and tensor.is_quantized_byte):
        return False
    return tensor.quantization.axis is None or tensor.quantization.axis % len(tensor.shape) == axis


def _codes(tensor: TensorInfo) -> Codes:
    """Each part is a scalar, or a vector along the result's channels."""
    quantization = tensor.quantization
    assert quantization
    scale, offset = scale_and_offset(tensor.context, quantization, tensor.shape[:1], tensor.dtype)
    is_symmetric = not isinstance(quantization.offset, TensorInfo) and not np.any(quantization.offset)
    return Codes(scale, None if is_symmetric else offset)


def _centred(codes: Component, offset: Component | None) -> Component:
    if offset is None:
        return converted(codes, INT32)
    return views.elementwise(
        lambda code, zero: expr.cast(code, INT32) - expr.cast(zero, INT32), codes, offset
    )
