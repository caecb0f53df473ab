"""The components that every operator lowers to. Nothing below `operators` knows an operator by name."""

from __future__ import annotations

import enum
import functools
import math
import operator
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Self

import attrs

from dynamic_fusion.fusion import expr
from dynamic_fusion.fusion.dtypes import DType, Shape, computed_as, value_range
from dynamic_fusion.fusion.expr import Expr
from dynamic_fusion.fusion.index import Guard, Index, Position, axes_of
from dynamic_fusion.fusion.interning import intern, remembered


class MemoryType(enum.Enum):
    """What backs a tensor."""

    USER = "user"
    CONSTANT = "constant"
    AUXILIARY = "auxiliary"
    VIRTUAL = "virtual"


class MatMulKernel(enum.Enum):
    """The family of kernel that computes a matrix product."""

    AUTO = "auto"
    NATIVE = "native"
    RESHAPED_RHS = "reshaped_rhs"
    MMUL = "mmul"
    WORK_GROUP = "work_group"


@attrs.frozen(eq=False)
class Buffer:
    """Device memory that kernels read or write. A constant has its `data`, or a `recipe` that computes it."""

    shape: Shape
    dtype: DType
    memory_type: MemoryType
    data: Any = attrs.field(default=None, repr=False)
    recipe: Component | None = attrs.field(default=None, repr=False)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


@attrs.frozen(eq=False)
class Origin:
    """One use of an operator in a sketch."""

    name: str
    number: int


class Identity:
    """Shared by all components, in any sketch, that compute the same thing from the same buffers."""

    def __init__(self, *parts: Hashable) -> None:
        self.parts = parts


@attrs.define(eq=False, slots=False, repr=False)
class Component:
    """A tensor computed from `inputs`. Only `origins` is set after construction, by the sketch."""

    shape: Shape
    dtype: DType
    inputs: tuple[Component, ...]
    origins: tuple[Origin, ...] = attrs.field(default=(), kw_only=True)

    def __attrs_post_init__(self) -> None:
        kind: Any = type(self)
        own = _own_fields(kind)(self)
        self.identity: Identity = intern(Identity, kind, own, *[one.identity for one in self.inputs])
        self.size = math.prod(self.shape)
        self.is_constant: bool = all(source.is_constant for source in self.inputs)

    def with_inputs(self, inputs: tuple[Component, ...]) -> Self:
        """A copy that reads others. Rewrites copy most components, so this skips the constructor."""
        copy = object.__new__(type(self))
        vars(copy).update(vars(self), inputs=inputs)
        copy.__attrs_post_init__()
        return copy

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.dtype}{list(self.shape)})"

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize


@functools.cache
def _own_fields(kind: type[Component]) -> Callable[[Component], Hashable]:
    return operator.attrgetter(*(f.name for f in attrs.fields(kind) if f.name not in ("inputs", "origins")))


@remembered
def _parts_of(body: Expr) -> tuple[tuple[Expr, ...], tuple[Expr, ...], bool]:
    """All parts, the reads among them, and whether any is a check."""
    parts = tuple(expr.subexpressions(body))
    return (
        parts,
        tuple(part for part in parts if part.op == "read"),
        any(part.op == "checked" for part in parts),
    )


@attrs.define(eq=False, slots=False, repr=False)
class Source(Component):
    """The contents of a buffer."""

    buffer: Buffer

    def __attrs_post_init__(self) -> None:
        super().__attrs_post_init__()
        self.is_constant = self.buffer.memory_type is MemoryType.CONSTANT


@attrs.define(eq=False, slots=False, repr=False)
class View(Component):
    """Its input at `position`, a map from this view's axes; `fill` where `guard` fails.

    A view that shows no element twice and adds none has an `inverse`: where each input element lands,
    for those that pass `inverse_guard`.
    """

    position: Position
    guard: Guard = ()
    fill: Expr | None = None
    inverse: Position | None = None
    inverse_guard: Guard = ()

    def __attrs_post_init__(self) -> None:
        super().__attrs_post_init__()
        (operand,) = self.inputs
        self.viewed: Component = operand.viewed if isinstance(operand, View) else operand


@attrs.define(eq=False, slots=False, repr=False)
class Map(Component):
    """`body` at every position. A `pinned` map is stored as it is laid out, never recomputed."""

    body: Expr
    pinned: bool = False

    def __attrs_post_init__(self) -> None:
        super().__attrs_post_init__()
        self.parts, self.reads, has_checks = _parts_of(self.body)
        # A check has to run with every call, to be reported by it.
        self.is_constant &= not has_checks

    @property
    def is_elementwise(self) -> bool:
        here = axes_of(self.shape)
        return all(r.indices == here and self.inputs[r.detail].shape == self.shape for r in self.reads)


