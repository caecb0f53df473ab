"""A CPU's products: tiles that fill its registers, in blocks that fit its caches and occupy all cores."""

from collections.abc import Iterator

import attrs

from dynamic_fusion.codegen import operands
from dynamic_fusion.codegen.heuristics.sizes import power_of_two_above
from dynamic_fusion.codegen.panels import PACK_WIDTH
from dynamic_fusion.codegen.schedule import RegisterTileSchedule
from dynamic_fusion.codegen.skeletons.register_tile import MAX_KEPT_SUMS
from dynamic_fusion.fusion.body import Body, Product
from dynamic_fusion.fusion.description import WORD_ATOMS, DeviceDescription
from dynamic_fusion.fusion.dtypes import FLOAT32
from dynamic_fusion.fusion.index import ceil_div

# Rows and tiles abreast: for 32 registers of 16 lanes, and for fewer or narrower ones.
_WIDE_SHAPES = [(6, 4), (8, 3), (12, 2), (5, 4), (7, 3), (8, 2), (4, 4), (8, 1), (1, 8)]
_NARROW_SHAPES = [(5, 1), (6, 1), (4, 1), (2, 2), (1, 4)]
# Elements of the rhs that a work-item goes over again and again, which a second-level cache holds, and the
# depth of K at which that is cut.
_BLOCKS = [(2**16, 576), (2**17, 1024), (2**15, 256)]
_CUTS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 64, 128)
# What fetching a row of the lhs, or a column of the rhs, costs in results; packed weights are the cheapest.
_ROW_FETCH, _RHS_FETCH, _WEIGHTS_FETCH = 12, 16, 4
_STRAGGLING = 0.3
"""Of a work-item: cores neither start together nor run alike."""
_MAX_ROW_TILES = 256
_MAX_COLUMN_TILES = 48


def panel_width(columns: int) -> int:
    return min(16, power_of_two_above(columns))


def shapes(product: Product, device: DeviceDescription, size_generic: bool) -> list[tuple[int, int]]:
    """Rows and tiles abreast, by the cycles that they take over this product, ragged edges included."""
    along = ceil_div(product.columns, panel_width(product.columns))
    registers = ceil_div(panel_width(product.columns), device.vector_lanes)

    def cycles(shape: tuple[int, int]) -> float:
        """Two multiply-adds start each cycle and take over four; loads beside them are not quite free."""
        m0, abreast = shape
        down = 1 / m0 if size_generic else ceil_div(product.rows, m0)
        step = max(m0 * abreast * registers / 2, 4.4) + (m0 + abreast * registers) / 5
        return down * ceil_div(along, abreast) * step

    listed = _WIDE_SHAPES if device.vector_lanes == 16 else _NARROW_SHAPES
    most = 1 if product.hints.is_explicit else along
    fitted = dict.fromkeys((m0 if size_generic else min(m0, product.rows), min(n, most)) for m0, n in listed)
    return sorted(fitted, key=cycles)[:3]


def blockings(
    body: Body, tile: RegisterTileSchedule, device: DeviceDescription, size_generic: bool
) -> Iterator[RegisterTileSchedule]:
    yield from dict.fromkeys(_blocked(body, tile, device, size_generic, *block) for block in _BLOCKS)


def _blocked(
    body: Body,
    tile: RegisterTileSchedule,
    device: DeviceDescription,
    size_generic: bool,
    panel_elements: int,
    deepest: int,
) -> RegisterTileSchedule:
    assert body.product
    product, turn_width = body.product, tile.n0 * tile.abreast
    if tile.atom in WORD_ATOMS:
        panel_elements, deepest = 4 * panel_elements, 4 * deepest
    else:
        deepest = min(deepest, operands.longest_float_sum(product))
    block_depth = min(
        product.depth, PACK_WIDTH * _evenly(ceil_div(product.depth, PACK_WIDTH), deepest // PACK_WIDTH)
    )
    widest = min(_MAX_COLUMN_TILES // tile.abreast, ceil_div(panel_elements, block_depth * turn_width))
    row_tiles, turns = min(
        _shares(body, tile, widest, is_blocked=block_depth < product.depth, size_generic=size_generic),
        key=lambda share: _time(product, tile, device, *share),
    )
    is_plain = product.lhs.op == "load" and product.lhs.dtype == FLOAT32 and not product.lhs.indices[1:]
    is_ready = product.hints.rhs_is_reshaped and product.rhs.dtype == FLOAT32 and product.rhs.op == "load"
    return attrs.evolve(
        tile,
        row_tiles=row_tiles,
        column_tiles=turns * tile.abreast,
        block_depth=block_depth if block_depth < product.depth else 0,
        packs_lhs=not (is_plain and product.lhs.indices[0].stride(product.k) == 1),
        packs_rhs=not is_ready and tile.atom == "fma" and row_tiles > 1,
    )


def _shares(
    body: Body, tile: RegisterTileSchedule, widest: int, *, is_blocked: bool, size_generic: bool
) -> Iterator[tuple[int, int]]:
    """The strips that a work-item might take, and its turns along each; whole rows if it reduces them."""
    assert body.product
    turn_width = tile.n0 * tile.abreast
    down, along = ceil_div(body.product.rows, tile.m0), ceil_div(body.product.columns, turn_width)
    across = 1 if body.reductions else ceil_div(along, widest)
    cuts = [1] if body.reductions or size_generic else _CUTS
    for turns in dict.fromkeys(ceil_div(along, across * cut) for cut in cuts):
        tallest = MAX_KEPT_SUMS // (tile.m0 * turns * turn_width) if is_blocked else _MAX_ROW_TILES
        fewest = ceil_div(down, max(1, tallest))
        for count in (fewest + 1, *(fewest * cut for cut in _CUTS)):
            yield max(ceil_div(down, count), 1 + size_generic), turns


def _time(
    product: Product, tile: RegisterTileSchedule, device: DeviceDescription, strips: int, turns: int
) -> float:
    """Of the busiest core, in results. Each work-item first has to fetch its rows and its columns."""
    rows, columns = strips * tile.m0, turns * tile.n0 * tile.abreast
    items = product.batches * ceil_div(product.rows, rows) * ceil_div(product.columns, columns)
    fetching = _ROW_FETCH * rows + (_WEIGHTS_FETCH if product.hints.rhs_is_reshaped else _RHS_FETCH) * columns
    return (ceil_div(items, device.compute_units) + _STRAGGLING) * (rows * columns + fetching)


def _evenly(total: int, most: int) -> int:
    """The size of the fewest equal parts, of at most `most`, that cover `total`."""
    return ceil_div(total, ceil_div(total, most))
