"""Files, refusals and functions: everything up to the first plan."""

import contextlib

import numpy as np
import onnx
import pytest

from dynamic_fusion import FusionError
from dynamic_fusion.onnx import InferenceSession, ModelError, UnsupportedModelError
from tests.onnx.support import model_of, normal, translated
from tests.onnx.test_stand_ins import residual_network

WEIGHTS = normal(40, 8)


def folded_model():
    """It needs no kernel."""
    return model_of("() => (float[40, 8] y) { y = Neg(w) }", w=WEIGHTS)


def answer(context, source):
    return InferenceSession(source, context=context).run(None, {})[0]


@pytest.fixture
def external(tmp_path):
    """A model whose weights lie in the file weights.bin beside it."""
    path = tmp_path / "model" / "model.onnx"
    path.parent.mkdir()
    onnx.save(folded_model(), path, save_as_external_data=True, location="weights.bin", size_threshold=0)
    return path


def relocate(path, location):
    model = onnx.load(path, load_external_data=False)
    next(
        entry for entry in model.graph.initializer[0].external_data if entry.key == "location"
    ).value = location
    path.write_bytes(model.SerializeToString())


def test_paths_bytes_and_protos(context, tmp_path):
    model = folded_model()
    data = model.SerializeToString()
    (tmp_path / "model.bin").write_bytes(data)
    for source in (model, data, tmp_path / "model.bin", str(tmp_path / "model.bin")):
        np.testing.assert_array_equal(answer(context, source), -WEIGHTS)
    assert model.SerializeToString() == data


def test_external_data(context, external):
    np.testing.assert_array_equal(answer(context, external), -WEIGHTS)


def test_external_data_linked_as_a_download_cache_links_it(context, external, tmp_path):
    (tmp_path / "snapshot").mkdir()
    for name in ("model.onnx", "weights.bin"):
        (tmp_path / "snapshot" / name).symlink_to(external.parent / name)
    np.testing.assert_array_equal(answer(context, tmp_path / "snapshot" / "model.onnx"), -WEIGHTS)


@pytest.mark.parametrize("way", ["relative", "absolute", "link"])
def test_external_data_outside_the_folder(context, external, tmp_path, way):
    moved = (external.parent / "weights.bin").rename(tmp_path / "weights.bin")
    if way == "link":
        (external.parent / "weights.bin").symlink_to(moved)
    else:
        relocate(external, "../weights.bin" if way == "relative" else str(moved))
    with pytest.raises(ModelError, match="outside the model's folder"):
        answer(context, external)


