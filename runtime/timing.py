"""Device time of kernels."""

import statistics

from dynamic_fusion.runtime.launches import Launches


def kernel_seconds(launches: Launches, rounds: int) -> list[float]:
    """The median time of each kernel, after one round to warm up."""
    engine = launches.workload.engine
    queue = engine.profiling_queue
    with engine.lock:
        engine.queue.finish()
        try:
            events = [
                [[step(queue) for step in steps] for steps in launches.steps_by_kernel]
                for _ in range(1 + rounds)
            ]
        finally:
            queue.finish()
    nanoseconds = [
        [sum(e.profile.end - e.profile.start for e in kernel) for kernel in run] for run in events[1:]
    ]
    return [max(1, statistics.median(times)) * 1e-9 for times in zip(*nanoseconds, strict=True)]
