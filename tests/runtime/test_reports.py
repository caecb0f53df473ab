"""`kernels`, `explain`, `profile` and `progress`, and names that try to be more than text."""

import numpy as np
import pyopencl.array as cl_array
import pytest

from dynamic_fusion import BindingError, ClWorkloadRuntime, UnaryOperator
from tests.support.sketches import WEIGHTS, check_layers, layers, sum_and_product, whole_numbers

HOSTILE = ['"; */ }\n#error', "{{ 7 * 7 }} «0» {% x %}", "[/bold]\x1b[2J\\", "../../größe\0名\udcff"]


def test_kernels_are_those_of_one_run_in_order(context, network):
    assert [kernel.operators for kernel in network.kernels] == [("GpuMatMul", "GpuRelu")] * 3
    assert all(f"void {kernel.name}(" in kernel.source for kernel in network.kernels)
    apart = ClWorkloadRuntime(layers(context, WEIGHTS[:1]), fuse=False)
    assert [kernel.operators for kernel in apart.kernels] == [("GpuMatMul",), ("GpuRelu",)]
    check_layers(apart, WEIGHTS[:1])


def test_explain_gives_schedules_reasons_and_memory(network):
    explanation = network.explain()
    assert explanation.auxiliary_bytes == 2 * 6 * 8 * 4
    assert all(kernel.bytes_saved == 2 * 6 * 8 * 4 for kernel in explanation.kernels)
    for text in ("GpuMatMul, GpuRelu", "384 bytes", "first kernel", "reads its operands", "3 kernel(s)"):
        assert text in explanation


def test_profile_times_every_kernel_and_writes_no_output(context, network):
    x, y = whole_numbers((12, 8)), np.zeros((6, 8), np.float32)
    for given in (x[::2], cl_array.to_device(context.queue, x)[::2]):
        profile = network.profile({"x": given, "y": y})
        assert [time.kernel for time in profile.times] == list(network.kernels)
        assert profile.times[0].flops_per_second * profile.times[0].seconds == pytest.approx(2 * 6 * 8 * 8)
        assert "GB/s" in profile
    assert not y.any()
    with pytest.raises(BindingError, match="'x'"):
        network.profile({})


def test_progress_counts_to_the_end(context):
    calls = []
    ClWorkloadRuntime(layers(context, WEIGHTS), progress=lambda *call: calls.append(call))
    assert calls == [("building", done, 3) for done in range(4)]


def test_tensor_names_never_reach_source_and_are_escaped_in_messages(context, pair):
    runtime, x = ClWorkloadRuntime(sum_and_product(context, names=HOSTILE)), whole_numbers()
    assert runtime.kernels[0].source == pair.kernels[0].source
    assert np.array_equal(runtime.run(dict.fromkeys(HOSTILE[:2], x))[HOSTILE[3]], x * x)
    with pytest.raises(BindingError) as raised:
        runtime.run({"\x1b": x})
    assert str(raised.value).isprintable()


def test_operator_names_stay_text(cases):
    x = y = whole_numbers()
    for name in HOSTILE[:3]:
        y = cases.op(type(name, (UnaryOperator,), {"formula": staticmethod(lambda v: v + 1)}), y)
    cases.expect(y, x + 3)
    runtime = cases.check()
    assert runtime.kernels[0].name.isidentifier()
    assert "[/bold]" in runtime.explain()
    assert "\x1b" not in runtime.explain()
