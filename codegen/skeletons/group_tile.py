"""Products in which a work-group shares tiles in local memory: for desktop GPUs and their matrix units."""

import math

from dynamic_fusion.codegen.atoms import ATOMS, Atom
from dynamic_fusion.codegen.block import Block
from dynamic_fusion.codegen.epilogue import HeldEpilogue, StagedEpilogue, stage_bytes
from dynamic_fusion.codegen.point import Point
from dynamic_fusion.codegen.schedule import GroupTileSchedule
from dynamic_fusion.codegen.source import KernelSource, SourceWriter
from dynamic_fusion.codegen.staging import Staging, layout_for
from dynamic_fusion.codegen.tile_product import TileProduct
from dynamic_fusion.fusion.body import Body, Product
from dynamic_fusion.fusion.description import DeviceDescription
from dynamic_fusion.fusion.dtypes import INT32
from dynamic_fusion.fusion.index import ceil_div, unravel, variable


def atom_of(product: Product, schedule: GroupTileSchedule) -> Atom:
    shape = schedule.m0, schedule.n0, schedule.group_size, schedule.across, schedule.held_width
    return ATOMS[schedule.atom](product, *shape)


def ring_bytes(atom: Atom, schedule: GroupTileSchedule) -> int:
    return schedule.stages * sum(layout_for(atom, side, schedule.k0).nbytes for side in range(2))


def local_bytes(product: Product, schedule: GroupTileSchedule, device: DeviceDescription) -> int:
    """Staged sums leave through the ring's memory, unless the next tile's slabs are arriving there."""
    atom = atom_of(product, schedule)
    parts = ring_bytes(atom, schedule), 0 if schedule.held_width else stage_bytes(atom, device)
    return sum(parts) if schedule.turns > 1 else max(parts)


def generate(writer: SourceWriter, body: Body, schedule: GroupTileSchedule) -> KernelSource:
    assert body.product
    product, atom, locate = body.product, atom_of(body.product, schedule), Block(writer)
    down, along = ceil_div(product.rows, atom.rows * schedule.turns), ceil_div(product.columns, atom.columns)
    # Work-groups that run together cover a squarish patch, so that they find their operands in the cache.
    patch = next(n for n in (8, 4, 2, 1) if down % n == 0) if along > 8 and not writer.keeps_guards else 1
    tiles = product.batches * down * along
    group, _ = writer.ids(atom.group_size, tiles, schedule.splits)
    shares = [along, patch, schedule.splits]
    batch_number, patch_row, share = locate.digits(group, [product.batches, down // patch, math.prod(shares)])
    column, row, split = unravel(share, shares)
    batch = locate.enter(Point(), "batch", body.axes[:-2], batch_number).known_in_range()
    first_row = (
        locate.counter("tile_row", patch_row * patch + row, (patch_row.high + 1) * patch)[0] * schedule.turns
    )
    tile_column, _ = locate.counter("tile_column", column, along)
    lhs, rhs = (Staging(writer, atom, side, schedule.k0, batch) for side in range(2))
    unit = TileProduct(writer, atom, "acc", lhs.layout, rhs.layout, drains=schedule.drains)
    slabs = ceil_div(ceil_div(product.depth, schedule.k0), schedule.splits)
    steps = slabs * schedule.turns
    arriving = variable("next", steps, depth=2)
    if schedule.splits > 1:
        writer.workspace("partials", unit.sum_type, tiles * schedule.splits * atom.rows * atom.columns)
        writer.workspace("tickets", INT32, tiles, starts_zeroed=True)
    epilogue = HeldEpilogue if schedule.held_width else StagedEpilogue
    return writer.finish(
        "group_tile",
        groups=tiles * schedule.splits,
        group_size=atom.group_size,
        schedule=schedule,
        locate=locate,
        unit=unit,
        sides=[(lhs, first_row + arriving // slabs, 0), (rhs, tile_column, lhs.layout.nbytes)],
        slab=split * slabs + arriving % slabs,
        slabs=slabs,
        steps=steps,
        ahead=steps if steps <= schedule.stages else schedule.stages - 1 - unit.in_flight * (slabs > 1),
        local_bytes=local_bytes(product, schedule, writer.device),
        stage_at=ring_bytes(atom, schedule) * (schedule.turns > 1),
        epilogue=epilogue(unit, body, batch, first_row + variable("tile", schedule.turns), tile_column),
    )