class Fold(enum.Enum):
    """How a Reduce combines values; each names the operation of `expr.binary` that does it."""

    SUM = "add"
    MAX = "maximum"
    MIN = "minimum"

    def neutral(self, dtype: DType) -> Expr:
        lowest, highest = value_range(dtype)
        return expr.constant({Fold.SUM: 0, Fold.MAX: lowest, Fold.MIN: highest}[self], dtype)

    def of(self, values: Sequence[Expr]) -> Expr:
        return functools.reduce(functools.partial(expr.binary, self.value), values)


@attrs.define(eq=False, slots=False, repr=False)
class Reduce(Component):
    """A fold of its input along `axes`, which stay as extents of 1."""

    fold: Fold
    axes: tuple[int, ...]


@attrs.frozen
class Hints:
    """What the user asked of a product's kernel; zeros and AUTO leave the choice to the heuristics."""

    m0: int = 0
    n0: int = 0
    k0: int = 0
    kernel: MatMulKernel = MatMulKernel.AUTO
    rhs_as_image: bool = False
    rhs_is_locked: bool = False
    rhs_is_reshaped: bool = False
    rhs_in_words: bool = False
    """Whether the rhs has been laid out for a CPU's word atom: in panels, a few codes along K together."""
    adj_lhs: bool = False
    adj_rhs: bool = False
    folded_batches: int = 1
    """Batches that share the rhs, and were made rows of one tall product."""
    image_width: int = 0
    """Elements in a row of the rhs's image, once the rhs has been laid out as one."""

    @property
    def is_explicit(self) -> bool:
        return bool(self.m0 or self.n0 or self.k0 or self.rhs_as_image) or self.kernel not in (
            MatMulKernel.AUTO,
            MatMulKernel.WORK_GROUP,
        )


@attrs.define(eq=False, slots=False, repr=False)
class Contract(Component):
    """(..., M, K) times (..., K, N). Two more inputs, if present, are int32 offsets of the result's
    shape: the first, constant along N, is taken from each lhs value, and the second, constant along M,
    from each rhs value.
    """

    hints: Hints = Hints()

    @property
    def depth(self) -> int:
        return self.inputs[0].shape[-1]


@attrs.define(eq=False, slots=False, repr=False)
class Attention(Component):
    """Two Contracts around a softmax, as found by the planner: `softmax(score) @ values`.

    The inputs are queries (..., M, D), keys (..., D, L), values (..., L, N), then whatever `score` reads.
    `score` is over the axes (..., M, L), and has the product of queries and keys as its `result`.
    With `zeroes_nan_rows`, a row whose softmax is NaN gives zeros.
    """

    score: Expr
    zeroes_nan_rows: bool = False


def source(buffer: Buffer) -> Source:
    return Source(buffer.shape, buffer.dtype, (), buffer)


def read(number: int, component: Component, position: Sequence[Index]) -> Expr:
    """In the body of a Map whose input `number` is `component`: its value at `position`."""
    return Expr("read", computed_as(component.dtype), (), tuple(position), number)


def full(shape: Shape, value: float, dtype: DType) -> Map:
    return Map(shape, dtype, (), expr.constant(value, computed_as(dtype)))


def reduce(operand: Component, fold: Fold, axes: Sequence[int]) -> Component:
    """A Reduce; its result is float32 for float16 input, being a partial result of some operator."""
    folded = tuple(sorted(axis for axis in axes if operand.shape[axis] > 1))
    if not folded:
        return operand
    shape = tuple(1 if axis in folded else extent for axis, extent in enumerate(operand.shape))
    return Reduce(shape, computed_as(operand.dtype), (operand,), fold, folded)


def map_of(formula: Callable[..., Expr], *operands: Component, dtype: DType | None = None) -> Map:
    """`formula` of operands of one shape. The result has the formula's type unless `dtype` says float16."""
    shape = operands[0].shape
    body = formula(*(read(number, operand, axes_of(shape)) for number, operand in enumerate(operands)))
    return Map(shape, dtype or body.dtype, operands, body)


def pinned(operand: Component) -> Map:
    """A copy of `operand` that is really stored, in row-major order."""
    return Map(operand.shape, operand.dtype, (operand,), read(0, operand, axes_of(operand.shape)), True)
