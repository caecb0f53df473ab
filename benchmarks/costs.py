"""What comes before the first answer: importing, planning and building, and the device memory needed.

Each figure comes from a new process: cold with every cache empty, warm with what the cold one left.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import dynamic_fusion as df
from benchmarks import graphs, measure
from benchmarks.case import Case
from benchmarks.contenders import ours
from benchmarks.isolation import Worker, WorkerError, no_tuning_records, spare_cores
from benchmarks.report import say
from benchmarks.suites import suites
from benchmarks.workload import Input, Workload
from dynamic_fusion.codegen.plan import plan

CACHE_VARIABLES = ("DYNAMIC_FUSION_CACHE_DIR", "POCL_CACHE_DIR", "CUDA_CACHE_PATH", "XDG_CACHE_HOME")
_SAMPLED_SUITES = ("acl", "square", "memory", "attention", "conv", "patterns")
_CHAINS = (1_000, 10_000)
_COLUMNS = ("sketch ms", "plan ms", "cold build ms", "warm build ms", "kernels", "device MB")
_LIMIT_SECONDS = 120


def _import_seconds() -> float:
    code = "from time import perf_counter as now; start = now(); import dynamic_fusion; print(now() - start)"
    return statistics.median(float(subprocess.check_output([sys.executable, "-c", code])) for _ in range(3))


def _first_answer(workload: Workload, caches: str, build: str | None) -> dict[str, float]:
    """A build, which `build` names, lasts until the first call has ended: some drivers compile only then."""
    os.environ.update({variable: str(Path(caches, variable)) for variable in CACHE_VARIABLES})
    case = Case(workload, on_gpu=measure.describe_device()[1])
    began = time.perf_counter()
    sketch, arrays = ours.sketched(case)
    sketched = time.perf_counter()
    kernels = plan(sketch.results, sketch.context.description)
    planned = time.perf_counter()
    costs = {
        "sketch ms": (sketched - began) * 1e3,
        "plan ms": (planned - sketched) * 1e3,
        "kernels": len(kernels),
    }
    if build:
        inputs, began = ours.on_device(arrays), time.perf_counter()
        prepared = ours.bound(df.ClWorkloadRuntime(sketch), inputs)
        prepared.batch(1)
        costs |= {build: (time.perf_counter() - began) * 1e3, "device MB": (prepared.device_bytes or 0) / 1e6}
    return costs


def _costs(workload: Workload, builds: tuple[str | None, ...]) -> dict[str, float]:
    costs: dict[str, float] = {}
    with tempfile.TemporaryDirectory() as caches:
        try:
            for build in builds:
                with Worker(_LIMIT_SECONDS) as process:
                    costs |= process.call(_first_answer, workload, caches, build)
        except WorkerError as error:
            say(f"! {workload.label}: {error}")
    return costs


def _workloads(names: list[str], on_gpu: bool) -> list[Workload]:
    listed = [
        [workload for workload in suites()[name].workloads(on_gpu) if isinstance(workload, Workload)]
        for name in names or _SAMPLED_SUITES
    ]
    return [workload for suite in listed for workload in (suite if names else suite[:1])]


def main() -> int | str:
    parser = argparse.ArgumentParser("python -m benchmarks.costs", description=__doc__)
    parser.add_argument(
        "--suite",
        action="append",
        default=[],
        choices=[name for name in suites() if name not in {"launch", "interfaces", "models", "transformers"}],
        help="all of its workloads; repeat for more (default: one workload each of six suites)",
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the figures here")
    options = parser.parse_args()
    try:
        with Worker(_LIMIT_SECONDS) as process:
            device, on_gpu = process.call(measure.describe_device)
    except WorkerError as error:
        return str(error)
    imports = _import_seconds()
    say(f"{device}\n\n`import dynamic_fusion` takes {imports:.2f} s.")

    chains = [
        Workload(f"chain of {n:,}", partial(graphs.increments, count=n), [Input((64,))]) for n in _CHAINS
    ]
    jobs = [(w, _COLUMNS[2:4]) for w in _workloads(options.suite, on_gpu)] + [(w, (None,)) for w in chains]
    rows = {}
    say(f"\n| Workload | {' | '.join(_COLUMNS)} |\n|---|{'--:|' * len(_COLUMNS)}")
    with no_tuning_records(), ThreadPoolExecutor(max(1, spare_cores())) as threads:
        for workload, future in [(w, threads.submit(_costs, w, builds)) for w, builds in jobs]:
            costs = rows[workload.label] = future.result()
            cells = (f"{costs[column]:,.0f}" if column in costs else "" for column in _COLUMNS)
            say(f"| {workload.label} | {' | '.join(cells)} |")
    if options.json:
        options.json.write_text(
            json.dumps({"device": device, "import seconds": imports, "rows": rows}, indent=1)
        )
    return int(not all(rows.values()))


if __name__ == "__main__":
    sys.exit(main())
