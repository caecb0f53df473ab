"""Resampling."""

import math
from typing import Any, Literal

import numpy as np

import dynamic_fusion as df
from dynamic_fusion.fusion.errors import require
from dynamic_fusion.onnx.builder import Builder
from dynamic_fusion.onnx.converters.windows import CHANNELS_LAST
from dynamic_fusion.onnx.registry import converts
from dynamic_fusion.onnx.values import Array, Ints, Tensor, Value
from dynamic_fusion.operators.layout import checked_axes

_SAMPLING = {
    "half_pixel": df.SamplingPolicy.CENTER,
    "half_pixel_symmetric": df.SamplingPolicy.SYMMETRIC_CENTER,
    "pytorch_half_pixel": df.SamplingPolicy.PYTORCH_CENTER,
    "align_corners": df.SamplingPolicy.TOP_LEFT,
    "asymmetric": df.SamplingPolicy.TOP_LEFT,
}
_ROUNDING = {
    "round_prefer_floor": df.NearestRounding.HALF_DOWN,
    "round_prefer_ceil": df.NearestRounding.HALF_UP,
    "floor": df.NearestRounding.FLOOR,
    "ceil": df.NearestRounding.CEIL,
}


@converts("Upsample")
@converts("Resize")
def resize_by_scales(
    b: Builder, x: Value, scales: Array, *, mode: Literal["nearest", "linear"] = "nearest"
) -> Value:
    """Opsets 9 and 10 do not say where they sample; this is what ONNX Runtime does."""
    for axes, rounding in ((np.flatnonzero(scales > 1), "floor"), (np.flatnonzero(scales < 1), "ceil")):
        options: Any = {
            "mode": mode,
            "coordinate_transformation_mode": "asymmetric",
            "nearest_mode": rounding,
        }
        x = resize(b, x, None, scales[axes], axes=tuple(axes.tolist()), **options) if axes.size else x
    return x


@converts("Resize", since=11, note="linear only for floats")
def resize(
    b: Builder,
    x: Value,
    roi: Value | None = None,
    scales: Array | None = None,
    sizes: Ints | None = None,
    *,
    antialias: Literal[0] = 0,
    axes: Ints | None = None,
    coordinate_transformation_mode: Literal[
        "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"
    ] = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: Literal["stretch", "not_larger", "not_smaller"] = "stretch",
    mode: Literal["nearest", "linear"] = "nearest",
    nearest_mode: Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"] = "round_prefer_floor",
) -> Value:
    del (
        antialias,
        roi,
        cubic_coeff_a,
        exclude_outside,
        extrapolation_value,
    )  # they matter only in refused modes
    require(mode == "nearest" or x.dtype.kind == "f", f"linear resizing of {x.dtype} is not supported")
    chosen = checked_axes(axes or range(len(x.shape)), len(x.shape))
    targets = _targets([x.shape[axis] for axis in chosen], scales, sizes, keep_aspect_ratio_policy)
    changes = {
        axis: (size, scale)
        for axis, (size, scale) in zip(chosen, targets, strict=True)
        if size != x.shape[axis] or scale not in (None, 1)
    }

    def resized(
        image: df.TensorInfo, rows: tuple[int, float | None], columns: tuple[int, float | None]
    ) -> Any:
        return b.op(
            df.GpuResize,
            image,
            output_height=rows[0],
            output_width=columns[0],
            scale_height=rows[1],
            scale_width=columns[1],
            interpolation_policy=df.InterpolationPolicy[
                "BILINEAR" if mode == "linear" else "NEAREST_NEIGHBOR"
            ],
            sampling_policy=_SAMPLING[coordinate_transformation_mode],
            align_corners=coordinate_transformation_mode == "align_corners",
            nearest_rounding=_ROUNDING[nearest_mode],
        )

    if len(x.shape) == 4 and changes.keys() == {2, 3}:
        return Tensor(resized(b.info(x, None, CHANNELS_LAST), changes[2], changes[3]), x.dtype, CHANNELS_LAST)
    for axis, target in changes.items():
        before, after = x.shape[:axis], x.shape[axis + 1 :]
        column = b.info(b.reshape(x, (math.prod(before), x.shape[axis], 1, math.prod(after))))
        x = b.reshape(Tensor(resized(column, target, (1, None)), x.dtype), (*before, target[0], *after))
    return x


def _targets(
    extents: list[int], scales: Array | None, sizes: Ints | None, policy: str
) -> list[tuple[int, float | None]]:
    """Each axis's new extent, with its scale where that is not the ratio of the extents."""
    factors: list[float] = [] if scales is None else scales.ravel().tolist()
    require(
        sorted([len(factors), len(sizes or ())]) == [0, len(extents)],
        f"it needs either scales or sizes, for each of {len(extents)} axes",
    )
    if not sizes:
        # The product is rounded to float32 first, so that 10 cells times 0.7 are 7.
        return [(int(np.float32(n * scale)), scale) for n, scale in zip(extents, factors, strict=True)]
    if policy == "stretch":
        return [(size, None) for size in sizes]
    scale = (min if policy == "not_larger" else max)(size / n for size, n in zip(sizes, extents, strict=True))
    return [(int(extent * scale + 0.5), scale) for extent in extents]
