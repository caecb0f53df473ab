"""Matrix products."""

import numpy as np

import dynamic_fusion as df
from dynamic_fusion.fusion.dtypes import BYTES, INT32
from dynamic_fusion.fusion.errors import require
from dynamic_fusion.onnx.builder import Builder
from dynamic_fusion.onnx.registry import converts
from dynamic_fusion.onnx.values import Tensor, Value


def product(b: Builder, lhs: Value, rhs: Value, *, adj_lhs: bool = False, adj_rhs: bool = False) -> Value:
    """8-bit operands give int32."""
    if 0 in lhs.shape + rhs.shape:
        left, right = (np.broadcast_to(False, part.shape) for part in (lhs, rhs))
        shape = np.matmul(left.mT if adj_lhs else left, right.mT if adj_rhs else right).shape
        return b.full(shape, 0, INT32 if lhs.dtype in BYTES else lhs.dtype)
    info = b.op(df.GpuMatMul, *b.factors(lhs, rhs), adj_lhs=adj_lhs, adj_rhs=adj_rhs)
    return product_result(b, info, lhs)


def product_result(b: Builder, info: df.TensorInfo, operand: Value) -> Tensor:
    if info.dtype == INT32:
        return Tensor(info, INT32)
    # Quantized operands give float32, whatever the type of their scales.
    return Tensor(
        b.info(Tensor(info, info.dtype), operand.dtype) if operand.dtype.itemsize < 4 else info, operand.dtype
    )


@converts("MatMul", note="floats only")
def mat_mul(b: Builder, lhs: Value, rhs: Value) -> Value:
    return product(b, lhs, rhs)


@converts("Gemm", note="floats only")
def gemm(
    b: Builder,
    lhs: Value,
    rhs: Value,
    addend: Value | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,  # noqa: N803
    transB: int = 0,  # noqa: N803
) -> Value:
    require(len(rhs.shape) == 2, f"B has shape {rhs.shape}; it must be a matrix")
    require(lhs.dtype.kind == "f", f"its inputs are {lhs.dtype}; only floats are supported")
    result = product(b, lhs, rhs, adj_lhs=bool(transA) and len(lhs.shape) > 1, adj_rhs=bool(transB))
    result = result if alpha == 1 else b.map(df.GpuMul, result, alpha)
    if addend is None or beta == 0:
        return result
    return b.map(df.GpuAdd, result, addend if beta == 1 else b.map(df.GpuMul, addend, beta))
