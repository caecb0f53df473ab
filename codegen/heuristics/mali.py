"""Block sizes for Mali GPUs. The tables and their rules are Arm Compute Library's (MIT licence)."""

import functools
import importlib.resources
import math
import tomllib
from typing import Any

import attrs

from dynamic_fusion.fusion import views
from dynamic_fusion.fusion.components import Contract, Hints, MatMulKernel, Source
from dynamic_fusion.fusion.description import IMAGE_FROM_BUFFER, DeviceDescription, GpuTarget
from dynamic_fusion.fusion.dtypes import BYTES, DType
from dynamic_fusion.fusion.index import axes_of
from dynamic_fusion.fusion.packing import image_obstacle

_MMUL_TARGETS = (GpuTarget.G715, GpuTarget.G615)


@functools.cache
def _tables() -> dict[str, Any]:
    return tomllib.loads(importlib.resources.files(__package__).joinpath("mali_g710.toml").read_text("utf-8"))


def nearest_row(m: int, n: int, k: int, batches: int) -> int:
    """The tuned shape at the least distance, rounded down; the earliest on a tie."""
    distances = [
        math.isqrt(sum((ours - theirs) ** 2 for ours, theirs in zip((m, n, k, batches), shape, strict=True)))
        for shape in _tables()["shapes"]
    ]
    return distances.index(min(distances))


def table_entry(dtype: DType, hints: Hints, table: str, row: int) -> Hints:
    kind = "bytes" if dtype in BYTES else dtype.name
    sides = "_".join("transposed" if adjoint else "plain" for adjoint in (hints.adj_lhs, hints.adj_rhs))
    m0, n0, k0 = _tables()[kind][sides][table][row]
    return Hints(m0, n0, k0, MatMulKernel.NATIVE, rhs_as_image=table == "best")


def completed_hints(product: Contract, device: DeviceDescription) -> Hints:
    """The product's hints, with the sizes and the kernel that the user left open filled in."""
    asked, (lhs, rhs) = product.hints, product.inputs[:2]
    is_bytes = lhs.dtype in BYTES
    if device.target in _MMUL_TARGETS or asked.kernel is MatMulKernel.MMUL:
        can_mmul = device.has_mmul and product.depth % (16 if is_bytes else 4) == 0 and lhs.dtype == rhs.dtype
        kernel = MatMulKernel.MMUL if can_mmul and not asked.is_explicit else MatMulKernel.NATIVE
        chosen = Hints(*((4, 16, 4) if is_bytes else (1, 4, 1)), kernel)
    else:
        batches = math.prod(product.shape[:-2]) * asked.folded_batches
        row = nearest_row(
            product.shape[-2] // asked.folded_batches, product.shape[-1], product.depth, batches
        )
        chosen = table_entry(lhs.dtype, asked, "fallback", row)
        if not is_bytes:
            best = table_entry(lhs.dtype, asked, "best", row)
            if asked.rhs_as_image or (not asked.is_explicit and _can_be_image(product, best, device)):
                chosen = best
    return attrs.evolve(
        asked,
        m0=asked.m0 or chosen.m0,
        n0=asked.n0 or chosen.n0,
        k0=asked.k0 or chosen.k0,
        kernel=chosen.kernel if asked.kernel is MatMulKernel.AUTO else asked.kernel,
        rhs_as_image=chosen.rhs_as_image or asked.rhs_as_image,
    )


def _can_be_image(product: Contract, best: Hints, device: DeviceDescription) -> bool:
    hints, rhs = product.hints, product.inputs[1]
    stored = views.viewed(rhs)
    if hints.rhs_is_locked or IMAGE_FROM_BUFFER not in device.extensions or not device.image_pitch_pixels:
        return False
    # Storing a computed rhs would cost a kernel, and reading across an image's rows wastes its pixels.
    if not (isinstance(stored, Source) or stored.is_constant):
        return False
    along = -2 if hints.adj_rhs else -1
    if (
        stored.shape[-1:] != (rhs.shape[along],)
        or views.offset_in_viewed(rhs).stride(axes_of(rhs.shape)[along]) != 1
    ):
        return False
    return image_obstacle(device, stored.shape, stored.dtype, best.k0 if hints.adj_rhs else best.n0) is None
