"""Marking the results of a sketch."""

from dynamic_fusion.fusion.components import MemoryType
from dynamic_fusion.fusion.errors import require
from dynamic_fusion.fusion.tensor import TensorInfo
from dynamic_fusion.operators.base import Operator, Result


class GpuOutput(Operator):
    """Stores `src` in a user tensor: `dst`, or a new one called `name`. Codes stay codes."""

    takes_reshaped = ("src", "dst")

    @staticmethod
    def define(src: TensorInfo, dst: TensorInfo | None = None, *, name: str | None = None) -> Result:
        if dst is None:
            dst = src.context.create_tensor_info(
                src.shape, src.dtype, name=name, quantization=src.quantization, reshaped=src.reshaped
            )
        require(dst.memory_type is MemoryType.USER, f"dst is {dst}; it must come from create_tensor_info")
        require(
            name in (None, dst.name), f"dst is called {dst.name!r}, not {name!r}; name it when you create it"
        )
        require(
            (dst.shape, dst.dtype) == (src.shape, src.dtype),
            f"dst {dst} must have the shape and type of {src}",
        )
        require(dst.quantization in (None, src.quantization), "dst is quantized unlike src; use GpuQuantize")
        require(dst.reshaped in (None, src.reshaped), "dst is declared with a layout that src does not have")
        return Result(src.component, output=dst)
