"""Convolutions of NHWC images: a matrix product over windows, or a sum over each window."""

import math
from collections.abc import Sequence

import attrs

from dynamic_fusion.fusion import views
from dynamic_fusion.fusion.components import Component
from dynamic_fusion.fusion.errors import require
from dynamic_fusion.fusion.index import axes_of
from dynamic_fusion.fusion.tensor import TensorInfo
from dynamic_fusion.operators.base import Operator, Options
from dynamic_fusion.operators.filtering import Filtering, grouped_filtering
from dynamic_fusion.operators.windows import (
    DimensionRoundingType,
    Padding2D,
    Size2D,
    Slide,
    as_images,
    slides_of,
    window_view,
)


@attrs.frozen(kw_only=True)
class Conv2dAttributes(Options):
    """`groups` splits the input and output channels into that many independent convolutions."""

    pad: int | Padding2D = 0
    stride: int | Size2D = 1
    dilation: int | Size2D = 1
    groups: int = 1


class GpuConv2d(Operator):
    """src (B, H, W, Ci), wei (Co, kh, kw, Ci / groups) and bia (Co,) give (B, Ho, Wo, Co).

    Floats keep their type. Plain 8-bit operands give int32, and quantized ones real values in float32.
    """

    Attributes = Conv2dAttributes

    @staticmethod
    def define(
        src: TensorInfo,
        wei: TensorInfo,
        bia: TensorInfo | None = None,
        attributes: Conv2dAttributes = Conv2dAttributes(),
    ) -> Component:
        groups = attributes.groups
        filtering = grouped_filtering(src, wei, bia, groups)
        slides = slides_of(
            filtering.image, wei.shape[1:3], attributes.stride, attributes.dilation, attributes.pad
        )
        size = [slide.count() for slide in slides]
        if groups > 1 and wei.shape[3] == 1:
            weights = views.transpose(views.reshape(filtering.weights, wei.shape[:3]), (1, 2, 0))
            weights = views.stored(weights) if weights.is_constant else weights
            sums = _depthwise_sums(filtering, weights, slides, size)
        else:
            sums = _products(filtering, groups, slides, size)
        return filtering.finished(as_images(sums, src, size))


@attrs.frozen(kw_only=True)
class DepthwiseConv2dAttributes(Options):
    """Input channel `c` gives the `depth_multiplier` output channels from `c * depth_multiplier` on."""

    pad: int | Padding2D = 0
    stride: int | Size2D = 1
    dilation: int | Size2D = 1
    depth_multiplier: int = 1
    dimension_rounding_type: DimensionRoundingType = DimensionRoundingType.FLOOR


class GpuDepthwiseConv2d(Operator):
    """src (B, H, W, C), wei (kh, kw, C * D) and bia (C * D,) give (B, Ho, Wo, C * D).

    Types are as in `GpuConv2d`.
    """

    Attributes = DepthwiseConv2dAttributes

    @staticmethod
    def define(
        src: TensorInfo,
        wei: TensorInfo,
        bia: TensorInfo | None = None,
        attributes: DepthwiseConv2dAttributes = DepthwiseConv2dAttributes(),
    ) -> Component:
        require(len(wei.shape) == 3, f"wei has shape {wei.shape}; it must be (kh, kw, C * depth_multiplier)")
        filtering = Filtering(src, wei, bia, channel_axis=2)
        require(
            wei.shape[2] == src.shape[-1] * attributes.depth_multiplier,
            f"wei {wei.shape} has {wei.shape[2]} channels; it needs the {src.shape[-1]} of src "
            f"times depth_multiplier, which is {attributes.depth_multiplier}",
        )
        slides = slides_of(
            filtering.image, wei.shape[:2], attributes.stride, attributes.dilation, attributes.pad
        )
        size = [slide.count(attributes.dimension_rounding_type) for slide in slides]
        return filtering.finished(
            as_images(_depthwise_sums(filtering, filtering.weights, slides, size), src, size)
        )


def _products(filtering: Filtering, groups: int, slides: Sequence[Slide], size: Sequence[int]) -> Component:
    """The sums in NHWC order, from (pixels, K) times (K, Co) for each group."""
    windows = window_view(filtering.image, slides, size)
    pixels, depth = math.prod(windows.shape[:3]), filtering.weights.size // filtering.channels
    patches = filtering.zero_padded(windows)
    if groups == 1:
        weights = views.reshape(filtering.weights, (filtering.channels, depth))
        return filtering.product(views.reshape(patches, (pixels, depth)), views.swap_last_axes(weights))
    by_group = views.reshape(patches, (*windows.shape[:5], groups, windows.shape[5] // groups))
    patches = views.reshape(views.transpose(by_group, (5, 0, 1, 2, 3, 4, 6)), (groups, pixels, depth))
    weights = views.reshape(filtering.weights, (groups, filtering.channels // groups, depth))
    return views.transpose(filtering.product(patches, views.swap_last_axes(weights)), (1, 0, 2))


def _depthwise_sums(
    filtering: Filtering, weights: Component, slides: Sequence[Slide], size: Sequence[int]
) -> Component:
    image, weights = filtering.factors(weights)
    multiplier = filtering.channels // image.shape[3]
    if multiplier > 1:
        shape = (*image.shape[:3], filtering.channels)
        *pixel, channel = axes_of(shape)
        image = views.view(image, shape, (*pixel, channel // multiplier))
    return filtering.window_sums(window_view(image, slides, size), weights)
