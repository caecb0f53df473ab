"""How every contender and ceiling is timed."""

import math
import statistics
import time
from collections.abc import Callable, Sequence

type Batch = Callable[[int], float]
"""Makes a number of calls, and returns the seconds that they took."""

_ROUNDS = 5
_TURNS = 40


def back_to_back(call: Callable[[], object], finish: Callable[[], object] = lambda: None) -> Batch:
    """Wall-clock time from the first call until the device has finished the last."""

    def batch(count: int) -> float:
        start = time.perf_counter()
        for _ in range(count):
            call()
        finish()
        return time.perf_counter() - start

    return batch


def _round_seconds(on_gpu: bool) -> float:
    return 0.008 if on_gpu else 0.06


def _calls_that_fill(batch: Batch, seconds: float) -> int:
    count = 1
    while True:
        # By the wall clock: a batch may report kernel time, which is far less.
        start = time.perf_counter()
        batch(count)
        elapsed = time.perf_counter() - start
        if elapsed > 0.6 * seconds:
            return count
        count = math.ceil(count * seconds / elapsed)


def seconds_per_call(batch: Batch, *, on_gpu: bool) -> float:
    """The median of several rounds after a warm-up. Calls that outlast many rounds are made only twice."""
    if not on_gpu:
        time.sleep(0.3)  # the last contender's threads spin for a while
    if (first := batch(1)) > 20 * _round_seconds(on_gpu):
        return min(first, batch(1))
    count = _calls_that_fill(batch, _round_seconds(on_gpu))
    return statistics.median(batch(count) for _ in range(_ROUNDS if count > 1 else 3)) / count


def seconds_in_turns(batches: Sequence[Batch], *, on_gpu: bool) -> list[float]:
    """For close rivals: over many short rounds taken in turn, all meet the same drift of clocks and load."""
    count = max(_calls_that_fill(batch, _round_seconds(on_gpu) / 4) for batch in batches)
    rounds = [[batch(count) for batch in batches] for _ in range(_TURNS)]
    return [statistics.median(times) / count for times in zip(*rounds, strict=True)]
