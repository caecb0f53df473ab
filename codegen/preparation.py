"""Rewrites that a device's schedules call for: splitting long sums, and laying operands out ahead."""

import math
import operator

import attrs

from dynamic_fusion.codegen.heuristics import cpu_tiles, mali
from dynamic_fusion.fusion import expr, views
from dynamic_fusion.fusion.components import (
    Component,
    Contract,
    Fold,
    MatMulKernel,
    Reduce,
    View,
    pinned,
    reduce,
)
from dynamic_fusion.fusion.description import WORD_ATOMS, DeviceDescription
from dynamic_fusion.fusion.dtypes import BYTES, INT8, INT32, UINT8, computed_as
from dynamic_fusion.fusion.graph import Results, rewrite
from dynamic_fusion.fusion.index import axes_of, ceil_div, round_up
from dynamic_fusion.fusion.packing import ReshapedRhs

_LEAST_SPLIT_ELEMENTS = 2**17
"""Below this much for one work-group, a second launch costs more than the idle compute units do."""
_LEAST_STREAMED_ELEMENTS = 2**16
_LONGEST_SUM = 2**16
_LEAST_REPACKED_MULTIPLY_ADDS = 2**30
_LEAST_PADDED_WINDOW_ELEMENTS = 2**23
"""Below these, a pass that lays an operand out anew costs more than the product gains."""


def prepare(results: Results, device: DeviceDescription) -> Results:
    def replace(_: Component, component: Component) -> Component:
        if isinstance(component, Reduce):
            return _split_rows(component, device)
        if isinstance(component, Contract):
            replaced = _as_row_sums(component, device) or _split_depth(component, device)
            return replaced or _on_word_atom(component, device) or _laid_out(component, device)
        return component

    return rewrite(results, replace)


