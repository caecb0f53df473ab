"""Attention by a work-group: two atoms around a running softmax, the scores never leaving the chip."""

from __future__ import annotations

from dynamic_fusion.codegen.access import lanes
from dynamic_fusion.codegen.atoms import ATOMS
from dynamic_fusion.codegen.block import Block
from dynamic_fusion.codegen.epilogue import StagedEpilogue, stage_bytes
from dynamic_fusion.codegen.peers import Peers
from dynamic_fusion.codegen.point import Point, named
from dynamic_fusion.codegen.schedule import GroupAttentionSchedule
from dynamic_fusion.codegen.source import KernelSource, SourceWriter
from dynamic_fusion.codegen.staging import Staging, layout_for
from dynamic_fusion.codegen.syntax import type_name
from dynamic_fusion.codegen.tile_product import TileProduct
from dynamic_fusion.fusion import expr
from dynamic_fusion.fusion.body import Body
from dynamic_fusion.fusion.components import Fold
from dynamic_fusion.fusion.description import DeviceDescription
from dynamic_fusion.fusion.dtypes import FLOAT32
from dynamic_fusion.fusion.index import ceil_div, round_up, variable


class Tiles:
    """Local memory: [ queries | weights | keys, values | keys, values ... ]. Held weights take none."""

    def __init__(self, body: Body, schedule: GroupAttentionSchedule, device: DeviceDescription) -> None:
        assert body.product and body.scores  # noqa: PT018
        kind, shape = ATOMS[schedule.atom], (schedule.group_size, schedule.across)
        self.first = kind(body.scores.product, schedule.queries, schedule.keys, *shape)
        self.second = kind(body.product, schedule.queries, round_up(body.product.columns, 32), *shape)
        self.depth = round_up(body.scores.product.depth, kind.slab_depth(body.scores.product.lhs.dtype))
        self.weights = layout_for(self.second, 0, schedule.keys)
        self.weights_at = layout_for(self.first, 0, self.depth).nbytes
        self.holds_weights = self.second.takes_held_lhs
        self.keys_at = self.weights_at + (0 if self.holds_weights else self.weights.nbytes)
        self.key_bytes = layout_for(self.first, 1, self.depth).nbytes
        self.stage_bytes = self.key_bytes + layout_for(self.second, 1, schedule.keys).nbytes
        self.nbytes = max(self.keys_at + schedule.stages * self.stage_bytes, stage_bytes(self.second, device))


def generate(writer: SourceWriter, body: Body, schedule: GroupAttentionSchedule) -> KernelSource:
    attention = _GroupAttention(writer, body, schedule)
    return writer.finish(
        "group_attention",
        groups=attention.groups,
        group_size=schedule.group_size,
        attention=attention,
        schedule=schedule,
    )


class _GroupAttention:
    """The pieces of group_attention.cl.jinja."""

    def __init__(self, writer: SourceWriter, body: Body, schedule: GroupAttentionSchedule) -> None:
        assert body.product and body.scores  # noqa: PT018
        self._writer, self.scores = writer, body.scores
        self.tiles = tiles = Tiles(body, schedule, writer.device)
        down = ceil_div(body.product.rows, schedule.queries)
        self.groups, self.steps = body.product.batches * down, ceil_div(body.product.depth, schedule.keys)
        group, self._thread = writer.ids(schedule.group_size, self.groups)
        self.locate = Block(writer)
        batch, row = self.locate.digits(group, [body.product.batches, down])
        self._batch = self.locate.enter(Point(), "batch", body.axes[:-2], batch).known_in_range()
        self.tile_row, _ = self.locate.counter("tile_row", row, row.high + 1)
        # A size-generic build has a loop over the keys even where one block holds them all.
        self.blocks = max(self.steps, 1 + writer.keeps_guards)
        self.queries, self.keys = (
            Staging(writer, tiles.first, side, tiles.depth, self._batch) for side in range(2)
        )
        self.values = Staging(writer, tiles.second, 1, schedule.keys, self._batch)
        self.first = TileProduct(writer, tiles.first, "score", self.queries.layout, self.keys.layout)
        held = "weights" if tiles.holds_weights else None
        self.second = TileProduct(writer, tiles.second, "acc", tiles.weights, self.values.layout, held)
        self.epilogue = StagedEpilogue(self.second, body, self._batch, self.tile_row, group * 0)
        self._peers = Peers(
            count=tiles.first.peers, stride=tiles.first.peer_stride, group_size=schedule.group_size
        )
        self.maximum, self.weight = writer.helper("maximum", FLOAT32), writer.helper("weight", FLOAT32)

    def across_row(self, fold: str, text: str) -> str:
        return self._peers.fold(self._writer, Fold[fold], text, FLOAT32)

    def finish_scores(self) -> Block:
        """Scales and masks each product; keys past the last score minus infinity."""
        block, atom, product = Block(self._writer), self.first.atom, self.scores.product
        step = variable("step", self.blocks, depth=2)
        with block.loop("i", atom.held_rows, unroll=True) as i:
            row = block.enter(
                self._batch, "m", [product.m], self.tile_row * atom.rows + atom.row(self._thread, i)
            )
            with block.loop("j", atom.held_columns // atom.run, unroll=True) as j:
                piece = (step * atom.columns + atom.column(self._thread, j * atom.run)) // atom.run
                point = block.enter(row, "key", [product.n], piece, lanes(atom.run), depth=3)
                cells = self.first.cells("i", f"j * {atom.run}", atom.run)
                score = point.having({product.result: named(f"({cells.text})", FLOAT32, atom.run)}).resolve(
                    self.scores.value
                )
                is_key = expr.holds(condition for condition in point.guard if condition not in row.guard)
                value = block.value(expr.where(is_key, score, -float("inf")))
                for lane in range(atom.run):
                    block.write(f"score[i][j * {atom.run} + {lane}] = {value.lane(lane)};")
        return block

    def put_weights(self) -> Block:
        block, atom, layout = Block(self._writer), self.first.atom, self.tiles.weights
        with (
            block.loop("i", atom.held_rows, unroll=True) as i,
            block.loop("j", atom.held_columns // atom.run, unroll=True) as j,
        ):
            weights = named(self.first.cells("i", f"j * {atom.run}", atom.run).text, FLOAT32, atom.run)
            rounded = block.value(expr.cast(weights, layout.dtype)).text
            if self.tiles.holds_weights:
                block.write(f"weights[i][j] = as_uint({rounded});")
            else:
                cell = atom.row(self._thread, i), atom.column(self._thread, j * atom.run)
                place = f"tiles + {self.tiles.weights_at} + {layout.offset(self._writer, *cell)}"
                block.write(f"*(local {type_name(layout.dtype, atom.run)}*)({place}) = {rounded};")
        return block
