"""Small sketches for tests of the runtime, with names on their tensors and exact answers."""

import numpy as np

from dynamic_fusion import GpuAdd, GpuMatMul, GpuMul, GpuOutput, GpuRelu, GpuWorkloadSketch

SHAPE = (6, 8)


def whole_numbers(shape=SHAPE, seed=0, dtype=np.float32):
    return np.random.default_rng(seed).integers(-3, 4, shape).astype(dtype)


def sum_and_product(context, shape=SHAPE, dtype=np.float32, names=("a", "b", "sum", "product")):
    sketch = GpuWorkloadSketch(context)
    a, b = (context.create_tensor_info(shape, dtype, name=name) for name in names[:2])
    GpuOutput.create_op(sketch, GpuAdd.create_op(sketch, a, b), name=names[2])
    GpuOutput.create_op(sketch, GpuMul.create_op(sketch, a, b), name=names[3])
    return sketch


def layers(context, weights, rows=SHAPE[0], **options):
    """From "x" to "y" through `relu(x @ w)` for each of `weights`, which are arrays or tensors."""
    sketch = GpuWorkloadSketch(context)
    y = context.create_tensor_info((rows, weights[0].shape[0]), np.float32, name="x")
    for w in weights:
        rhs = context.create_constant(w) if isinstance(w, np.ndarray) else w
        y = GpuRelu.create_op(sketch, GpuMatMul.create_op(sketch, y, rhs, **options))
    GpuOutput.create_op(sketch, y, name="y")
    return sketch


def through_layers(x, weights):
    for w in weights:
        x = np.maximum(x @ w, 0)
    return x


WEIGHTS = [whole_numbers((8, 8), seed) for seed in (1, 2, 3)]


def check_layers(runtime, weights=WEIGHTS, seed=0):
    x = whole_numbers(runtime.inputs[0].shape, seed)
    np.testing.assert_array_equal(runtime.run({"x": x})["y"], through_layers(x, weights))
