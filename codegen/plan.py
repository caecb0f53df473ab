"""The whole way from results to kernels in launch order."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Callable
from typing import Any

import attrs

from dynamic_fusion.codegen import heuristics, schedule
from dynamic_fusion.codegen.preparation import prepare
from dynamic_fusion.codegen.schedule import Schedule
from dynamic_fusion.codegen.skeletons import (
    group_attention,
    group_tile,
    pointwise,
    register_attention,
    register_tile,
    rows,
)
from dynamic_fusion.codegen.source import KernelSource, SourceWriter
from dynamic_fusion.fusion.body import Body
from dynamic_fusion.fusion.collector import collector_paused
from dynamic_fusion.fusion.components import Buffer, Origin, View
from dynamic_fusion.fusion.description import DeviceDescription
from dynamic_fusion.fusion.graph import Results
from dynamic_fusion.fusion.grouping import group_components
from dynamic_fusion.fusion.lowering import Lowered, lower
from dynamic_fusion.fusion.rewrites import fold_constants, simplify

type Chooser = Callable[[Body], Schedule | None]

_SKELETONS: dict[type, Callable[[SourceWriter, Body, Any], KernelSource]] = {
    schedule.PointwiseSchedule: pointwise.generate,
    schedule.RowSchedule: rows.generate,
    schedule.RegisterTileSchedule: register_tile.generate,
    schedule.GroupTileSchedule: group_tile.generate,
    schedule.GroupAttentionSchedule: group_attention.generate,
    schedule.RegisterAttentionSchedule: register_attention.generate,
}


@attrs.frozen(eq=False, repr=False)
class Kernel:
    """One launch. `reason` says why its work is not part of the kernel before."""

    body: Body
    schedule: Schedule
    code: KernelSource
    buffers: tuple[Buffer, ...]
    origins: tuple[Origin, ...] = ()
    reason: str = ""
    bytes_saved: int = 0
    """Traffic that its operators' results would cause if each were stored and loaded again."""

    def __repr__(self) -> str:
        return f"Kernel({self.name}: {self.schedule})"

    @property
    def name(self) -> str:
        return self.code.name

    @property
    def source(self) -> str:
        """The OpenCL C."""
        return self.code.text()

    @property
    def operators(self) -> tuple[str, ...]:
        """The names of the operators that it computes, in the order in which they were added."""
        return tuple(origin.name for origin in self.origins)

    @property
    def atom(self) -> str:
        return getattr(self.schedule, "atom", "fma")

    @property
    def bytes_moved(self) -> int:
        """Each buffer counted once."""
        return sum(buffer.nbytes for buffer in self.buffers)

    @property
    def flops(self) -> int:
        """Of its products, if it has any; else one for each operation on each element."""
        multiplied = sum(2 * math.prod(product.space) * product.depth for product in self.body.products)
        return multiplied or math.prod(self.body.space) * sum(
            bool(part.arguments) for part in self.body.expressions
        )


@collector_paused()
def plan(
    results: Results,
    device: DeviceDescription,
    *,
    fuse: bool = True,
    size_generic: bool = False,
    choose: Chooser = lambda _: None,
) -> list[Kernel]:
    """`choose` may give a body's schedule; where it does not, the heuristics do."""
    results = prepare(simplify(results, device) if fuse else results, device)
    return plan_as_given(fold_constants(results), device, fuse=fuse, size_generic=size_generic, choose=choose)


def plan_as_given(
    results: Results,
    device: DeviceDescription,
    *,
    fuse: bool = True,
    size_generic: bool = False,
    choose: Chooser = lambda _: None,
) -> list[Kernel]:
    """Without rewrites, as the recipes of constants need it."""
    kernels = []
    for lowered in lower(group_components(results, device, fuse=fuse)):
        body, origins = lowered.body, lowered.group.origins
        chosen = choose(body) or _default_schedule(body, device, size_generic)
        code = generate(_kernel_name(origins), body, chosen, device, size_generic)
        kernels.append(
            Kernel(body, chosen, code, lowered.buffers, origins, lowered.group.reason, _bytes_saved(lowered))
        )
    return kernels


@functools.lru_cache(maxsize=256)
def generate(
    name: str, body: Body, chosen: Schedule, device: DeviceDescription, size_generic: bool
) -> KernelSource:
    return _SKELETONS[type(chosen)](SourceWriter(name, body, device, size_generic), body, chosen)


@functools.lru_cache(maxsize=256)
def _default_schedule(body: Body, device: DeviceDescription, size_generic: bool) -> Schedule:
    return next(heuristics.candidates(body, device, size_generic=size_generic))


def _kernel_name(origins: tuple[Origin, ...]) -> str:
    """Users name their own operators, so only letters and digits are kept."""
    words = dict.fromkeys(
        re.sub("[^a-z0-9]", "", origin.name.removeprefix("Gpu").lower())[:20] for origin in origins
    )
    return "_".join(["fused", *list(filter(None, words))[:5]]) if origins else "fused_copy"


def _bytes_saved(lowered: Lowered) -> int:
    results = {c.origins: c.nbytes for c in lowered.group.components if not isinstance(c, View)}
    stored = sum(store.array.size * store.array.dtype.itemsize for store in lowered.body.stores)
    return 2 * max(0, sum(results.values()) - stored)
