"""`run` on host arrays."""

import array

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided
from numpy.testing import assert_array_equal

from dynamic_fusion import (
    BindingError,
    ClWorkloadRuntime,
    GpuNeg,
    GpuOutput,
    GpuWorkloadSketch,
    Quantization,
    ValidationError,
)
from tests.support.sketches import SHAPE, WEIGHTS, check_layers, layers, sum_and_product, whole_numbers

A, B = whole_numbers(seed=1), whole_numbers(seed=2)


class OnlyDLPack:
    def __init__(self, values):
        self.__dlpack__, self.__dlpack_device__ = values.__dlpack__, values.__dlpack_device__


class OnlyArray:
    def __init__(self, values):
        self.__array__ = values.__array__


def shifted(values, nbytes):
    moved = np.ndarray(values.shape, values.dtype, np.empty(values.nbytes + nbytes, np.uint8), nbytes)
    moved[...] = values
    return moved


LAYOUTS = {
    "Fortran order": np.asfortranarray,
    "every other column": lambda a: np.repeat(a, 2, axis=1)[:, ::2],
    "backwards": lambda a: a[::-1, ::-1].copy()[::-1, ::-1],
    "other byte order": lambda a: a.astype(a.dtype.newbyteorder()),
    "odd address": lambda a: shifted(a, 1),
    "one element in": lambda a: shifted(a, 4),
    "masked, with nothing hidden": np.ma.array,
}
EXPORTERS = {
    "read-only": lambda a: np.frombuffer(a.tobytes(), a.dtype).reshape(a.shape),
    "buffer protocol": lambda a: memoryview(array.array("f", a.flat)).cast("B").cast("f", a.shape),
    "DLPack": OnlyDLPack,
    "__array__": OnlyArray,
}


@pytest.mark.parametrize("form", LAYOUTS | EXPORTERS)
def test_inputs_and_constants_may_have_any_layout_and_exporter(context, pair, form):
    convert = (LAYOUTS | EXPORTERS)[form]
    assert_array_equal(pair.run({"a": convert(A), "b": B})["sum"], A + B, strict=True)
    constants = [context.create_constant(convert(w)) for w in WEIGHTS]
    check_layers(ClWorkloadRuntime(layers(context, constants)))


@pytest.mark.parametrize("form", LAYOUTS)
def test_a_given_output_is_written_in_place(pair, form):
    target = LAYOUTS[form](np.full(SHAPE, np.nan, np.float32))
    results = pair.run({"a": A, "b": B, "sum": target})
    assert results["sum"] is target
    assert_array_equal(target, A + B)
    assert_array_equal(results["product"], A * B)


def test_inputs_may_be_broadcast_and_share_memory(pair):
    rows = np.broadcast_to(A[0], SHAPE)
    assert_array_equal(pair.run({"a": rows, "b": A})["sum"], rows + A)
    assert_array_equal(pair.run({"a": A, "b": A})["product"], A * A)


def test_outputs_may_interleave_without_touching(pair):
    both = np.zeros((*SHAPE, 2), np.float32)
    pair.run({"a": A, "b": B, "sum": both[..., 0], "product": both[..., 1]})
    assert_array_equal(both, np.stack([A + B, A * B], -1))


def test_results_are_fresh_and_found_by_tensor_or_name(pair):
    first = pair.run(dict(zip(pair.inputs, [A, B], strict=True)))
    pair.run({"a": B, "b": B})
    assert list(first) == list(pair.outputs)
    assert first["sum"] is first[pair.outputs[0]] is first.get("sum")
    assert "sum" in first
    assert first.get("a") is first.get(None) is None
    assert first["sum"].flags.writeable
    assert_array_equal(first["sum"], A + B)


def test_scalars_run(context):
    results = ClWorkloadRuntime(sum_and_product(context, ())).run({"a": np.float32(3), "b": np.float32(4)})
    assert_array_equal(results["product"], np.array(12, np.float32), strict=True)


def test_a_constant_is_a_snapshot_and_needs_no_input(context):
    values, sketch = A.copy(), GpuWorkloadSketch(context)
    GpuOutput.create_op(sketch, GpuNeg.create_op(sketch, context.create_constant(values)), name="y")
    values[...] = 9
    assert_array_equal(ClWorkloadRuntime(sketch).run({})["y"], -A)


