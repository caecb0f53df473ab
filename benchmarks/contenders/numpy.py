"""NumPy, operator by operator."""

import numpy as np

from benchmarks.case import Array, Case
from benchmarks.contenders import Prepared
from benchmarks.numpy_ops import NumpyOps


def prepare(case: Case) -> Prepared:
    def run() -> list[Array]:
        return [np.ascontiguousarray(view) for view in NumpyOps().evaluate(case.workload.graph, case.arrays)]

    return Prepared.on_host(run)
