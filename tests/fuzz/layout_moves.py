"""Moves that add an operator that only moves data."""

import math

import numpy as np

import dynamic_fusion as df
from tests.fuzz.bounds import Ball

_WITH_AXES = range(1, 9)


def _move(graph, operator, source, function, **attributes):
    return graph.add(operator, [source], lambda x: x.moved(function), **attributes)


def reshape(graph, source=None):
    source = source or graph.operand()
    rest, shape = math.prod(source.shape), []
    for _ in range(graph.below(4)):
        shape.append(graph.pick([n for n in range(1, min(rest, 300) + 1) if rest % n == 0]))
        rest //= shape[-1]
    shape = graph.shuffled([*shape, -1])
    return _move(graph, df.GpuReshape, source, lambda array: array.reshape(shape), shape=shape)


def transpose(graph, source=None):
    source = source or graph.operand(ranks=range(2, 5))
    axes = graph.shuffled(range(len(source.shape)))[::-1]
    return _move(graph, df.GpuTranspose, source, lambda array: array.transpose(axes), axes=axes)


def slice_(graph):
    source, cuts = graph.operand(ranks=_WITH_AXES), []
    for extent in source.shape:
        low, high = sorted([graph.below(extent), extent - 1 - graph.below(extent)])
        step = graph.pick([1, 1, 1, 2, 3, -1, -2])
        cut = slice(low, high + 1, step) if step > 0 else slice(high, low - 1 if low else None, step)
        cuts.append(cut if graph.one_in(2) else slice(None, None, 1))
    starts, ends, steps = zip(*((cut.start, cut.stop, cut.step) for cut in cuts), strict=True)
    return _move(graph, df.GpuSlice, source, lambda a: a[tuple(cuts)], starts=starts, ends=ends, steps=steps)


def broadcast(graph):
    source = graph.operand()
    shape = [graph.extent(17) if n == 1 else n for n in (1,) * graph.below(2) + source.shape]
    return _move(graph, df.GpuBroadcast, source, lambda array: np.broadcast_to(array, shape), shape=shape)


def pad(graph):
    source, mode = graph.operand(ranks=range(1, 5)), graph.pick([df.PaddingMode.CONSTANT, *df.PaddingMode])
    widths = [(graph.pick([0, 0, 1, 4]), graph.pick([0, 0, 1, 3])) for _ in source.shape]
    fill = graph.below(2) * (mode is df.PaddingMode.CONSTANT and not source.tensor.quantization)

    def reference(x):
        padded = x.moved(lambda array: np.pad(array, widths, mode.name.lower()))
        return padded._replace(value=np.pad(x.value, widths, constant_values=1)) if fill else padded

    return graph.add(df.GpuPad, [source], reference, widths=widths, mode=mode, value=fill)


def concat(graph):
    first = graph.operand(ranks=_WITH_AXES)
    axis, parts = graph.below(len(first.shape)), [first]
    for _ in range(1 + graph.below(3)):
        shape = list(first.shape)
        shape[axis] = graph.extent(33) if graph.one_in(2) else shape[axis]
        parts.append(graph.partner(shape, first.dtype, broadcasts=False))

    def reference(*balls):
        return Ball(*(np.concatenate(arrays, axis) for arrays in zip(*balls, strict=True)))

    return graph.add(df.GpuConcat, [graph.shuffled(parts)], reference, axis=axis)


def gather(graph):
    source, dtype = (
        graph.operand(ranks=range(1, 5)),
        np.dtype(graph.pick(["int64", "int32", "int8", "uint16"])),
    )
    axis, shape = graph.below(len(source.shape)), [graph.extent(17) for _ in range(graph.below(3))]
    reach = min(source.shape[axis], 127)
    values = np.random.default_rng(reach).integers(-reach * (dtype.kind == "i"), reach, shape)
    operands = [source, graph.fresh(tuple(shape), dtype, values=values)]
    return graph.add(df.GpuGather, operands, lambda x, _: x.moved(lambda a: a.take(values, axis)), axis=axis)
