"""A sketch that grows at random, with the reference of every tensor beside it."""

import itertools
import math
import random
from typing import NamedTuple

import numpy as np
import pytest

from dynamic_fusion import GpuOutput, GpuWorkloadSketch, Quantization, TensorInfo, ValidationError
from tests.fuzz.bounds import ROUNDING, Ball
from tests.support import references
from tests.support.cases import ALL_TYPES

MAX_ELEMENTS = 400_000
_EXTENTS = [1, 2, 3, 4, 8, *range(1, 10), 12, 15, 16, 17, 24, 31, 32, 33, 48, 64, 65]
_EXTENTS += [100, 128, 130, 259, 512, 1031, 4100]


class Node(NamedTuple):
    """The ball of a quantized tensor holds its real values."""

    tensor: TensorInfo
    ball: Ball

    @property
    def shape(self):
        return self.tensor.shape

    @property
    def dtype(self):
        return np.dtype("float32") if self.tensor.quantization else self.tensor.dtype


def seeded(seed):
    """One draw for each choice whatever its range, so that other sizes lead to much the same graph."""
    source = random.Random(seed)
    return lambda count: int(source.random() * count)


def _broadcast_together(first, second):
    pairs = list(itertools.zip_longest(first[::-1], second[::-1], fillvalue=1))
    return all(a == b or 1 in (a, b) for a, b in pairs) and math.prod(map(max, pairs)) <= MAX_ELEMENTS


def real_values(array, quantization):
    if quantization is None:
        return array
    return references.dequantize(array, quantization.scale, quantization.offset, quantization.axis)


