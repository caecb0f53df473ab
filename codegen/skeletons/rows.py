"""Kernels that reduce along rows, and may then go over each row again."""

from dynamic_fusion.codegen.access import lanes
from dynamic_fusion.codegen.block import Block
from dynamic_fusion.codegen.geometry import extent, kept_axes
from dynamic_fusion.codegen.peers import Peers
from dynamic_fusion.codegen.point import Point
from dynamic_fusion.codegen.row_program import RowProgram
from dynamic_fusion.codegen.schedule import RowSchedule
from dynamic_fusion.codegen.source import KernelSource, SourceWriter
from dynamic_fusion.fusion.body import Body
from dynamic_fusion.fusion.index import ceil_div

_CPU_ELEMENTS_PER_ITEM = 2**14


def generate(writer: SourceWriter, body: Body, schedule: RowSchedule) -> KernelSource:
    block, axes = Block(writer), kept_axes(body)
    inner = axes[-1:] if schedule.across_rows else []
    outer, lane = axes[: len(axes) - len(inner)], lanes(schedule.width if schedule.across_rows else 1)
    vectors = ceil_div(extent(inner), lane.high + 1)
    rows, side_by_side = extent(outer) * vectors, schedule.group_size // schedule.peers
    turns = min(rows, ceil_div(_CPU_ELEMENTS_PER_ITEM, body.row_length * (lane.high + 1)))
    turns = turns if writer.device.is_cpu and schedule.peers == 1 else 1
    groups = ceil_div(rows, side_by_side * turns)
    group, thread = writer.ids(schedule.group_size, groups)
    if schedule.across_rows:
        place, peer, stride = thread % side_by_side, thread // side_by_side, side_by_side
    else:
        place, peer, stride = thread // schedule.peers, thread % schedule.peers, 1
    peers = Peers(number=peer, count=schedule.peers, stride=stride, group_size=schedule.group_size)
    with block.loop("turn", turns, unroll=turns == 1) as turn:
        row, in_range = block.counter("row", (group * turns + turn) * side_by_side + place, rows)
        point = Point(in_range=in_range)
        point = block.leave_unless(point, "return") if schedule.peers == 1 else point
        point = block.enter(point.at(outer, row // vectors), "vector", inner, row % vectors, lane)
        program = RowProgram(
            body=body,
            width=schedule.width,
            span=body.row_length,
            peers=peers,
            across_rows=schedule.across_rows,
        )
        program.write(block, point)
    return writer.finish(
        "rows", groups=groups, group_size=schedule.group_size, statements=block, schedule=schedule
    )
