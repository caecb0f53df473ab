"""Small models in ONNX's text syntax, and their comparison with ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime

from dynamic_fusion.onnx import InferenceSession
from dynamic_fusion.onnx.builder import Builder
from dynamic_fusion.onnx.graph import Graph
from dynamic_fusion.onnx.translation import known_feeds, translate
from dynamic_fusion.onnx.values import ConstantPool

_random = np.random.default_rng(0)


def normal(*shape, scale=1.0):
    return (_random.standard_normal(shape) * scale).astype(np.float32)


def model_of(graph, opset=20, /, **weights):
    """`graph` is "(inputs) => (outputs) { nodes }"; Python floats become float32."""
    header = f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]>'
    model = onnx.parser.parse_model(f"{header} model {graph}")
    for name, value in weights.items():
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return model


def reference(model, feeds):
    """ONNX Runtime's answer, without its rewrites."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 3, 1
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    return onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"]).run(None, feeds)


def relative_error(actual, expected):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    exact = expected.astype(np.float64)
    return np.linalg.norm((actual - exact).ravel()) / (np.linalg.norm(exact.ravel()) or 1)


def checked_session(context, model, feeds, *, float16=False):
    """A session whose every output has matched ONNX Runtime's."""
    session = InferenceSession(model, context=context, float16=float16)
    pairs = zip(session.get_outputs(), session.run(None, feeds), reference(model, feeds), strict=True)
    for output, actual, expected in pairs:
        limit = 0 if expected.dtype.kind != "f" else 1e-2 if float16 else 1e-5
        assert relative_error(actual, expected) <= limit, output.name
    return session


def translated(context, model, feeds, *, float16=False):
    """The model as a sketch. Nothing is built."""
    graph = Graph.load(model)
    return translate(graph, Builder(ConstantPool(context), float16=float16), feeds, known_feeds(graph, feeds))
