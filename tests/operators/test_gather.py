import numpy as np
import pyopencl.array as cl_array
import pytest

import dynamic_fusion as df
from tests.support.cases import ALL_TYPES, INTEGER_TYPES


def test_any_axis_and_any_shape_of_indices(cases):
    x = cases.random((5, 6, 16))
    for axis, indices in [(0, [[4, -1, 0], [2, 2, -5]]), (1, 3), (-1, [15, -16, 7, 7, 1])]:
        result = cases.op(df.GpuGather, x, np.array(indices), axis=axis)
        cases.expect(result, x.take(indices, axis), exact=True)
    constant = cases.context.create_constant
    cases.expect(cases.op(df.GpuGather, constant(x), constant(np.int32([1, -1]))), x[[1, -1]], exact=True)
    cases.check()


def test_every_type_of_values_and_of_indices(cases):
    table = cases.random((300, 4))
    for dtype in INTEGER_TYPES:
        indices = (cases.random(7, "int8") if dtype.startswith("int") else cases.random(7, "uint8")).astype(
            dtype
        )
        cases.expect(cases.op(df.GpuGather, table, indices), table[indices], exact=True)
    indices = np.int64([2, 0, -1, 1, 1, 0, 2])
    for dtype in ALL_TYPES:
        x = cases.random((3, 4), dtype)
        cases.expect(cases.op(df.GpuGather, x, indices), x[indices], dtype, exact=True)
    cases.check()


def test_computed_indices(cases):
    scores, table = cases.random((6, 9)), cases.random((9, 5))
    best = cases.op(df.GpuReduce, scores, operation=df.ReductionOperation.ARG_MAX, axes=1)
    cases.expect(cases.op(df.GpuGather, table, best), table[scores.argmax(1)], exact=True)
    cases.check()


@pytest.mark.parametrize(
    ("dtype", "index_type", "wrong", "filler"),
    [("float32", "int64", [3, -4, 2**32, -(2**63)], np.nan), ("int16", "uint64", [3, 2**64 - 1], 0)],
)
def test_an_index_out_of_range(context, dtype, index_type, wrong, filler):
    sketch, table = df.GpuWorkloadSketch(context), np.array([5, 6, 7], dtype)
    ids = context.create_tensor_info(2, index_type, name="ids")
    df.GpuOutput.create_op(
        sketch, df.GpuGather.create_op(sketch, context.create_constant(table), ids), name="y"
    )
    runtime = df.ClWorkloadRuntime(sketch)
    for index in wrong:
        indices = np.array([1, index], index_type)
        with pytest.raises(
            df.FusionError, match="an index in 'ids' is out of range; axis 0 of src takes -3 to 2"
        ):
            runtime.run({"ids": indices})
        on_device = runtime.run({"ids": cl_array.to_device(context.queue, indices)})["y"]
        np.testing.assert_array_equal(on_device.get(), [6, filler])
        assert runtime.run({"ids": np.array([2, 0], index_type)})["y"].tolist() == [7, 5]


def test_refusals(cases):
    x, indices = cases.info((2,) * 5), cases.info((2,) * 5, "int32")
    assert "indices is float32; it must be one of int8" in cases.refusal(df.GpuGather, x, x)
    assert "axis 5 is outside a tensor of rank 5" in cases.refusal(df.GpuGather, x, indices, axis=5)
    assert "rank 9 is past the limit of 8" in cases.refusal(df.GpuGather, x, indices)
