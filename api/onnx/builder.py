"""The steps that converters are written in. Each folds if its operands are known, and else adds operators."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

import dynamic_fusion as df
from dynamic_fusion.fusion.dtypes import BOOL, FLOAT32, DType
from dynamic_fusion.fusion.errors import require
from dynamic_fusion.onnx import folding
from dynamic_fusion.onnx.folding import can_fold
from dynamic_fusion.onnx.sketcher import Sketcher, order_of, same_type
from dynamic_fusion.onnx.values import Constant, Ints, Tensor, Value
from dynamic_fusion.operators.layout import checked_axes
from dynamic_fusion.operators.operands import checked_axis


class Builder(Sketcher):
    """Shapes and axes are the model's. A value without elements is always a `Constant`."""

    def full(self, shape: Sequence[int], value: float, dtype: DTypeLike) -> Constant:
        return self.fold(np.broadcast_to, self.literal(value, dtype), tuple(shape))

    def arange(self, extent: int, axis: int = 0, rank: int = 1) -> Value:
        """The index along `axis`, to broadcast against a value of `rank`."""
        self.sketch.context.check_allocation("a table of indices", 8 * extent)
        return self.along(self.fold(np.arange, 0, extent, 1, np.int64), axis, rank)

    def along(self, vector: Value, axis: int, rank: int) -> Value:
        """`vector` laid along `axis` of a value of `rank`."""
        return self.reshape(vector, (math.prod(vector.shape), *(1,) * (rank - 1 - checked_axis(axis, rank))))

    def reshape(self, value: Value, shape: Sequence[int]) -> Value:
        shape = tuple(shape)
        if shape == value.shape:
            return value
        if math.prod(shape) != math.prod(value.shape) or min(shape, default=0) < 0:
            require(False, f"a tensor of shape {value.shape} cannot take the shape {shape}")
        if can_fold(shape, value):
            return self.fold(np.reshape, value, shape)
        return Tensor(self.op(df.GpuReshape, self._movable(value), shape=shape), value.dtype)

    def transpose(self, value: Value, axes: Sequence[int]) -> Value:
        order = tuple(checked_axes(axes, len(value.shape)))
        require(len(order) == len(value.shape), f"{order} does not permute the axes of shape {value.shape}")
        if isinstance(value, Constant):
            return self.fold(np.transpose, value, order)
        return Tensor(self.codes(value, order), value.dtype)

    def broadcast(self, value: Value, shape: Sequence[int]) -> Value:
        shape = tuple(shape)
        if shape == value.shape:
            return value
        if isinstance(value, Constant):
            return self.fold(np.broadcast_to, value, shape)
        if 0 in shape:
            return self.full(shape, 0, value.dtype)
        return Tensor(self.op(df.GpuBroadcast, self.codes(value), shape=shape), value.dtype)

    def slice(self, value: Value, cuts: dict[int, range]) -> Value:
        """The cells at `cuts[axis]` along each of those axes."""
        ranges = tuple(cuts.get(axis, range(extent)) for axis, extent in enumerate(value.shape))
        if not all(ranges):
            return self.full([len(cells) for cells in ranges], 0, value.dtype)
        if isinstance(value, Constant):
            return self.fold(folding.sliced, value, ranges)
        kept = [ranges[axis] for axis in value.order]
        starts, steps = [cells.start for cells in kept], [cells.step for cells in kept]
        ends = [cells.stop if cells.stop >= 0 else None for cells in kept]
        info = self.op(df.GpuSlice, value.info, starts=starts, ends=ends, steps=steps)
        return Tensor(info, value.dtype, value.order)

    def concat(self, parts: Sequence[Value], axis: int) -> Value:
        dtype, rank = same_type(*parts), len(parts[0].shape)
        axis = checked_axis(axis, rank)
        if len({(len(part.shape), part.shape[:axis], part.shape[axis + 1 :]) for part in parts}) > 1:
            require(False, f"shapes {[part.shape for part in parts]} must agree except along axis {axis}")
        if can_fold((sum(math.prod(part.shape) for part in parts),), *parts):
            return self.fold(folding.concatenated, axis, *parts)
        parts = [part for part in parts if part.shape[axis]]
        kept, order = self.common_type(*parts), order_of(*parts, rank=rank)
        infos = [self.info(part, kept, order) for part in parts]
        return Tensor(self.op(df.GpuConcat, infos, axis=order.index(axis)), dtype, order)

    def gather(self, table: Value, indices: Value, axis: int) -> Value:
        axis = checked_axis(axis, len(table.shape))
        shape = table.shape[:axis] + indices.shape + table.shape[axis + 1 :]
        if can_fold(shape, table, indices):
            return self.fold(np.take, table, indices, axis)
        if 0 in shape:
            return self.full(shape, 0, table.dtype)
        if isinstance(indices, Constant):
            extent, known = table.shape[axis], indices.compact
            require(
                -extent <= known.min() <= known.max() < extent, f"an index is outside an axis of {extent}"
            )
            if indices.array.size == 1:
                cell = known.item() % extent
                return self.reshape(self.slice(table, {axis: range(cell, cell + 1)}), shape)
        source = (
            self.info(table, self.factor_type(table)) if isinstance(table, Constant) else self.codes(table)
        )
        return Tensor(self.op(df.GpuGather, source, self.info(indices), axis=axis), table.dtype)

    def cast(self, value: Value, dtype: DType) -> Value:
        """Integers wrap."""
        if value.dtype == dtype:
            return value
        if isinstance(value, Constant):
            compact = self.slice(value, dict(enumerate(map(range, value.compact.shape))))
            return self.broadcast(self.fold(np.asarray, compact, dtype), value.shape)
        info = self.op(df.GpuCast, value.info, data_type=dtype, convert_policy=df.ConvertPolicy.WRAP)
        return Tensor(info, dtype, value.order)

    def map(self, operator: type[df.Operator], *operands: Value | float, **attributes: object) -> Value:
        """An element-wise operator. The operands broadcast, and agree in type but for a condition."""
        conditions = int(operator is df.GpuWhere)
        data = operands[conditions:]
        dtype = same_type(*data)
        shape = np.broadcast_shapes(*{part.shape for part in operands if not isinstance(part, int | float)})
        if 0 in shape:
            empties = (o if isinstance(o, int | float) else self.full(shape, 0, o.dtype) for o in operands)
            fold = folding.ELEMENTWISE.get(operator)
            return self.fold(fold, *empties) if fold else self.full(shape, 0, dtype)
        if operator in folding.ELEMENTWISE and can_fold(shape, *operands):
            return self.fold(folding.ELEMENTWISE[operator], *operands)
        kept, order = self.common_type(*data), order_of(*operands, rank=len(shape))
        given = [_as_number(operand) for operand in data]
        # Only Where can tell the type from numbers alone.
        if all(isinstance(part, int | float) for part in given) and not (conditions and dtype == FLOAT32):
            given = list(data)
        infos = [self._aligned(condition, BOOL, order) for condition in operands[:conditions]]
        infos += [self._aligned(part, kept, order) for part in given]
        info = self.op(operator, *infos, **attributes)
        result = Tensor(info, BOOL if info.dtype == BOOL else dtype)
        # An operand that went in as a number may have had the greater rank or extents.
        return self.broadcast(
            result if list(order) == sorted(order) else Tensor(info, result.dtype, order), shape
        )

    def reduce(self, value: Value, operation: df.ReductionOperation, axes: Sequence[int]) -> Value:
        """A sum, mean, maximum or minimum of the value's own type, with the folded axes kept."""
        axes = tuple(checked_axes(axes, len(value.shape)))
        if can_fold(value.shape, value):
            return self.fold(folding.reduced, value, operation, axes)
        if operation is df.ReductionOperation.MEAN and value.dtype.kind != "f":
            total = self.reduce(
                self.cast(value, np.dtype(f"{value.dtype.kind}8")), df.ReductionOperation.SUM, axes
            )
            count = math.prod(value.shape[axis] for axis in axes)
            return self.cast(self.map(df.GpuDiv, total, count), value.dtype)
        value = self.widened(value) if operation is df.ReductionOperation.SUM else value
        order = order_of(value, rank=len(value.shape))
        kept_axes = [order.index(axis) for axis in axes]
        info = self.op(
            df.GpuReduce, self.info(value, None, order), operation=operation, axes=kept_axes, keep_dims=True
        )
        return self.cast(
            Tensor(info, value.dtype if value.dtype.kind == "f" else info.dtype, order), value.dtype
        )

    def factors(self, *operands: Value, order: Ints | None = None) -> list[df.TensorInfo]:
        """A product's operands: codes for the integer units if all are quantized, and else real values."""
        quantized = [
            operand for operand in operands if isinstance(operand, Tensor) and operand.info.is_quantized_byte
        ]
        if len(quantized) == len(operands):
            return [self.codes(operand, order) for operand in quantized]
        dtype = None if operands[0].dtype.itemsize == 1 else self.factor_type(*operands)
        return [self.info(operand, dtype, order) for operand in operands]

    def _movable(self, value: Value) -> df.TensorInfo:
        return self.codes(value) if isinstance(value, Tensor) else self.info(value)

    def _aligned(self, operand: Value | float, dtype: DType, order: Ints) -> df.TensorInfo | float:
        if isinstance(operand, int | float):
            return operand
        if list(order) == sorted(order):
            return self.info(operand, dtype)
        return self.info(
            self.reshape(operand, (1,) * (len(order) - len(operand.shape)) + operand.shape), dtype, order
        )


def _as_number(operand: Value | float) -> Value | float:
    """A number becomes a literal in the source, so one that changes with the shapes stays a tensor."""
    if isinstance(operand, Constant) and operand.compact.size == 1 and not operand.from_shapes:
        number: float = operand.compact.item()
        return number
    return operand
