"""Operators that rearrange elements without changing them."""

import math
from collections.abc import Sequence

import attrs

from dynamic_fusion.fusion import views
from dynamic_fusion.fusion.components import Component
from dynamic_fusion.fusion.dtypes import Shape
from dynamic_fusion.fusion.errors import require
from dynamic_fusion.fusion.tensor import Quantization, TensorInfo, checked_shape
from dynamic_fusion.operators.base import Operator, Options, Result
from dynamic_fusion.operators.operands import checked_axis, require_same_type, values


def movable(tensor: TensorInfo) -> tuple[Component, Quantization | None]:
    """What to rearrange, and the result's quantization: codes keep their meaning if one scale serves all."""
    if tensor.quantization and tensor.quantization.axis is None:
        return tensor.component, tensor.quantization
    return values(tensor), None


def checked_axes(axes: Sequence[int], rank: int) -> list[int]:
    """`axes` counted from the front."""
    counted = [checked_axis(axis, rank) for axis in axes]
    require(len(set(counted)) == len(counted), f"axes {axes} name an axis twice; name each at most once")
    return counted


@attrs.frozen
class ReshapeAttributes(Options):
    """One extent of `shape` may be -1, for whatever keeps the number of elements."""

    shape: Sequence[int] | int


class GpuReshape(Operator):
    """The same elements, in row-major order, in another shape."""

    Attributes = ReshapeAttributes

    @staticmethod
    def define(src: TensorInfo, attributes: ReshapeAttributes) -> Result:
        asked = (attributes.shape,) if isinstance(attributes.shape, int) else attributes.shape
        require(
            asked.count(-1) <= 1 and all(extent >= 1 or extent == -1 for extent in asked),
            f"shape is {asked}; its extents must be at least 1, but for one -1",
        )
        size = src.component.size
        shape = checked_shape([size // -math.prod(asked) if extent == -1 else extent for extent in asked])
        require(
            math.prod(shape) == size,
            f"src {src.shape} has {size} elements, and shape {asked} must hold as many",
        )
        operand, quantization = movable(src)
        return Result(views.reshape(operand, shape), quantization)


@attrs.frozen
class TransposeAttributes(Options):
    """Axis `i` of the result is axis `axes[i]` of src. None reverses the axes."""

    axes: Sequence[int] | None = None


class GpuTranspose(Operator):
    """`np.transpose`. A per-channel quantization follows its axis."""

    Attributes = TransposeAttributes

    @staticmethod
    def define(src: TensorInfo, attributes: TransposeAttributes = TransposeAttributes()) -> Result:
        rank, quantization = len(src.shape), src.quantization
        order = checked_axes(range(rank)[::-1] if attributes.axes is None else attributes.axes, rank)
        require(
            len(order) == rank, f"axes is {attributes.axes}; it must name each axis of src {src.shape} once"
        )
        if quantization and quantization.axis is not None:
            quantization = attrs.evolve(quantization, axis=order.index(quantization.axis % rank))
        return Result(views.transpose(src.component, order), quantization)


@attrs.frozen(kw_only=True)
class SliceAttributes(Options):
    """Axis `axes[i]` is cut to Python's `starts[i]:ends[i]:steps[i]`.

    `axes` defaults to the leading axes, and `steps` to ones.
    """

    starts: Sequence[int | None]
    ends: Sequence[int | None]
    steps: Sequence[int] | None = None
    axes: Sequence[int] | None = None


class GpuSlice(Operator):
    """Part of a tensor, as NumPy's basic slicing gives it."""

    Attributes = SliceAttributes

    @staticmethod
    def define(src: TensorInfo, attributes: SliceAttributes) -> Result:
        starts, ends = attributes.starts, attributes.ends
        steps = (1,) * len(starts) if attributes.steps is None else attributes.steps
        axes = checked_axes(
            range(len(starts)) if attributes.axes is None else attributes.axes, len(src.shape)
        )
        lengths = [len(part) for part in (starts, ends, steps, axes)]
        require(
            len(set(lengths)) == 1,
            f"starts, ends, steps and axes have the lengths {lengths}; they must agree",
        )
        require(0 not in steps, f"steps is {steps}; a step cannot be 0")
        ranges = [range(extent) for extent in src.shape]
        for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
            ranges[axis] = ranges[axis][start:end:step]
            require(
                ranges[axis],
                f"{start}:{end}:{step} leaves nothing of axis {axis} of src {src.shape}; "
                "keep at least one cell",
            )
        operand, quantization = movable(src)
        return Result(views.strided(operand, ranges), quantization)


@attrs.frozen
class BroadcastAttributes(Options):
    """The result's shape."""

    shape: Sequence[int]


class GpuBroadcast(Operator):
    """`np.broadcast_to`."""

    Attributes = BroadcastAttributes

    @staticmethod
    def define(src: TensorInfo, attributes: BroadcastAttributes) -> Result:
        shape = checked_shape(attributes.shape)
        require(0 not in shape, f"shape is {shape}; every extent must be at least 1")
        operand, quantization = movable(src)
        return Result(stretched("src", operand, shape), quantization)


def stretched(name: str, operand: Component, shape: Shape) -> Component:
    """`operand` broadcast to exactly `shape`, or a refusal."""
    pairs = zip(reversed(operand.shape), reversed(shape), strict=False)
    require(
        len(operand.shape) <= len(shape) and all(own in (1, wanted) for own, wanted in pairs),
        f"{name} {operand.shape} does not broadcast to {shape}; counted from the last axis, "
        "its extents must be the same or 1",
    )
    return views.broadcast(operand, shape)


@attrs.frozen
class ConcatAttributes(Options):
    """The axis along which the tensors follow one another."""

    axis: int = 0


class GpuConcat(Operator):
    """`np.concatenate`. Tensors that share one per-tensor quantization stay codes."""

    Attributes = ConcatAttributes

    @staticmethod
    def define(tensors: Sequence[TensorInfo], attributes: ConcatAttributes = ConcatAttributes()) -> Result:
        require(tensors, "tensors is empty; it needs at least one")
        first = tensors[0]
        axis = checked_axis(attributes.axis, len(first.shape))
        alike = all((t.quantization, t.dtype) == (first.quantization, first.dtype) for t in tensors)
        operands = [movable(tensor)[0] if alike else values(tensor) for tensor in tensors]
        for number, operand in enumerate(operands):
            require_same_type(**{"tensors[0]": operands[0], f"tensors[{number}]": operand})
            require(
                len(operand.shape) == len(first.shape)
                and all(n == first.shape[a] for a, n in enumerate(operand.shape) if a != axis),
                f"tensors[{number}] has shape {operand.shape}; "
                f"it must be {first.shape}, except along axis {axis}",
            )
        return Result(views.concatenate(operands, axis), movable(first)[1] if alike else None)
