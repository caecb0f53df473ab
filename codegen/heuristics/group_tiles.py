"""Work-group tiles, ranked by a small model of one compute unit's clock cycles."""

import itertools
from collections.abc import Iterator

import attrs

from dynamic_fusion.codegen import operands
from dynamic_fusion.codegen.atoms import Atom, Fma, Mma, SplitTf32, Wgmma, atoms_for
from dynamic_fusion.codegen.schedule import GroupTileSchedule
from dynamic_fusion.codegen.skeletons.group_tile import local_bytes
from dynamic_fusion.fusion.body import Body, Product
from dynamic_fusion.fusion.description import DeviceDescription
from dynamic_fusion.fusion.index import ceil_div, round_up

_WARP_GROUP_TILES = [(m, n, 2 * m, 1) for m in (64, 128) for n in (32, 64, 96, 128, 192, 256)]
_TILES: dict[type[Atom], list[tuple[int, int, int, int]]] = {
    # Rows, columns, work-items, and units side by side.
    Fma: [
        (128, 128, 256, 16),
        (128, 64, 128, 8),
        (64, 128, 128, 16),
        (64, 64, 128, 8),
        (64, 64, 64, 8),
        (128, 32, 128, 8),
        (64, 96, 128, 8),
        (128, 48, 128, 4),
        (64, 48, 64, 4),
        (64, 64, 256, 16),
        (32, 64, 128, 16),
        (32, 32, 64, 8),
        (16, 128, 64, 16),
    ],
    Mma: [
        (128, 256, 256, 4),
        (128, 128, 128, 2),
        (128, 64, 128, 1),
        (64, 64, 128, 2),
        (32, 64, 128, 2),
        (16, 64, 128, 4),
    ],
    Wgmma: _WARP_GROUP_TILES,
    SplitTf32: [tile for tile in _WARP_GROUP_TILES if tile[1] <= 128],
}
_STAGES: dict[type[Atom], tuple[int, ...]] = {
    Fma: (2, 3, 4),
    Mma: (3, 4, 6),
    Wgmma: (3, 4, 6),
    SplitTf32: (2,),
}
_LEAST_SPLIT_DEPTH = 128
"""Shorter float32 sums are too accurate for three TF32 products to match."""


def candidates(body: Body, device: DeviceDescription, size_generic: bool) -> Iterator[GroupTileSchedule]:
    assert body.product
    product = body.product
    if size_generic:
        # Two classes of size: work that fills the device many times over, and work that does not.
        is_large = product.batches * product.rows >= 8 * device.compute_units
        product = attrs.evolve(
            product, space=(32 * device.compute_units if is_large else 512, product.columns)
        )
    options = list(_options(body, device, may_split=not size_generic))
    ranked = sorted(options, key=lambda schedule: cycles(product, schedule, device))
    return (schedule for schedule in ranked if _fits(body, schedule, device))


def _options(body: Body, device: DeviceDescription, *, may_split: bool) -> Iterator[GroupTileSchedule]:
    assert body.product
    product = body.product
    atoms = atoms_for(product.lhs.dtype, device)
    atoms = [atom for atom in atoms if not atom.may_overflow or product.depth >= _LEAST_SPLIT_DEPTH]
    for atom in atoms[:1]:
        depths = {atom.slab_depth(product.lhs.dtype)}
        if atom is Fma:
            depths |= {round_up(ceil_div(product.depth, ceil_div(product.depth, most)), 4) for most in (24, 40)}
        for (rows, columns, group_size, across), depth in itertools.product(_TILES[atom], sorted(depths)):
            if (body.reductions and columns < product.columns) or group_size > device.max_work_group_size:
                continue
            tiles = product.batches * ceil_div(product.rows, rows) * ceil_div(product.columns, columns)
            can_split = may_split and device.ptx_architecture >= 70 and not operands.has_offsets(product)
            slabs = ceil_div(product.depth, depth)
            splits = [
                n
                for n in (2, 3, 4, 6, 8, 12, 16, 32)
                if can_split and n * tiles <= 3 * device.compute_units and 2 * n <= slabs
            ]
            for split, stages in itertools.product([1, *splits], _STAGES[atom]):
                if stages <= 4 or ceil_div(slabs, split) > 4:
                    yield GroupTileSchedule(
                        atom=atom.name,
                        m0=rows,
                        n0=columns,
                        k0=depth,
                        group_size=group_size,
                        across=across,
                        stages=min(stages, ceil_div(slabs, split)),
                        splits=split,
                    )


def _fits(body: Body, schedule: GroupTileSchedule, device: DeviceDescription) -> bool:
    assert body.product
    exchanged = 8 * schedule.group_size * len(body.reductions)
    return local_bytes(body.product, schedule, device) + exchanged + 2048 <= device.local_bytes


def cycles(product: Product, schedule: GroupTileSchedule, device: DeviceDescription) -> float:
    m, n, k, itemsize = schedule.m0, schedule.n0, schedule.k0, product.lhs.dtype.itemsize
    groups = product.batches * ceil_div(product.rows, m) * ceil_div(product.columns, n) * schedule.splits
    slabs = ceil_div(ceil_div(product.depth, k), schedule.splits)
    held = m * n // schedule.group_size
    rate = {"fma": 100 * held / (held + 12), "mma": 2400 / itemsize, "wgmma": 3600 / itemsize, "tf32x3": 290}[
        schedule.atom
    ]
    planes = 2 if schedule.atom == "tf32x3" else 1
    local = max(
        (m + n) * k * (4 if schedule.atom == "fma" else itemsize) * planes * schedule.stages, 4 * m * n
    )
    registers = (held * planes + 60) * schedule.group_size
    resident = max(1, min(max(device.local_bytes, 96 * 1024) // local, 65536 // registers))
    per_unit = ceil_div(groups, device.compute_units)
    slab = max(m * n * k / rate, (m + n) * k * itemsize / 36)
    finish = m * n / 12 + (schedule.splits > 1) * (2500 + schedule.splits * m * n / 16)
    latency = 1500 + slabs * (slab + 700 / max(1, schedule.stages - 1)) + finish
    return (
        max(per_unit * (slabs * slab + m * n / 12), ceil_div(per_unit, resident) * latency)
        + 0.1 * per_unit * latency / resident
    )
