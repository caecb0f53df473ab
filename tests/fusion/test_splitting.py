"""Few long sums are split to fill the device, and still give the same bits on every run."""

import numpy as np
import pytest

import dynamic_fusion as df
from tests.support.plans import CPU, H100, cases_for, planned
from tests.support.products import product
from tests.support.references import wide

SUM, MAX = df.ReductionOperation.SUM, df.ReductionOperation.MAX
GPU = df.DeviceDescription()
DEVICES = pytest.mark.parametrize("device", [CPU, GPU, H100], ids=["cpu", "gpu", "h100"])


def distinct_results(cases, runtime):
    return {b"".join(array.tobytes() for array in runtime.run(cases.feeds).values()) for _ in range(5)}


@DEVICES
@pytest.mark.parametrize(
    ("shape", "axes"), [((2**25,), 0), ((2, 2**22), 1), ((2**20, 8), 0), ((2048, 2, 2048), (0, 2))]
)
def test_few_long_rows_fill_the_device(context, device, shape, axes):
    cases = cases_for(context, device)
    first, _ = planned(cases, cases.op(df.GpuReduce, cases.info(shape), operation=SUM, axes=axes))
    assert first.code.groups >= 0.9 * device.compute_units


@DEVICES
@pytest.mark.parametrize("shape", [(4096, 2**17), (2, 1000)])
def test_many_rows_and_short_rows_are_not_split(context, device, shape):
    cases = cases_for(context, device, max_allocation_bytes=2**32)
    assert len(planned(cases, cases.op(df.GpuReduce, cases.info(shape), operation=SUM, axes=1))) == 1


@DEVICES
@pytest.mark.parametrize("depth", [2**15, 2**20])
def test_a_small_product_of_a_long_sum_is_spread_out(context, device, depth):
    cases = cases_for(context, device)
    kernels = planned(cases, cases.op(df.GpuMatMul, cases.info((16, depth)), cases.info((depth, 16))))
    assert len(kernels) <= 2
    assert kernels[0].code.groups >= min(32, device.compute_units)


def test_the_sum_of_two_to_the_25_ones(cases):
    cases.expect(cases.op(df.GpuReduce, np.ones(2**25, np.float32), operation=SUM), 2**25, exact=True)
    cases.check()


@pytest.fixture
def cases_on_many_units(context):
    return cases_for(context, compute_units=max(16, context.description.compute_units))


def test_a_split_reduction_is_deterministic(cases_on_many_units):
    cases = cases_on_many_units
    x = cases.random((2, 2**19 + 77))
    # The sums are near 400, where float32 is spaced by 3e-5.
    cases.expect(cases.op(df.GpuReduce, x, operation=SUM, axes=1), wide(x).sum(1), atol=5e-4)
    runtime = cases.check()
    assert len(runtime.kernels) == 2
    assert len(distinct_results(cases, runtime)) == 1


def test_the_padding_of_a_split_is_neutral(cases_on_many_units):
    cases = cases_on_many_units
    x = cases.random(2**18 + 77) - 2
    cases.expect(cases.op(df.GpuReduce, cases.op(df.GpuMul, x, 2), operation=MAX), 2 * x.max())
    assert len(cases.check().kernels) == 2


@pytest.mark.parametrize("dtype", ["float32", "float16", "int8"])
def test_a_split_product_is_deterministic(cases_on_many_units, dtype):
    cases = cases_on_many_units
    a, b = cases.random((9, 20011), dtype), cases.random((20011, 13), dtype)
    cases.expect(cases.op(df.GpuRelu, product(cases, a, b)), np.maximum(wide(a) @ wide(b), 0), atol=2e-4)
    runtime = cases.check()
    assert len(runtime.kernels) == 2 or runtime.kernels[0].schedule.splits > 1
    assert len(distinct_results(cases, runtime)) == 1
