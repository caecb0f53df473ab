"""The matrix product that GpuMatMul and the convolutions lower to, for floats and for 8-bit codes."""

import math
from collections.abc import Sequence

import attrs

from dynamic_fusion.fusion import expr, views
from dynamic_fusion.fusion.components import Component, Contract, Fold, Hints, full, reduce
from dynamic_fusion.fusion.dtypes import BYTES, FLOAT32, INT32, DType, Shape, magnitude
from dynamic_fusion.fusion.errors import require
from dynamic_fusion.fusion.expr import Expr

_NO_HINTS = Hints()


@attrs.frozen
class Codes:
    """The quantization of one 8-bit operand. Both parts broadcast against the product: an lhs's may vary
    along M and an rhs's along N. `offset` is None where it is known to be 0.
    """

    scale: Component
    offset: Component | None


def product(
    lhs: Component, rhs: Component, hints: Hints = _NO_HINTS, dtype: DType | None = None
) -> Component:
    """(..., M, K) times (..., K, N), batches broadcast: int32 for bytes, else `dtype` or the operands'."""
    return _contract(lhs, rhs, hints, INT32 if lhs.dtype in BYTES else dtype or lhs.dtype, None, None)


def quantized_product(
    lhs: Component, rhs: Component, lhs_codes: Codes, rhs_codes: Codes, hints: Hints = _NO_HINTS
) -> Component:
    """The product of the real values in float32, from an exact sum of the codes' products."""
    sums = _contract(lhs, rhs, hints, INT32, lhs_codes.offset, rhs_codes.offset)
    scale = views.elementwise(lambda first, second: first * second, lhs_codes.scale, rhs_codes.scale)
    return views.elementwise(lambda total, unit: expr.cast(total, FLOAT32) * unit, sums, scale)


def _contract(
    lhs: Component,
    rhs: Component,
    hints: Hints,
    dtype: DType,
    lhs_offset: Component | None,
    rhs_offset: Component | None,
) -> Component:
    (rows, depth), columns = lhs.shape[-2:], rhs.shape[-1]
    batch = views.broadcast_shape(lhs.shape[:-2], rhs.shape[:-2])
    shape = (*batch, rows, columns)
    if dtype == INT32:
        limit = (2**31 - 1) // (
            magnitude(lhs.dtype, has_offset=bool(lhs_offset))
            * magnitude(rhs.dtype, has_offset=bool(rhs_offset))
        )
        require(
            depth <= limit,
            f"a sum of {depth} products could overflow int32; these types allow K up to {limit}",
        )
    if lhs_offset and not rhs_offset and rhs.is_constant:
        # The offset's share depends on the weights' column sums alone, and those are computed once.
        sums = reduce(views.elementwise(_widened, rhs), Fold.SUM, [len(rhs.shape) - 2])
        plain = _batched(lhs, rhs, shape, dtype, hints, ())
        return views.elementwise(
            lambda total, offset, column: total - _widened(offset) * column, plain, lhs_offset, sums
        )
    offsets = [views.elementwise(_widened, o) if o else full((), 0, INT32) for o in (lhs_offset, rhs_offset)]
    return _batched(lhs, rhs, shape, dtype, hints, offsets if lhs_offset or rhs_offset else ())


def _batched(
    lhs: Component, rhs: Component, shape: Shape, dtype: DType, hints: Hints, offsets: Sequence[Component]
) -> Component:
    *batch, rows, columns = shape
    depth = lhs.shape[-1]
    inputs = [views.broadcast(lhs, (*batch, rows, depth)), rhs, *(views.broadcast(o, shape) for o in offsets)]
    if math.prod(rhs.shape[:-2]) == 1 and not hints.adj_lhs:
        # One rhs for every batch: a single tall product has fewer ragged tiles.
        inputs = [views.reshape(part, (part.size // part.shape[-1], part.shape[-1])) for part in inputs]
        tall = (math.prod(batch) * rows, columns)
        return views.reshape(
            Contract(tall, dtype, tuple(inputs), attrs.evolve(hints, folded_batches=math.prod(batch))), shape
        )
    inputs[1] = views.broadcast(rhs, (*batch, depth, columns))
    return Contract(shape, dtype, tuple(inputs), hints)


def _widened(code: Expr) -> Expr:
    return expr.cast(code, INT32)
