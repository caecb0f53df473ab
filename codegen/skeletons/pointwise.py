"""Kernels in which no work-item needs another: Maps, copies, and reductions short enough to unroll."""

import math

from dynamic_fusion.codegen.access import lanes
from dynamic_fusion.codegen.block import Block
from dynamic_fusion.codegen.geometry import extent, walk_of
from dynamic_fusion.codegen.point import Point
from dynamic_fusion.codegen.schedule import PointwiseSchedule
from dynamic_fusion.codegen.source import KernelSource, SourceWriter
from dynamic_fusion.fusion.body import Body
from dynamic_fusion.fusion.index import Index, ceil_div, unravel, variable

_PATCH = (16, 8)
"""Work-items of a transposing kernel that sit together, along the input's rows and along the output's."""


def generate(writer: SourceWriter, body: Body, schedule: PointwiseSchedule) -> KernelSource:
    walk, block = walk_of(body), Block(writer)
    sweep = variable("sweep", schedule.sweep, depth=8)
    patch = _PATCH if walk.transposed else (1, 1)
    swept_pieces, vectors = (
        ceil_div(extent(walk.swept), schedule.sweep),
        ceil_div(extent(walk.inner), schedule.width),
    )
    patch = (min(patch[0], swept_pieces), min(patch[1], vectors))
    digits = [
        extent(walk.outer),
        ceil_div(swept_pieces, patch[0]),
        extent(walk.middle),
        ceil_div(vectors, patch[1]),
    ]
    items = math.prod([*digits, *patch])
    groups = ceil_div(items, schedule.group_size * schedule.steps)
    group, thread = writer.ids(schedule.group_size, groups)

    def point_of(item: Index) -> Point:
        outer, swept, middle, vector, down, along = unravel(item, [*digits, *patch])
        point = block.enter(Point(), "outer", walk.outer + walk.middle, outer * digits[2] + middle)
        point = block.enter(point, "piece", walk.swept, swept * patch[0] + down, sweep)
        return block.enter(point, "vector", walk.inner, vector * patch[1] + along, lanes(schedule.width))

    with block.loop("step", schedule.steps, unroll=not writer.device.is_cpu) as step:
        number = (group * schedule.steps + step) * schedule.group_size + thread
        item, in_range = block.counter("item", number, items)
        is_alone = writer.device.is_cpu or schedule.steps == 1
        outside = (
            block.leave_unless(Point(in_range=in_range), "return") if is_alone else Point(in_range=in_range)
        )
        point = point_of(item)
        point = Point(point.bindings, outside.in_range + point.in_range, point.ragged)
        point = _with_reductions(body, block.leave_unless(point, "continue") if is_alone else point)
        for _ in block.sweep(sweep):
            for store in body.stores:
                block.store(store, point)
    return writer.finish("pointwise", groups=groups, group_size=schedule.group_size, statements=block)


def _with_reductions(body: Body, point: Point) -> Point:
    window = [body.axes[axis] for axis in body.reduced_axes]
    for reduction in body.reductions:
        cells = [point.at(window, cell).resolve(reduction.operand) for cell in range(body.row_length)]
        point = point.having({reduction.result: reduction.fold.of(cells)})
    return point
