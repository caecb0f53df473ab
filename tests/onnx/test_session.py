"""The session: feeds, plans, threads and memory."""

import gc
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pyopencl.array as cl_array
import pytest

from dynamic_fusion import BindingError, DeviceError, FusionError, MemoryType
from dynamic_fusion.onnx import Backend, InferenceSession, NodeArg
from dynamic_fusion.runtime.engine import Engine
from tests.onnx.support import model_of, normal

BIAS = normal(512)
BIASED = model_of(
    "(float[N, 512] x) => (float[N, 512] y, int64[2] shape) { y = Add(x, b) shape = Shape(y) }", b=BIAS
)


@pytest.fixture
def session(context):
    return InferenceSession(BIASED, context=context)


def rows(count):
    return {"x": normal(count, 512)}


def test_describes_itself_as_onnx_runtime_does(session):
    assert session.get_inputs() == [NodeArg("x", "tensor(float)", ["N", 512])]
    assert [output.name for output in session.get_outputs()] == ["y", "shape"]


def test_outputs_come_in_the_order_asked_for_and_are_fresh(session):
    feeds = rows(2)
    shape, y = session.run(["shape", "y"], feeds)
    np.testing.assert_array_equal(y, feeds["x"] + BIAS)
    shape[:] = 0
    assert session.run(["shape"], feeds)[0].tolist() == [2, 512]


@pytest.mark.parametrize(
    ("names", "feeds", "message"),
    [
        (None, {}, "no array was fed for 'x'"),
        (None, {"x": normal(2, 512), "z": 1}, "'z' is not an input"),
        (None, {"x": np.zeros((2, 512))}, "'x' is float32, but was fed float64"),
        (None, {"x": normal(2, 5)}, r"'x' has shape \['N', 512\], but was fed \[2, 5\]"),
        (None, {"x": normal(512)}, "'x' has shape"),
        (None, {"x": [[1], [2, 3]]}, "the input 'x'"),
        (None, {"x": "text"}, "'x' is float32"),
        (None, [normal(2, 512)], "must map"),
        (["z"], {"x": normal(2, 512)}, "'z' is not an output"),
        ("y", {"x": normal(2, 512)}, "a list of names"),
    ],
)
def test_wrong_feeds_are_named(session, names, feeds, message):
    with pytest.raises(BindingError, match=message):
        session.run(names, feeds)


def test_strided_listed_empty_and_device_feeds(session, context):
    x = normal(2, 512)
    for feed in (np.asfortranarray(x), x.astype(">f4"), x.tolist()):
        np.testing.assert_array_equal(session.run(["y"], {"x": feed})[0], x + BIAS)
    assert session.run(["y"], {"x": x[:0]})[0].shape == (0, 512)
    (y,) = session.run(["y"], {"x": cl_array.to_device(context.queue, x)})
    np.testing.assert_array_equal(y.get(), x + BIAS)


def test_runtime_binds_by_the_models_names(session, context):
    feeds, y = rows(2), cl_array.empty(context.queue, (2, 512), np.float32)
    session.runtime_for(feeds).bind({"x": cl_array.to_device(context.queue, feeds["x"]), "y": y})()
    np.testing.assert_array_equal(y.get(), feeds["x"] + BIAS)


def test_odd_names_unused_inputs_and_inputs_that_are_outputs(context):
    model = model_of("(float[2] x, float[2] unused) => (x, y, y) { y = Identity(x) }")
    odd = 'a"b\n*/ {{ é'
    model.graph.node[0].output[0] = model.graph.output[1].name = model.graph.output[2].name = odd
    x = normal(2)
    np.testing.assert_array_equal(
        InferenceSession(model, context=context).run(None, {"x": x, "unused": x}), [x] * 3
    )


def test_initializers_that_are_inputs_may_be_fed(context):
    session = InferenceSession(model_of("(float[512] b) => (y) { y = Neg(b) }", b=BIAS), context=context)
    assert (session.get_inputs(), [i.name for i in session.get_overridable_initializers()]) == ([], ["b"])
    np.testing.assert_array_equal(session.run(None, {})[0], -BIAS)
    np.testing.assert_array_equal(session.run(None, {"b": 2 * BIAS})[0], -2 * BIAS)
    with pytest.raises(FusionError, match="needs no kernel"):
        session.runtime_for({})


