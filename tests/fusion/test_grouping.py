"""Grouping of any DAG, the limit on groups, and the reasons that are given for each cut."""

import functools

import numpy as np
import pytest

import dynamic_fusion as df
from dynamic_fusion.runtime.scratch import Slots
from tests.support import references
from tests.support.plans import CPU, H100, cases_for, planned
from tests.support.references import wide

DEVICES = pytest.mark.parametrize("device", [CPU, H100], ids=["cpu", "h100"])


def limited(cases, max_groups):
    cases.sketch = df.GpuWorkloadSketch(cases.context, max_groups=max_groups)
    return cases


def test_diamonds_reuse_and_several_outputs_are_one_kernel(cases):
    a, b, c, d = (cases.random((9, 21)) for _ in range(4))
    left = cases.op(df.GpuAdd, a, b)
    y = cases.op(df.GpuMul, left, cases.op(df.GpuAdd, c, d))
    expected = (wide(a) + b) * (wide(c) + d)
    cases.expect(cases.op(df.GpuMul, y, cases.op(df.GpuSigmoid, y)), expected * references.sigmoid(expected))
    cases.expect(cases.op(df.GpuMul, y, y), expected**2)
    cases.expect(left, wide(a) + b)
    cases.expect(left, wide(a) + b)
    cases.expect(cases.op(df.GpuNeg, d), -d)
    assert len(cases.check().kernels) == 1


def test_a_product_used_twice_and_stored(cases):
    a, b = cases.random((9, 21)), cases.random((21, 13))
    y, expected = cases.op(df.GpuMatMul, cases.op(df.GpuAbs, a), cases.op(df.GpuNeg, b)), abs(wide(a)) @ -b
    cases.expect(y, expected, atol=2e-6)
    cases.expect(cases.op(df.GpuMul, y, cases.op(df.GpuTanh, y)), expected * np.tanh(expected), atol=2e-6)
    assert len(cases.check().kernels) == 1


def test_a_diamond_around_a_product_makes_no_cycle(cases):
    x, w = cases.random((12, 12)), cases.random((12, 12))
    first = cases.op(df.GpuRelu, cases.op(df.GpuMatMul, x, w))
    y = cases.op(df.GpuAdd, first, cases.op(df.GpuMatMul, first, w))
    hidden = np.maximum(wide(x) @ w, 0)
    cases.expect(y, hidden + hidden @ w, atol=5e-6)
    kernels = cases.check().kernels
    assert [kernel.operators[:2] for kernel in kernels] == [("GpuMatMul", "GpuRelu"), ("GpuMatMul", "GpuAdd")]


def test_a_result_and_its_transpose(cases):
    x = cases.random((12, 12))
    y = cases.op(df.GpuMatMul, x, x)
    cases.expect(
        cases.op(df.GpuSub, y, cases.op(df.GpuTranspose, y)), wide(x) @ x - (wide(x) @ x).T, atol=2e-6
    )
    _, second = cases.check().kernels
    assert "other positions" in second.reason


def test_two_constant_weights_of_a_gated_layer(cases):
    x, gate, up = map(cases.random, [(9, 12), (12, 20), (12, 20)])
    first, second = (cases.op(df.GpuMatMul, x, cases.context.create_constant(w)) for w in (gate, up))
    y = cases.op(df.GpuMul, cases.op(df.GpuSigmoid, first), second)
    cases.expect(y, references.sigmoid(wide(x) @ gate) * (wide(x) @ up), atol=2e-6)
    assert len(cases.check().kernels) == 2


@DEVICES
def test_products_that_meet_in_a_sum(context, device):
    cases = cases_for(context, device)
    products = [cases.op(df.GpuMatMul, cases.info((64, 32)), cases.info((32, 48))) for _ in range(3)]
    total = functools.reduce(functools.partial(cases.op, df.GpuAdd), products)
    assert len(planned(cases, cases.op(df.GpuRelu, total))) == 3


