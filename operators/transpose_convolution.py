"""The transposed convolution, as one ordinary convolution for each phase of the stride.

Output cells that are a stride apart meet the same few taps of the weights. Each such phase is one
batch of a matrix product, so the zeros between the input's cells are never multiplied.
"""

import math
from collections.abc import Sequence

import attrs

from dynamic_fusion.fusion import views
from dynamic_fusion.fusion.components import Component
from dynamic_fusion.fusion.errors import require
from dynamic_fusion.fusion.index import Index, axes_of, ceil_div
from dynamic_fusion.fusion.tensor import TensorInfo
from dynamic_fusion.operators.base import Operator, Options
from dynamic_fusion.operators.filtering import Filtering, grouped_filtering
from dynamic_fusion.operators.padding import guarded_view
from dynamic_fusion.operators.windows import Padding2D, Size2D, Slide, as_images, checked_size, slides_of


@attrs.frozen(kw_only=True)
class TransposeConv2dAttributes(Options):
    """`pad` removes cells from the result's sides; `output_padding` adds some at its bottom and right."""

    pad: int | Padding2D = 0
    stride: int | Size2D = 1
    dilation: int | Size2D = 1
    groups: int = 1
    output_padding: int | Size2D = 0


class GpuTransposeConv2d(Operator):
    """Each pixel of src (B, H, W, Ci) adds its multiple of wei (Co, kh, kw, Ci / groups) to the result.

    Ho is `(H - 1) * stride + dilation * (kh - 1) + 1 - top - bottom + output_padding`.
    Types are as in `GpuConv2d`.
    """

    Attributes = TransposeConv2dAttributes

    @staticmethod
    def define(
        src: TensorInfo,
        wei: TensorInfo,
        bia: TensorInfo | None = None,
        attributes: TransposeConv2dAttributes = TransposeConv2dAttributes(),
    ) -> Component:
        filtering = grouped_filtering(src, wei, bia, attributes.groups)
        slides = slides_of(
            filtering.image, wei.shape[1:3], attributes.stride, attributes.dilation, attributes.pad
        )
        extras = checked_size("output_padding", attributes.output_padding, least=0)
        rows, columns = map(_Phases, slides, extras)
        sums = _cropped(_interleaved_products(filtering, attributes.groups, rows, columns), [rows, columns])
        return filtering.finished(as_images(sums, src, (rows.size, columns.size)))


class _Phases:
    """One axis. Cell `step * stride + phase * spacing` of the uncropped result sums `taps` input cells.

    `spacing` is the common factor of stride and dilation: nothing reaches the cells in between.
    """

    def __init__(self, slide: Slide, extra: int) -> None:
        uncropped = (slide.extent - 1) * slide.stride + slide.span + extra
        self.slide, self.size = slide, uncropped - slide.before - slide.after
        require(
            self.size >= 1, f"pad removes all of the result's {slide.name} of {uncropped}; use less of it"
        )
        self.spacing = math.gcd(slide.stride, slide.dilation)
        self.count, self._dilation = slide.stride // self.spacing, slide.dilation // self.spacing
        self.steps = ceil_div(slide.before + self.size, slide.stride)
        self.taps = ceil_div(slide.taps, self.count)

    def weight_index(self, phase: Index, tap: Index) -> Index:
        return self._first_weight(phase) + tap * self.count

    def input_index(self, phase: Index, step: Index, tap: Index) -> Index:
        return step - self._first_weight(phase) * self._dilation // self.count - tap * self._dilation

    def has_weight(self, phase: Index, tap: Index) -> Index:
        """A guard. Input cells without a weight are masked too, or an infinity there would leave a NaN."""
        return self.slide.taps - 1 - self.weight_index(phase, tap)

    def _first_weight(self, phase: Index) -> Index:
        return phase * pow(self._dilation, -1, self.count) % self.count


def _interleaved_products(filtering: Filtering, groups: int, rows: _Phases, columns: _Phases) -> Component:
    """NHWC images of every cell that some phase reaches."""
    batch, outputs, inputs = (
        filtering.image.shape[0],
        filtering.channels // groups,
        filtering.weights.shape[3],
    )
    phases, pixels = (groups, rows.count, columns.count), (batch, rows.steps, columns.steps)
    depth = (rows.taps, columns.taps, inputs)

    group, p, q, image, y, x, i, j, channel = axes_of(phases + pixels + depth)
    position = image, rows.input_index(p, y, i), columns.input_index(q, x, j), group * inputs + channel
    guard = rows.has_weight(p, i), columns.has_weight(q, j)
    patches = filtering.zero_padded(guarded_view(filtering.image, phases + pixels + depth, position, guard))

    group, p, q, i, j, channel, output = axes_of((*phases, *depth, outputs))
    position = group * outputs + output, rows.weight_index(p, i), columns.weight_index(q, j), channel
    weights = views.view(filtering.weights, (*phases, *depth, outputs), position)

    sums = filtering.product(
        views.reshape(patches, (*phases, math.prod(pixels), math.prod(depth))),
        views.reshape(weights, (*phases, math.prod(depth), outputs)),
    )
    interleaved = views.transpose(views.reshape(sums, (*phases, *pixels, outputs)), (3, 4, 1, 5, 2, 0, 6))
    size = rows.steps * rows.count, columns.steps * columns.count
    return views.reshape(interleaved, (batch, *size, filtering.channels))


def _cropped(reached: Component, axes: Sequence[_Phases]) -> Component:
    for number, axis in enumerate(axes, start=1):
        if axis.spacing > 1:
            shape = (
                *reached.shape[:number],
                reached.shape[number] * axis.spacing,
                *reached.shape[number + 1 :],
            )
            position = list(axes_of(shape))
            position[number], gap = position[number] // axis.spacing, position[number] % axis.spacing
            reached = guarded_view(reached, shape, position, [0 - gap])
        reached = views.narrow(reached, number, axis.slide.before, axis.size)
    return reached
