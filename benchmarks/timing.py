"""How every contender and ceiling is timed."""

import math
import statistics
import time
from collections.abc import Callable
from typing import TypeAlias

Batch: TypeAlias = Callable[[int], float]
"""Makes a number of calls, and returns the seconds that they took."""

_ROUNDS = 5


def back_to_back(call: Callable[[], object], finish: Callable[[], object] = lambda: None) -> Batch:
    """Wall-clock time from the first call until the device has finished the last."""

    def batch(count: int) -> float:
        start = time.perf_counter()
        for _ in range(count):
            call()
        finish()
        return time.perf_counter() - start

    return batch


def seconds_per_call(batch: Batch, *, on_gpu: bool) -> float:
    """The median of several rounds, after a warm-up that also finds how many calls fill a round."""
    round_seconds = 0.01 if on_gpu else 0.06
    if not on_gpu:
        time.sleep(0.3)  # the last contender's threads spin for a while
    batch(1)
    count = 1
    while True:
        # Rounds are sized by the wall clock: a batch may report kernel time, which is far less.
        start = time.perf_counter()
        first = batch(count)
        elapsed = time.perf_counter() - start
        if elapsed > 0.6 * round_seconds:
            break
        count = math.ceil(count * round_seconds / elapsed)
    if elapsed > 20 * round_seconds and count == 1:
        return min(first, batch(1))
    return statistics.median(batch(count) for _ in range(_ROUNDS)) / count
