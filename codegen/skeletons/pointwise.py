"""Kernels in which no work-item needs another: Maps, copies, and reductions short enough to unroll."""

import functools
import math
from collections.abc import Sequence

import attrs

from dynamic_fusion.codegen.access import lanes
from dynamic_fusion.codegen.block import Block
from dynamic_fusion.codegen.geometry import extent, throughout, unguarded, walk_of
from dynamic_fusion.codegen.point import Point
from dynamic_fusion.codegen.schedule import PointwiseSchedule
from dynamic_fusion.codegen.source import KernelSource, SourceWriter
from dynamic_fusion.fusion.body import Body
from dynamic_fusion.fusion.expr import Expr
from dynamic_fusion.fusion.index import Index, ceil_div, substitute_all, unravel, variable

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
            point = inside(point, "break")
            if writer.device.is_cpu and body.reductions and schedule.width > 1:
                _write_interior(block, body, point, sweep, lanes(schedule.width))
            _write_stores(block, body, point, sweep, [reduction.operand for reduction in body.reductions])
    return writer.finish("pointwise", groups=groups, group_size=schedule.group_size, statements=block)


def _write_interior(block: Block, body: Body, point: Point, sweep: Index, lane: Index) -> None:
    """On a CPU each guard is a branch, across which nothing stays in a register. Most windows need none."""
    window = [body.axes[axis] for axis in body.reduced_axes]
    operands, guards = zip(*(unguarded(r.operand, window) for r in body.reductions), strict=True)
    interior = throughout(substitute_all(sum(guards, point.ragged), point.bindings), [sweep, lane])
    if interior and all(condition.high >= 0 for condition in interior):
        with block.scope(f"if ({block.condition(interior)})"):
            _write_stores(block, body, attrs.evolve(point, ragged=()), sweep, operands)
            block.write("continue;")


def _write_stores(block: Block, body: Body, point: Point, sweep: Index, operands: Sequence[Expr]) -> None:
    """`operands` are those of the body's reductions."""
    window = [body.axes[axis] for axis in body.reduced_axes]
    for reduction, operand in zip(body.reductions, operands, strict=True):
        cells = [point.at(window, cell).resolve(operand) for cell in range(body.row_length)]
        point = point.having({reduction.result: reduction.fold.of(cells)})
    for _ in block.sweep(sweep):
        for store in body.stores:
            block.store(store, point)
