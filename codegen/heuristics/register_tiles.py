"""Register tiles: as the hints ask, and on a CPU as its registers and caches want."""

from collections.abc import Iterator

import attrs

from dynamic_fusion.codegen.heuristics import cpu_tiles
from dynamic_fusion.codegen.heuristics.sizes import adjust_vec_size, power_of_two_below
from dynamic_fusion.codegen.schedule import RegisterTileSchedule
from dynamic_fusion.codegen.skeletons.register_tile import MMUL_LANES
from dynamic_fusion.fusion.body import Body, Product
from dynamic_fusion.fusion.components import MatMulKernel
from dynamic_fusion.fusion.description import WORD_ATOMS, DeviceDescription
from dynamic_fusion.fusion.dtypes import BYTES
from dynamic_fusion.fusion.index import ceil_div


def candidates(body: Body, device: DeviceDescription, size_generic: bool) -> Iterator[RegisterTileSchedule]:
    assert body.product
    product, hints = body.product, body.product.hints
    is_blocked = device.is_cpu and not device.is_mali and hints.kernel is not MatMulKernel.MMUL
    shapes = cpu_tiles.shapes(product, device, size_generic) if is_blocked else [(4, 1), (8, 1)]
    for m0, abreast in [(hints.m0, 1)] if hints.m0 else shapes:
        schedule = _tile(product, device, m0, is_blocked=is_blocked, size_generic=size_generic)
        if is_blocked and not hints.rhs_as_image and schedule.atom in ("fma", *WORD_ATOMS):
            yield from cpu_tiles.blockings(
                body, attrs.evolve(schedule, abreast=abreast), device, size_generic
            )
        else:
            yield attrs.evolve(
                schedule, column_tiles=ceil_div(product.columns, schedule.n0) if body.reductions else 1
            )


def _tile(
    product: Product, device: DeviceDescription, m0: int, *, is_blocked: bool, size_generic: bool
) -> RegisterTileSchedule:
    hints, is_bytes = product.hints, product.lhs.dtype in BYTES
    is_mmul = hints.kernel is MatMulKernel.MMUL
    if not size_generic:
        m0 = (
            adjust_vec_size(m0, product.rows)
            if hints.adj_lhs and hints.m0 and not is_mmul
            else min(m0, product.rows)
        )
    if hints.rhs_in_words and device.word_atom:
        return RegisterTileSchedule(m0=m0, n0=16, k0=WORD_ATOMS[device.word_atom], atom=device.word_atom)
    if is_blocked and not hints.n0:
        n0 = cpu_tiles.panel_width(product.columns)
    else:
        n0 = adjust_vec_size(hints.n0 or 4, product.columns)
    k0 = hints.k0 or (1 if is_blocked and not hints.rhs_as_image else 4)
    atom = "mmul" if is_mmul else (is_bytes and k0 % 4 == 0 and dot_atom(product, device)) or "fma"
    return RegisterTileSchedule(
        m0=m0,
        n0=n0,
        k0=(4 if is_bytes else 1) if is_mmul else k0,
        kernel=MatMulKernel.NATIVE if hints.kernel is MatMulKernel.AUTO else hints.kernel,
        export_rhs_to_cl_image=hints.rhs_as_image,
        atom=atom,
        group_size=MMUL_LANES
        if is_mmul
        else 1
        if device.is_cpu
        else power_of_two_below(min(64, device.max_work_group_size)),
    )


def dot_atoms(device: DeviceDescription) -> list[str]:
    offered = {"dot": "cl_khr_integer_dot_product", "arm_dot": "cl_arm_integer_dot_product_int8"}
    return [
        atom
        for atom, name in offered.items()
        if name in device.extensions and atom not in device.refused_atoms
    ]


def dot_atom(product: Product, device: DeviceDescription) -> str | None:
    return next(
        (atom for atom in dot_atoms(device) if atom == "dot" or product.lhs.dtype == product.rhs.dtype), None
    )
