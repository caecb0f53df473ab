"""The command `demo`."""

import numpy as np
import pyopencl.array as cl_array

import dynamic_fusion as df
from dynamic_fusion.cli.terminal import DeviceOption, median_seconds, progress_bar, say, show, show_table

_WIDTH = 64
_TOLERANCE = 1e-4


def demo(device: DeviceOption = None) -> None:
    """Fuse a small graph, check it against NumPy, and time it fused and unfused."""
    context = df.GpuWorkloadContext(device)
    shape = (4 if context.description.is_cpu else 36, 3136, _WIDTH)
    random = np.random.default_rng(0)
    batch, weights, bias = (random.standard_normal(s, np.float32) for s in (shape, (_WIDTH, _WIDTH), _WIDTH))
    expected = np.maximum(batch.astype(np.float64) @ weights + bias, 0) + batch

    sketch = df.GpuWorkloadSketch(context)
    x = context.create_tensor_info(shape, np.float32, name="x")
    y = df.GpuMatMul.create_op(sketch, x, context.create_constant(weights))
    y = df.GpuRelu.create_op(sketch, df.GpuAdd.create_op(sketch, y, context.create_constant(bias)))
    df.GpuOutput.create_op(sketch, df.GpuAdd.create_op(sketch, y, x), name="y")

    say(f"y = relu(x @ w + b) + x, with x float32{list(shape)}, on {context.description.name}\n")
    with progress_bar() as progress:
        fused, unfused = (
            df.ClWorkloadRuntime(sketch, fuse=fuse, progress=progress) for fuse in (True, False)
        )
    show(fused.explain())

    def measured(runtime: df.ClWorkloadRuntime) -> tuple[float, float]:
        result = cl_array.empty(context.queue, shape, np.float32)
        call = runtime.bind({"x": cl_array.to_device(context.queue, batch), "y": result})
        call()
        error = float(np.abs(result.get() - expected).max() / np.abs(expected).max())
        if not error <= _TOLERANCE:
            raise df.DeviceError(
                f"{context.description.name} is off by {error:.1e} of NumPy's largest result"
            )
        return median_seconds(lambda: call().wait(), budget_seconds=0.5), error

    (fused_seconds, fused_error), (unfused_seconds, unfused_error) = measured(fused), measured(unfused)
    say()
    show_table(
        ["", "kernels", "ms a run", "error against NumPy"],
        [
            ("fused", len(fused.kernels), f"{fused_seconds * 1e3:.3f}", f"{fused_error:.1e}"),
            ("unfused", len(unfused.kernels), f"{unfused_seconds * 1e3:.3f}", f"{unfused_error:.1e}"),
        ],
    )
    say(
        f"\nBoth match NumPy. Fused runs at {unfused_seconds / fused_seconds:.1f} times the speed of unfused."
    )
