"""Reading a model and its tensors, which may lie in files beside it."""

import os
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]

from dynamic_fusion.onnx.errors import ModelError
from dynamic_fusion.onnx.values import Array

type ModelSource = str | os.PathLike[str] | bytes | onnx.ModelProto


class ModelFile:
    """A parsed model, which is never changed, and where it came from."""

    def __init__(self, source: ModelSource) -> None:
        self._path = Path(source) if isinstance(source, str | os.PathLike) else None
        self.label = "the model" if self._path is None else repr(str(self._path))
        self.model = source if isinstance(source, onnx.ModelProto) else self._parsed(source)
        if not (self.model.ir_version and self.model.HasField("graph") and self.model.opset_import):
            raise ModelError(
                f"{self.label} is truncated or is not ONNX: it lacks a version, a graph or an opset"
            )

    def array(self, tensor: onnx.TensorProto) -> Array:
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            data = self._external_bytes(tensor)
            tensor = onnx.TensorProto(
                name=tensor.name, dims=tensor.dims, data_type=tensor.data_type, raw_data=data
            )
        try:
            if min(tensor.dims, default=0) < 0:
                raise ValueError(f"its shape is {list(tensor.dims)}")
            return onnx.numpy_helper.to_array(tensor)
        except (ValueError, TypeError, KeyError) as error:
            raise ModelError(f"the tensor {tensor.name!r} in {self.label} is damaged: {error}") from error

    def _parsed(self, source: object) -> onnx.ModelProto:
        try:
            data = source if self._path is None else self._path.read_bytes()
        except (OSError, ValueError) as error:
            raise ModelError(f"{self.label} cannot be read: {getattr(error, 'strerror', error)}") from error
        if not isinstance(data, bytes | bytearray | memoryview):
            raise ModelError(f"a model is a path, bytes or an onnx.ModelProto, not a {type(source).__name__}")
        try:
            return onnx.load_model_from_string(bytes(data))
        except DecodeError as error:
            raise ModelError(f"{self.label} is truncated or is not ONNX: {error}") from error

    def _external_bytes(self, tensor: onnx.TensorProto) -> bytes:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location: str = entries.get("location", "")
        what = f"the external data {location!r} of the tensor {tensor.name!r}"
        if self._path is None:
            raise ModelError(f"{what} has no folder to be found in; open the model by its path")
        try:
            path = (self._path.parent / location).resolve()
            # A download cache links the model and its data to files that lie together elsewhere.
            folders = self._path.parent.resolve(), self._path.resolve().parent
            if not any(map(path.is_relative_to, folders)):
                raise ModelError(f"{what} lies outside the model's folder")
            if not path.is_file():
                raise ModelError(f"{what} is missing; it belongs beside {self.label}")
            size, offset = path.stat().st_size, int(entries.get("offset", 0))
            length = int(entries.get("length", size - offset))
            if not 0 <= offset <= offset + length <= size:
                raise ModelError(
                    f"{what} is truncated: it has {size:,} bytes, and {offset + length:,} are needed"
                )
            with path.open("rb") as file:
                file.seek(offset)
                return file.read(length)
        except (OSError, ValueError, TypeError, RuntimeError) as error:
            raise ModelError(f"{what} cannot be read: {error}") from error
