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
    slab_latency: float
    barrier_latency: float
    start_latency: float
    tile_overhead: float
    """Cycles of set-up for each 128 work-items of a tile."""
    results_stored: float
    """Results a cycle, with enough tiles in flight."""
    store_latency: float
    """For each result that a work-item holds."""
    split_latency: float
    shares_summed: float
    """Elements of split sums that one work-group adds up in a cycle."""
    spare_registers: float


COSTS = {
    "fma": AtomCosts(2500, 36.1, 273, 214, 90.9, 4.19, 1.51, 72.2, 6550, 18, 70),
    "dmma": AtomCosts(682, 50.6, 293, 104, 344, 53.2, 3.97, 34.4, 781, 23.5, 60),
    "wgmma": AtomCosts(10100, 58.1, 796, 5.64, 735, 89.9, 6.26, 0.439, 3640, 12.8, 40),
    "tf32x3": AtomCosts(3860, 20.9, 581, 2.95, 250, 325, 5.04, 6.25, 5270, 12.7, 70),
}
COSTS["mma"] = attrs.evolve(COSTS["wgmma"], bytes_multiplied=2400, spare_registers=80)
_REGISTERS = 65536
_SHARPNESS = 3


def cycles(product: Product, schedule: GroupTileSchedule, device: DeviceDescription) -> float:
    costs, m, n, k = COSTS[schedule.atom], schedule.m0, schedule.n0, schedule.k0
    itemsize = 4 if schedule.atom == "fma" else product.lhs.dtype.itemsize
    planes, held = 1 + (schedule.atom == "tf32x3"), m * n / schedule.group_size
    ring, stage = (m + n) * k * itemsize * planes * schedule.stages, 4 * m * (n + 8)
    local = 1024 + (ring + stage if schedule.turns > 1 else max(ring, stage))
    registers = (
        held * (1 + (schedule.atom in ("tf32x3", "dmma"))) + costs.spare_registers
    ) * schedule.group_size
    resident = max(1, min(max(device.local_bytes, 96 * 1024) // local, _REGISTERS // registers))

    down = ceil_div(product.rows, m * schedule.turns)
    groups = product.batches * down * ceil_div(product.columns, n) * schedule.splits
    per_unit = ceil_div(groups, device.compute_units)
    slabs = ceil_div(ceil_div(product.depth, k), schedule.splits)
    efficiency = held / (held + 12) if schedule.atom == "fma" else 1
    multiply = m * n * min(k, product.depth) * itemsize / (costs.bytes_multiplied * efficiency)
    slab = _slowest(multiply, (m + n) * k * itemsize / costs.bytes_loaded)
    results = m * min(n, product.columns)
    store = results / costs.results_stored + costs.tile_overhead * schedule.group_size / 128
    throughput = per_unit * schedule.turns * (slabs * slab + store)

    waits = costs.slab_latency / max(1, schedule.stages - 2) * (slabs * schedule.turns > schedule.stages)
    tile = slabs * (_slowest(slab, waits) + costs.barrier_latency) + held * costs.store_latency + store
    latency = -(-per_unit // resident) * (costs.start_latency + schedule.turns * tile)
    joining = costs.split_latency + (schedule.splits + per_unit) * m * n / costs.shares_summed
    return _slowest(throughput, latency) + joining * (schedule.splits > 1)


def _slowest(first: float, second: float) -> float:
    """Two activities that overlap, though never perfectly."""
    return float((first**_SHARPNESS + second**_SHARPNESS) ** (1 / _SHARPNESS))
