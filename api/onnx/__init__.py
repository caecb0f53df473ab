"""ONNX models on OpenCL, with ONNX Runtime's habits. Needs the extra `onnx`."""

import importlib.util

from dynamic_fusion.fusion.errors import FusionError

if importlib.util.find_spec("onnx") is None:

    class MissingPackageError(FusionError, ImportError):
        """The onnx package is not installed."""

    raise MissingPackageError('ONNX models need the extra `onnx`: in a clone, run `pip install ".[onnx]"`')

from dynamic_fusion.onnx.backend import Backend, BackendRep
from dynamic_fusion.onnx.errors import ModelError, UnsupportedModelError
from dynamic_fusion.onnx.feeds import NodeArg
from dynamic_fusion.onnx.session import InferenceSession

__all__ = ["Backend", "BackendRep", "InferenceSession", "ModelError", "NodeArg", "UnsupportedModelError"]
