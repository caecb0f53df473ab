"""A small model of the clock cycles that work-group tiles take.

A compute unit is bound either by the throughput of all its tiles, or by the latency of those that fit on
it at once. The constants are a least-squares fit to measured sweeps on an NVIDIA Hopper GPU; they only
have to rank schedules, which they also do sensibly for other desktop GPUs.
"""

import attrs

from dynamic_fusion.codegen.schedule import GroupTileSchedule
from dynamic_fusion.fusion.body import Product
from dynamic_fusion.fusion.description import DeviceDescription
from dynamic_fusion.fusion.index import ceil_div


@attrs.frozen
class AtomCosts:
    bytes_multiplied: float
    """Multiply-adds a cycle, times the bytes of one operand element."""
    bytes_loaded: float
    """Bytes of operands that reach local memory in a cycle."""
    narrow_tile: float
    """A tile this wide multiplies at half that rate."""
    slab_latency: float
    barrier_latency: float
    start_latency: float
    turn_latency: float
    tile_overhead: float
    """Cycles of set-up for each 128 work-items of a tile."""
    staged_result: float
    """Cycles for a result that passes through local memory, with enough tiles in flight."""
    paired_result: float
    """Likewise for one that is stored from registers, two at a time."""
    held_result: float
    """Likewise in wider vectors."""
    store_latency: float
    """For each result that a work-item holds."""
    load_latency: float
    """More for each, if the epilogue reads a tensor of the result's size."""
    split_latency: float
    shares_summed: float
    """Elements of split sums that one work-group adds up in a cycle."""
    spare_registers: float


COSTS = {
    "fma": AtomCosts(2500, 36.1, 0, 273, 214, 90.9, 0, 4.19, 0.662, 0, 0, 72.2, 0, 6550, 18, 70),
    "dmma": AtomCosts(
        1330, 51.7, 0.796, 279, 12.2, 32.6, 516, 7.97, 0.049, 0.00914, 0.00474, 53.4, 58, 701, 6.86, 32
    ),
    "mma": AtomCosts(
        2400, 73, 95.6, 792, 7.69, 2.17, 341, 3.25, 0.0438, 0.16, 0.00102, 1.96, 3.86, 1680, 8.05, 80
    ),
    "wgmma": AtomCosts(
        7000, 73, 95.6, 792, 7.69, 2.17, 341, 3.25, 0.0438, 0.16, 0.00102, 1.96, 3.86, 1680, 8.05, 50
    ),
    "tf32x3": AtomCosts(
        15400, 21.1, 18.7, 587, 3.56, 51.5, 98.2, 541, 0.307, 0.12, 0.281, 1.74, 3.6, 3020, 16.3, 40
    ),
}
_REGISTERS = 65536
_MOST_REGISTERS_EACH = 255
_DRAIN_LATENCY = 50
_SHARPNESS = 3


def cycles(
    product: Product, schedule: GroupTileSchedule, device: DeviceDescription, *, adds_tensor: bool
) -> float:
    costs, m, n, k = COSTS[schedule.atom], schedule.m0, schedule.n0, schedule.k0
    itemsize = 4 if schedule.atom == "fma" else product.lhs.dtype.itemsize
    held = m * n / schedule.group_size
    down = ceil_div(product.rows, m * schedule.turns)
    groups = product.batches * down * ceil_div(product.columns, n) * schedule.splits
    per_unit = ceil_div(groups, device.compute_units)
    slabs = ceil_div(ceil_div(product.depth, k), schedule.splits)

    slowdown = 1 + (12 / held if schedule.atom == "fma" else costs.narrow_tile / n)
    multiply = m * n * min(k, product.depth) * itemsize * slowdown / costs.bytes_multiplied
    slab = _slowest(multiply, (m + n) * k * itemsize / costs.bytes_loaded)
    result = {0: costs.staged_result, 2: costs.paired_result}.get(schedule.held_width, costs.held_result)
    store = m * min(n, product.columns) * result + costs.tile_overhead * schedule.group_size / 128
    throughput = per_unit * schedule.turns * (slabs * slab + store)

    ahead = max(1, schedule.stages - 2 + schedule.drains)
    waits = costs.slab_latency / ahead * (slabs * schedule.turns > schedule.stages)
    resident = _resident(schedule, itemsize, device)
    # While a lone work-group drains, the matrix units stand idle.
    idle = _DRAIN_LATENCY * (schedule.drains and resident == 1)
    tile = slabs * (_slowest(slab, waits) + costs.barrier_latency + idle) + store
    tile += held * (costs.store_latency + costs.load_latency * adds_tensor)
    tile += costs.turn_latency * (schedule.turns > 1)
    waves = -(-per_unit // resident)
    latency = waves * (costs.start_latency + schedule.turns * tile)
    joining = costs.split_latency + (schedule.splits + per_unit) * m * n / costs.shares_summed
    return _slowest(throughput, latency) + joining * (schedule.splits > 1)


def _resident(schedule: GroupTileSchedule, itemsize: int, device: DeviceDescription) -> float:
    """How many work-groups fit on a compute unit at once."""
    m, n, atom = schedule.m0, schedule.n0, schedule.atom
    ring = (m + n) * schedule.k0 * itemsize * (1 + (atom == "tf32x3")) * schedule.stages
    stage = 0 if schedule.held_width else 4 * m * (n + 8)
    local = 1024 + (ring + stage if schedule.turns > 1 else max(ring, stage))
    sums = m * n / schedule.group_size * (1 + (atom in ("tf32x3", "dmma")))
    registers = min(sums + COSTS[atom].spare_registers, _MOST_REGISTERS_EACH) * schedule.group_size
    return max(1, min(max(device.local_bytes, 96 * 1024) // local, _REGISTERS // registers))


def _slowest(first: float, second: float) -> float:
    """Two activities that overlap, though never perfectly."""
    return float((first**_SHARPNESS + second**_SHARPNESS) ** (1 / _SHARPNESS))
