"""The launch suite's chain as a bare loop of pyopencl launches: the least that a bound call can cost."""

import itertools

import pyopencl.array as cl_array

from benchmarks.case import Case
from benchmarks.contenders import Prepared
from benchmarks.opencl import buffer_of, launcher, shared_queue
from benchmarks.timing import back_to_back

_SOURCE = """
kernel void increment(global const float* x, global float* y) {
  y[get_global_id(0)] = x[get_global_id(0)] + 1;
}
"""


def prepare(case: Case) -> Prepared:
    queue, (x,) = shared_queue(), case.arrays
    arrays = [cl_array.to_device(queue, x) for _ in range(case.workload.launches + 1)]
    links = itertools.pairwise(map(buffer_of, arrays))
    launches = [launcher(_SOURCE, list(link), x.size, x.size) for link in links]

    def run() -> None:
        for launch in launches:
            launch()

    return Prepared(back_to_back(run, queue.finish), lambda: [arrays[-1].get()], len(launches))
