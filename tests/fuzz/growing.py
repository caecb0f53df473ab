"""Random graphs over all operators, and the devices that they are planned for."""

import attrs

from dynamic_fusion import DeviceDescription, GpuTarget
from tests.fuzz import elementwise_moves, layout_moves, stage_moves
from tests.fuzz.graphs import Graph

_WEIGHTS = {
    elementwise_moves.arithmetic: 8,
    elementwise_moves.exact: 2,
    elementwise_moves.clamp: 1,
    elementwise_moves.function: 4,
    elementwise_moves.power: 1,
    elementwise_moves.comparison: 1,
    elementwise_moves.logic: 1,
    elementwise_moves.where: 2,
    elementwise_moves.cast: 3,
    elementwise_moves.quantize: 1,
    elementwise_moves.dequantize: 1,
    layout_moves.reshape: 4,
    layout_moves.transpose: 4,
    layout_moves.slice_: 4,
    layout_moves.broadcast: 1,
    layout_moves.pad: 2,
    layout_moves.concat: 2,
    layout_moves.gather: 2,
    stage_moves.matmul: 8,
    stage_moves.siblings: 1,
    stage_moves.reshaped_matmul: 1,
    stage_moves.attention: 2,
    stage_moves.convolution: 4,
    stage_moves.pooling: 2,
    stage_moves.resize: 1,
    stage_moves.reduction: 5,
    stage_moves.softmax: 2,
    stage_moves.layer_norm: 2,
}
_MOVES = [move for move, weight in _WEIGHTS.items() for _ in range(weight)]


def random_graph(context, below, *, most_moves=10, growth=0):
    graph = Graph(context, below, growth)
    # A few kinds of move, repeated, meet each other in more ways than all kinds do.
    few = [elementwise_moves.arithmetic, *(graph.pick(_MOVES) for _ in range(3))]
    moves = _MOVES if graph.one_in(3) else few
    for _ in range(2 + graph.below(most_moves - 1)):
        graph.pick(moves)(graph)
    graph.finish()
    return graph


def runnable_descriptions(own):
    """Descriptions whose kernels the device described by `own` can run."""
    generic = DeviceDescription(max_work_group_size=min(256, own.max_work_group_size))
    mali = attrs.evolve(generic, emulates_mmul=True, max_image_size=own.max_image_size)
    return {
        "own": own,
        "own, few buffers": attrs.evolve(own, parameter_bytes=128),
        "own, one compute unit": attrs.evolve(own, compute_units=1),
        "own, narrow vectors": attrs.evolve(own, vector_lanes=4, has_avx2=False),
        "generic": generic,
        "generic, one compute unit": attrs.evolve(generic, compute_units=1),
        **{
            f"groups of {size}": attrs.evolve(generic, max_work_group_size=min(size, own.max_work_group_size))
            for size in (64, 16, 1)
        },
        **{name: attrs.evolve(mali, target=GpuTarget[name]) for name in ("G710", "G715", "G52")},
    }
