"""The matrix product, and the reshaping of its right-hand side."""

import attrs

from dynamic_fusion.fusion import views
from dynamic_fusion.fusion.components import Component, Hints, MatMulKernel, pinned
from dynamic_fusion.fusion.dtypes import BYTES, FLOATS
from dynamic_fusion.fusion.errors import require
from dynamic_fusion.fusion.packing import ReshapedRhs
from dynamic_fusion.fusion.tensor import TensorInfo
from dynamic_fusion.operators import matmul_rules
from dynamic_fusion.operators.base import Operator, Options, Result
from dynamic_fusion.operators.operands import dequantized, require_same_type, require_type, scale_and_offset
from dynamic_fusion.operators.product import Codes, product, quantized_product


@attrs.frozen(kw_only=True)
class MatMulAttributes(Options):
    """`adj_lhs` takes lhs as (..., K, M), and `adj_rhs` takes rhs as (..., N, K)."""

    adj_lhs: bool = False
    adj_rhs: bool = False


@attrs.frozen(kw_only=True)
class GpuMatMulSettings(Options):
    """How the product is computed. A size left at 0 is filled in by the heuristic.

    Any of `m0`, `n0` and `k0` selects the register-tile kernel, where one work-item computes
    `m0` x `n0` results in steps of `k0`.
    """

    m0: int = 0
    n0: int = 0
    k0: int = 0
    kernel: MatMulKernel = MatMulKernel.AUTO
    export_rhs_to_cl_image: bool = False


class GpuMatMul(Operator):
    """(..., M, K) times (..., K, N); batch axes broadcast, and a vector operand is read as NumPy reads it.

    Floats keep their type. Plain 8-bit operands give int32, and quantized ones their real product in float32.
    """

    Attributes = MatMulAttributes
    Settings = GpuMatMulSettings
    takes_reshaped = ("rhs",)

    @staticmethod
    def define(
        lhs: TensorInfo,
        rhs: TensorInfo,
        attributes: MatMulAttributes = MatMulAttributes(),
        settings: GpuMatMulSettings = GpuMatMulSettings(),
    ) -> Component:
        require(not (rhs.reshaped and attributes.adj_rhs), "a reshaped rhs is (K, N) already; drop adj_rhs")
        first, second = _Operand("lhs", lhs, attributes.adj_lhs), _Operand("rhs", rhs, attributes.adj_rhs)
        on_codes = first.has_uniform_sums and second.has_uniform_sums
        left, right = first.matrix(on_codes), second.matrix(on_codes)
        require_type("lhs", left, FLOATS + BYTES)
        if not (left.dtype in BYTES and right.dtype in BYTES):
            require_same_type(lhs=left, rhs=right)
        require(
            left.shape[-1] == right.shape[-2],
            f"lhs {lhs.shape} has K = {left.shape[-1]}, but rhs {rhs.shape} has K = {right.shape[-2]} "
            f"(adj_lhs={attributes.adj_lhs}, adj_rhs={attributes.adj_rhs})",
        )
        hints = Hints(
            settings.m0,
            settings.n0,
            settings.k0,
            settings.kernel,
            settings.export_rhs_to_cl_image,
            rhs_is_locked=rhs.lock_paddings,
            adj_lhs=attributes.adj_lhs,
            adj_rhs=attributes.adj_rhs,
        )
        hints = matmul_rules.checked_hints(hints, left, right, rhs)
        right, hints = _laid_out(right, rhs, hints)
        if on_codes:
            result = quantized_product(left, right, first.codes(), second.codes(), hints)
        else:
            result = product(left, right, hints)
        *batch, rows, columns = result.shape
        return views.reshape(
            result, [*batch, *[rows][: len(lhs.shape) - 1], *[columns][: len(rhs.shape) - 1]]
        )


def _laid_out(matrix: Component, rhs: TensorInfo, hints: Hints) -> tuple[Component, Hints]:
    """The rhs read from the packed form or the image that the settings ask for."""
    layout, stored = rhs.reshaped, views.stored(rhs.component)
    if hints.kernel is MatMulKernel.RESHAPED_RHS and layout is None:
        layout = ReshapedRhs.for_hints(hints, *matrix.shape[-2:])
        stored = pinned(layout.pack(matrix))
        hints = attrs.evolve(hints, n0=layout.n0, k0=layout.k0, rhs_is_reshaped=True)
        matrix = layout.unpack(stored)
    elif hints.rhs_as_image:
        matrix = (
            layout.unpack(stored) if layout else views.swap_last_axes(stored) if hints.adj_rhs else stored
        )
    return matrix, attrs.evolve(hints, image_width=stored.shape[-1] * hints.rhs_as_image)


class _Operand:
    """One side of a product, seen as (..., M, K) or (..., K, N)."""

    def __init__(self, side: str, tensor: TensorInfo, transposed: bool) -> None:
        require(len(tensor.shape) > transposed, f"{side} has shape {tensor.shape}; it needs more axes")
        self._is_lhs, self._tensor, self._transposed = side == "lhs", tensor, transposed
        self._stored = tensor.reshaped.unpack(tensor.component) if tensor.reshaped else tensor.component

    @property
    def has_uniform_sums(self) -> bool:
        """Whether these are 8-bit codes whose scale and offset do not change along K."""
        quantization, rank = self._tensor.quantization, len(self._stored.shape)
        if quantization is None or self._tensor.dtype not in BYTES:
            return False
        depth_axis = max(0, rank - 1 - (self._is_lhs == self._transposed))
        return quantization.axis is None or quantization.axis % rank != depth_axis

    def matrix(self, as_codes: bool) -> Component:
        quantization = self._tensor.quantization
        if as_codes or quantization is None:
            return self._oriented(self._stored)
        return self._oriented(dequantized(self._tensor.context, self._stored, quantization))

    def codes(self) -> Codes:
        tensor = self._tensor
        assert tensor.quantization
        scale, offset = (
            self._oriented(
                views.reshape(part, (1,) * (len(self._stored.shape) - len(part.shape)) + part.shape)
            )
            for part in scale_and_offset(
                tensor.context, tensor.quantization, self._stored.shape, tensor.dtype
            )
        )
        return Codes(scale, None if tensor.quantization.offset == 0 else offset)

    def _oriented(self, part: Component) -> Component:
        if len(part.shape) == 1:
            return views.reshape(part, (1, part.size) if self._is_lhs else (part.size, 1))
        return views.swap_last_axes(part) if self._transposed else part


@attrs.frozen(kw_only=True)
class ReshapeRhsAttributes(Options):
    """The block layout, as in `ReshapedRhs`. `export_to_cl_image` has products read it as an image."""

    n0: int
    k0: int
    h0: int = 1
    transpose: bool = False
    interleave: bool = False
    export_to_cl_image: bool = False


class GpuReshapeRhs(Operator):
    """Packs (..., K, N) into zero-padded blocks. The result remembers its layout, for `GpuMatMul`."""

    Attributes = ReshapeRhsAttributes

    @staticmethod
    def define(src: TensorInfo, attributes: ReshapeRhsAttributes) -> Result:
        require(len(src.shape) >= 2, f"src has shape {src.shape}; it must be (..., K, N)")
        layout = ReshapedRhs(k=src.shape[-2], n=src.shape[-1], **attrs.asdict(attributes))
        layout.check()
        packed = pinned(layout.pack(src.component))
        src.context.check_allocation("the reshaped tensor", packed.nbytes)
        if layout.export_to_cl_image:
            matmul_rules.check_image(
                src.context.description, packed.shape, packed.dtype, layout.vector_length
            )
        return Result(packed, src.quantization, layout)
