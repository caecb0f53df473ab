"""The computations that the suites time."""

from benchmarks.ops import Ops, Tensor

REQUANTIZATION_SCALE = 2.0**-11


def single(ops: Ops, *tensors: Tensor, op: str, kind: str | None = None, **options: object) -> Tensor:
    """One operator on its own."""
    return getattr(ops, op)(*([kind] if kind else []), *tensors, **options)


def product_relu(ops: Ops, a: Tensor, b: Tensor, bias: Tensor) -> Tensor:
    return ops.relu(ops.add(ops.matmul(a, b), bias))


def linear_relu(ops: Ops, x: Tensor, weights: Tensor, bias: Tensor) -> Tensor:
    return ops.relu(ops.linear(x, weights, bias))


def quantized_linear(ops: Ops, x: Tensor, weights: Tensor, bias: Tensor) -> Tensor:
    return ops.quantized_linear(x, weights, bias, scale=REQUANTIZATION_SCALE)


def chain(ops: Ops, x: Tensor, y: Tensor, z: Tensor) -> Tensor:
    mixed = ops.map("sub", ops.mul(ops.add(ops.mul(x, y), z), 0.5), y)
    return ops.mul(ops.relu(mixed), ops.map("sigmoid", x))


def increments(ops: Ops, x: Tensor, *, count: int) -> Tensor:
    for _ in range(count):
        x = ops.add(x, 1.0)
    return x


def maths(ops: Ops, x: Tensor) -> Tensor:
    return ops.map("sqrt", ops.map("exp", ops.map("tanh", x)))


def select(ops: Ops, x: Tensor, y: Tensor, z: Tensor) -> Tensor:
    return ops.map("where", ops.map("greater", x, y), x, z)


def attention(ops: Ops, q: Tensor, k: Tensor, v: Tensor, mask: Tensor = None) -> Tensor:
    """For heads of width 64."""
    scores = ops.mul(ops.matmul(q, k, transposed=True), 64**-0.5)
    return ops.matmul(ops.softmax(scores if mask is None else ops.add(scores, mask)), v)


def conv_relu(ops: Ops, x: Tensor, weights: Tensor, bias: Tensor, *, stride: int, pad: int) -> Tensor:
    return ops.relu(ops.conv(x, weights, bias, stride=stride, pad=pad, groups=1))


def padded_conv_residual(ops: Ops, x: Tensor, weights: Tensor, bias: Tensor, residual: Tensor) -> Tensor:
    return ops.relu(ops.add(ops.conv(ops.pad(x, 1), weights, bias, stride=1, pad=0, groups=1), residual))


def depthwise_swish(ops: Ops, x: Tensor, weights: Tensor, bias: Tensor, *, channels: int) -> Tensor:
    y = ops.depthwise(x, weights, bias, channels=channels, pad=1)
    return ops.mul(y, ops.map("sigmoid", y))


def pool_scale_relu(ops: Ops, x: Tensor) -> Tensor:
    return ops.relu(ops.mul(ops.pool("max", x, size=3, stride=2, pad=1), 0.5))


def masked_softmax(ops: Ops, x: Tensor, mask: Tensor) -> Tensor:
    return ops.softmax(ops.add(ops.mul(x, 0.125), mask))


def add_norm(ops: Ops, x: Tensor, y: Tensor, gamma: Tensor, beta: Tensor) -> Tensor:
    return ops.layer_norm(ops.add(x, y), gamma, beta)


def add_norm_spelled_out(ops: Ops, x: Tensor, y: Tensor, gamma: Tensor, beta: Tensor) -> Tensor:
    total = ops.add(x, y)
    centred = ops.map("sub", total, ops.reduce("mean", total, axis=-1))
    deviation = ops.map("sqrt", ops.add(ops.reduce("mean", ops.mul(centred, centred), axis=-1), 1e-5))
    return ops.add(ops.mul(ops.map("div", centred, deviation), gamma), beta)


def gather_norm(ops: Ops, table: Tensor, indices: Tensor, gamma: Tensor, beta: Tensor) -> Tensor:
    return ops.layer_norm(ops.gather(table, indices), gamma, beta)


def slice_concat_softmax(ops: Ops, x: Tensor, y: Tensor) -> Tensor:
    return ops.softmax(ops.concat(ops.slice(x, 0, 384), y))


def linear_between_heads(ops: Ops, x: Tensor, weights: Tensor, bias: Tensor) -> Tensor:
    """From and to (batch, 6 heads, 128 tokens, width 64)."""
    tokens = ops.reshape(ops.transpose(x, (0, 2, 1, 3)), (-1, 128, 384))
    return ops.transpose(ops.reshape(ops.linear(tokens, weights, bias), (-1, 128, 6, 64)), (0, 2, 1, 3))


def linear_add_norm(
    ops: Ops, x: Tensor, weights: Tensor, bias: Tensor, residual: Tensor, gamma: Tensor, beta: Tensor
) -> Tensor:
    return add_norm(ops, ops.linear(x, weights, bias), residual, gamma, beta)


def linear_softmax(ops: Ops, x: Tensor, weights: Tensor, bias: Tensor) -> Tensor:
    return ops.softmax(ops.linear(x, weights, bias))


def projections(ops: Ops, x: Tensor, *layers: Tensor) -> tuple[Tensor, ...]:
    """`layers` holds weights and bias in turn."""
    return tuple(ops.linear(x, layers[i], layers[i + 1]) for i in range(0, len(layers), 2))
