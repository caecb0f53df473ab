"""Operators that pick elements by their indices."""

import math
from collections.abc import Sequence

import dynamic_fusion as df
from dynamic_fusion.fusion.dtypes import INT64
from dynamic_fusion.fusion.errors import require
from dynamic_fusion.onnx.builder import Builder
from dynamic_fusion.onnx.registry import converts
from dynamic_fusion.onnx.values import Value
from dynamic_fusion.operators.operands import checked_axis


@converts("Gather")
def gather(b: Builder, data: Value, indices: Value, *, axis: int = 0) -> Value:
    return b.gather(data, indices, axis)


@converts("GatherElements")
def gather_elements(b: Builder, data: Value, indices: Value, *, axis: int = 0) -> Value:
    rank = len(data.shape)
    require(len(indices.shape) == rank, f"data {data.shape} and indices {indices.shape} differ in rank")
    coordinates = [b.arange(extent, other, rank) for other, extent in enumerate(indices.shape)]
    coordinates[checked_axis(axis, rank)] = b.cast(indices, INT64)
    return _at(b, data, coordinates)


@converts("GatherND")
def gather_nd(b: Builder, data: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    rank, count = len(indices.shape) - 1, indices.shape[-1]
    require(
        0 < count <= len(data.shape) - batch_dims, f"indices {indices.shape} do not fit data {data.shape}"
    )
    batches = [b.arange(indices.shape[axis], axis, rank) for axis in range(batch_dims)]
    columns = [b.gather(b.cast(indices, INT64), b.literal(column), -1) for column in range(count)]
    return _at(b, data, batches + columns)


@converts("Trilu")
def trilu(b: Builder, data: Value, k: Value | None = None, *, upper: int = 1) -> Value:
    rows, columns = data.shape[-2:]
    diagonal = b.map(df.GpuSub, b.arange(columns), b.arange(rows, 0, 2))
    kept = b.map(df.GpuGreaterEqual if upper else df.GpuLessEqual, diagonal, b.reshape(k, ()) if k else 0)
    return b.map(df.GpuWhere, kept, data, b.literal(0, data.dtype))


def _at(b: Builder, data: Value, coordinates: Sequence[Value]) -> Value:
    """NumPy's `data[*coordinates]`. One that is out of range puts the flat index out of range too."""
    extents, rest = data.shape[: len(coordinates)], data.shape[len(coordinates) :]
    flat: Value = b.literal(0, INT64)
    is_valid: Value = b.literal(True)
    for index, length in zip(coordinates, extents, strict=True):
        extent = b.literal(length, INT64, from_shapes=True)
        wrapped = b.map(df.GpuWhere, b.map(df.GpuLess, index, 0), b.map(df.GpuAdd, index, extent), index)
        inside = b.map(
            df.GpuLogicalAnd, b.map(df.GpuGreaterEqual, wrapped, 0), b.map(df.GpuLess, wrapped, extent)
        )
        is_valid = b.map(df.GpuLogicalAnd, is_valid, inside)
        flat = b.map(df.GpuAdd, b.map(df.GpuMul, flat, extent), wrapped)
    return b.gather(
        b.reshape(data, (math.prod(extents), *rest)), b.map(df.GpuWhere, is_valid, flat, 2**62), 0
    )
