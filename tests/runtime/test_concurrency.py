"""Threads and child processes."""

import multiprocessing
import sys
from concurrent.futures import ThreadPoolExecutor

import pyopencl as cl
import pyopencl.array as cl_array
import pytest
from numpy.testing import assert_array_equal

from dynamic_fusion import ClWorkloadRuntime, DeviceError, GpuWorkloadContext
from tests.support import processes
from tests.support.sketches import WEIGHTS, check_layers, layers, through_layers, whole_numbers


@pytest.fixture
def in_threads():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    with ThreadPoolExecutor(8) as pool:
        yield lambda work: list(pool.map(work, range(8)))
    sys.setswitchinterval(interval)


def test_runs_bound_calls_and_profiles_share_one_runtime(context, network, in_threads):
    def work(thread):
        x, y = (cl_array.to_device(context.queue, whole_numbers(seed=thread)) for _ in range(2))
        call = network.bind({"x": x, "y": y})
        network.profile({"x": x})
        for turn in range(20):
            check_layers(network, seed=100 * thread + turn)
            call().wait()
            assert_array_equal(y.get(), through_layers(whole_numbers(seed=thread), WEIGHTS))

    in_threads(work)


def test_threads_build_and_run_on_one_context(new_context, in_threads):
    context = new_context()
    shared = context.create_constant(WEIGHTS[0])

    def work(thread):
        own = [whole_numbers((8, 8), seed=thread + n) for n in range(2)]
        runtime = ClWorkloadRuntime(layers(context, [shared, *own]))
        for turn in range(10):
            check_layers(runtime, [WEIGHTS[0], *own], seed=turn)

    in_threads(work)


def run_once():
    check_layers(ClWorkloadRuntime(layers(GpuWorkloadContext(), WEIGHTS)))


def child_succeeds(method, target):
    child = multiprocessing.get_context(method).Process(target=target, daemon=True)
    child.start()
    child.join(300)
    return child.exitcode == 0


def fork_before_and_after_opening():
    assert child_succeeds("fork", run_once)
    context = GpuWorkloadContext()
    sketch = layers(context, WEIGHTS)
    runtime = ClWorkloadRuntime(sketch)
    arrays = {name: cl_array.to_device(context.queue, whole_numbers()) for name in "xy"}
    call = runtime.bind(arrays)
    cl.wait_for_events([call()])

    def everything_is_refused():
        for attempt in (
            call,
            GpuWorkloadContext,
            lambda: context.create_constant(WEIGHTS[0]),
            lambda: ClWorkloadRuntime(sketch),
            lambda: runtime.run(arrays),
            lambda: runtime.bind(arrays),
            lambda: runtime.profile(arrays),
        ):
            with pytest.raises(DeviceError, match=r"forked.*spawn"):
                attempt()

    assert child_succeeds("fork", everything_is_refused)
    assert child_succeeds("spawn", run_once)
    check_layers(runtime)


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="this system cannot fork")
def test_a_fork_works_before_the_first_context_and_is_refused_after():
    processes.output_of(processes.start(fork_before_and_after_opening))
