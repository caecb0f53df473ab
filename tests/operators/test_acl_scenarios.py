"""The integration scenarios of Arm Compute Library's dynamic fusion."""

import numpy as np

import dynamic_fusion as df
from tests.support import references
from tests.support.cases import Cases, assert_close
from tests.support.references import wide


def one_kernel_cases(context):
    cases = Cases(context)
    cases.sketch = df.GpuWorkloadSketch(context, max_groups=1)
    return cases


def test_pointwise_convolution_takes_no_second_one(context):
    cases = one_kernel_cases(context)
    x, w = cases.random((12, 12, 384)), cases.random((16, 1, 1, 384))
    y = cases.op(df.GpuConv2d, x, w)
    second = df.GpuConv2d.validate_op(cases.sketch, y, cases.info((4, 1, 1, 16)))
    assert "it does not fuse" in second.description
    mismatched = df.GpuConv2d.validate_op(cases.sketch, y, cases.info((16, 1, 1, 384)))
    assert "has 16 channels" in mismatched.description
    cases.expect(y, references.conv2d(x[None], w)[0], atol=2e-5)
    cases.check()


def test_a_chain_goes_on_after_an_output(context):
    cases = one_kernel_cases(context)
    a, b, c = (cases.random((2, 3, 33)) for _ in range(3))
    first = cases.op(df.GpuAdd, a, b)
    cases.expect(first, wide(a) + b)
    cases.expect(cases.op(df.GpuAdd, first, c), wide(a) + b + c)
    cases.check()


def test_casts_in_a_chain(context):
    cases = one_kernel_cases(context)
    a, b, c = (cases.random((5, 8, 3)) for _ in range(3))
    first = cases.op(df.GpuAdd, a, b)
    cases.expect(first, wide(a) + b)
    whole = cases.op(df.GpuCast, cases.op(df.GpuAdd, first, c), data_type=np.int32)
    cases.expect(cases.op(df.GpuCast, whole, data_type=np.float32), np.trunc(a + b + c), exact=True)
    cases.check()


def test_two_sketches_share_tensors(cases):
    context = cases.context
    x, w, b, taps, offsets = map(cases.random, [(30, 20, 10), (5, 3, 3, 10), 5, (3, 3, 5), 5])
    src, wei, bia, depthwise_wei, depthwise_bia = map(cases.input, (x, w, b, taps, offsets))

    first = df.GpuWorkloadSketch(context, max_groups=1)
    y = df.GpuSigmoid.create_op(first, df.GpuConv2d.create_op(first, src, wei, bia))
    assert (
        "it does not fuse"
        in df.GpuDepthwiseConv2d.validate_op(first, y, depthwise_wei, depthwise_bia).description
    )
    middle = df.GpuOutput.create_op(first, y)

    second = df.GpuWorkloadSketch(context, max_groups=1)
    z = df.GpuDepthwiseConv2d.create_op(second, middle, depthwise_wei, depthwise_bia)
    out = df.GpuOutput.create_op(second, df.GpuMul.create_op(second, z, bia))
    assert (middle.shape, out.shape) == ((28, 18, 5), (26, 16, 5))

    between = df.ClWorkloadRuntime(first).run({src: x, wei: w, bia: b})
    result = df.ClWorkloadRuntime(second).run(
        {**between, depthwise_wei: taps, depthwise_bia: offsets, bia: b}
    )
    activated = references.sigmoid(references.conv2d(x[None], w, b))
    assert_close(result[out], references.depthwise_conv2d(activated, taps, offsets)[0] * b, atol=2e-6)
