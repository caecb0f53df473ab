"""Programs that serve many sizes."""

import pytest

import dynamic_fusion as df
from dynamic_fusion.runtime.engine import Engine
from tests.support import references
from tests.support.cases import Cases

SIZES = [301, 303, 305, 307, 309, 311, 320, 333]


def pointwise(cases, size):
    x, y = cases.random((size, 16)), cases.random((size, 1))
    cases.expect(cases.op(df.GpuAdd, x, y), x + y)


def rows(cases, size):
    x = cases.random((3, size))
    cases.expect(cases.op(df.GpuSoftmax, x), references.softmax(x))


def product(cases, size):
    x, w = cases.random((size, 16)), cases.random((16, 16))
    cases.expect(cases.op(df.GpuMatMul, x, w), references.wide(x) @ w, atol=1e-5)


@pytest.mark.parametrize("planned_for", ["the device", "a generic GPU"])
@pytest.mark.parametrize("workload", [pointwise, rows, product])
def test_new_sizes_reuse_programs_and_get_right_answers(new_context, workload, planned_for):
    context = new_context() if planned_for == "the device" else new_context(df.DeviceDescription())
    reused = 0
    for size in SIZES:
        cases, builds = Cases(context), Engine.of(context).programs.builds
        workload(cases, size)
        cases.check(size_generic=True)
        reused += Engine.of(context).programs.builds == builds
    assert reused >= 3


def test_sizes_that_were_always_equal_may_come_to_differ(new_context):
    context = new_context(df.DeviceDescription())
    for height, width in [(65, 65), (67, 67), (69, 69), (69, 67), (65, 69)]:
        cases = Cases(context)
        x, y = cases.random((height, 1)), cases.random((1, width))
        cases.expect(cases.op(df.GpuSub, x, y), x - y)
        cases.check(size_generic=True)
