"""Operators that rearrange elements."""

import itertools
import math
from typing import Literal

import dynamic_fusion as df
from dynamic_fusion.fusion.errors import require
from dynamic_fusion.fusion.index import ceil_div
from dynamic_fusion.onnx.builder import Builder
from dynamic_fusion.onnx.folding import can_fold, padded
from dynamic_fusion.onnx.registry import converts
from dynamic_fusion.onnx.sketcher import order_of
from dynamic_fusion.onnx.values import Array, Ints, Tensor, Value
from dynamic_fusion.operators.layout import checked_axes
from dynamic_fusion.operators.operands import checked_axis


@converts("Reshape")
def reshape(b: Builder, data: Value, shape: Ints, *, allowzero: int = 0) -> Value:
    extents = [data.shape[axis] if n == 0 and not allowzero else n for axis, n in enumerate(shape)]
    size, rest = math.prod(data.shape), -math.prod(extents)
    if extents.count(-1) == 1 and rest > 0 and size % rest == 0:
        extents[extents.index(-1)] = size // rest
    return b.reshape(data, extents)


@converts("Flatten")
def flatten(b: Builder, data: Value, *, axis: int = 1) -> Value:
    require(abs(axis) <= len(data.shape), f"axis {axis} is outside shape {data.shape}")
    return b.reshape(data, (math.prod(data.shape[:axis]), math.prod(data.shape[axis:])))


@converts("Squeeze")
def squeeze(b: Builder, data: Value, axes: Ints | None = None) -> Value:
    ones = [axis for axis, extent in enumerate(data.shape) if extent == 1]
    dropped = checked_axes(axes, len(data.shape)) if axes else ones
    return b.reshape(data, [extent for axis, extent in enumerate(data.shape) if axis not in dropped])


@converts("Unsqueeze")
def unsqueeze(b: Builder, data: Value, axes: Ints) -> Value:
    shape = list(data.shape)
    for axis in sorted(checked_axes(axes, len(shape) + len(axes))):
        shape.insert(axis, 1)
    return b.reshape(data, shape)


@converts("Transpose")
def transpose(b: Builder, data: Value, *, perm: Ints | None = None) -> Value:
    return b.transpose(data, perm or range(len(data.shape))[::-1])


@converts("Expand")
def expand(b: Builder, data: Value, shape: Ints) -> Value:
    pairs = itertools.zip_longest(reversed(data.shape), reversed(shape), fillvalue=1)
    return b.broadcast(data, [own if asked == 1 else asked for own, asked in pairs][::-1])


@converts("Tile")
def tile(b: Builder, data: Value, repeats: Ints) -> Value:
    pairs = list(zip(repeats, data.shape, strict=True))
    for axis, (count, extent) in enumerate(pairs):
        if count != 1:
            before, after = data.shape[:axis], data.shape[axis + 1 :]
            copies = b.broadcast(
                b.reshape(data, (*before, 1, extent, *after)), (*before, count, extent, *after)
            )
            data = b.reshape(copies, (*before, count * extent, *after))
    return data


@converts("Concat")
def concat(b: Builder, *inputs: Value, axis: int) -> Value:
    return b.concat(inputs, axis)


@converts("Slice")
def slice_(
    b: Builder, data: Value, starts: Ints, ends: Ints, axes: Ints | None = None, steps: Ints | None = None
) -> Value:
    cut = checked_axes(axes or range(len(starts)), len(data.shape))
    cuts = {
        # Unlike Python, ONNX takes the first cell when it steps back from before it.
        axis: range(data.shape[axis])[max(start, -data.shape[axis]) : end : step]
        for axis, start, end, step in zip(cut, starts, ends, steps or [1] * len(cut), strict=True)
    }
    return b.slice(data, cuts)


@converts("Split", max_outputs=None)
def split_(
    b: Builder, data: Value, split: Ints | None = None, *, axis: int = 0, num_outputs: int = 0, outputs: int
) -> list[Value]:
    axis = checked_axis(axis, len(data.shape))
    extent, count = data.shape[axis], num_outputs or outputs
    require(count == outputs, f"num_outputs is {count}, but it has {outputs}")
    share = ceil_div(extent, count)
    sizes = split or (*[share] * (count - 1), extent - share * (count - 1))
    require(
        len(sizes) == count and sum(sizes) == extent and min(sizes) >= 0,
        f"an axis of {extent} does not split into {count} parts of {sizes}",
    )
    edges = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return [b.slice(data, {axis: range(*edge)}) for edge in edges]


@converts("Pad")
def pad(
    b: Builder,
    data: Value,
    pads: Ints,
    constant_value: Array | None = None,
    axes: Ints | None = None,
    *,
    mode: Literal["constant", "reflect", "edge", "wrap"] = "constant",
    value: float = 0,
) -> Value:
    rank = len(data.shape)
    chosen = checked_axes(range(rank) if axes is None else axes, rank)
    require(len(pads) == 2 * len(chosen), f"pads has {len(pads)} entries for {len(chosen)} axes")
    by_axis = dict(zip(chosen, zip(pads, pads[len(chosen) :], strict=False), strict=True))
    widths = tuple(by_axis.get(axis, (0, 0)) for axis in range(rank))
    fill = 0 if mode != "constant" else value if constant_value is None else constant_value.item()
    shape = tuple(extent + sum(pair) for extent, pair in zip(data.shape, widths, strict=True))
    if min(pads, default=0) >= 0 and can_fold(shape, data):
        return b.fold(padded, data, widths, mode, fill)
    order = order_of(data, rank=rank)
    source = b.info(data, b.common_type(data, fill), order)
    info = b.op(
        df.GpuPad, source, widths=[widths[a] for a in order], mode=df.PaddingMode[mode.upper()], value=fill
    )
    return Tensor(info, data.dtype, order)


@converts("DepthToSpace")
def depth_to_space(b: Builder, data: Value, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Value:
    (batch, depth, height, width), block = data.shape, (blocksize, blocksize)
    channels = depth // blocksize**2
    split, axes = (
        ((*block, channels), (3, 4, 1, 5, 2)) if mode == "DCR" else ((channels, *block), (1, 4, 2, 5, 3))
    )
    spread = b.transpose(b.reshape(data, (batch, *split, height, width)), (0, *axes))
    return b.reshape(spread, (batch, channels, height * blocksize, width * blocksize))


@converts("SpaceToDepth")
def space_to_depth(b: Builder, data: Value, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Value:
    batch, channels, height, width = data.shape
    rows, columns = height // blocksize, width // blocksize
    blocks = b.reshape(data, (batch, channels, rows, blocksize, columns, blocksize))
    stacked = b.transpose(blocks, (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4))
    return b.reshape(stacked, (batch, channels * blocksize**2, rows, columns))
