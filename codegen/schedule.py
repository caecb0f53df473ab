"""Schedules: how a body is laid out over work-items. They are plain data, so they can be tuned and stored."""

from typing import ClassVar

import attrs

from dynamic_fusion.fusion.components import MatMulKernel


@attrs.frozen(kw_only=True)
class PointwiseSchedule:
    """A work-item takes `steps` times a `run` of vectors of `width`, each for `sweep` neighbours."""

    width: int
    group_size: int
    steps: int = 1
    run: int = 1
    sweep: int = 1

    def __str__(self) -> str:
        return f"point-wise, {self.width} wide" + (f" x {self.sweep}" if self.sweep > 1 else "")


@attrs.frozen(kw_only=True)
class RowSchedule:
    """`peers` work-items share each row. Vectors lie along the row, or `across_rows`."""

    width: int
    group_size: int
    peers: int = 1
    across_rows: bool = False

    def __str__(self) -> str:
        return f"rows, {self.peers} work-items each, {self.width} wide" + " across rows" * self.across_rows


@attrs.frozen(kw_only=True)
class RegisterTileSchedule:
    """A work-item computes `row_tiles` x `column_tiles` tiles of `m0` x `n0` results, in steps of `k0`.

    It holds `abreast` neighbouring tiles in registers at once, and goes over all of its tiles for each
    `block_depth` of K; 0 is as much of K as sums accurately.
    """

    m0: int
    n0: int
    k0: int
    kernel: MatMulKernel = MatMulKernel.NATIVE
    export_rhs_to_cl_image: bool = False
    atom: str = "fma"
    row_tiles: int = 1
    column_tiles: int = 1
    abreast: int = 1
    block_depth: int = 0
    packs_lhs: bool = False
    packs_rhs: bool = False
    group_size: int = 1

    def __str__(self) -> str:
        notes = [f"register tile {self.m0}x{self.n0}x{self.k0}", self.atom]
        notes += [f"{self.abreast} abreast"] * (self.abreast > 1)
        notes += ["reshaped rhs"] * (self.kernel is MatMulKernel.RESHAPED_RHS)
        return ", ".join(notes + ["packed rhs"] * self.packs_rhs + ["image"] * self.export_rhs_to_cl_image)


@attrs.frozen(kw_only=True)
class GroupTileSchedule:
    """A work-group computes `m0` x `n0` results from `stages` slabs of depth `k0` in local memory.

    `across` of the atom's units lie side by side; `splits` work-groups share each tile's sum, or each
    takes `turns` tiles, one below the other. Results are stored straight from registers in vectors of
    `held_width`, or pass through local memory if that is 0. An atom that `drains` finishes each slab
    before it starts the next, which leaves one more stage for those that are arriving.
    """

    atom: str
    m0: int
    n0: int
    k0: int
    group_size: int
    across: int = 1
    stages: int = 2
    splits: int = 1
    turns: int = 1
    held_width: int = 0
    drains: bool = False
    kernel: ClassVar[MatMulKernel] = MatMulKernel.WORK_GROUP
    export_rhs_to_cl_image: ClassVar[bool] = False

    def __str__(self) -> str:
        split = f", K split {self.splits} ways" * (self.splits > 1)
        split += f", {self.turns} tiles each" * (self.turns > 1)
        return f"work-group tile {self.m0}x{self.n0}x{self.k0}, {self.atom}, {self.stages} stages{split}"


@attrs.frozen(kw_only=True)
class GroupAttentionSchedule:
    """A work-group takes `queries` rows through the keys, `keys` at a time."""

    atom: str
    queries: int
    keys: int
    group_size: int
    across: int = 1
    stages: int = 2

    def __str__(self) -> str:
        return f"attention {self.queries}x{self.keys}, {self.atom}"


@attrs.frozen(kw_only=True)
class RegisterAttentionSchedule:
    """A work-item takes `strips` vectors of `width` queries through the keys, `keys` at a time.

    `tile` vectors of sums stay in registers.
    """

    width: int
    strips: int
    keys: int
    tile: int = 6
    atom: ClassVar[str] = "fma"

    def __str__(self) -> str:
        return f"attention {self.width * self.strips}x{self.keys} in registers"


type Schedule = (
    PointwiseSchedule
    | RowSchedule
    | RegisterTileSchedule
    | GroupTileSchedule
    | GroupAttentionSchedule
    | RegisterAttentionSchedule
)
