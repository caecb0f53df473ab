"""Cutting a vector's worth of accesses into the widest runs that memory allows."""

from collections.abc import Iterable, Iterator

import attrs

from dynamic_fusion.fusion.body import Array
from dynamic_fusion.fusion.description import DeviceDescription
from dynamic_fusion.fusion.index import Guard, Index, as_index, bind, guard_of, substitute_all, variable

_LANE = "lane"


def lanes(width: int) -> Index:
    """The variable that counts a vector's lanes. It never appears in source: it becomes the vector type."""
    return variable(_LANE, width, depth=9)


def lanes_in(indices: Iterable[Index]) -> Index:
    """The lane variable of these indices, or 0 if they are the same in every lane."""
    return next((as_index(v) for index in indices for v in index.variables if v.name == _LANE), as_index(0))


def uniform_where_possible(guard: Guard, lane: Index) -> Guard:
    """A condition whose edge falls between vectors has the same truth in all lanes: ask the first."""
    first, width = bind([lane], [0]), lane.high + 1
    return guard_of(c if (c // width).variables & lane.variables else c.substitute(first) for c in guard)


def allows_loose_vectors(array: Array, device: DeviceDescription) -> bool:
    """Whether a vector access that is not aligned is any faster than its elements one by one."""
    return (device.is_cpu or device.is_mali or array.address_space == "private") and not array.image_width


@attrs.frozen
class Run:
    """Lanes from `first` on, adjacent in memory from `offset`. `guard` may depend on `lane`, linearly."""

    first: int
    lane: Index
    offset: Index
    guard: Guard

    @property
    def width(self) -> int:
        return self.lane.high + 1

    @property
    def is_ragged(self) -> bool:
        return any(condition.variables & self.lane.variables for condition in self.guard)

    def guard_at(self, *numbers: int) -> Guard:
        return guard_of(
            c for number in numbers for c in substitute_all(self.guard, bind([self.lane], [number]))
        )


def runs(array: Array, offset: Index, guard: Guard, lane: Index, device: DeviceDescription) -> Iterator[Run]:
    width = lane.high + 1
    guard, start = uniform_where_possible(guard, lane), offset.substitute(bind([lane], [0]))
    is_aligned = width != 3 and start.alignment % width == 0 and (width == 4 or not array.image_width)
    # GPUs move at most 16 bytes at once.
    is_aligned &= width * array.dtype.itemsize <= 16
    is_linear = offset.stride(lane) == 1 and all(condition.stride(lane) is not None for condition in guard)
    if width == 1 or (is_linear and (is_aligned or allows_loose_vectors(array, device))):
        yield Run(0, lane, start, guard)
        return
    part = lanes(1 if width == 3 else width // 2)
    for first in range(0, width, part.high + 1):
        inner, *conditions = substitute_all((offset, *guard), bind([lane], [part + first]))
        for run in runs(array, inner, tuple(conditions), part, device):
            yield attrs.evolve(run, first=first + run.first)
