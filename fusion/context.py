"""The context: one device, and the tensors that sketches on it may share."""

from collections.abc import Sequence
from typing import Any

import attrs
import pyopencl as cl
import pyopencl.array as cl_array
from numpy.typing import ArrayLike, DTypeLike

from dynamic_fusion.fusion import transfers
from dynamic_fusion.fusion.components import Buffer, MemoryType, source
from dynamic_fusion.fusion.description import DeviceDescription, GpuTarget
from dynamic_fusion.fusion.devices import ensure_not_forked, open_queue
from dynamic_fusion.fusion.dtypes import element_type
from dynamic_fusion.fusion.errors import require
from dynamic_fusion.fusion.packing import ReshapedRhs
from dynamic_fusion.fusion.tensor import Quantization, TensorInfo, checked_shape


class GpuWorkloadContext:
    """Owns a device's queue and makes the tensors that sketches read.

    `device` is a pyopencl device, context or queue, "gpu", "cpu" or part of a name; by default
    `PYOPENCL_CTX`, else the best device that works. `target` applies a Mali GPU's heuristics to the
    device at hand. `description` replaces all that planning knows of the device.
    """

    def __init__(
        self,
        device: cl.Device | cl.Context | cl.CommandQueue | str | None = None,
        *,
        target: GpuTarget | None = None,
        description: DeviceDescription | None = None,
    ) -> None:
        require(isinstance(target, GpuTarget | None), f"target must be a GpuTarget, not {target!r}")
        require(
            isinstance(description, DeviceDescription | None), f"{description!r} is not a DeviceDescription"
        )
        self.queue = open_queue(device)
        self.device = self.queue.device
        self._opencl_context = self.queue.context  # Intel's queues do not keep theirs alive.
        described = description or DeviceDescription.of(self.device)
        self.description = attrs.evolve(described, target=target or described.target)

    def __repr__(self) -> str:
        return f"GpuWorkloadContext({self.description.name!r})"

    @property
    def target(self) -> GpuTarget:
        """The GPU whose heuristics apply."""
        return self.description.target

    def create_tensor_info(
        self,
        shape: Sequence[int] | int,
        dtype: DTypeLike,
        *,
        name: str | None = None,
        quantization: Quantization | None = None,
        lock_paddings: bool = False,
        reshaped: ReshapedRhs | None = None,
    ) -> TensorInfo:
        """A tensor that the user supplies or receives on each run.

        `lock_paddings` keeps it out of images; `reshaped` declares data that was packed earlier.
        """
        buffer = Buffer(checked_shape(shape), element_type(dtype), MemoryType.USER)
        return self._tensor(buffer, name, quantization, reshaped, lock_paddings=lock_paddings)

    def create_constant(
        self,
        array: ArrayLike | cl_array.Array,
        *,
        name: str | None = None,
        quantization: Quantization | None = None,
        reshaped: ReshapedRhs | None = None,
    ) -> TensorInfo:
        """A snapshot of a host or device array, uploaded once and shared by every runtime."""
        ensure_not_forked()
        values: Any = array if isinstance(array, cl_array.Array) else transfers.host_array(array)
        shape, dtype = checked_shape(values.shape), element_type(values.dtype)
        require(all(shape), f"a constant cannot be empty; its shape is {shape}")
        self.check_allocation("the constant", values.size * dtype.itemsize)
        buffer = Buffer(shape, dtype, MemoryType.CONSTANT, transfers.snapshot(self.queue, values))
        return self._tensor(buffer, name, quantization, reshaped)

    def check_allocation(self, what: str, nbytes: int) -> None:
        """Refuse a tensor that no buffer of the device can hold."""
        limit = self.description.max_allocation_bytes
        require(
            nbytes <= limit, f"{what} needs {nbytes:,} bytes; the device allocates at most {limit:,} at once"
        )

    def _tensor(
        self,
        buffer: Buffer,
        name: str | None,
        quantization: Quantization | None,
        reshaped: ReshapedRhs | None,
        *,
        lock_paddings: bool = False,
    ) -> TensorInfo:
        require(isinstance(name, str | None), f"a tensor's name must be a string, not {name!r}")
        require(isinstance(quantization, Quantization | None), f"{quantization!r} is not a Quantization")
        require(isinstance(reshaped, ReshapedRhs | None), f"{reshaped!r} is not a ReshapedRhs")
        self.check_allocation(f"a tensor of shape {buffer.shape}", buffer.nbytes)
        shape = buffer.shape
        if reshaped:
            reshaped.check()
            require(
                shape[-2:] == reshaped.shape, f"{reshaped} has shape (..., *{reshaped.shape}), not {shape}"
            )
            shape = (*shape[:-2], reshaped.k, reshaped.n)
        if quantization:
            quantization.check(shape, buffer.dtype)
        return TensorInfo(
            context=self,
            component=source(buffer),
            buffer=buffer,
            name=name,
            quantization=quantization,
            lock_paddings=lock_paddings,
            reshaped=reshaped,
        )
