"""Choosing schedules. Each heuristic lists a body's valid schedules, the most promising first."""

from collections.abc import Iterator

from dynamic_fusion.codegen.heuristics import attention, elementwise, group_tiles, register_tiles
from dynamic_fusion.codegen.schedule import Schedule
from dynamic_fusion.fusion.body import Body
from dynamic_fusion.fusion.components import MatMulKernel
from dynamic_fusion.fusion.description import DeviceDescription


def candidates(body: Body, device: DeviceDescription, *, size_generic: bool = False) -> Iterator[Schedule]:
    """With `size_generic`, the first is one of a few that between them serve all sizes."""
    if body.scores:
        return attention.candidates(body, device, size_generic)
    if body.product is None:
        return elementwise.candidates(body, device, size_generic)
    hints = body.product.hints
    if hints.kernel is MatMulKernel.WORK_GROUP or (device.tiles_in_local_memory and not hints.is_explicit):
        return group_tiles.candidates(body, device, size_generic)
    return register_tiles.candidates(body, device, size_generic)
