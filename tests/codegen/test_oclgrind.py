"""Every skeleton and portable atom in Oclgrind's simulator, which reports stray accesses and races."""

import functools
import shutil

import attrs
import pyopencl as cl
import pytest

from dynamic_fusion import DeviceDescription, GpuTarget, GpuWorkloadContext, MatMulKernel
from tests.support import processes, workloads
from tests.support.cases import Cases
from tests.support.plans import CPU

pytestmark = pytest.mark.skipif(not shutil.which("oclgrind"), reason="Oclgrind is not installed")

GPU = DeviceDescription()
MALI = attrs.evolve(GPU, target=GpuTarget.G715, emulates_mmul=True, max_image_size=(4096, 4096))


def matmul(shape=(2, 19, 21, 35), dtype="float32", **options):
    return functools.partial(workloads.matmul, shape=shape, dtype=dtype, **options)


EVERYWHERE = [
    (workloads.pointwise, "point-wise"),
    (workloads.transposing, "wide x"),
    (workloads.rows, "rows"),
    (workloads.columns, "across rows"),
]
# Each workload with words of the schedule that it is there to exercise.
SUITES = {
    "CPU": (
        attrs.evolve(CPU, name="Oclgrind as a CPU"),
        [
            *EVERYWHERE,
            (matmul(), "register tile"),
            (matmul(dtype="int8", adj_lhs=True, adj_rhs=True), "register tile"),
            (workloads.normalized_matmul, "register tile"),
            (workloads.convolution, "register tile"),
            (workloads.attention, "in registers"),
        ],
    ),
    "wide CPU": (
        attrs.evolve(CPU, name="Oclgrind as a CPU", vector_lanes=16),
        [
            (matmul((13, 7, 70)), "abreast"),
            (matmul((13, 590, 19)), "abreast"),
            (workloads.attention, "in registers"),
        ],
    ),
    "GPU": (
        GPU,
        [
            *EVERYWHERE,
            (matmul(), "work-group tile"),
            (matmul(dtype="float16", adj_lhs=True, adj_rhs=True), "work-group tile"),
            (matmul(dtype="int8", adj_rhs=True), "work-group tile"),
            (matmul((3, 131, 5)), "work-group tile"),
            (workloads.normalized_matmul, "work-group tile"),
            (workloads.convolution, "work-group tile"),
            (workloads.attention, ", fma"),
        ],
    ),
    "Mali": (
        MALI,
        [
            *EVERYWHERE,
            (matmul(m0=3, n0=3, k0=2), "register tile 3x3x2"),
            (matmul(kernel=MatMulKernel.RESHAPED_RHS), "reshaped rhs"),
            (matmul((19, 21, 36), n0=4, export_rhs_to_cl_image=True), "image"),
            (matmul((2, 19, 20, 35), kernel=MatMulKernel.MMUL), "mmul"),
            (matmul((19, 32, 35), "int8", kernel=MatMulKernel.MMUL, adj_rhs=True), "mmul"),
        ],
    ),
}


def simulated(function, *arguments, log):
    # Optimised, the simulator gets some vector code wrong, and never sees a load whose value is unused.
    wrapper = ["oclgrind", "--data-races", "--build-options", "-cl-opt-disable", "--log", log]
    processes.output_of(processes.start(function, *arguments, wrapper=wrapper, PYOPENCL_CTX="Oclgrind"))
    return log.read_text()


def run_suite(name):
    description, suite = SUITES[name]
    context = GpuWorkloadContext(description=description)
    assert "Oclgrind" in context.device.name
    for workload, words in suite:
        cases = Cases(context)
        workload(cases)
        last = cases.check().kernels[-1]
        assert words in str(last.schedule), (workload, last)
        assert workload is not workloads.attention or last.body.scores


@pytest.mark.parametrize("name", SUITES)
def test_kernels_stay_in_bounds_and_do_not_race(name, tmp_path):
    assert simulated(run_suite, name, log=tmp_path / "log") == ""


def run_a_faulty_kernel():
    queue = GpuWorkloadContext().queue
    source = "kernel void faulty(global int* p) { p[0] = get_global_id(0); p[1] = 0; }"
    memory = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, 4)
    cl.Program(queue.context, source).build().faulty(queue, (2,), (2,), memory).wait()


def test_the_simulator_reports_what_it_is_there_for(tmp_path):
    log = simulated(run_a_faulty_kernel, log=tmp_path / "log")
    assert "Invalid write" in log
    assert "data race" in log
