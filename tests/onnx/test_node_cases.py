"""ONNX's own node tests. Each passes or is refused; `--exhaustive` builds them all instead of a sample."""

import contextlib
import random
import warnings

import numpy as np
import onnx
import pytest
from onnx.backend.test.loader import load_model_tests

from dynamic_fusion.onnx import Backend, UnsupportedModelError
from dynamic_fusion.onnx.graph import Graph
from dynamic_fusion.onnx.values import Constant
from tests.onnx.support import translated

SAMPLE = 16
SHARDS = 16


def arrays(values):
    return [
        onnx.numpy_helper.to_array(v) if isinstance(v, onnx.TensorProto) else np.asarray(v) for v in values
    ]


def feeds_of(case):
    return dict(zip((i.name for i in case.model.graph.input), arrays(case.data_sets[0][0]), strict=True))


@pytest.fixture(scope="module")
def accepted(context, pytestconfig):
    """The cases that become a sketch. Anything but a clean refusal of the others fails here."""
    with warnings.catch_warnings(action="ignore"):
        cases = load_model_tests(kind="node")
    found = []
    for case in cases:
        # A function's body, spelled out, repeats a case that is there anyway.
        if "expanded" not in case.name or pytestconfig.getoption("--exhaustive"):
            with contextlib.suppress(UnsupportedModelError):
                Graph.load(case.model)
                translated(context, case.model, feeds_of(case))
                found.append(case)
    return found


def in_float32(case):
    """What ONNX's reference evaluator makes of the case's graph in float32.

    A float16 case's stored answer was rounded after every step. That of a spelled-out function is the
    operator's, which the body may not reach: log(sum(exp(x))) loses log-probabilities near 0.
    """
    from onnx.reference import ReferenceEvaluator

    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    for node in model.graph.node:
        for attribute in node.attribute:
            if (node.op_type, attribute.name, attribute.i) == ("Cast", "to", onnx.TensorProto.FLOAT16):
                attribute.i = onnx.TensorProto.FLOAT
    feeds = {name: a.astype(np.float32) if a.dtype == np.float16 else a for name, a in feeds_of(case).items()}
    return ReferenceEvaluator(model).run(None, feeds)


def mismatch(case, results):
    """Why the results are outside the case's own tolerance, if they are."""
    for number, (actual, expected) in enumerate(zip(results, arrays(case.data_sets[0][1]), strict=True)):
        if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
            return f"{actual.dtype}{actual.shape} instead of {expected.dtype}{expected.shape}"
        tolerance = {"rtol": case.rtol, "atol": case.atol, "equal_nan": True}
        is_right = (
            np.allclose(actual, expected, **tolerance)
            if expected.dtype.kind == "f"
            else np.array_equal(actual, expected)
        )
        if not is_right and (expected.dtype == np.float16 or "expanded" in case.name):
            is_right = np.allclose(actual.astype(np.float32), in_float32(case)[number], **tolerance)
        if not is_right:
            return f"output {number} is {actual.ravel()[:8]} instead of {expected.ravel()[:8]}"
    return None


def assert_right(cases, context):
    results = ((case, Backend.prepare(case.model, context=context).run(feeds_of(case))) for case in cases)
    assert {case.name: why for case, outputs in results if (why := mismatch(case, outputs))} == {}


def assert_right_when_folded(cases, context):
    """With their inputs as weights, many cases need no kernel, and so test the host's arithmetic."""
    wrong, folded = {}, 0
    for case in cases:
        model = onnx.ModelProto.FromString(case.model.SerializeToString())
        model.graph.initializer.extend(
            onnx.numpy_helper.from_array(a, name) for name, a in feeds_of(case).items()
        )
        outputs = translated(context, model, {}).outputs.values()
        if all(isinstance(output, Constant) for output in outputs):
            folded += 1
            wrong[case.name] = mismatch(case, [output.array for output in outputs])
    assert {name: why for name, why in wrong.items() if why} == {}
    assert folded >= 400


def test_cases_pass_or_are_refused(accepted, context):
    """One test, since each worker would spend ten seconds on making the cases."""
    assert len(accepted) >= 750
    assert_right_when_folded([case for case in accepted if "expanded" not in case.name], context)
    assert_right(random.Random(0).sample(accepted, SAMPLE), context)


@pytest.mark.skipif("not config.getoption('--exhaustive')", reason="it builds a thousand kernels")
@pytest.mark.parametrize("shard", range(SHARDS))
def test_every_accepted_case_passes(accepted, context, shard):
    start, end = (len(accepted) * edge // SHARDS for edge in (shard, shard + 1))
    print(f"cases {start} to {end} of {len(accepted)}")
    assert_right(accepted[start:end], context)
