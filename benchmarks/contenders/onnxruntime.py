"""ONNX Runtime on the CPU: all optimizations, constants as initializers, and results bound in advance."""

import onnxruntime

from benchmarks.case import Case
from benchmarks.contenders import Prepared
from benchmarks.model_case import ModelCase
from benchmarks.onnx_ops import OnnxCase
from benchmarks.timing import back_to_back


def prepare(case: Case) -> Prepared:
    exported, options = OnnxCase(case), onnxruntime.SessionOptions()
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(exported.model, options, providers=["CPUExecutionProvider"])
    if case.workload.on_host:
        return Prepared.on_host(lambda: exported.restore(session.run(None, exported.feeds)))

    binding = session.io_binding()
    values = [onnxruntime.OrtValue.ortvalue_from_numpy(array) for array in session.run(None, exported.feeds)]
    for name, array in exported.feeds.items():
        binding.bind_cpu_input(name, array)
    for name, value in zip(exported.outputs, values, strict=True):
        binding.bind_ortvalue_output(name, value)
    return Prepared(
        back_to_back(lambda: session.run_with_iobinding(binding)),
        lambda: exported.restore([value.numpy() for value in values]),
    )


def model(case: ModelCase) -> Prepared:
    session = onnxruntime.InferenceSession(case.path, providers=["CPUExecutionProvider"])
    return Prepared.on_host(lambda: session.run(None, case.feeds))
