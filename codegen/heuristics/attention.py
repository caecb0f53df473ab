"""Schedules for attention."""

from collections.abc import Iterator

from dynamic_fusion.codegen.atoms import Dmma, Fma, atoms_for
from dynamic_fusion.codegen.heuristics.sizes import power_of_two_above
from dynamic_fusion.codegen.schedule import GroupAttentionSchedule, RegisterAttentionSchedule, Schedule
from dynamic_fusion.codegen.skeletons.group_attention import Tiles
from dynamic_fusion.codegen.skeletons.register_attention import TILE
from dynamic_fusion.fusion.body import Body
from dynamic_fusion.fusion.description import DeviceDescription
from dynamic_fusion.fusion.index import ceil_div

_MAX_HELD_SUMS = 200


def candidates(body: Body, device: DeviceDescription, size_generic: bool) -> Iterator[Schedule]:
    assert body.product
    product = body.product
    fitting = [] if device.is_cpu else list(_by_groups(body, device, size_generic))
    yield from fitting
    if not fitting:
        width = min(16, 2 * device.vector_lanes) if device.is_cpu else 4
        width = width if size_generic else min(width, max(2, power_of_two_above(product.rows)))
        most = product.batches * ceil_div(product.rows, width) // (2 * device.compute_units)
        strips = 8 if size_generic else max(1, min(8, most, ceil_div(product.rows, width)))
        for keys in (8, 16, 4) if device.is_cpu else (1,):
            yield RegisterAttentionSchedule(
                width=width, strips=strips if device.is_cpu else 1, keys=keys * TILE
            )


def _by_groups(body: Body, device: DeviceDescription, size_generic: bool) -> Iterator[GroupAttentionSchedule]:
    assert body.product
    product = body.product
    is_small = not size_generic and product.batches * ceil_div(product.rows, 64) < device.compute_units
    for atom in atoms_for(product.rhs.dtype, device):
        if atom is Fma:
            shapes = [
                (64, 64, 128, 8),
                (128, 64, 128, 8),
                (64, 64, 64, 8),
                (128, 64, 256, 8),
                (128, 32, 128, 8),
                (64, 32, 128, 8),
                (32, 64, 64, 8),
                (32, 32, 64, 8),
            ]
            shapes, stagings = shapes[3:4] * is_small + shapes, (1, 2)
        elif atom.may_overflow:
            continue
        elif atom is Dmma:
            shapes, stagings = (
                [(64, 32, 128, 1), (64, 64, 128, 1), (128, 32, 256, 1), (128, 64, 256, 1), (128, 32, 128, 1)],
                (2, 1),
            )
        else:
            shapes, stagings = (
                [(64, 64, 128, 1), (128, 64, 256, 1), (64, 128, 128, 1), (128, 128, 256, 1)],
                (1, 2),
            )
        for queries, keys, group_size, across in dict.fromkeys(shapes):
            for stages in stagings:
                schedule = GroupAttentionSchedule(
                    atom=atom.name,
                    queries=queries,
                    keys=keys,
                    group_size=group_size,
                    across=across,
                    stages=stages,
                )
                tiles = Tiles(body, schedule, device)
                held = tiles.first.held_rows * (tiles.first.held_columns + tiles.second.held_columns)
                exchanged = 0 if device.ptx_architecture else 8 * group_size * tiles.first.held_rows
                fits = tiles.nbytes + exchanged + 2048 <= device.local_bytes and held <= _MAX_HELD_SUMS
                if fits and group_size <= device.max_work_group_size:
                    yield schedule