@DEVICES
def test_dead_repeated_and_constant_work_is_not_run(context, device):
    cases = cases_for(context, device)
    x, w = cases.info((64, 32)), cases.context.create_constant(cases.random((32, 32)))
    cases.op(df.GpuSoftmax, x)
    squared = cases.op(df.GpuTanh, cases.op(df.GpuMatMul, w, w))
    (kernel,) = planned(cases, cases.op(df.GpuAdd, *(cases.op(df.GpuMatMul, x, squared) for _ in range(2))))
    assert kernel.body.product.space == (64, 32)
    assert not {"GpuSoftmax", "GpuTanh"} & set(kernel.operators)


@DEVICES
def test_costly_work_is_not_repeated_for_a_broadcast(context, device):
    cases = cases_for(context, device)
    row = cases.op(df.GpuTanh, cases.op(df.GpuExp, cases.info(4096)))
    first, second = planned(cases, cases.op(df.GpuAdd, cases.info((4096, 4096)), row))
    assert first.operators == ("GpuExp", "GpuTanh")
    assert "GpuTanh" not in second.operators


def test_more_inputs_than_a_kernel_takes(context):
    cases = cases_for(context, parameter_bytes=256)
    terms = [cases.random(5, "int32") // 64 for _ in range(60)]
    cases.expect(functools.reduce(functools.partial(cases.op, df.GpuAdd), terms), np.sum(terms, 0))
    kernels = cases.check().kernels
    assert max(len(kernel.buffers) for kernel in kernels) * 8 <= 256
    assert "too many buffers" in kernels[1].reason


@DEVICES
@pytest.mark.parametrize("shape", ["sum", "concat", "outputs", "after a product", "before a product"])
def test_no_kernel_passes_the_argument_limit(context, device, shape):
    cases = cases_for(context, device)
    terms = [cases.info((4, 4)) for _ in range(600 if shape == "sum" else 150)]
    if shape == "after a product":
        terms[0] = cases.op(df.GpuMatMul, terms[0], terms[1])
    if shape == "outputs":
        results = [cases.op(df.GpuAdd, terms[0], float(number)) for number in range(150)]
    elif shape == "concat":
        results = [cases.op(df.GpuConcat, terms)]
    else:
        results = [functools.reduce(functools.partial(cases.op, df.GpuAdd), terms)]
    if shape == "before a product":
        results = [cases.op(df.GpuMatMul, results[0], results[0])]
    kernels = planned(cases, *results)
    assert 1 < len(kernels) <= 10
    assert max(len(kernel.buffers) for kernel in kernels) <= device.max_buffers


def test_a_ladder_of_diamonds_does_not_multiply(context):
    cases = cases_for(context, CPU)
    y = cases.info((8, 8))
    for _ in range(400):
        y = cases.op(df.GpuMul, cases.op(df.GpuAdd, y, 1.0), cases.op(df.GpuSub, y, 1.0))
    kernels = planned(cases, y)
    assert sum(len(kernel.operators) for kernel in kernels) <= 1300
    assert "too long" in kernels[1].reason


def test_one_group_takes_what_acl_refuses(cases):
    limited(cases, 1)
    x = cases.op(df.GpuCast, cases.info((16, 8), "float16"), data_type=np.float32)
    y = cases.op(df.GpuMatMul, x, cases.info((8, 12)))
    y = cases.op(df.GpuMul, y, cases.op(df.GpuSigmoid, y))
    for _ in range(40):
        y = cases.op(df.GpuAdd, y, 1.0)
    y = cases.op(df.GpuAdd, y, cases.info(12))
    assert len(planned(cases, cases.op(df.GpuReshape, y, shape=(4, 48)))) == 1


@pytest.mark.parametrize(
    ("second", "reason"),
    [
        ("product", "reads its operands whole"),
        ("transposed", "other positions"),
        ("columns", "other axes"),
        ("unrelated", "no iteration space"),
    ],
)
def test_a_refusal_gives_its_reason_and_changes_nothing(context, second, reason):
    cases = limited(cases_for(context, CPU), 1)
    y = cases.op(df.GpuMatMul, cases.info((8, 8)), cases.info((8, 8)))
    operator, *arguments = {
        "product": (df.GpuMatMul, y, y),
        "transposed": (df.GpuAdd, y, cases.op(df.GpuTranspose, y)),
        "columns": (df.GpuSoftmax, y, df.GpuSoftmax.Attributes(axis=0)),
        "unrelated": (df.GpuRelu, cases.info(5)),
    }[second]
    size = len(cases.sketch.graph)
    assert operator.is_supported_op(cases.context, *arguments)
    status = operator.validate_op(cases.sketch, *arguments)
    assert "max_groups is 1" in status.description
    assert reason in status.description
    with pytest.raises(df.ValidationError) as raised:
        operator.create_op(cases.sketch, *arguments)
    assert (raised.value.status, len(cases.sketch.graph)) == (status, size)
    assert len(planned(cases, cases.op(df.GpuRelu, y))) == 1


def test_an_unused_result_counts_as_an_output(cases):
    limited(cases, 2)
    x = cases.info((8, 8))
    for _ in range(2):
        cases.op(df.GpuMatMul, x, cases.info((8, 8)))
    assert "3 groups" in df.GpuMatMul.validate_op(cases.sketch, x, x).description


def chain_of_products(cases, x, weights):
    for w in weights:
        x = cases.op(df.GpuTanh, cases.op(df.GpuMatMul, x, w))
    return x


@DEVICES
@pytest.mark.parametrize(("keeps_first", "slots"), [(False, 2), (True, 3)])
def test_auxiliary_tensors_share_memory_by_liveness(context, device, keeps_first, slots):
    cases = cases_for(context, device)
    first = chain_of_products(cases, cases.info((256, 64)), [cases.info((64, 64))])
    y = chain_of_products(cases, first, [cases.info((64, 64)) for _ in range(7)])
    kernels = planned(cases, cases.op(df.GpuAdd, y, first) if keeps_first else y)
    assert (len(kernels), Slots.of(kernels).sizes) == (8, [256 * 64 * 4] * slots)


def test_explain_reports_groups_savings_reasons_and_the_peak(cases):
    x, weights = cases.random((25, 10)), [cases.random((10, 10)) / 2 for _ in range(5)]
    expected = functools.reduce(lambda value, w: np.tanh(value @ w), weights, wide(x))
    cases.expect(chain_of_products(cases, x, weights), expected)
    explanation = cases.check().explain()
    assert explanation.auxiliary_bytes == 2 * 1000
    assert [kernel.bytes_saved for kernel in explanation.kernels] == [2 * 1000] * 5
    text = " ".join(str(explanation).split())
    for part in (
        "5 kernel(s)",
        "peak auxiliary memory 2.0 kB",
        "GpuMatMul, GpuTanh",
        "a matrix product reads",
    ):
        assert part in text
    apart = cases.check(fuse=False).kernels
    assert [kernel.operators[0] for kernel in apart] == ["GpuMatMul", "GpuTanh"] * 5
    assert {kernel.reason for kernel in apart[1:]} == {"fusion is off"}


def test_costly_work_on_a_bias_is_done_ahead_so_that_the_epilogue_still_fuses(context):
    cases = cases_for(context, CPU)
    x, w, bias = cases.random((1024, 8)), cases.random((8, 256)), cases.random(256)
    y = cases.op(df.GpuAdd, cases.op(df.GpuMatMul, x, w), cases.op(df.GpuTanh, bias))
    cases.expect(y, np.float64(x) @ w + np.tanh(np.float64(bias)))
    kernels = cases.check().kernels if context.description.is_cpu else planned(cases)
    assert [kernel.operators for kernel in kernels] == [("GpuTanh",), ("GpuMatMul", "GpuAdd")]
    assert "reads its operands whole" in kernels[1].reason
