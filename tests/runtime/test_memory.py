"""What is shared, what is freed, and copies to a device with memory of its own."""

import gc
import sys
import weakref

import numpy as np
import pyopencl as cl
import pyopencl.array as cl_array
import pytest
from numpy.testing import assert_array_equal

from dynamic_fusion import ClWorkloadRuntime, GpuNeg, GpuOutput, GpuWorkloadSketch
from dynamic_fusion.runtime import host_memory
from dynamic_fusion.runtime.engine import Engine
from tests.support.sketches import WEIGHTS, check_layers, layers, sum_and_product, whole_numbers


def blocks_gained(work, times):
    """Python's count of live allocations, which a leak of one object a turn would raise by `times`."""
    counts = []
    for turns in (times // 10, times):
        for _ in range(turns):
            work()
        gc.collect()
        sys._clear_internal_caches()  # the type cache holds on to some thousands of attribute names
        counts.append(sys.getallocatedblocks())
    return counts[1] - counts[0]


def test_runs_leak_nothing(context, pair):
    host = whole_numbers()
    device, pool = cl_array.to_device(context.queue, host), Engine.of(context).host.pool
    gc.collect()
    active = pool.active_blocks
    assert blocks_gained(lambda: [pair.run({"a": a, "b": a}) for a in (host, device)], 5000) < 500
    assert pool.active_blocks == active


def test_dropped_runtimes_leak_nothing(context):
    assert blocks_gained(lambda: check_layers(ClWorkloadRuntime(layers(context, WEIGHTS))), 200) < 200


def test_work_on_constants_is_shared_and_freed_with_its_last_user(new_context):
    context = new_context()
    constant, engine = context.create_constant(whole_numbers()), Engine.of(context)

    def negated(tensor):
        sketch = GpuWorkloadSketch(context)
        GpuOutput.create_op(sketch, GpuNeg.create_op(sketch, tensor), name="y")
        return ClWorkloadRuntime(sketch)

    first, second = negated(constant), negated(constant)
    assert len(engine.constants) == 1
    source = weakref.ref(constant.buffer)
    del first, constant
    gc.collect()
    assert_array_equal(second.run({})["y"], -whole_numbers())
    del second
    while gc.collect():
        pass
    assert not engine.constants
    assert source() is None


def test_an_engine_goes_with_its_context(new_context):
    runtime = ClWorkloadRuntime(layers(new_context(), WEIGHTS))
    check_layers(runtime)
    engine = weakref.ref(Engine.of(runtime.context))
    del runtime
    while gc.collect():
        pass
    assert engine() is None


def test_auxiliary_tensors_share_memory_by_liveness(context):
    weights = [np.eye(8, dtype=np.float32)[::-1]] * 9
    runtime = ClWorkloadRuntime(layers(context, weights))
    assert runtime.explain().auxiliary_bytes == 2 * whole_numbers().nbytes
    check_layers(runtime, weights)


@pytest.mark.parametrize("shape", [(), (7, 3), (300, 301), (2049, 1027)])
def test_separate_memory_carries_arrays_there_and_back(context, shape):
    memory, results = host_memory.SeparateHostMemory(context.queue), []
    arrays = [whole_numbers(shape, seed).T for seed in range(3)]
    for values in arrays:
        target, collect = memory.result(values.shape, values.dtype)
        cl.enqueue_copy(context.queue, target, *memory.upload([values]), byte_count=values.nbytes)
        results.append(collect()[...])
    del memory, collect
    gc.collect()
    for found, values in zip(results, arrays, strict=True):
        assert_array_equal(found, values, strict=True)


def test_pinned_memory_is_used_again_and_may_run_out(new_context, monkeypatch):
    monkeypatch.setattr(host_memory, "_MAX_PINNED_BYTES", 2**20)
    context, x = new_context(), whole_numbers((300, 301))
    Engine.of(context).host = host_memory.SeparateHostMemory(context.queue)
    runtime = ClWorkloadRuntime(sum_and_product(context, x.shape))
    addresses = [runtime.run({"a": x, "b": x})["sum"].ctypes.data for _ in range(6)]
    assert len(set(addresses)) <= 2
    kept = [runtime.run({"a": x, "b": x + n})["sum"] for n in range(4)]
    assert_array_equal(kept, [2 * x + n for n in range(4)])
