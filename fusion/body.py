"""A kernel's meaning, free of components and of any schedule: expressions over the axes of its space.

Bodies compare by value and name their buffers by position, so repeated layers give equal bodies.
"""

from __future__ import annotations

import math

import attrs

from dynamic_fusion.fusion.components import Fold, Hints
from dynamic_fusion.fusion.dtypes import FLOAT16, FLOAT32, INT32, DType, Shape
from dynamic_fusion.fusion.expr import Expr, subexpressions
from dynamic_fusion.fusion.index import Guard, Index, Position, axes_of, variable

_STEPS = frozenset({"floor", "ceil", "rint", "trunc", "power"})

PRODUCT = "product"
"""The `detail` of a product's result; reductions are numbered."""


@attrs.frozen(cache_hash=True)
class Array:
    """Memory that loads and stores name: a kernel's parameter, or scratch space of a skeleton."""

    name: str
    dtype: DType
    size: int
    is_written: bool = False
    address_space: str = "global"
    image_width: int = 0
    """Elements in a row, if it is read as an image."""


@attrs.frozen
class Store:
    array: Array
    offset: Index
    value: Expr
    guard: Guard
    per_row: bool


@attrs.frozen
class Reduction:
    """`result` stands for the fold of `operand` along the reduced axes."""

    fold: Fold
    operand: Expr
    result: Expr


@attrs.frozen
class Product:
    """The sum along `k` of `(lhs - lhs_offset) * (rhs - rhs_offset)`, over the axes of `space`."""

    space: Shape
    depth: int
    lhs: Expr
    rhs: Expr
    hints: Hints = attrs.Factory(Hints)
    lhs_offset: Expr | None = None
    rhs_offset: Expr | None = None

    @property
    def m(self) -> Index:
        return axes_of(self.space)[-2]

    @property
    def n(self) -> Index:
        return axes_of(self.space)[-1]

    @property
    def k(self) -> Index:
        return depth_axis(self.depth)

    @property
    def rows(self) -> int:
        return self.space[-2]

    @property
    def columns(self) -> int:
        return self.space[-1]

    @property
    def batches(self) -> int:
        return math.prod(self.space[:-2])

    @property
    def sum_type(self) -> DType:
        return FLOAT32 if self.lhs.dtype.kind == "f" else INT32

    @property
    def result(self) -> Expr:
        return Expr("result", self.sum_type, (), axes_of(self.space), PRODUCT)


@attrs.frozen
class Scores:
    """The lhs of an attention's product is the softmax along each row of `value`, made from `product`."""

    product: Product
    value: Expr
    zeroes_nan_rows: bool


@attrs.frozen(cache_hash=True)
class Body:
    space: Shape
    parameters: tuple[Array, ...]
    stores: tuple[Store, ...]
    product: Product | None = None
    scores: Scores | None = None
    reductions: tuple[Reduction, ...] = ()
    reduced_axes: tuple[int, ...] = ()

    @property
    def axes(self) -> Position:
        return axes_of(self.space)

    @property
    def products(self) -> list[Product]:
        return ([self.scores.product] if self.scores else []) + ([self.product] if self.product else [])

    @property
    def row_length(self) -> int:
        return math.prod(self.space[axis] for axis in self.reduced_axes)

    @property
    def expressions(self) -> list[Expr]:
        """What the stores and the reductions compute, with all its parts."""
        return list(subexpressions(*(s.value for s in self.stores), *(r.operand for r in self.reductions)))

    @property
    def accesses(self) -> list[tuple[Array, Index]]:
        """The stores, and the loads outside any product, with their offsets."""
        loads = [(part.detail, part.indices[0]) for part in self.expressions if part.op == "load"]
        return loads + [(store.array, store.offset) for store in self.stores]

    @property
    def hides_last_bits(self) -> bool:
        """Whether float32's last bits cannot show: all stores are float16, and nothing makes steps."""
        roots = [side for product in self.products for side in (product.lhs, product.rhs)]
        parts = [*self.expressions, *subexpressions(*roots, *([self.scores.value] if self.scores else []))]
        has_steps = any(
            part.arguments
            and part.arguments[0].dtype == FLOAT32
            and (part.op in _STEPS or part.dtype.kind != "f")
            for part in parts
        )
        return not has_steps and all(store.array.dtype == FLOAT16 for store in self.stores)

    @property
    def streams(self) -> list[tuple[Array, Index]]:
        """An access to each array that has an element for every point of the space."""
        accesses = dict(self.accesses).items()
        return [
            (a, offset) for a, offset in accesses if a.size == math.prod(self.space) and not offset.computed
        ]


def depth_axis(depth: int) -> Index:
    return variable("depth", depth)
