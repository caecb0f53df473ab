"""Showing a buffer to a kernel as an image of 4-element pixels."""

from typing import Any, cast

import numpy as np
import pyopencl as cl

from dynamic_fusion.fusion.components import Buffer, MemoryType
from dynamic_fusion.fusion.description import DeviceDescription
from dynamic_fusion.fusion.dtypes import FLOAT16
from dynamic_fusion.runtime.engine import Engine


class ImageArgument:
    """A view of the buffer where the device allows one, else a copy. `steps` go before each launch."""

    def __init__(
        self, engine: Engine, kernel: cl.Kernel, number: int, buffer: Buffer, row_length: int
    ) -> None:
        self._engine, self._kernel, self._number = engine, kernel, number
        channels = cl.channel_type.HALF_FLOAT if buffer.dtype == FLOAT16 else cl.channel_type.FLOAT
        self._format = cl.ImageFormat(cl.channel_order.RGBA, channels)
        self._pixel_bytes = 4 * buffer.dtype.itemsize
        self._shape = row_length // 4, buffer.nbytes // buffer.dtype.itemsize // row_length
        # The real device, whatever description the plan was made for.
        device = DeviceDescription.of(engine.queue.device)
        self._rows_fit = bool(device.image_pitch_pixels) and self._shape[0] % device.image_pitch_pixels == 0
        self._alignment = max(1, device.image_base_pixels) * self._pixel_bytes
        self._is_constant = buffer.memory_type is MemoryType.CONSTANT
        # The user's memory may allow a view on one run and not on the next.
        is_always_view = self._rows_fit and buffer.memory_type is MemoryType.AUXILIARY
        self.steps = [] if self._is_constant or is_always_view else [self._refresh]
        self._copy: cl.Image | None = None
        self._memory: Any = None

    def show(self, memory: cl.MemoryObjectHolder) -> None:
        """Make `memory` what the kernel reads from now on."""
        self._memory = cast("cl.Buffer", cl.Buffer.from_int_ptr(memory.int_ptr))
        if self._rows_fit and self._is_aligned():
            self._image = self._new_image(self._memory)
        else:
            self._image = self._copy = self._copy or self._new_image(None)
            if self._is_constant:
                self._refresh(self._engine.queue)
        self._kernel.set_arg(self._number, self._image)

    def _is_aligned(self) -> bool:
        """The driver aligns what it allocates; host memory and sub-buffers start where the user put them."""
        start: int = self._memory.offset
        if self._memory.flags & cl.mem_flags.USE_HOST_PTR:
            start = self._memory.get_host_array((1,), np.uint8).ctypes.data
        return start % self._alignment == 0

    def _new_image(self, viewed: cl.Buffer | None) -> cl.Image:
        layout: Any = cl.ImageDescriptor()
        layout.image_type = cl.mem_object_type.IMAGE2D
        layout.shape = self._shape
        layout.pitches = (0 if viewed is None else self._shape[0] * self._pixel_bytes,)
        layout.array_size = layout.num_mip_levels = layout.num_samples = 0
        if viewed is not None:
            layout.buffer = viewed
        return cl.Image(self._engine.queue.context, cl.mem_flags.READ_ONLY, self._format, desc=layout)

    def _refresh(self, queue: cl.CommandQueue) -> cl.Event:
        if self._image is not self._copy:
            return cl.enqueue_marker(queue)
        # PoCL 3.0 crashes when this copy reads a sub-buffer, so it reads the parent.
        whole = self._memory.associated_memobject or self._memory
        # pyopencl's annotations leave out `offset`, which this copy requires.
        place: dict[str, Any] = {"offset": self._memory.offset, "origin": (0, 0), "region": self._shape}
        event: cl.Event = cl.enqueue_copy(queue, self._image, whole, **place)
        return event
