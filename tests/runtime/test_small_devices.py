"""Devices with tiny work-groups or little memory, as PoCL imitates them."""

import attrs
import numpy as np
import pytest

import dynamic_fusion as df
from tests.support import processes, workloads
from tests.support.cases import Cases


@pytest.fixture(autouse=True)
def _needs_pocl(context):
    if "Portable Computing Language" not in context.device.platform.name:
        pytest.skip("only PoCL imitates small devices")


def run_within(limit):
    """A description that overstates the limit is planned again once a kernel reports the true one."""
    own = df.GpuWorkloadContext()
    assert own.description.max_work_group_size == limit
    for description in (attrs.evolve(own.description, is_cpu=False), df.DeviceDescription()):
        cases = Cases(df.GpuWorkloadContext(own.queue, description=description))
        for workload in (workloads.pointwise, workloads.rows, workloads.matmul):
            workload(cases)
        values = cases.random(99)
        cases.expect(cases.op(df.GpuNeg, cases.context.create_constant(values)), -values)
        assert max(kernel.code.group_size for kernel in cases.check().kernels) <= limit


@pytest.mark.parametrize("limit", [16, 1])
def test_work_groups_stay_within_the_limit(limit):
    processes.output_of(processes.start(run_within, limit, POCL_MAX_WORK_GROUP_SIZE=limit))


def run_in_one_gibibyte():
    context = df.GpuWorkloadContext()
    with pytest.raises(df.ValidationError, match="allocates at most"):
        context.create_tensor_info(2**30 + 1, np.uint8)
    cases = Cases(context)
    for _ in range(5):
        df.GpuOutput.create_op(cases.sketch, cases.op(df.GpuNeg, cases.info(2**27, "int8")))
    with pytest.raises(df.DeviceError, match=r"needs 1,342,177,280 bytes, and .* has 1,073,741,824"):
        df.ClWorkloadRuntime(cases.sketch)
    cases = Cases(context)
    workloads.pointwise(cases)
    cases.check()


def test_too_little_memory_is_a_refusal():
    processes.output_of(processes.start(run_in_one_gibibyte, POCL_MEMORY_LIMIT=1))
