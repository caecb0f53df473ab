"""What the planner weighs: arithmetic done again, against memory traffic and launches saved."""

import math

from dynamic_fusion.fusion.components import Component, Contract, Map, MatMulKernel
from dynamic_fusion.fusion.description import DeviceDescription
from dynamic_fusion.fusion.dtypes import BYTES, FLOAT16, FLOAT32
from dynamic_fusion.fusion.expr import COSTLY_FUNCTIONS
from dynamic_fusion.fusion.index import ceil_div

MAX_MAPS_PER_KERNEL = 192
"""Past this, compilers slow down more than a launch costs."""
MAX_INDEX_NESTING = 8
MAX_PRODUCT_OPERAND_COST = 64
"""A product's loads are unrolled many times over, and sit in its inner loop."""

MAX_BRIEF_REDUCTION = 2**16
"""Elements that take less time than a launch, however they lie, so that any kernel may take them on."""

_FREE = frozenset({"constant", "read", "holds", "index"})


def arithmetic(component: Map) -> int:
    """Operations per element, roughly. A Map that only chooses among elements costs its extra loads."""
    chooses = any(read.computed for read in component.reads) and len(component.reads) <= 2
    if chooses:
        return len(component.reads) - 1
    costly = COSTLY_FUNCTIONS | {"divide", "power"}
    return sum(12 if part.op in costly else 1 for part in component.parts if part.op not in _FREE)


def worth_storing(component: Component, cost: int, evaluations: float, device: DeviceDescription) -> bool:
    """Whether a kernel of its own beats computing `component`'s elements `evaluations` times in all."""
    if component.is_constant and component.size == 1:
        return False  # It is made of literals, which the compiler folds.
    operations_per_byte, operations_per_launch = (3, 1e6) if device.is_cpu else (6, 5e7)
    repeated = (evaluations - component.size) * cost
    return repeated > 2 * component.nbytes * operations_per_byte + operations_per_launch


def operand_loads(operand: Component, other_extent: int, device: DeviceDescription) -> int:
    """The elements that a product loads of one operand, given the other's free extent."""
    is_cheap = device.word_atom and operand.dtype in BYTES
    return operand.size * ceil_div(other_extent, 4 if device.is_mali else 2048 if is_cheap else 128)


def tile_can_span_rows(product: Contract, device: DeviceDescription) -> bool:
    """Whether tiles as wide as the result are no slower, so that reductions along its rows can follow."""
    rows, columns = math.prod(product.shape[:-1]), product.shape[-1]
    if product.hints.is_explicit or device.is_mali:
        return False
    is_brief = rows * columns * product.depth <= 2**24 and product.depth <= 512
    if not device.tiles_in_local_memory:
        if product.hints.kernel is MatMulKernel.WORK_GROUP:
            return False
        stays_in_cache = columns <= 2048 and columns * product.depth <= 3 * 2**15
        return device.is_cpu and stays_in_cache and (is_brief or rows >= 24 * device.compute_units)
    dtype, fills_device = product.inputs[0].dtype, rows >= 32 * device.compute_units
    widest = 256 if device.ptx_architecture >= 80 and dtype != FLOAT32 else 128
    if device.max_work_group_size < 256:
        return False
    if columns <= widest:
        return is_brief or fills_device
    # Flat tiles load the whole rhs for every 16 rows. On a small product that costs less than a launch.
    has_flat_tiles = device.ptx_architecture == 90 and dtype == FLOAT16 and "mma" not in device.refused_atoms
    has_flat_tiles &= device.local_bytes >= 144 * 1024
    return has_flat_tiles and columns <= 512 and max(rows, 128) * columns * product.depth <= 2**27
