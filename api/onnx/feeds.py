"""A model's inputs and outputs as it declares them, and the check of what users feed it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import numpy as np
import onnx
import pyopencl.array as cl_array

from dynamic_fusion.fusion import transfers
from dynamic_fusion.fusion.dtypes import DType
from dynamic_fusion.fusion.errors import BindingError, ValidationError

_ELEMENT_TYPES = {f"tensor({name.lower()})": number for name, number in onnx.TensorProto.DataType.items()}
_TYPE_NAMES = {number: name for name, number in _ELEMENT_TYPES.items()} | {onnx.TensorProto.UNDEFINED: ""}


def type_name(declared: onnx.TypeProto) -> str:
    """Such as "tensor(float)" or "sequence"; "" where it is not known."""
    kind = declared.WhichOneof("value") or ""
    if kind == "tensor_type":
        return _TYPE_NAMES.get(declared.tensor_type.elem_type, "tensor(unknown)")
    return kind.removesuffix("_type")


@attrs.frozen
class NodeArg:
    """An input or an output, as ONNX Runtime describes it.

    An extent of `shape` is a number, a name or None; `shape` is None where even the rank is free.
    """

    name: str
    type: str
    shape: list[int | str | None] | None

    @classmethod
    def of(cls, value: onnx.ValueInfoProto) -> NodeArg:
        tensor = value.type.tensor_type
        shape = [
            d.dim_value if d.HasField("dim_value") and d.dim_value >= 0 else d.dim_param or None
            for d in tensor.shape.dim
        ]
        return cls(value.name, type_name(value.type), shape if tensor.HasField("shape") else None)

    @property
    def dtype(self) -> DType:
        """`type` as NumPy names it."""
        return onnx.helper.tensor_dtype_to_np_dtype(_ELEMENT_TYPES[self.type])

    def check(self, given: Any) -> Any:
        """`given` as a NumPy or pyopencl array of this type and shape."""
        array = given if isinstance(given, cl_array.Array) else self._host_array(given)
        if array.dtype.newbyteorder("=") != self.dtype:
            raise BindingError(
                f"the input {self.name!r} is {self.dtype}, but was fed {array.dtype}; convert it with astype"
            )
        if self.shape is not None and (
            len(array.shape) != len(self.shape)
            or any(
                isinstance(n, int) and n != extent for n, extent in zip(self.shape, array.shape, strict=True)
            )
        ):
            raise BindingError(
                f"the input {self.name!r} has shape {self.shape}, but was fed {list(array.shape)}"
            )
        return array

    def _host_array(self, given: Any) -> Any:
        try:
            array = transfers.host_array(given)
            # Python's numbers have no width of their own.
            is_untyped = isinstance(given, list | tuple | int | float) and not isinstance(given, np.generic)
            return (
                np.asarray(given, self.dtype)
                if is_untyped and array.dtype.kind in _kinds_within(self.dtype)
                else array
            )
        except (ValidationError, OverflowError) as error:
            raise BindingError(f"the input {self.name!r}: {error}") from error


def _kinds_within(dtype: DType) -> str:
    return {"f": "fiu", "b": "b"}.get(dtype.kind, "iu")


def checked_feeds(
    feeds: Mapping[str, Any], inputs: Sequence[NodeArg], optional: Sequence[NodeArg]
) -> dict[str, Any]:
    """The arrays in the model's order of inputs."""
    if not isinstance(feeds, Mapping):
        raise BindingError(f"feeds must map each input's name to an array, not be a {type(feeds).__name__}")
    arrays = {
        given.name: given.check(feeds[given.name]) for given in (*inputs, *optional) if given.name in feeds
    }
    if unknown := [name for name in feeds if name not in arrays]:
        raise BindingError(
            f"{unknown[0]!r} is not an input of the model, which has {[i.name for i in inputs]}"
        )
    if missing := [given.name for given in inputs if given.name not in arrays]:
        raise BindingError(f"no array was fed for {', '.join(map(repr, missing))}")
    return arrays
