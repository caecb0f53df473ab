"""The interface through which ONNX's own tests and tools run a model."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

import dynamic_fusion as df
from dynamic_fusion.onnx.session import InferenceSession


class BackendRep(base.BackendRep):
    """A prepared model."""

    def __init__(self, session: InferenceSession) -> None:
        self.session = session

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """`inputs` are a mapping by name, a list in the model's order, or the one input's array."""
        if kwargs:
            raise df.BindingError(f"run takes no options, but got {', '.join(kwargs)}")
        if not isinstance(inputs, Mapping):
            arrays = inputs if isinstance(inputs, Sequence) else [inputs]
            names = [given.name for given in self.session.get_inputs()]
            if len(arrays) != len(names):
                raise df.BindingError(f"the model has the inputs {names}, but was fed {len(arrays)}")
            inputs = dict(zip(names, arrays, strict=True))
        outputs = base.namedtupledict("Outputs", [output.name for output in self.session.get_outputs()])
        return outputs(*self.session.run(None, inputs))


class Backend(base.Backend):
    """ONNX knows the devices "CPU" and "CUDA". "CPU" means arrays on the host, whichever device computes."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        """Whether this is "CPU"; choose the OpenCL device with the `context` option."""
        return device.partition(":")[0] == "CPU"

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        """Whether `prepare` accepts the model."""
        try:
            cls.prepare(model, device, **kwargs)
        except df.FusionError:
            return False
        return True

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> BackendRep:
        """`kwargs` are the options of `InferenceSession`."""
        if not cls.supports_device(device):
            raise df.DeviceError(f'the device is {device!r}; use "CPU", and choose a GPU with `context`')
        # ONNX's test runner passes its tolerances along.
        options = {name: value for name, value in kwargs.items() if name not in ("rtol", "atol")}
        return BackendRep(InferenceSession(model, **options))

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """One node on a list of arrays, in the opset `opset_version` or else the latest."""
        del outputs_info  # they follow from the inputs
        helper = onnx.helper
        feeds = dict(zip(filter(None, node.input), map(np.asarray, inputs), strict=True))
        graph = helper.make_graph(
            [node],
            node.op_type,
            [
                helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape)
                for name, a in feeds.items()
            ],
            [helper.make_empty_tensor_value_info(name) for name in node.output if name],
        )
        opset = helper.make_opsetid("", kwargs.pop("opset_version", onnx.defs.onnx_opset_version()))
        return cls.prepare(helper.make_model(graph, opset_imports=[opset]), device, **kwargs).run(feeds)
