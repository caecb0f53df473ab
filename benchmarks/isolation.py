"""Worker processes, so that a crash, a hang or a faulted driver costs one cell and not the run."""

import contextlib
import multiprocessing
import os
import queue
import tempfile
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from typing import Any
from unittest import mock

_SPAWN = multiprocessing.get_context("spawn")


class WorkerError(Exception):
    """A task raised, crashed or took too long."""

    def __init__(self, message: str, details: str = "") -> None:
        super().__init__(message)
        self.details = details


def _guarded[T](task: Callable[..., T], *arguments: Any) -> T:
    """Turns errors into text: drivers' and compilers' own may not survive pickling."""
    try:
        return task(*arguments)
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        text = f"{type(error).__name__} at {Path(frame.filename).name}:{frame.lineno}: {error}"
        raise WorkerError(text, traceback.format_exc()) from None


class Worker:
    """One process, started when needed and killed on leaving the `with` block."""

    def __init__(self, limit_seconds: float) -> None:
        self._limit_seconds = limit_seconds
        self._start()

    def _start(self) -> None:
        self._executor = ProcessPoolExecutor(1, _SPAWN)

    def _kill(self) -> None:
        for process in list(self._executor._processes.values()):
            process.kill()
        self._executor.shutdown(cancel_futures=True)

    def restart(self) -> None:
        self._kill()
        self._start()

    def __enter__(self) -> "Worker":
        return self

    def __exit__(self, *_: object) -> None:
        self._kill()

    def call[T](self, task: Callable[..., T], *arguments: Any) -> T:
        try:
            return self._executor.submit(_guarded, task, *arguments).result(self._limit_seconds)
        except (TimeoutError, BrokenProcessPool) as error:
            self.restart()
            hung = isinstance(error, TimeoutError)
            raise WorkerError(
                f"no answer in {self._limit_seconds:g} s" if hung else "the process died"
            ) from None


@contextlib.contextmanager
def side_by_side(count: int, limit_seconds: float) -> Iterator[Callable[..., Future[bool]]]:
    """Gives `start(task, *arguments)`, whose future tells whether the task succeeded.

    Not one pool of processes: a crash would end it, and a faulted driver would fail task after task.
    """
    idle: queue.SimpleQueue[Worker] = queue.SimpleQueue()

    def attempt(task: Callable[..., object], *arguments: Any) -> bool:
        worker = idle.get()
        try:
            worker.call(task, *arguments)
        except WorkerError:
            worker.restart()
            return False
        finally:
            idle.put(worker)
        return True

    with contextlib.ExitStack() as stack:
        for _ in range(count):
            idle.put(stack.enter_context(Worker(limit_seconds)))
        threads = ThreadPoolExecutor(count)
        stack.callback(threads.shutdown, cancel_futures=True)
        yield lambda *call: threads.submit(attempt, *call)


@contextlib.contextmanager
def no_tuning_records() -> Iterator[None]:
    """An empty tuning file of its own for the block, and for the processes that start in it."""
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.dict(os.environ, DYNAMIC_FUSION_TUNING_FILE=str(Path(folder, "tuning.json"))),
    ):
        yield


def spare_cores() -> int:
    return (len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1) - 1
