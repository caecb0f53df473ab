"""Kernels in which no work-item needs another: Maps, copies, and reductions short enough to unroll."""

import functools
import math

from dynamic_fusion.codegen.access import lanes
from dynamic_fusion.codegen.block import Block
from dynamic_fusion.codegen.geometry import extent, walk_of
from dynamic_fusion.codegen.point import Point
from dynamic_fusion.codegen.schedule import PointwiseSchedule
from dynamic_fusion.codegen.source import KernelSource, SourceWriter
from dynamic_fusion.fusion.body import Body
from dynamic_fusion.fusion.index import ceil_div, unravel, variable

_PATCH = (16, 8)
"""Work-items of a transposing kernel that sit together, along the input's rows and along the output's."""


def generate(writer: SourceWriter, body: Body, schedule: PointwiseSchedule) -> KernelSource:
    walk, block = walk_of(body), Block(writer)
    sweep = variable("sweep", schedule.sweep, depth=8)
    pieces, vectors = (
        ceil_div(extent(walk.swept), schedule.sweep),
        ceil_div(extent(walk.inner), schedule.width),
    )
    patch = (
        (min(_PATCH[0], pieces), min(_PATCH[1], ceil_div(vectors, schedule.run)))
        if walk.transposed
        else (1, 1)
    )
    digits = [
        extent(walk.outer),
        ceil_div(pieces, patch[0]),
        extent(walk.middle),
        ceil_div(vectors, patch[1] * schedule.run),
        *patch,
    ]
    groups = ceil_div(math.prod(digits), schedule.group_size * schedule.steps)
    group, thread = writer.ids(schedule.group_size, groups)

    def inside(point: Point, jump: str) -> Point:
        """A GPU's steps are guarded instead of left, so that all their loads can be under way at once."""
        return block.leave_unless(point, jump) if writer.device.is_cpu or schedule.steps == 1 else point

    with block.loop("step", schedule.steps, unroll=not writer.device.is_cpu) as step:
        number = (group * schedule.steps + step) * schedule.group_size + thread
        item, in_range = block.counter("item", number, math.prod(digits))
        outer, swept, middle, stretch, down, along = unravel(item, digits)
        point = inside(Point(in_range=in_range), "return")
        point = block.enter(point, "outer", walk.outer + walk.middle, outer * digits[2] + middle)
        point = inside(block.enter(point, "piece", walk.swept, swept * patch[0] + down, sweep), "continue")
        with block.loop("turn", schedule.run, unroll=not writer.device.is_cpu) as turn:
            vector = (stretch * patch[1] + along) * schedule.run + turn
            enter = functools.partial(block.enter, depth=3) if body.reductions else block.enter_any_length
            point = enter(point, "vector", walk.inner, vector, lanes(schedule.width))
            point = _with_reductions(body, inside(point, "break"))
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