def test_values_that_decide_shapes_get_plans_of_their_own(context):
    session = InferenceSession(
        model_of("(int64[2] shape) => (y) { y = Reshape(b, shape) }", b=BIAS), context=context
    )
    assert [session.run(None, {"shape": [n, -1]})[0].shape for n in (2, 4, 2)] == [
        (2, 256),
        (4, 128),
        (2, 256),
    ]
    with pytest.raises(BindingError, match="decide the plan"):
        session.prepare({"shape": (2,)})


def test_plans_are_kept_and_share_their_weights(session):
    first, second = session.runtime_for(rows(2)), session.runtime_for(rows(3))
    assert session.runtime_for(rows(2)) is first is not second
    weights = [
        {b for b in r.kernels[0].buffers if b.memory_type is MemoryType.CONSTANT} for r in (first, second)
    ]
    assert weights[0] == weights[1] != set()


def test_varying_shapes_stop_building_programs(session, context):
    counts = np.random.default_rng(0).permutation(range(40, 100)).tolist()
    session.prepare(*({"x": (count, 512)} for count in counts[:30]))
    builds = Engine.of(context).programs.builds
    for feeds in map(rows, counts[30:]):
        np.testing.assert_array_equal(session.run(["y"], feeds)[0], feeds["x"] + BIAS)
    assert Engine.of(context).programs.builds - builds <= 3


def test_prepare_needs_free_shapes(session):
    with pytest.raises(BindingError, match=r"'x' has the free shape \['N', 512\]"):
        session.prepare()


def test_the_cache_is_bounded_in_bytes(context):
    """Each plan holds a megabyte of its own, which follows from its input's shape."""
    model = model_of(
        "(float[N] x) => (y) { n = Size(x) end = Add(n, count) y = Range(n, end, one) }", count=2**17, one=1
    )
    session = InferenceSession(model, context=context, cache_bytes=int(3.5 * 2**20))
    for length in range(1, 9):
        assert session.run(None, {"x": normal(length)})[0][0] == length
    assert len(session._open.plans) == 3


def test_close_frees_the_plans(session):
    with session:
        runtime = weakref.ref(session.runtime_for(rows(2)))
    gc.collect()
    assert runtime() is None
    with pytest.raises(FusionError, match="closed"):
        session.run(None, rows(2))


def test_threads_build_a_shape_once_and_do_not_hold_up_other_shapes(context):
    building, release, starts = threading.Event(), threading.Event(), []

    def progress(stage, done, total):
        starts.append(done == 0)
        if sum(starts) == 2 and done == 0:
            building.set()
            assert release.wait(60)

    session = InferenceSession(BIASED, context=context, progress=progress)
    session.prepare({"x": (2, 512)})
    batches = [rows(3) for _ in range(6)]
    with ThreadPoolExecutor(len(batches)) as pool:
        answers = [pool.submit(session.run, ["y"], feeds) for feeds in batches]
        assert building.wait(60)
        session.run(None, rows(2))
        assert not any(answer.done() for answer in answers)
        release.set()
    for feeds, answer in zip(batches, answers, strict=True):
        np.testing.assert_array_equal(answer.result()[0], feeds["x"] + BIAS)
    assert sum(starts) == 2


def test_an_interrupted_build_leaves_the_session_usable(context):
    interruptions = [KeyboardInterrupt]

    def progress(*_):
        if interruptions:
            raise interruptions.pop()

    session, feeds = InferenceSession(BIASED, context=context, progress=progress), rows(2)
    with pytest.raises(KeyboardInterrupt):
        session.run(None, feeds)
    np.testing.assert_array_equal(session.run(["y"], feeds)[0], feeds["x"] + BIAS)


def test_backend(context):
    x = normal(2, 512)
    np.testing.assert_array_equal(Backend.run_model(BIASED, [x], context=context)["y"], x + BIAS)
    assert Backend.run_node(onnx.helper.make_node("Size", ["x"], ["y"]), [x], context=context) == (1024,)
    assert Backend.is_compatible(BIASED, context=context)
    assert not Backend.is_compatible(model_of("(float[2, 2] x) => (y) { y = Det(x) }"), context=context)
    with pytest.raises(DeviceError, match="CUDA"):
        Backend.prepare(BIASED, "CUDA")
