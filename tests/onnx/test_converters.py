"""What ONNX's node tests leave out: older opsets, values that are really NHWC, and the table itself."""

import inspect

import numpy as np
import onnx
import pytest

from dynamic_fusion import BindingError
from dynamic_fusion.onnx import InferenceSession, UnsupportedModelError
from dynamic_fusion.onnx.registry import CONVERTERS, FIRST_OPSET, converter_for
from dynamic_fusion.onnx.table import operator_table
from tests.onnx.support import checked_session, model_of, normal

OPSETS = range(FIRST_OPSET, onnx.defs.onnx_opset_version() + 1)
AFTER_A_POOL = {
    "broadcasts": "a = Mul(i, by_channel) b = Add(a, by_column) c = Sub(b, x) y = PRelu(c, by_channel)",
    "pieces": "a = Concat<axis=1>(i, x) b = Pad(a, pads, half) y = Slice(b, starts, ends, axes, steps)",
    "split": "a, b = Split<axis=1, num_outputs=2>(i) y = Sub(a, b)",
    "softmax": "y = Softmax<axis=1>(i)",
    "reduce": "a = ReduceMax<keepdims=0>(i, axes) y = Sub(a, half)",
    "argmax": "a = ArgMax<axis=2>(i) y = Cast<to=1>(a)",
    "resize": 'y = Resize<mode="linear">(i, "", scales)',
    "quantize": "a = QuantizeLinear(i, vector) b = DequantizeLinear(a, vector) y = Pad(b, pads, half)",
    "instance norm": "y = InstanceNormalization(i, vector, vector)",
    "gather": "y = Gather<axis=1>(i, axes)",
}
BEFORE_OPSET_13 = {
    "softmax": (11, "y = Softmax<axis=1>(x)"),
    "attributes": (
        9,
        """a = Clip<min=-0.5>(x) b = Pad<pads=[0,1,0,2,0,0,1,0], value=3.0>(a)
        c = Slice<starts=[1], ends=[4], axes=[3]>(b) d, e = Split<axis=1, split=[2,3]>(c)
        f, g = Dropout<ratio=0.3>(e) y = Unsqueeze<axes=[0]>(f)""",
    ),
    "upsample": (9, 'y = Upsample<mode="linear">(x, up)'),
    "resize": (10, "y = Resize(x, up_and_down)"),
    "functions": (11, "a = Softsign(x) b = Selu(a) y = ReduceL2<axes=[1]>(b)"),
}


@pytest.mark.sampled
@pytest.mark.parametrize("nodes", AFTER_A_POOL.values(), ids=AFTER_A_POOL)
def test_channels_last_values(context, nodes):
    model = model_of(
        f"(float[2, 4, 5, 6] x) => (y) {{ i = MaxPool<kernel_shape=[2,2], pads=[0,0,1,1]>(x) {nodes} }}",
        by_channel=normal(4, 1, 1),
        by_column=normal(6),
        vector=[0.5, 0.25, 0.125, 1.0],
        half=0.3,
        pads=[0, 1, 2, 0, 0, 0, 1, 3],
        starts=[1, -1],
        ends=[7, -100],
        axes=[1, 3],
        steps=[2, -2],
        scales=[1, 1, 1.4, 2],
    )
    checked_session(context, model, {"x": normal(2, 4, 5, 6)})


@pytest.mark.sampled
@pytest.mark.parametrize(("opset", "nodes"), BEFORE_OPSET_13.values(), ids=BEFORE_OPSET_13)
def test_older_opsets(context, opset, nodes):
    model = model_of(
        f"(float[2, 4, 5, 6] x) => (y) {{ {nodes} }}", opset, up=[1, 1, 2, 1.5], up_and_down=[1, 1, 1.7, 0.6]
    )
    checked_session(context, model, {"x": normal(2, 4, 5, 6)})


@pytest.mark.sampled
@pytest.mark.parametrize(
    "node",
    [
        "Conv<strides=[2], pads=[2, 0], group=2>(x, w)",
        "ConvTranspose<strides=[3], group=2, output_padding=[1]>(x, w)",
        "AveragePool<kernel_shape=[3], strides=[2], pads=[1, 1], ceil_mode=1, count_include_pad=1>(x)",
    ],
    ids=lambda node: node.partition("<")[0],
)
def test_one_dimensional_windows(context, node):
    model = model_of(f"(float[2, 4, 10] x) => (y) {{ y = {node} }}", w=normal(4, 2, 3))
    checked_session(context, model, {"x": normal(2, 4, 10)})


def test_integer_products_are_exact_beyond_float32(context):
    model = model_of(
        "(uint8[3, 2001] x, uint8 zero) => (y) { y = MatMulInteger(x, w, zero, w_zero) }",
        w=np.full((2001, 2), 255, np.uint8),
        w_zero=np.uint8([2, 4]),
    )
    (result,) = InferenceSession(model, context=context).run(
        None, {"x": np.full((3, 2001), 254, np.uint8), "zero": 1}
    )
    np.testing.assert_array_equal(result, np.int32([[2001 * 253 * 253, 2001 * 253 * 251]] * 3), strict=True)


def test_one_coordinate_out_of_range_is_not_carried_into_the_next(context):
    session = InferenceSession(
        model_of("(float[3, 4] x, int64[1, 2] at) => (y) { y = GatherND(x, at) }"), context=context
    )
    x = normal(3, 4)
    assert session.run(None, {"x": x, "at": [[-3, -1]]})[0] == x[0, 3]
    with pytest.raises(BindingError, match="out of range"):
        session.run(None, {"x": x, "at": [[0, 4]]})


@pytest.mark.parametrize(
    "nodes", ["y = Range(zero, huge, one)", "shape = Unsqueeze(huge, zeros) y = ConstantOfShape(shape)"]
)
def test_constants_past_the_limit_are_refused_without_being_made(context, nodes):
    session = InferenceSession(
        model_of(f"() => (y) {{ {nodes} }}", zero=0, zeros=[0], one=1, huge=2**50), context=context
    )
    with pytest.raises(UnsupportedModelError, match=r"limit|at most"):
        session.run(None, {})


@pytest.mark.parametrize("op_type", CONVERTERS)
def test_converters_take_every_attribute_with_its_default(op_type):
    for opset in (opset for opset in OPSETS if onnx.defs.has(op_type, opset)):
        parameters = converter_for(op_type, opset).parameters
        for name, attribute in onnx.defs.get_schema(op_type, opset).attributes.items():
            if op_type == "Constant" and name not in parameters:
                continue
            default = parameters[name].default
            if attribute.default_value.name and default not in (None, inspect.Parameter.empty):
                expected = onnx.helper.get_attribute_value(attribute.default_value)
                assert default == (
                    expected.decode() if isinstance(expected, bytes) else pytest.approx(expected)
                )


def test_the_documented_table_is_current(pytestconfig):
    page = (pytestconfig.rootpath / "docs" / "onnx.md").read_text(encoding="utf-8")
    assert operator_table() in page, "paste in the output of `python -m dynamic_fusion.onnx.table`"
