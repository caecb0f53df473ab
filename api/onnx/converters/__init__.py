"""One function for each ONNX operator. Importing this fills the registry."""

from dynamic_fusion.onnx.converters import (
    constants,
    convolution,
    elementwise,
    indexing,
    layout,
    normalization,
    pooling,
    products,
    quantization,
    reduction,
    resize,
)

__all__ = [
    "constants",
    "convolution",
    "elementwise",
    "indexing",
    "layout",
    "normalization",
    "pooling",
    "products",
    "quantization",
    "reduction",
    "resize",
]