def _split_rows(reduction: Reduce, device: DeviceDescription) -> Component:
    """Few long rows become many shorter ones, and a second reduction folds their results in a fixed order."""
    (operand,) = reduction.inputs
    is_innermost = math.prod(operand.shape[reduction.axes[-1] + 1 :]) == 1
    groups = ceil_div(reduction.size, 1 if is_innermost else 32)
    wanted = (2 if device.is_cpu else 8) * device.compute_units
    if 4 * groups > wanted or operand.size // groups < _LEAST_SPLIT_ELEMENTS:
        return reduction
    first = last = max(reduction.axes, key=lambda axis: operand.shape[axis])
    while first - 1 in reduction.axes:
        first -= 1
    while last + 1 in reduction.axes:
        last += 1
    length = math.prod(operand.shape[first : last + 1])
    count = min(ceil_div(wanted, groups), operand.size // groups * 16 // _LEAST_SPLIT_ELEMENTS)
    flat = views.reshape(operand, (*operand.shape[:first], length, *operand.shape[last + 1 :]))
    vector = 64 if math.prod(operand.shape[last + 1 :]) == 1 else 1
    neutral = reduction.fold.neutral(reduction.dtype).value
    cut = views.blocks(flat, first, min(length, round_up(ceil_div(length, count), vector)), neutral)
    others = [
        axis if axis < first else axis - last + first + 1
        for axis in reduction.axes
        if not first <= axis <= last
    ]
    partial = reduce(cut, reduction.fold, [first + 1, *others])
    return views.reshape(reduce(partial, reduction.fold, [first]), reduction.shape)


def _as_row_sums(product: Contract, device: DeviceDescription) -> Component | None:
    """A matrix times a vector only streams the matrix, which a reduction does better than any tile."""
    lhs, rhs = product.inputs[:2]
    is_default = product.hints.kernel is MatMulKernel.AUTO and not product.hints.is_explicit
    is_streamed = 1 in product.shape[-2:] and product.size * product.depth >= _LEAST_STREAMED_ELEMENTS
    if not (is_default and is_streamed) or len(product.inputs) > 2:
        return None
    rhs = views.swap_last_axes(rhs)
    # A CPU's tiles do as well on packed weights, and better on a matrix that lies the other way.
    matrix = lhs if product.shape[-1] == 1 else rhs
    suits_cpu = _lies_in_rows(matrix) and not (matrix is rhs and _is_weights(rhs))
    if not (device.tiles_in_local_memory or (device.is_cpu and not device.is_mali and suits_cpu)):
        return None
    if _is_weights(rhs) and not _lies_in_rows(rhs):
        rhs = pinned(rhs)
    exact = computed_as(product.dtype)
    terms = views.elementwise(lambda left, right: expr.cast(left, exact) * expr.cast(right, exact), lhs, rhs)
    sums = reduce(terms, Fold.SUM, [len(terms.shape) - 1])
    return _as_result(_split_rows(sums, device) if isinstance(sums, Reduce) else sums, product)


def _as_result(sums: Component, product: Contract) -> Component:
    return views.elementwise(lambda value: value, views.reshape(sums, product.shape), dtype=product.dtype)


def _split_depth(product: Contract, device: DeviceDescription) -> Component | None:
    """A small result of a long sum becomes a batch of shorter sums. NVIDIA's tiles split unaided."""
    *batch, rows, columns = product.shape
    side = 16 if device.is_cpu else 64
    tiles = math.prod(batch) * ceil_div(rows, side) * ceil_div(columns, side)
    is_idle = 2 * tiles <= device.compute_units and product.depth >= 4096 and not device.ptx_architecture
    is_inexact = product.depth > _LONGEST_SUM and not device.is_cpu and tiles <= 16 * device.compute_units
    if not (is_idle or is_inexact) or product.hints.is_explicit or len(product.inputs) > 2:
        return None
    count = max(
        min(ceil_div(4 * device.compute_units, tiles), product.depth // 1024), ceil_div(product.depth, 2**14)
    )
    length, rank = round_up(ceil_div(product.depth, count), 128), len(batch)
    lhs = views.transpose(
        views.blocks(product.inputs[0], -1, length), [*range(rank), rank + 1, rank, rank + 2]
    )
    rhs = views.blocks(product.inputs[1], -2, length)
    shape = (*lhs.shape[:-1], columns)
    parts = attrs.evolve(product, shape=shape, dtype=computed_as(product.dtype), inputs=(lhs, rhs))
    return _as_result(reduce(_laid_out(parts, device), Fold.SUM, [rank]), product)


def _on_word_atom(product: Contract, device: DeviceDescription) -> Component | None:
    """8-bit weights without offsets, as a CPU's atom takes them. VNNI wants one side of each sign."""
    lhs, rhs, *offsets = product.inputs
    is_default = product.hints.kernel is MatMulKernel.AUTO and not product.hints.is_explicit
    if not (device.word_atom and is_default and rhs.dtype in BYTES and _is_weights(rhs)) or offsets:
        return None
    if lhs.dtype != rhs.dtype or device.word_atom != "vnni":
        return in_words(product, device.word_atom)
    # Flipping its top bit shifts a code by 128 into the other type; the weights' column sums undo that.
    other, shift = (UINT8, 128) if lhs.dtype == INT8 else (INT8, -128)
    flipped = views.elementwise(lambda code: expr.cast(code, other) ^ shift, lhs)
    shares = views.elementwise(lambda code: expr.cast(code, INT32) * shift, rhs)
    excess = reduce(shares, Fold.SUM, [len(rhs.shape) - 2])
    return views.elementwise(operator.sub, in_words(product.with_inputs((flipped, rhs)), "vnni"), excess)


def in_words(product: Contract, atom: str) -> Contract:
    lhs, rhs = product.inputs
    layout = ReshapedRhs(k=product.depth, n=rhs.shape[-1], n0=16, k0=WORD_ATOMS[atom], transpose=True)
    hints = attrs.evolve(product.hints, rhs_is_reshaped=True, rhs_in_words=True)
    return attrs.evolve(product, inputs=(lhs, layout.unpack(pinned(layout.pack(rhs)))), hints=hints)


def _laid_out(product: Contract, device: DeviceDescription) -> Contract:
    """With its operands stored as its kernel reads them best, where that costs nothing or pays."""
    lhs, rhs, *offsets = product.inputs
    hints = product.hints
    if device.is_mali and hints.kernel is not MatMulKernel.WORK_GROUP:
        hints = mali.completed_hints(product, device)
        if hints.rhs_as_image and not hints.image_width:
            hints, rhs = attrs.evolve(hints, image_width=views.viewed(rhs).shape[-1]), _over_storage(rhs)
    elif hints.is_explicit:
        return product
    elif device.is_cpu and hints.kernel is MatMulKernel.AUTO:
        layout = ReshapedRhs(k=product.depth, n=rhs.shape[-1], n0=cpu_tiles.panel_width(rhs.shape[-1]), k0=1)
        if _is_weights(rhs):
            hints, rhs = attrs.evolve(hints, rhs_is_reshaped=True), layout.unpack(pinned(layout.pack(rhs)))
    elif device.ptx_architecture >= 80:
        if not offsets:
            lhs, rhs = _with_whole_channels(lhs, rhs)
        is_large = (
            product.size * product.depth >= _LEAST_REPACKED_MULTIPLY_ADDS and min(product.shape[-2:]) >= 256
        )
        lhs = (
            _along_depth(lhs)
            if is_large and not _is_copyable(lhs) and views.viewed(lhs).size >= lhs.size
            else lhs
        )
        turned = views.swap_last_axes(rhs)
        # Weights that lie along K let results be stored straight from registers.
        turns_weights = _is_weights(rhs) and not (_lies_in_rows(turned) and _is_copyable(turned))
        if turns_weights or (is_large and not _is_copyable(turned)):
            rhs = views.swap_last_axes(_along_depth(turned))
    return attrs.evolve(product, inputs=(lhs, rhs, *offsets), hints=hints)


def _with_whole_channels(lhs: Component, rhs: Component) -> tuple[Component, Component]:
    """Overlapping windows on an RGB image are copied pixel by pixel once it has a fourth channel of zeros."""
    windows = lhs.inputs[0] if isinstance(lhs, View) else lhs
    if not (isinstance(windows, View) and views.reshape(windows, lhs.shape).identity is lhs.identity):
        return lhs, rhs
    (image,), (*pixel, channel) = windows.inputs, windows.position
    channels, (*batch, depth, columns) = image.shape[-1], rhs.shape
    padded = round_up(channels, 4)
    is_by_pixel = (
        channel is axes_of(windows.shape)[-1] and windows.shape[-1] == channels and depth % channels == 0
    )
    is_by_pixel &= not any(index.variables & channel.variables for index in pixel)
    pays = channels < padded <= 1.5 * channels and lhs.size >= max(
        4 * image.size, _LEAST_PADDED_WINDOW_ELEMENTS
    )
    adds_zeros = windows.fill is None or expr.is_constant(windows.fill, 0)
    if not (is_by_pixel and pays and adds_zeros and lhs.dtype.itemsize < 4 and _is_weights(rhs)):
        return lhs, rhs
    shape, wider = (*windows.shape[:-1], padded), depth // channels * padded
    image = pinned(views.reshape(views.blocks(image, -1, padded), (*image.shape[:-1], padded)))
    taps = views.blocks(views.reshape(rhs, (*batch, depth // channels, channels, columns)), -2, padded)
    return (
        views.reshape(views.view(image, shape, (*pixel, axes_of(shape)[-1])), (*lhs.shape[:-1], wider)),
        views.reshape(taps, (*batch, wider, columns)),
    )


def _is_weights(operand: Component) -> bool:
    """Constant, and not repeated over a batch, which packing would write out."""
    return operand.is_constant and 2 * views.viewed(operand).size > operand.size


def _lies_in_rows(operand: Component) -> bool:
    return views.offset_in_viewed(operand).stride(axes_of(operand.shape)[-1]) == 1


def _over_storage(operand: Component) -> Component:
    if isinstance(operand, View):
        return operand.with_inputs((_over_storage(operand.inputs[0]),))
    return views.stored(operand)


def _is_copyable(operand: Component) -> bool:
    """Whether (..., rows, K) lies in whole 16-byte pieces, in a direction that the matrix units read."""
    offset, piece = views.offset_in_viewed(operand), 16 // operand.dtype.itemsize
    axes = axes_of(operand.shape)
    for axis in axes[-1:] if operand.dtype in BYTES else axes[-2:]:
        if (
            offset.stride(axis) == 1
            and (axis.high + 1) % piece == 0
            and (offset - axis).alignment % piece == 0
        ):
            return True
    return operand.dtype.itemsize == 4 and not operand.is_constant


def _along_depth(operand: Component) -> Component:
    depth = operand.shape[-1]
    padded = views.blocks(operand, -1, round_up(depth, 16 // operand.dtype.itemsize))
    return views.narrow(views.reshape(pinned(padded), (*operand.shape[:-1], padded.shape[-1])), -1, 0, depth)