def test_external_data_truncated_missing_or_without_a_folder(context, external):
    with pytest.raises(ModelError, match="open the model by its path"):
        answer(context, external.read_bytes())
    (external.parent / "weights.bin").write_bytes(b"1234")
    with pytest.raises(ModelError, match=r"weights\.bin.* is truncated"):
        answer(context, external)
    (external.parent / "weights.bin").unlink()
    with pytest.raises(ModelError, match=r"weights\.bin.* is missing"):
        answer(context, external)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (folded_model().SerializeToString()[:300], "truncated or is not ONNX"),
        (b"\x89PNG\r\n\x1a\n" + bytes(64), "truncated or is not ONNX"),
        (b"", "truncated or is not ONNX"),
        ("nowhere.onnx", "'nowhere.onnx' cannot be read: No such file"),
        (42, "not a int"),
        (model_of("() => (y) { y = Neg(ghost) }"), "'ghost'"),
        (model_of("() => (y) { a = Neg(y) y = Neg(a) }"), "cycle"),
        (model_of("(float x) => (y) { y = Neg(x) y = Abs(x) }"), "one source"),
        (model_of("(float x) => (y) { y = Neg(x) }", 999), "opset 999"),
        (model_of("(float x) => (y) { y = Add(x, x) }", 6), "opset 9 or later"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_faults_are_named(context, source, message):
    with pytest.raises(ModelError, match=message):
        InferenceSession(source, context=context)


def test_one_error_lists_every_unsupported_node(context):
    model = model_of(
        """(float[1, 1, 4, 4] x) => (a, b, c, d, e, f, g) {
            a = Det(x)
            fine = Relu(x)
            b = Resize<mode="cubic">(fine, "", scales)
            c = Cast<to=11>(x)
            d = local.Mystery(x)
            pooled, e = MaxPool<kernel_shape=[2, 2]>(x)
            f = Relu<leak=1>(x)
            g = MaxPool<kernel_shape=[2, 2], auto_pad="SAME">(x)
            unused = Det(x)
        }""",
        scales=[1.0, 1, 2, 2],
    )
    with pytest.raises(UnsupportedModelError) as caught:
        InferenceSession(model, context=context)
    expected = ["Det 'a'", "mode='cubic'", "tensor(double)", "local.Mystery 'd'", "output 'e'", "leak"]
    expected.append("auto_pad='SAME'")
    for part, refusal in zip(expected, caught.value.refusals, strict=True):
        assert part in refusal
        assert refusal in str(caught.value)


def test_one_error_lists_every_node_that_the_shapes_do_not_fit(context):
    model = model_of(
        "(float[N] x) => (a, b) { a = Add(x, w) b = Reshape(x, shape) }", w=normal(4), shape=[2, 2]
    )
    with pytest.raises(UnsupportedModelError, match=r"'x' \[3\]:\n  Add 'a': .*broadcast.*\n  Reshape 'b'"):
        InferenceSession(model, context=context).run(None, {"x": normal(3)})


@pytest.mark.parametrize("keepdims", [0, 1])
def test_a_product_of_sizes_may_decide_a_shape(context, keepdims):
    model = model_of(
        f"""(float[N, 4] x) => (y, count) {{
            sizes = Shape(x)
            count = ReduceProd<keepdims={keepdims}>(sizes)
            flat = Reshape(count, one)
            y = Reshape(x, flat)
        }}""",
        one=[1],
    )
    y, count = InferenceSession(model, context=context).run(None, {"x": normal(3, 4)})
    assert (y.shape, count.tolist()) == ((12,), [12] if keepdims else 12)


def test_shapes_are_not_computed_from_large_tensors_on_the_host(context):
    model = model_of("(int64[1000] x) => (y) { top = ReduceMax(x) y = ConstantOfShape(top) }")
    with pytest.raises(UnsupportedModelError, match="shape is computed by kernels"):
        InferenceSession(model, context=context).run(None, {"x": np.arange(1000)})


def test_a_call_with_an_attribute_that_its_function_lacks(context):
    model = model_of(
        """(float[4] x) => (float[4] y) { y = local.Leaky<slop=0.5>(x) }
        <domain: "local", opset_import: ["": 20]>
        Leaky<slope>(x) => (y) { y = LeakyRelu<alpha: float = @slope>(x) }"""
    )
    with pytest.raises(ModelError, match="'Leaky' has no attribute 'slop'"):
        InferenceSession(model, context=context)


def test_local_and_standard_functions_in_any_order_of_nodes(context):
    model = model_of(
        """(float[3, 4] x) => (float[3, 4] y) { y = Mish(a) a = local.Scaled<by=3.0>(x) }
        <domain: "local", opset_import: ["": 20]>
        Scaled<by>(x) => (y) { factor = Constant<value_float: float = @by>() y = Mul(x, factor) }"""
    )
    x = normal(3, 4)
    (y,) = InferenceSession(model, context=context).run(None, {"x": x})
    np.testing.assert_allclose(y, 3 * x * np.tanh(np.logaddexp(0, 3 * x)), rtol=1e-5)


@pytest.mark.parametrize(
    ("call", "slope"),
    [("Leak", 0.5), ("Leak<slope=0.25>", 0.25), ("Pass", 0.5), ("Pass<on=2.0>", 2), ("Preset", 4)],
)
def test_a_functions_default_attributes_hold(context, call, slope):
    header = '<domain: "local", opset_import: ["": 20, "local": 1]>'
    model = model_of(
        f"""() => (float[40, 8] y) {{ y = local.{call}(w) }}
        {header} Leak<slope: float = 0.5>(x) => (y) {{ y = LeakyRelu<alpha: float = @slope>(x) }}
        {header} Pass<on>(x) => (y) {{ y = local.Leak<slope: float = @on>(x) }}
        {header} Preset<on: float = 4.0>(x) => (y) {{ y = local.Pass<on: float = @on>(x) }}""",
        w=WEIGHTS,
    )
    (y,) = InferenceSession(model, context=context).run(None, {})
    np.testing.assert_array_equal(y, np.where(WEIGHTS < 0, slope * WEIGHTS, WEIGHTS))


def calling_f0(*bodies):
    """Function Fn has the nth body."""
    header = '<domain: "local", opset_import: ["": 20, "local": 1]>'
    functions = "".join(f"\n{header} F{n}(x) => (y) {{ {body} }}" for n, body in enumerate(bodies))
    return model_of("() => (float[40, 8] y) { y = local.F0(w) }" + functions, w=WEIGHTS)


def doubling(depth, last="y = Neg(x)"):
    return calling_f0(*(f"h = local.F{n + 1}(x) y = local.F{n + 1}(h)" for n in range(depth)), last)


@pytest.mark.parametrize(
    "body",
    [
        "y = local.F0(x)",
        "y = If(x) <then_branch = a() => (z) { z = local.F0(x) }, else_branch = b() => (z) { z = Neg(x) }>",
    ],
)
def test_a_function_that_calls_itself_is_refused(context, body):
    with pytest.raises(ModelError, match="'F0' calls itself"):
        InferenceSession(calling_f0(body), context=context)


def test_a_function_with_two_definitions_is_refused(context):
    model = calling_f0("y = Neg(x)", "y = Abs(x)")
    model.functions[1].name = "F0"
    with pytest.raises(ModelError, match="'F0' is defined in two ways"):
        InferenceSession(model, context=context)


def test_functions_expand_up_to_the_limits(context):
    np.testing.assert_array_equal(answer(context, doubling(6)), WEIGHTS)
    heavy = f"c = Constant<value_floats = [{', '.join(['1.0'] * 20_000)}]>() y = Neg(x)"
    chain = calling_f0(*(f"y = local.F{n + 1}(x)" for n in range(100)), "y = Neg(x)")
    for model, cause in [
        (doubling(40), "1,099,511,627,776 nodes"),
        (doubling(15, heavy), "65,536 nodes in 3,"),
        (chain, "more than 100 deep"),
    ]:
        with pytest.raises(UnsupportedModelError, match=cause):
            InferenceSession(model, context=context)


def test_mutated_files_translate_or_raise_our_errors(context):
    model = residual_network()
    for weights in model.graph.initializer:
        weights.CopyFrom(
            onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(weights) * 0 + 1, weights.name)
        )
    data, random, survivors = np.frombuffer(model.SerializeToString(), np.uint8), np.random.default_rng(0), 0
    structure = np.flatnonzero(~np.isin(data, np.frombuffer(np.float32(1).tobytes(), np.uint8)))
    for _ in range(400):
        mutated = data.copy()
        mutated[random.choice(structure)] = random.choice([0, 1, 2, 7, 127, 255, random.integers(256)])
        with contextlib.suppress(FusionError):
            translated(context, mutated.tobytes(), {"x": normal(1, 3, 20, 20)})
            survivors += 1
    assert 0 < survivors < 400
