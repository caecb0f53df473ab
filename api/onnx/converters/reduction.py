"""Folds along axes."""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

import dynamic_fusion as df
from dynamic_fusion.fusion.dtypes import FLOAT32, INT64
from dynamic_fusion.onnx.builder import Builder
from dynamic_fusion.onnx.converters.elementwise import mul
from dynamic_fusion.onnx.converters.layout import squeeze, unsqueeze
from dynamic_fusion.onnx.folding import can_fold
from dynamic_fusion.onnx.registry import converts
from dynamic_fusion.onnx.sketcher import order_of
from dynamic_fusion.onnx.values import Array, Ints, Tensor, Value
from dynamic_fusion.operators.layout import checked_axes
from dynamic_fusion.operators.operands import checked_axis

type _Fold = Callable[[Builder, Value, Ints], Value]


def _chosen_axes(data: Value, axes: Ints | None, noop_with_empty_axes: int) -> Ints:
    rank = len(data.shape)
    return tuple(checked_axes(axes or range(0 if noop_with_empty_axes else rank), rank))


def _finished(b: Builder, folded: Value, axes: Sequence[int], keepdims: int) -> Value:
    return folded if keepdims or not axes else squeeze(b, folded, tuple(axes))


def _folding(operation: df.ReductionOperation) -> _Fold:
    return lambda b, data, axes: b.reduce(data, operation, axes) if axes else data


_sum, _max = _folding(df.ReductionOperation.SUM), _folding(df.ReductionOperation.MAX)


def _sum_of_squares(b: Builder, data: Value, axes: Ints) -> Value:
    return _sum(b, mul(b, data, data), axes)


def _log_sum_exp(b: Builder, data: Value, axes: Ints) -> Value:
    peak = _max(b, data, axes)
    shift = b.map(df.GpuWhere, b.map(df.GpuLess, b.map(df.GpuAbs, peak), math.inf), peak, 0)
    total = _sum(b, b.map(df.GpuExp, b.map(df.GpuSub, data, shift)), axes)
    return b.map(df.GpuAdd, b.map(df.GpuLog, total), shift)


def _in_float32(fold: _Fold) -> _Fold:
    return lambda b, data, axes: b.cast(
        fold(b, data if data.dtype == np.float64 else b.cast(data, FLOAT32), axes), data.dtype
    )


_FOLDS: dict[str, _Fold] = {
    "ReduceMax": _max,
    "ReduceMean": _folding(df.ReductionOperation.MEAN),
    "ReduceMin": _folding(df.ReductionOperation.MIN),
    "ReduceSum": _sum,
    "ReduceSumSquare": _sum_of_squares,
    "ReduceL1": lambda b, data, axes: _sum(b, b.map(df.GpuAbs, data), axes),
    "ReduceL2": _in_float32(lambda b, data, axes: b.map(df.GpuSqrt, _sum_of_squares(b, data, axes))),
    "ReduceLogSum": _in_float32(lambda b, data, axes: b.map(df.GpuLog, _sum(b, data, axes))),
    "ReduceLogSumExp": _in_float32(_log_sum_exp),
}


def _reduce(
    fold: _Fold,
    b: Builder,
    data: Value,
    axes: Ints | None = None,
    *,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Value:
    chosen = _chosen_axes(data, axes, noop_with_empty_axes)
    return _finished(b, fold(b, data, chosen), chosen, keepdims)


def _place_of_extreme(
    operation: df.ReductionOperation,
    b: Builder,
    data: Value,
    *,
    axis: int = 0,
    keepdims: int = 1,
    select_last_index: int = 0,
) -> Value:
    order, axis = order_of(data, rank=len(data.shape)), checked_axis(axis, len(data.shape))
    info = b.op(
        df.GpuReduce,
        b.info(data, None, order),
        operation=operation,
        axes=order.index(axis),
        keep_dims=True,
        select_last_index=bool(select_last_index),
    )
    return _finished(b, Tensor(info, INT64, order), [axis], keepdims)


for _name, _fold in _FOLDS.items():
    converts(_name)(functools.partial(_reduce, _fold))
for _name in ("Max", "Min"):
    converts(f"Arg{_name}")(
        functools.partial(_place_of_extreme, df.ReductionOperation[f"ARG_{_name.upper()}"])
    )


@converts("ReduceProd", note="for shape arithmetic")
def reduce_prod(
    b: Builder, data: Array, axes: Ints | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
) -> Value:
    chosen = _chosen_axes(b.literal(data), axes, noop_with_empty_axes)
    product = b.literal(np.prod(data, chosen, data.dtype, keepdims=True), from_shapes=True)
    return _finished(b, product, chosen, keepdims)


@converts("CumSum", note="on the device, the work grows with the square of the axis")
def cum_sum(b: Builder, data: Value, axis: Array, *, exclusive: int = 0, reverse: int = 0) -> Value:
    rank = len(data.shape)
    along = checked_axis(axis.item(), rank)
    if can_fold(data.shape, data):
        return b.fold(_running_sums, data, along, exclusive, reverse)
    target, source = (b.arange(data.shape[along], place, rank + 1) for place in (along, along + 1))
    first, second = (target, source) if reverse else (source, target)
    counts = b.map(df.GpuLess if exclusive else df.GpuLessEqual, first, second)
    terms = b.map(df.GpuWhere, counts, unsqueeze(b, data, (along,)), 0)
    return b.reshape(b.reduce(terms, df.ReductionOperation.SUM, [along + 1]), data.shape)


def _running_sums(array: Array, axis: int, exclusive: int, reverse: int) -> Array:
    rows = np.moveaxis(array, axis, -1)[..., :: -1 if reverse else 1]
    sums = np.cumsum(np.insert(rows, 0, 0, axis=-1), axis=-1, dtype=array.dtype)
    return np.moveaxis(
        (sums[..., :-1] if exclusive else sums[..., 1:])[..., :: -1 if reverse else 1], -1, axis
    )
