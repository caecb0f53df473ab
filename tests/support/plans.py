"""Devices that are not at hand. Planning needs only their descriptions, and builds nothing."""

import attrs

from dynamic_fusion import DeviceDescription, GpuOutput, GpuTarget, GpuWorkloadContext
from dynamic_fusion.codegen.plan import plan
from tests.support.cases import Cases

CPU = DeviceDescription(name="a CPU", is_cpu=True, compute_units=8, vector_lanes=8, max_work_group_size=4096)
H100 = DeviceDescription(
    name="an H100",
    compute_units=132,
    max_work_group_size=1024,
    local_bytes=227 * 1024,
    parameter_bytes=4352,
    max_allocation_bytes=20 * 2**30,
    memory_bytes=80 * 2**30,
    ptx_architecture=90,
)
MALI = DeviceDescription(
    name="a Mali-G710",
    target=GpuTarget.G710,
    compute_units=10,
    extensions=frozenset({"cl_khr_image2d_from_buffer"}),
    max_image_size=(65536, 65536),
    image_pitch_pixels=16,
)


def cases_for(context, description=None, **changes):
    """Cases on `context`'s queue, planned for `description`, or its own, with some fields changed."""
    description = attrs.evolve(description or context.description, **changes)
    return Cases(GpuWorkloadContext(context.queue, description=description))


def planned(cases, *results, **options):
    """The kernels of the sketch, once `results` are among its outputs."""
    for result in results:
        GpuOutput.create_op(cases.sketch, result)
    return plan(cases.sketch.results, cases.context.description, **options)