class Choices:
    """`below(count)` makes every choice; 0 is always the plainest. `growth` is added to long extents."""

    def __init__(self, below, growth=0):
        self.below, self._growth = below, growth

    def pick(self, options):
        return list(options)[self.below(len(options))]

    def one_in(self, count):
        return self.below(count) == count - 1

    def extent(self, most=300):
        extent = self.pick([extent for extent in _EXTENTS if extent <= most])
        return extent + self._growth * (extent > 16)

    def shape(self, rank=None):
        rank = self.pick([2, 2, 2, 3, 3, 3, 4, 4, 1, 1, 0, 5, 8]) if rank is None else rank
        extents, most = [], 150_000 if self.one_in(6) else 6000
        for _ in range(rank):
            room = max(1, most // math.prod(extents) if rank < 5 else 3)
            # Equal extents let a tensor meet its own transpose, and hide a mix-up of axes from the checks.
            repeats = extents and extents[-1] <= room and self.one_in(4)
            extents.append(extents[-1] if repeats else self.extent(room))
        return tuple(self.shuffled(extents))

    def shuffled(self, items):
        items = list(items)
        return [items.pop(self.below(len(items))) for _ in range(len(items))]

    def quantization(self, shape, dtype):
        low = np.iinfo(dtype).min
        offset = self.pick([low + 128, low + 121, low])
        if shape and self.one_in(3):
            axis = self.below(len(shape))
            return Quantization([(1 + n % 3) / 128 for n in range(shape[axis])], offset, axis)
        return Quantization(self.pick([1 / 64, 0.02]), offset)


class Graph(Choices):
    def __init__(self, context, below, growth=0):
        super().__init__(below, growth)
        self.context, self.sketch = context, GpuWorkloadSketch(context)
        self.feeds, self.outputs, self.nodes, self.lines = {}, {}, [], []
        self.names, self._unread = {}, {}
        self._data = np.random.default_rng(0)
        self.usual_type = self.pick(["float32"] * 9 + ["float16"] * 6 + ALL_TYPES)

    def __str__(self):
        return "\n".join(self.lines)

    def fresh(self, shape, dtype, *, quantized=False, constant=False, values=None):
        """A new input or constant."""
        dtype = np.dtype(dtype)
        array = np.asarray(self._values(shape, dtype) if values is None else values, dtype)
        quantization = self.quantization(shape, dtype) if quantized else None
        if constant or self.one_in(4):
            tensor = self.context.create_constant(array, quantization=quantization)
        else:
            tensor = self.context.create_tensor_info(shape, dtype, quantization=quantization)
            self.feeds[tensor] = array
        self.note(tensor, tensor.memory_type.value)
        ball = Ball.exact(real_values(array, quantization))
        return Node(tensor, ball.widened(ROUNDING) if quantized else ball)

    def operand(self, kinds="fiub", ranks=range(9)):
        """Mostly the latest result that fits, for chains; else an earlier one, for diamonds."""
        fitting = [n for n in reversed(self.nodes) if n.dtype.kind in kinds and len(n.shape) in ranks]
        if fitting and not self.one_in(12):
            return self.pick(fitting) if self.one_in(4) else fitting[0]
        types = [name for name in ALL_TYPES if np.dtype(name).kind in kinds]
        shape = self.shape(None if len(ranks) == 9 else self.pick(ranks))
        self.nodes.append(self.fresh(shape, self.usual_type if self.usual_type in types else types[0]))
        return self.nodes[-1]

    def partner(self, shape, dtype, *, broadcasts=True):
        """An operand of this shape and type, or now and then a wrong one."""
        fits = _broadcast_together if broadcasts else tuple.__eq__
        known = [node for node in self.nodes if fits(node.shape, tuple(shape)) and node.dtype == dtype]
        if known and not self.one_in(3):
            return self.pick(known)
        if broadcasts and self.one_in(2):
            shape = [1 if self.one_in(3) else extent for extent in shape[self.below(len(shape) + 1) :]]
        elif broadcasts and self.one_in(4):
            shape = [self.extent(5) if extent == 1 else extent for extent in shape]
        return self.fresh(tuple(shape), self.pick(ALL_TYPES) if self.one_in(40) else dtype)

    def add(self, operator, operands, reference, settings=None, **attributes):
        """The operator's result, or None after a refusal that changed nothing. `reference` takes balls."""
        tensors = [self._tensors(operand) for operand in operands]
        options = {"attributes": operator.Attributes(**attributes)} if attributes else {}
        options |= {"settings": settings} if settings else {}
        before = self._state()
        status = operator.validate_op(self.sketch, *tensors, **options)
        assert operator.is_supported_op(self.context, *tensors, **options) == status
        if not status:
            with pytest.raises(ValidationError, match=f"^{operator.__name__}: "):
                operator.create_op(self.sketch, *tensors, **options)
        assert self._state() == before
        if not status:
            return None
        tensor = operator.create_op(self.sketch, *tensors, **options)
        if math.prod(tensor.shape) > MAX_ELEMENTS:
            return None
        flat = [
            part for operand in operands for part in (operand if isinstance(operand, list) else [operand])
        ]
        names = [self.names[part.tensor] if isinstance(part, Node) else repr(part) for part in flat]
        self.note(tensor, f"{operator.__name__}({', '.join(names)}) {attributes or ''} {settings or ''}")
        with np.errstate(all="ignore"):
            ball = reference(*(part.ball if isinstance(part, Node) else part for part in flat))
            node = Node(tensor, ball.held_as(Node(tensor, ball).dtype))
        assert node.ball.value.shape == node.ball.error.shape == tensor.shape, str(self)
        for part in flat:
            self._unread.pop(getattr(part, "tensor", None), None)
        self._unread[tensor] = node
        self.nodes.append(node)
        return node

    def finish(self):
        """Every loose end becomes an output, and so do a few other tensors."""
        chosen = [*self._unread.values(), *(node for node in self.nodes if self.one_in(8))]
        for node in chosen or [self.operand()]:
            self.outputs[GpuOutput.create_op(self.sketch, node.tensor)] = node
            self.lines.append(f"output {self.names[node.tensor]}")

    def check(self, results):
        for output, node in self.outputs.items():
            found = real_values(results[output], node.tensor.quantization)
            with np.errstate(all="ignore"):
                misses = node.ball.misses(found)
            assert not misses.any(), (
                f"{self.names[node.tensor]} has {misses.sum()} misses, from {np.argwhere(misses)[0]}: "
                f"{found[misses][:4]} for {node.ball.value[misses][:4]} +- {node.ball.error[misses][:4]}"
            )

    def _values(self, shape, dtype):
        if dtype.kind == "b":
            return self._data.integers(0, 2, shape)
        if dtype.kind != "f":
            limits, reach = np.iinfo(dtype), 2**64 if self.one_in(2) or dtype.itemsize == 1 else 9
            return self._data.integers(max(limits.min, -reach), min(limits.max, reach), shape, dtype, True)
        values = np.array(self._data.uniform(-2, 2, shape))
        if self.one_in(8) and values.size > 16:
            values.flat[self._data.integers(0, values.size, 4)] = [np.nan, np.inf, -np.inf, 0]
        return values

    def _tensors(self, operand):
        if isinstance(operand, list):
            return [node.tensor for node in operand]
        return operand.tensor if isinstance(operand, Node) else operand

    def _state(self):
        return list(self.sketch.graph.edges), self.sketch.operations, self.sketch.inputs, self.sketch.outputs

    def note(self, tensor, text):
        self.names[tensor] = f"t{len(self.names)}"
        quantized = " quantized" * bool(tensor.quantization)
        self.lines.append(f"{self.names[tensor]}: {tensor.dtype}{list(tensor.shape)}{quantized} = {text}")
