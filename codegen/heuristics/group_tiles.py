"""Work-group tiles, as each atom allows them, ranked by the model of their time."""

import itertools
from collections.abc import Iterator

import attrs

from dynamic_fusion.codegen import operands
from dynamic_fusion.codegen.atoms import Atom, Dmma, Fma, Mma, SplitTf32, Wgmma, atoms_for
from dynamic_fusion.codegen.epilogue import store_width
from dynamic_fusion.codegen.heuristics.tile_model import cycles
from dynamic_fusion.codegen.schedule import GroupTileSchedule
from dynamic_fusion.codegen.skeletons.group_tile import local_bytes
from dynamic_fusion.codegen.staging import layout_for
from dynamic_fusion.fusion.body import Body
from dynamic_fusion.fusion.description import DeviceDescription
from dynamic_fusion.fusion.index import ceil_div, round_up

type _Tile = tuple[int, int, int, int]
"""Rows, columns, work-items, and units side by side."""
_WIDEST_TILE = 256
_WARP_GROUP_TILES = [(m, n, 2 * m, 1) for m in (64, 128) for n in (32, 64, 96, 128, 192, 256)]
_TILES: dict[type[Atom], list[_Tile]] = {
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
_FLAT_TILES = [(16, 384, 256, 8), (16, 512, 256, 8), (16, 512, 512, 16)]
"""For `Mma`, where a reduction follows along rows that no other tile spans."""
_STAGES: dict[type[Atom], tuple[int, ...]] = {
    Fma: (2, 3, 4),
    Dmma: (2, 3),
    Mma: (2, 3, 4),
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
    adds_tensor = any(not array.is_written for array, _ in body.streams)
    ranked = sorted(options, key=lambda schedule: cycles(product, schedule, device, adds_tensor=adds_tensor))
    return (schedule for schedule in ranked if _fits(body, schedule, device))


def _options(body: Body, device: DeviceDescription, *, size_generic: bool) -> Iterator[GroupTileSchedule]:
    assert body.product
    product = body.product
    atom, shapes = _atom_and_tiles(body, device)
    depths = {atom.slab_depth(product.lhs.dtype)}
    if atom is Fma:
        depths |= {round_up(ceil_div(product.depth, ceil_div(product.depth, most)), 4) for most in (24, 40)}
    elif atom is Dmma and product.depth <= 96:
        depths.add(round_up(product.depth, 32))
    held = _held_width(body, atom)
    for (rows, columns, group_size, across), depth in itertools.product(shapes, sorted(depths)):
        held_widths = [0]
        if held and columns // across % (4 * held) == 0 and (across == 1 or not body.reductions):
            held_widths.insert(0, held)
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
            rings = [(stages, False) for stages in sorted({min(stages, steps) for stages in wanted})]
            rings += [
                (stages, True) for stages in (2, 3, 4) if atom.in_flight and slabs > 1 and stages < steps
            ]
            for (stages, drains), held_width in itertools.product(rings, held_widths):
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
                    held_width=held_width,
                    drains=drains,
                )


def _atom_and_tiles(body: Body, device: DeviceDescription) -> tuple[type[Atom], list[_Tile]]:
    """The best atom that suits the product. Where reductions follow, tiles have to span its rows."""
    assert body.product
    product = body.product
    least_columns = product.columns if body.reductions else 1
    atoms = atoms_for(product.lhs.dtype, device)
    atom = next(atom for atom in atoms if not atom.may_overflow or product.depth >= _LEAST_SPLIT_DEPTH)
    atom, tiles = (Mma, _FLAT_TILES) if least_columns > _WIDEST_TILE else (atom, _TILES[atom])
    return atom, [
        tile for tile in tiles if tile[1] >= least_columns and tile[2] <= device.max_work_group_size
    ]


def _held_width(body: Body, atom: type[Atom]) -> int:
    """The widest stores that can come straight from the atom's registers, or 0."""
    assert body.product
    width = store_width(body)
    if not issubclass(atom, Mma) or operands.has_offsets(body.product) or width < atom.least_run:
        return 0
    # Only lines along K can be put in another order.
    return width if layout_for(atom(body.product, 64, 64, 128, 1), 1, 64).along_k else atom.least_run


def _fits(body: Body, schedule: GroupTileSchedule, device: DeviceDescription) -> bool:
    assert body.product
    exchanged = 8 * schedule.group_size * len(body.reductions)
    return local_bytes(body.product, schedule, device) + exchanged + 2048 <= device.local_bytes
