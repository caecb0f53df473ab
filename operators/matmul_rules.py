"""Which Settings a matrix product accepts. The block sizes and limits are Arm Compute Library's."""

from collections.abc import Sequence

import attrs

from dynamic_fusion.fusion.components import Component, Hints, MatMulKernel
from dynamic_fusion.fusion.description import ARM_MATRIX_MULTIPLY, DeviceDescription
from dynamic_fusion.fusion.dtypes import BYTES, DType, Shape
from dynamic_fusion.fusion.errors import ErrorCode, ValidationError, require
from dynamic_fusion.fusion.packing import VECTOR_SIZES, ReshapedRhs, image_obstacle
from dynamic_fusion.fusion.tensor import TensorInfo

MAX_BLOCK = 32


def checked_hints(hints: Hints, lhs: Component, rhs: Component, stored_rhs: TensorInfo) -> Hints:
    """`hints`, completed from a reshaped rhs, or a refusal that names the valid values."""
    device = stored_rhs.context.description
    if stored_rhs.reshaped:
        hints = _with_layout(hints, stored_rhs.reshaped)
    any_size = range(1, MAX_BLOCK + 1)
    valid: dict[str, Sequence[int]] = {
        "m0": VECTOR_SIZES if hints.adj_lhs else any_size,
        "n0": VECTOR_SIZES,
        "k0": any_size if hints.adj_lhs and not hints.adj_rhs else VECTOR_SIZES,
    }
    if hints.kernel is MatMulKernel.MMUL:
        valid["k0"] = (_check_mmul(device, hints, lhs, rhs),)
    elif hints.kernel is MatMulKernel.RESHAPED_RHS and not hints.rhs_is_reshaped:
        valid |= {"n0": VECTOR_SIZES[1:], "k0": VECTOR_SIZES}
    elif hints.kernel is MatMulKernel.WORK_GROUP:
        require(not hints.is_explicit, "m0, n0, k0 and images belong to register tiles, not to WORK_GROUP")
        require(
            device.max_work_group_size >= 64, "WORK_GROUP needs work-groups of 64, which the device lacks"
        )
    for name, sizes in valid.items():
        size = getattr(hints, name)
        listed = f"1 to {MAX_BLOCK}" if sizes is any_size else ", ".join(map(str, sizes))
        require(
            size == 0 or size in sizes,
            f"{name} is {size}; valid values here are {listed}, or 0 for automatic",
        )
    if hints.rhs_as_image:
        _check_rhs_image(device, hints, rhs, stored_rhs)
    return hints


def check_image(device: DeviceDescription, shape: Shape, dtype: DType, block: int) -> None:
    if device.max_image_size == (0, 0):
        raise ValidationError("the device has no images", ErrorCode.UNSUPPORTED_EXTENSION_USE)
    obstacle = image_obstacle(device, shape, dtype, block)
    require(obstacle is None, f"the rhs cannot be an image: {obstacle}")


def _check_rhs_image(device: DeviceDescription, hints: Hints, rhs: Component, stored: TensorInfo) -> None:
    require(not stored.lock_paddings, "the rhs cannot be an image: it was created with lock_paddings")
    require(stored.quantization is None, "the rhs cannot be an image: it is quantized")
    if stored.reshaped:
        check_image(device, stored.shape, stored.dtype, stored.reshaped.vector_length)
    elif hints.kernel is MatMulKernel.RESHAPED_RHS:
        layout = ReshapedRhs.for_hints(hints, *rhs.shape[-2:])
        check_image(device, rhs.shape[:-2] + layout.shape, stored.dtype, layout.vector_length)
    else:
        require(len(stored.shape) > 1, "the rhs cannot be an image: it is a vector")
        check_image(device, stored.shape, stored.dtype, (hints.k0 if hints.adj_rhs else hints.n0) or 4)


def _with_layout(hints: Hints, layout: ReshapedRhs) -> Hints:
    require(
        hints.kernel in (MatMulKernel.AUTO, MatMulKernel.RESHAPED_RHS),
        f"kernel is {hints.kernel.name}, but a reshaped rhs needs RESHAPED_RHS or AUTO",
    )
    for name, asked, packed in (("n0", hints.n0, layout.n0), ("k0", hints.k0, layout.k0)):
        require(
            asked in (0, packed), f"{name} is {asked}, but the rhs was reshaped with {packed}; use that or 0"
        )
    return attrs.evolve(
        hints,
        n0=layout.n0,
        k0=layout.k0,
        kernel=MatMulKernel.RESHAPED_RHS,
        rhs_as_image=hints.rhs_as_image or layout.export_to_cl_image,
        rhs_is_reshaped=True,
    )


def _check_mmul(device: DeviceDescription, hints: Hints, lhs: Component, rhs: Component) -> int:
    """The one k0 that the instruction allows for these operands."""
    if not device.has_mmul:
        raise ValidationError(
            f"the MMUL kernel needs {ARM_MATRIX_MULTIPLY}, which {device.name} lacks; use MatMulKernel.AUTO",
            ErrorCode.UNSUPPORTED_EXTENSION_USE,
        )
    k0 = 4 if lhs.dtype in BYTES else 1
    require(lhs.shape[-1] % (4 * k0) == 0, f"K is {lhs.shape[-1]}; MMUL needs a multiple of {4 * k0}")
    require(lhs.dtype == rhs.dtype, f"MMUL needs one type, but lhs is {lhs.dtype} and rhs is {rhs.dtype}")
    require(not hints.rhs_as_image, "MMUL does not read its rhs as an image; drop export_rhs_to_cl_image")
    return k0
