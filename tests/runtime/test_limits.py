"""Past a limit there is a quick refusal; below it, large things work."""

import gc
import sys

import attrs
import numpy as np
import pytest

import dynamic_fusion as df
from dynamic_fusion.codegen import plan
from dynamic_fusion.fusion import sketch as sketch_module
from tests.support.cases import Cases
from tests.support.plans import H100, cases_for, planned
from tests.support.sketches import WEIGHTS, layers, whole_numbers


def test_rank_is_limited(cases):
    with pytest.raises(df.ValidationError, match="rank 9 is past the limit of 8"):
        cases.info((1,) * 9)
    assert "rank 9" in cases.refusal(df.GpuReshape, cases.info(4), shape=(1,) * 8 + (4,))


def test_operators_are_limited(cases, monkeypatch):
    monkeypatch.setattr(sketch_module, "MAX_OPERATORS", 2)
    y = cases.op(df.GpuNeg, cases.op(df.GpuNeg, cases.info(4)))
    assert "at most 2 operators" in df.GpuNeg.validate_op(cases.sketch, y).description


def test_what_no_buffer_can_hold_is_refused_before_it_is_allocated(cases):
    huge = (2**22, 2**22)
    for attempt in (
        lambda: cases.info(huge),
        lambda: cases.context.create_constant(np.broadcast_to(np.float32(1), huge)),
        lambda: df.GpuOutput.create_op(cases.sketch, cases.op(df.GpuBroadcast, cases.info(1), shape=huge)),
    ):
        with pytest.raises(df.ValidationError, match="needs 70,368,744,177,664 bytes"):
            attempt()


def test_an_auxiliary_tensor_that_no_buffer_can_hold_is_refused(cases):
    outer = cases.op(df.GpuMatMul, cases.info((2**20, 2)), cases.info((2, 2**20)))
    df.GpuOutput.create_op(cases.sketch, cases.op(df.GpuMatMul, outer, cases.info((2**20, 2))))
    with pytest.raises(df.DeviceError, match=r"GpuMatMul needs a buffer of [\d,]+ bytes"):
        df.ClWorkloadRuntime(cases.sketch)


def test_a_sketch_larger_than_the_device_is_refused(context, new_context):
    small = new_context(attrs.evolve(context.description, memory_bytes=1000))
    with pytest.raises(df.DeviceError, match=r"needs [\d,]+ bytes, and .* has 1,000"):
        df.ClWorkloadRuntime(layers(small, WEIGHTS))


def chain(cases, count):
    y = cases.input(whole_numbers())
    for _ in range(count):
        y = cases.op(df.GpuAdd, y, 1)
    return [y]


def fan_out(cases, count):
    x = cases.info((6, 8))
    return [cases.op(df.GpuAdd, x, number) for number in range(count // 2)]


def fan_in(cases, count):
    return [cases.op(df.GpuConcat, [cases.op(df.GpuNeg, cases.info((1, 8))) for _ in range(count // 2)])]


def ladder(cases, count):
    """Each rung reads the two before it, so there are exponentially many paths."""
    a, b = cases.info((6, 8)), cases.info((8, 6))
    for _ in range(count // 2):
        a, b = b, cases.op(df.GpuAdd, a, cases.op(df.GpuTranspose, b))
    return [b]


def transposes(cases, count):
    y = cases.op(df.GpuMatMul, cases.info((6, 8)), cases.info((8, 8)))
    for _ in range(count):
        y = cases.op(df.GpuTranspose, y)
    return [y]


def shuffles(cases, count, y=None):
    """Index maps that do not simplify."""
    y = cases.info((6, 35)) if y is None else y
    for number in range(count // 2):
        y = cases.op(df.GpuTranspose, cases.op(df.GpuReshape, y, shape=([10, 21, 14][number % 3], -1)))
    return [y]


def shifts(cases, count):
    y = cases.info(1000)
    for _ in range(count // 2):
        y = cases.op(df.GpuSlice, cases.op(df.GpuPad, y, widths=[(1, 0)]), starts=[0], ends=[1000])
    return [y]


def constant_chain(cases, count):
    y = cases.context.create_constant(whole_numbers())
    for _ in range(count):
        y = cases.op(df.GpuAdd, y, 1)
    return [y]


def calls_to_plan(context, grow, count):
    cases, calls = cases_for(context, H100), [0]
    results = grow(cases, count)

    def count_call(*event):
        calls[0] += 1

    previous = sys.getprofile()
    sys.setprofile(count_call)
    try:
        planned(cases, *results, choose=lambda body: "any schedule")
    finally:
        sys.setprofile(previous)
    return calls[0]


@pytest.mark.parametrize(
    ("grow", "count"),
    [
        (chain, 400),
        (fan_out, 200),
        (fan_in, 200),
        (transposes, 400),
        (shifts, 400),
        (constant_chain, 400),
        (shuffles, 80),
    ],
)
def test_planning_takes_work_in_proportion_to_the_graph(context, monkeypatch, grow, count):
    # Printing is left out: a kernel's length is limited, and equal kernels are printed once.
    monkeypatch.setattr(plan, "generate", lambda *_: None)
    small, large = (calls_to_plan(context, grow, n) for n in (count, 4 * count))
    assert large < 6 * small


def test_exponentially_many_paths_are_not_walked(context):
    cases = cases_for(context, H100)
    assert len(planned(cases, *ladder(cases, 160))) < 80


def test_a_chain_of_ten_thousand_operators_runs_and_is_freed(context):
    cases = Cases(context)
    cases.expect(*chain(cases, 10_000), whole_numbers() + 10_000)
    assert len(cases.check().kernels) < 100
    del cases
    gc.collect()


def test_a_long_chain_of_shuffles_is_right(cases):
    expected = x = np.arange(210, dtype=np.float32).reshape(6, 35)
    for number in range(12):
        expected = expected.reshape([10, 21, 14][number % 3], -1).T
    cases.expect(*shuffles(cases, 24, x), expected)
    cases.check()


def test_more_inputs_than_a_kernel_takes(cases):
    arrays = [whole_numbers(seed=seed) for seed in range(200)]
    total = arrays[0]
    for array in arrays[1:]:
        total = cases.op(df.GpuAdd, total, array)
    cases.expect(total, sum(arrays))
    assert len(cases.check().kernels) > 1


def test_indices_past_31_bits(cases):
    row, offsets = cases.random(2**22, "int8") // 4, cases.random((513, 1), "int8") // 4
    sums = cases.op(df.GpuAdd, row, offsets)
    flat = cases.op(df.GpuReshape, sums, shape=[-1])
    cases.expect(
        cases.op(df.GpuSlice, flat, starts=[-(2**22) - 5], ends=[None]),
        (row + offsets[-2:]).flat[2**22 - 5 :],
    )
    largest = cases.op(df.GpuReduce, sums, operation=df.ReductionOperation.MAX, axes=[1])
    cases.expect(largest, row.max() + offsets[:, 0])
    cases.check()


def test_an_output_of_more_than_two_to_the_31_elements(cases):
    if cases.context.description.is_cpu or cases.context.description.max_allocation_bytes <= 513 * 2**22:
        pytest.skip("needs a GPU that allocates more than 2 GiB at once")
    row = cases.random(2**22, "int8")
    output = df.GpuOutput.create_op(cases.sketch, cases.op(df.GpuBroadcast, row, shape=(513, 2**22)))
    result = df.ClWorkloadRuntime(cases.sketch).run(cases.feeds)[output]
    assert (result[[0, 511, 512]] == row).all()
