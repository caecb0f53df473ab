"""A matrix product, a bias and a ReLU become one kernel."""

import numpy as np

from dynamic_fusion import (
    ClWorkloadRuntime,
    GpuAdd,
    GpuMatMul,
    GpuOutput,
    GpuRelu,
    GpuWorkloadContext,
    GpuWorkloadSketch,
)

random = np.random.default_rng(0)
batch = random.standard_normal((8, 196, 64), np.float32)
weights = random.standard_normal((128, 64), np.float32)
bias = random.standard_normal(128, np.float32)

context = GpuWorkloadContext()  # the best device that works
sketch = GpuWorkloadSketch(context)
x = context.create_tensor_info(batch.shape, np.float32, name="x")
w = context.create_constant(weights)  # uploaded and packed once
b = context.create_constant(bias)

attributes = GpuMatMul.Attributes(adj_rhs=True)
status = GpuMatMul.validate_op(sketch, x, w, attributes)
if not status:
    raise SystemExit(status.description)

y = GpuMatMul.create_op(sketch, x, w, attributes)
y = GpuRelu.create_op(sketch, GpuAdd.create_op(sketch, y, b))
GpuOutput.create_op(sketch, y, name="y")

runtime = ClWorkloadRuntime(sketch)
result = runtime.run({"x": batch})["y"]

print(runtime.explain())
print(f"largest difference from NumPy: {np.abs(result - np.maximum(batch @ weights.T + bias, 0)).max():.1e}")
