"""What the device can do at best, measured by kernels that do nothing else."""

from collections.abc import Callable

import attrs
import numpy as np
import pyopencl as cl

from benchmarks.opencl import launcher, shared_queue
from benchmarks.timing import back_to_back, seconds_per_call

_COPY = """
kernel void copy(global const uint4* from, global uint4* to) {
  to[get_global_id(0)] = from[get_global_id(0)];
}
"""
_EMPTY = "kernel void empty(global float* unused) {}"

_STEPS = 4096
# Twelve chains hide the latency of an FMA, and fit the sixteen registers of AVX2.
_FMA = """
kernel void chains(global float* out) {
  const float factor = out[0];
  VECTOR sums[12];
  #pragma unroll
  for (int i = 0; i < 12; i++) sums[i] = ((global VECTOR*)out)[i] + (float)get_global_id(0);
  #pragma unroll 8
  for (int step = 0; step < STEPS; step++)
    #pragma unroll
    for (int i = 0; i < 12; i++) sums[i] = sums[i] * factor + factor;
  #pragma unroll
  for (int i = 1; i < 12; i++) sums[0] += sums[i];
  if (any(sums[0] < 0)) *(global VECTOR*)out = sums[0];
}
"""
_MMA = """
kernel void chains(global uint* out) {
  const uint a = out[0], b = out[1];
  SUM sums[8][4];
  #pragma unroll
  for (int i = 0; i < 32; i++) sums[i / 4][i % 4] = out[i];
  for (int step = 0; step < STEPS; step++)
    #pragma unroll
    for (int i = 0; i < 8; i++)
      asm volatile("mma.sync.aligned.FORM {%0,%1,%2,%3}, {%4,%4,%4,%4}, {%5,%5}, {%0,%1,%2,%3};"
                   : "+REG"(sums[i][0]), "+REG"(sums[i][1]), "+REG"(sums[i][2]), "+REG"(sums[i][3])
                   : "r"(a), "r"(b));
  SUM total = 0;
  #pragma unroll
  for (int i = 0; i < 32; i++) total += sums[i / 4][i % 4];
  if (total == 1) out[2] = 0;
}
"""
# The instruction's K, its types, and the type and register class of its sums.
_MMA_FORMS = {
    "float32": (8, "f32.tf32.tf32.f32", "float", "f"),
    "float16": (16, "f32.f16.f16.f32", "float", "f"),
    "int8": (32, "s32.s8.s8.s32", "int", "r"),
}
TF32_PRODUCTS = 3
"""It takes this many to make one product as accurate as float32's."""


@attrs.frozen
class Ceilings:
    """The three limits that make a workload's floor."""

    bytes_per_second: float
    """Of a copy, counting bytes read and bytes written."""
    launch_seconds: float
    rates: dict[str, tuple[float, str]]
    """Operations a second by type, and what reached them."""

    def floor(self, dtype: str, flops: float, nbytes: float, launches: int) -> tuple[float, str]:
        """The least time that this work can take, and the limit that sets it."""
        return max(
            (nbytes / self.bytes_per_second, "copy"),
            (flops / self.rates[dtype][0], "math"),
            (launches * self.launch_seconds, "launch"),
        )

    def raised_by(self, rates: dict[str, tuple[float, str]]) -> "Ceilings":
        return attrs.evolve(
            self, rates={dtype: max(r, rates.get(dtype, r)) for dtype, r in self.rates.items()}
        )


def _seconds(call: Callable[[], object], on_gpu: bool) -> float:
    return seconds_per_call(back_to_back(call, shared_queue().finish), on_gpu=on_gpu)


def _halves(nbytes: int = 1024) -> cl.Buffer:
    queue = shared_queue()
    buffer = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, nbytes)
    cl.enqueue_fill_buffer(queue, buffer, np.full(1, 0.5, np.float32), 0, nbytes)
    return buffer


def portable_ceilings(on_gpu: bool) -> Ceilings:
    """What plain OpenCL C reaches. Every type gets float32's rate, in which its sums are made."""
    queue = shared_queue()
    device = queue.device
    nbytes = min(2**28 if on_gpu else 2**26, device.max_mem_alloc_size)
    source, target = _halves(nbytes), _halves(nbytes)
    group = min(256, device.max_work_group_size)
    copies = (
        launcher(_COPY, [source, target], nbytes // 16, group),
        lambda: cl.enqueue_copy(queue, target, source),
    )

    lanes = 4 if on_gpu else max(4, device.native_vector_width_float)
    items = device.max_compute_units * (16 * group if on_gpu else 64)
    chains = _FMA.replace("VECTOR", f"float{lanes}").replace("STEPS", str(_STEPS))
    seconds = _seconds(launcher(chains, [_halves()], items, group if on_gpu else 1), on_gpu)
    return Ceilings(
        bytes_per_second=2 * nbytes / min(_seconds(copy, on_gpu) for copy in copies),
        launch_seconds=_seconds(launcher(_EMPTY, [source], 1, 1), on_gpu),
        rates=dict.fromkeys(
            ("float32", "float16", "int8"), (2 * 12 * lanes * _STEPS * items / seconds, "fma")
        ),
    )


def matrix_unit_rates() -> dict[str, tuple[float, str]]:
    """The rates of `mma.sync` on NVIDIA's cards from sm_80 on. Hopper's `wgmma` is faster still."""
    device = shared_queue().device
    if "cl_nv_device_attribute_query" not in device.extensions or device.compute_capability_major_nv < 8:
        return {}
    rates, warps = {}, device.max_compute_units * 32
    for dtype, (depth, types, total, register) in _MMA_FORMS.items():
        source = _MMA.replace("FORM", f"m16n8k{depth}.row.col.{types}").replace("STEPS", str(_STEPS))
        source = source.replace("SUM", total).replace("REG", register)
        seconds = _seconds(launcher(source, [_halves()], 32 * warps, 256), on_gpu=True)
        rate = 2 * 16 * 8 * depth * 8 * _STEPS * warps / seconds
        rates[dtype] = (rate / TF32_PRODUCTS, "mma.sync TF32 / 3") if "tf32" in types else (rate, "mma.sync")
    return rates
