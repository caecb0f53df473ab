"""A product's operands in the forms that atoms take, and the correction for 8-bit offsets."""

import math

import attrs

from dynamic_fusion.codegen.syntax import type_name
from dynamic_fusion.fusion import expr
from dynamic_fusion.fusion.body import Array, Product
from dynamic_fusion.fusion.dtypes import FLOAT16, FLOAT32, INT16, INT32, DType, magnitude
from dynamic_fusion.fusion.expr import Expr


def widened(operand: Expr, offset: Expr | None, dtype: DType) -> Expr:
    """`operand - offset` as `dtype`. A computed float16 operand is not rounded on the way."""
    if operand.op == "cast" and operand.dtype == FLOAT16:
        operand = operand.arguments[0]
    return expr.cast(operand if offset is None else expr.cast(operand, INT32) - offset, dtype)


def as_words(load: Expr, count: int) -> Expr:
    """The aligned word of `count` bytes that starts at each byte that `load` reads from a constant."""
    array: Array = load.detail
    dtype = INT32 if count == 4 else INT16
    pointer = f"((global const {type_name(dtype)}*){array.name})"
    words = attrs.evolve(array, name=pointer, dtype=dtype, size=array.size // count)
    return expr.load(words, dtype, load.indices[0] // count, ())


def has_offsets(product: Product) -> bool:
    return product.lhs_offset is not None or product.rhs_offset is not None


def largest_term(product: Product) -> int:
    """Of an 8-bit product."""
    sides = (product.lhs, product.lhs_offset), (product.rhs, product.rhs_offset)
    return math.prod(magnitude(operand.dtype, has_offset=offset is not None) for operand, offset in sides)


def longest_float_sum(product: Product) -> int:
    """The terms that one float32 sum may take: few enough to be accurate, and for 8-bit codes to be exact."""
    return 1024 if product.sum_type == FLOAT32 else 2**24 // largest_term(product) // 64 * 64


def corrected(product: Product, raw: Expr, lhs_sum: Expr, rhs_sum: Expr) -> Expr:
    """The sum of `(a - p) * (b - q)`, from the sums of `a * b`, of `a` and of `b`."""
    if product.rhs_offset is not None:
        raw = raw - product.rhs_offset * lhs_sum
        rhs_sum = rhs_sum - product.rhs_offset * product.depth
    return raw if product.lhs_offset is None else raw - product.lhs_offset * rhs_sum
