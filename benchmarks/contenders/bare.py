"""The launch suite's kernels in a bare loop of pyopencl launches: the least that a bound call can cost."""

import itertools

import pyopencl.array as cl_array

import dynamic_fusion as df
from benchmarks.case import Case
from benchmarks.contenders import Prepared
from benchmarks.opencl import buffer_of, launcher, shared_queue
from benchmarks.timing import back_to_back


def prepare(case: Case) -> Prepared:
    queue, (x,) = shared_queue(), case.arrays
    context = df.GpuWorkloadContext(queue)
    sketch = df.GpuWorkloadSketch(context)
    df.GpuOutput.create_op(
        sketch, df.GpuAdd.create_op(sketch, context.create_tensor_info(x.shape, x.dtype), 1)
    )
    (kernel,) = df.ClWorkloadRuntime(sketch).kernels
    sizes = kernel.code.groups * kernel.code.group_size, kernel.code.group_size
    arrays = [cl_array.to_device(queue, x) for _ in range(case.workload.launches + 1)]
    links = itertools.pairwise(map(buffer_of, arrays))
    launches = [launcher(kernel.source, list(link), *sizes) for link in links]

    def run() -> None:
        for launch in launches:
            launch()

    return Prepared(back_to_back(run, queue.finish), lambda: [arrays[-1].get()], len(launches))
