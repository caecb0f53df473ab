"""Register tiles: from the hints, and on a CPU with the blocking and packing that its caches want."""

from collections.abc import Iterator

import attrs

from dynamic_fusion.codegen.heuristics.sizes import adjust_vec_size, power_of_two_above, power_of_two_below
from dynamic_fusion.codegen.schedule import RegisterTileSchedule
from dynamic_fusion.codegen.skeletons.register_tile import MMUL_LANES
from dynamic_fusion.fusion.body import Body, Product
from dynamic_fusion.fusion.components import MatMulKernel
from dynamic_fusion.fusion.description import DeviceDescription
from dynamic_fusion.fusion.dtypes import BYTES, FLOAT32
from dynamic_fusion.fusion.index import ceil_div

_PANEL_ELEMENTS = 2**16
"""Of the rhs that a work-item goes over again and again: half of a small second-level cache."""
_LONGEST_PACKED = 2**14
_ITEMS_PER_CORE = 4


def cpu_panel_width(columns: int) -> int:
    return min(16, power_of_two_above(columns))


def candidates(body: Body, device: DeviceDescription, size_generic: bool) -> Iterator[RegisterTileSchedule]:
    assert body.product
    product, hints = body.product, body.product.hints
    is_blocked = device.is_cpu and not device.is_mali and hints.kernel is not MatMulKernel.MMUL
    heights = [8, 12, 6] if device.vector_lanes == 16 else [5, 6, 4]
    for m0 in [hints.m0] if hints.m0 else heights if is_blocked else [4, 8]:
        schedule = _tile(product, device, m0, is_blocked=is_blocked, size_generic=size_generic)
        if is_blocked and not hints.rhs_as_image and schedule.atom == "fma":
            for panel_elements in (_PANEL_ELEMENTS, _PANEL_ELEMENTS // 4, _PANEL_ELEMENTS * 2):
                yield _blocked(body, schedule, device, panel_elements, size_generic)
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
    if is_blocked and not hints.n0:
        n0 = cpu_panel_width(product.columns)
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


def _blocked(
    body: Body, tile: RegisterTileSchedule, device: DeviceDescription, panel_elements: int, size_generic: bool
) -> RegisterTileSchedule:
    assert body.product
    product = body.product
    down, along = ceil_div(product.rows, tile.m0), ceil_div(product.columns, tile.n0)
    wanted = ceil_div(_ITEMS_PER_CORE * device.compute_units, product.batches)
    column_tiles = along
    if not body.reductions:
        blocks = ceil_div(along, min(64, max(2, panel_elements // (product.depth * tile.n0))))
        if not size_generic and product.rows < product.columns:
            blocks = max(blocks, min(wanted, along))
        column_tiles = ceil_div(along, blocks)
    row_blocks = max(ceil_div(wanted, ceil_div(along, column_tiles)), ceil_div(down, 256))
    row_tiles = max(ceil_div(down, row_blocks), 2 if size_generic else min(down, 4))
    can_pack = product.depth <= _LONGEST_PACKED
    is_plain = product.lhs.op == "load" and product.lhs.dtype == FLOAT32 and not product.lhs.indices[1:]
    is_ready = product.hints.rhs_is_reshaped and product.rhs.dtype == FLOAT32 and product.rhs.op == "load"
    return attrs.evolve(
        tile,
        row_tiles=row_tiles,
        column_tiles=column_tiles,
        packs_lhs=can_pack and not (is_plain and product.lhs.indices[0].stride(product.k) == 1),
        packs_rhs=can_pack and not is_ready and row_tiles > 1,
    )
