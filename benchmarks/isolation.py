"""Worker processes, so that a crash, a hang or a faulted driver costs one cell and not the run."""

import multiprocessing
import os
import traceback
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from typing import Any, TypeVar

_T = TypeVar("_T")
_SPAWN = multiprocessing.get_context("spawn")


class WorkerError(Exception):
    """A task raised, crashed or took too long."""

    def __init__(self, message: str, details: str = "") -> None:
        super().__init__(message)
        self.details = details


def _guarded(task: Callable[..., _T], *arguments: Any) -> _T:
    """Turns errors into text: drivers' and compilers' own may not survive pickling."""
    try:
        return task(*arguments)
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        text = f"{type(error).__name__} at {Path(frame.filename).name}:{frame.lineno}: {error}"
        raise WorkerError(text, traceback.format_exc()) from None


class Workers:
    """`count` processes, started when needed and killed on leaving the `with` block."""

    def __init__(self, count: int, limit_seconds: float) -> None:
        self._count = count
        self._limit_seconds = limit_seconds
        self._start()

    def _start(self) -> None:
        self._executor = ProcessPoolExecutor(self._count, _SPAWN)

    def _kill(self) -> None:
        for process in list(self._executor._processes.values()):
            process.kill()
        self._executor.shutdown(cancel_futures=True)

    def restart(self) -> None:
        self._kill()
        self._start()

    def __enter__(self) -> "Workers":
        return self

    def __exit__(self, *_: object) -> None:
        self._kill()

    def call(self, task: Callable[..., _T], *arguments: Any) -> _T:
        try:
            return self._executor.submit(_guarded, task, *arguments).result(self._limit_seconds)
        except (TimeoutError, BrokenProcessPool) as error:
            self.restart()
            hung = isinstance(error, TimeoutError)
            raise WorkerError(
                f"no answer in {self._limit_seconds:g} s" if hung else "the process died"
            ) from None

    def start_all(
        self, task: Callable[..., object], calls: Sequence[tuple[Any, ...]]
    ) -> Callable[[], object]:
        """Starts tasks whose results and failures do not matter; the function returned waits for them."""
        futures = [self._executor.submit(_guarded, task, *arguments) for arguments in calls]
        return lambda: wait(futures, self._limit_seconds)


def spare_cores() -> int:
    return (len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1) - 1
