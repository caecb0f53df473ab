"""Attention by single work-items, for CPUs. Vectors run across queries, so the softmax needs no shuffles."""

from __future__ import annotations

from dynamic_fusion.codegen import operands
from dynamic_fusion.codegen.access import lanes
from dynamic_fusion.codegen.block import Block
from dynamic_fusion.codegen.point import Point, named
from dynamic_fusion.codegen.row_program import RowProgram
from dynamic_fusion.codegen.schedule import RegisterAttentionSchedule
from dynamic_fusion.codegen.source import KernelSource, SourceWriter
from dynamic_fusion.fusion import expr
from dynamic_fusion.fusion.body import Array, Body
from dynamic_fusion.fusion.dtypes import FLOAT32
from dynamic_fusion.fusion.index import Index, ceil_div, round_up, variable

_PACK_WIDTH = 8


def generate(writer: SourceWriter, body: Body, schedule: RegisterAttentionSchedule) -> KernelSource:
    attention = _RegisterAttention(writer, body, schedule)
    return writer.finish(
        "register_attention",
        groups=attention.groups,
        group_size=1,
        attention=attention,
        schedule=schedule,
    )


class _RegisterAttention:
    """The pieces of register_attention.cl.jinja."""

    def __init__(self, writer: SourceWriter, body: Body, schedule: RegisterAttentionSchedule) -> None:
        assert body.product and body.scores  # noqa: PT018
        self._writer, self._body, self._schedule = writer, body, schedule
        self.scores, self.first, self.second = body.scores, body.scores.product, body.product
        self.depth_pitch = round_up(self.first.depth, _PACK_WIDTH)
        self.value_pitch = round_up(round_up(self.second.columns, schedule.tile), _PACK_WIDTH)
        queries = schedule.strips * schedule.width
        sizes = {
            "queries": queries * self.depth_pitch,
            "keys": schedule.keys * self.depth_pitch,
            "values": schedule.keys * self.value_pitch,
            "results": queries * self.value_pitch,
        }
        self.arrays = {name: Array(name, FLOAT32, size, True, "private") for name, size in sizes.items()}
        down = ceil_div(self.second.rows, queries)
        self.groups = self.second.batches * down
        self.locate = Block(writer)
        batch, self._row_block = self.locate.digits(
            writer.ids(1, self.groups)[0], [self.second.batches, down]
        )
        self._batch = self.locate.enter(Point(), "batch", body.axes[:-2], batch).known_in_range()
        self._strip = variable("strip", schedule.strips, depth=2)
        self._first_key = (
            variable("block", max(2, ceil_div(self.second.depth, schedule.keys)), depth=1) * schedule.keys
        )
        self.maximum, self.weight = (
            writer.helper(name, FLOAT32, schedule.width) for name in ("maximum", "weight")
        )

    def enter_strip(self) -> Block:
        block, number = Block(self._writer), self._row_block * self._schedule.strips + self._strip
        point = block.enter_any_length(self._batch, "m", [self.second.m], number, lanes(self._schedule.width))
        self._queries = block.leave_unless(point, "break")
        return block

    def pack_queries(self) -> Block:
        block, width = Block(self._writer), self._schedule.width
        sweep = variable("sweep", _PACK_WIDTH, depth=8)
        with block.loop("piece", self.depth_pitch // _PACK_WIDTH) as piece:
            point = block.enter(self._queries, "d", [self.first.k], piece, sweep, depth=3).known_in_range()
            offset = (self._strip * self.depth_pitch + piece * _PACK_WIDTH + sweep) * width + lanes(width)
            for _ in block.sweep(sweep):
                block.put(
                    self.arrays["queries"],
                    offset,
                    block.value(operands.widened(self.first.lhs, None, FLOAT32), point),
                )
        return block

    def pack_keys_and_values(self) -> Block:
        block, lane = Block(self._writer), lanes(_PACK_WIDTH)
        with block.loop("j", self._schedule.keys) as j:
            for name, pitch, value, key_axis, axis in (
                ("keys", self.depth_pitch, self.first.rhs, self.first.n, self.first.k),
                ("values", self.value_pitch, self.second.rhs, self.second.k, self.second.n),
            ):
                with block.loop("piece", pitch // _PACK_WIDTH) as piece:
                    point = block.enter(self._batch, "key", [key_axis], self._first_key + j)
                    point = block.enter(point, "d", [axis], piece, lane, depth=3)
                    packed = block.value(operands.widened(value, None, FLOAT32), point)
                    block.put(self.arrays[name], j * pitch + piece * _PACK_WIDTH + lane, packed)
        return block

    def finish_score(self) -> Block:
        block, width = Block(self._writer), self._schedule.width
        key = self._first_key + variable("j", self._schedule.keys, depth=3)
        point = block.enter(self._queries, "key", [self.first.n], key, depth=3).known_in_range()
        point = point.having({self.first.result: named("score[j]", FLOAT32, width)})
        block.write(f"score[j] = {block.value(self.scores.value, point).widened(width)};")
        return block

    def epilogue(self) -> Block:
        block, width = Block(self._writer), self._schedule.width
        with block.loop("query", width) as query:
            number = (self._row_block * self._schedule.strips + self._strip) * width + query
            point = block.leave_unless(block.enter(self._batch, "row", [self.second.m], number), "break")

            def result(column: Index) -> expr.Expr:
                offset = (self._strip * self.value_pitch + column) * width + query
                return expr.load(self.arrays["results"], FLOAT32, offset, ())

            RowProgram(body=self._body, width=_PACK_WIDTH, span=self.second.columns, product=result).write(
                block, point
            )
        return block
