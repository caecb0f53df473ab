"""Work-group tiles, as each atom allows them, ranked by the model of their time."""

import itertools
from collections.abc import Iterator

import attrs

from dynamic_fusion.codegen import operands
from dynamic_fusion.codegen.atoms import Atom, Dmma, Fma, Mma, SplitTf32, Wgmma, atoms_for
from dynamic_fusion.codegen.heuristics.tile_model import cycles
from dynamic_fusion.codegen.schedule import GroupTileSchedule
from dynamic_fusion.codegen.skeletons.group_tile import local_bytes
from dynamic_fusion.fusion.body import Body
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
    Dmma: [
        (64, 64, 128, 2),
        (128, 64, 256, 2),
        (64, 128, 256, 4),
        (64, 96, 128, 2),
        (64, 96, 256, 2),
        (64, 48, 128, 1),
        (64, 64, 256, 2),
        (128, 32, 128, 1),
        (32, 64, 128, 2),
        (32, 64, 64, 2),
        (32, 32, 64, 1),
    ],
    Wgmma: _WARP_GROUP_TILES,
    SplitTf32: [tile for tile in _WARP_GROUP_TILES if tile[1] <= 128],
}
_STAGES: dict[type[Atom], tuple[int, ...]] = {
    Fma: (2, 3, 4),
    Dmma: (2, 3),
    Mma: (3, 4, 6),
    Wgmma: (3, 4, 6),
    SplitTf32: (2,),
}
_SPLITS = (2, 3, 4, 6, 8, 12, 16, 32)
_TURNS = (2, 3, 4, 6, 8, 12)
_MOST_SLABS_FOR_TURNS = 8
_LEAST_SPLIT_DEPTH = 192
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
    options = list(_options(body, device, size_generic=size_generic))
    ranked = sorted(options, key=lambda schedule: cycles(product, schedule, device))
    return (schedule for schedule in ranked if _fits(body, schedule, device))


def _options(body: Body, device: DeviceDescription, *, size_generic: bool) -> Iterator[GroupTileSchedule]:
    assert body.product
    product = body.product
    atoms = atoms_for(product.lhs.dtype, device)
    atom = next(atom for atom in atoms if not atom.may_overflow or product.depth >= _LEAST_SPLIT_DEPTH)
    depths = {atom.slab_depth(product.lhs.dtype)}
    if atom is Fma:
        depths |= {round_up(ceil_div(product.depth, ceil_div(product.depth, most)), 4) for most in (24, 40)}
    elif atom is Dmma and product.depth <= 96:
        depths.add(round_up(product.depth, 32))
    for (rows, columns, group_size, across), depth in itertools.product(_TILES[atom], sorted(depths)):
        if (body.reductions and columns < product.columns) or group_size > device.max_work_group_size:
            continue
        down, slabs = ceil_div(product.rows, rows), ceil_div(product.depth, depth)
        tiles = product.batches * down * ceil_div(product.columns, columns)
        shares = [(1, 1)]
        if device.ptx_architecture >= 80 and not (size_generic or operands.has_offsets(product)):
            shares += [(n, 1) for n in _SPLITS if n * tiles <= 4 * device.compute_units and 2 * n <= slabs]
            turns = {ceil_div(down, ceil_div(down, n)) for n in _TURNS if tiles >= n * device.compute_units}
            shares += [(1, n) for n in sorted(turns - {1}) if slabs <= _MOST_SLABS_FOR_TURNS]
        for splits, turns_each in shares:
            steps = ceil_div(slabs, splits) * turns_each
            wanted = (2, *_STAGES[atom]) if slabs == 1 else _STAGES[atom]
            for stages in sorted({min(stages, steps) for stages in wanted}):
                yield GroupTileSchedule(
                    atom=atom.name,
                    m0=rows,
                    n0=columns,
                    k0=depth,
                    group_size=group_size,
                    across=across,
                    stages=stages,
                    splits=splits,
                    turns=turns_each,
                )


def _fits(body: Body, schedule: GroupTileSchedule, device: DeviceDescription) -> bool:
    assert body.product
    exchanged = 8 * schedule.group_size * len(body.reductions)
    return local_bytes(body.product, schedule, device) + exchanged + 2048 <= device.local_bytes
