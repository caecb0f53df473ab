"""The commands of one run, enqueued with as few events as possible.

An event costs NVIDIA's driver 2 µs on the host and 2 µs on the device, and pyopencl always asks for one.
"""

import ctypes
import functools
from collections.abc import Callable, Sequence

import pyopencl as cl

from dynamic_fusion.fusion.loader import opencl_loader

type Step = Callable[[cl.CommandQueue], cl.Event]


class Launch:
    """The step that runs a kernel, whose arguments are set."""

    def __init__(self, kernel: cl.Kernel, groups: int, group_size: int) -> None:
        self.kernel, self.sizes = kernel, ((groups * group_size,), (group_size,))

    def __call__(self, queue: cl.CommandQueue) -> cl.Event:
        return cl.enqueue_nd_range_kernel(queue, self.kernel, *self.sizes)


def in_order(steps: Sequence[Step], queue: cl.CommandQueue) -> Callable[[], cl.Event]:
    """A function that enqueues the steps, and returns the event of the last."""
    *leading, last = steps
    enqueue_leading, enqueue_last = without_events(leading, queue), _with_event(last, queue)

    def enqueue() -> cl.Event:
        enqueue_leading()
        return enqueue_last()

    return enqueue if leading else enqueue_last


def without_events(steps: Sequence[Step], queue: cl.CommandQueue) -> Callable[[], None]:
    """A function that enqueues the steps."""
    attempts = [(_attempt(step, queue), step) for step in steps]

    def enqueue() -> None:
        for attempt, step in attempts:
            if attempt():
                step(queue)

    return enqueue


def _with_event(step: Step, queue: cl.CommandQueue) -> Callable[[], cl.Event]:
    if isinstance(step, Launch):
        return functools.partial(cl.enqueue_nd_range_kernel, queue, step.kernel, *step.sizes)
    return functools.partial(step, queue)


def _attempt(step: Step, queue: cl.CommandQueue) -> Callable[[], int]:
    """Returns 0 if it has enqueued the step. pyopencl takes the others, and raises the driver's error."""
    if not isinstance(step, Launch):
        return lambda: 1
    handles = (ctypes.c_void_p(owner.int_ptr) for owner in (queue, step.kernel))
    sizes = (ctypes.byref(ctypes.c_size_t(size)) for (size,) in step.sizes)
    return functools.partial(opencl_loader().clEnqueueNDRangeKernel, *handles, 1, None, *sizes, 0, None, None)