def test_later_changes_to_the_sketch_do_not_touch_a_runtime(context):
    sketch = sum_and_product(context)
    runtime = ClWorkloadRuntime(sketch)
    GpuOutput.create_op(sketch, context.create_tensor_info(3, "int8"))
    assert len(runtime.run({"a": A, "b": B})) == 2


ROOM = np.zeros((12, 8), np.float32)


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"b": None}, r"no array was given for TensorInfo\('b'"),
        ({"c": A}, "'c' is not an input or output"),
        ({3: A}, "3 is not an input or output"),
        ({"b": B.T}, r"'b'.* shape \(8, 6\)"),
        ({"b": B[:1]}, r"'b'.* shape \(1, 8\)"),
        ({"b": B.astype(np.float64)}, "'b'.* float64"),
        ({"b": B.tolist()}, "'b'.* float64"),
        ({"b": B.astype(object)}, "'b'.* object"),
        ({"b": B.astype(np.dtypes.StringDType())}, "'b'.* StringDType"),
        ({"b": [[1.0], []]}, "'b'.* cannot be read as an array"),
        ({"b": np.ma.masked_equal(B, 0)}, "'b'.* masked"),
        ({"sum": A.astype(np.float16)}, "'sum'.* float16"),
        ({"sum": A.tolist()}, "'sum'.* writable"),
        ({"sum": EXPORTERS["read-only"](A)}, "'sum'.* writable"),
        ({"sum": as_strided(ROOM, SHAPE, (0, 4))}, "'sum'.* share memory"),
        ({"sum": as_strided(ROOM, SHAPE, (4, 4))}, "'sum'.* share memory"),
        ({"sum": A}, "output .*'sum'.* overlaps .*'a'"),
        ({"sum": ROOM[:6], "product": ROOM[5:11]}, "overlaps"),
        ({"a": ROOM[5:11], "sum": ROOM[5::-1]}, "output .*'sum'.* overlaps .*'a'"),
    ],
)
def test_wrong_arrays_are_refused_by_name(pair, changes, complaint):
    tensors = {key: value for key, value in ({"a": A, "b": B} | changes).items() if value is not None}
    with pytest.raises(BindingError, match=complaint):
        pair.run(tensors)


def test_wrong_keys_are_refused(pair, network):
    with pytest.raises(BindingError, match="must map"):
        pair.run([A, B])
    with pytest.raises(BindingError, match="twice"):
        pair.run({"a": A, "b": B, pair.inputs[0]: A})
    with pytest.raises(BindingError, match="not an input or output"):
        pair.run({"a": A, "b": B, network.inputs[0]: A})


@pytest.mark.parametrize(
    ("make", "complaint"),
    [
        (ClWorkloadRuntime, "not a GpuWorkloadSketch"),
        (lambda context: ClWorkloadRuntime(GpuWorkloadSketch(context)), "no output"),
        (lambda context: ClWorkloadRuntime(sum_and_product(context), tune=-1), "tune is -1"),
        (lambda context: ClWorkloadRuntime(sum_and_product(context), tune="yes"), "tune is 'yes'"),
        (lambda context: type(context)(context.queue, description="H100"), "not a DeviceDescription"),
        (lambda context: context.create_constant(np.zeros((0, 3), np.float32)), "cannot be empty"),
        (lambda context: Quantization([[1.0], []]), "cannot be read"),
    ],
)
def test_wrong_arguments_are_refused(context, make, complaint):
    with pytest.raises(ValidationError, match=complaint):
        make(context)


def test_asking_for_a_result_that_is_no_output_names_the_outputs(cases):
    negated = cases.op(GpuNeg, cases.random(4))
    GpuOutput.create_op(cases.sketch, negated, name="y")
    results = ClWorkloadRuntime(cases.sketch).run(cases.feeds)
    with pytest.raises(KeyError, match=r"^TensorInfo.* is not an output; .*'y'") as raised:
        results[negated]
    assert isinstance(raised.value, BindingError)
