"""The right-hand side read as an image: a view of its buffer where the device allows one, else a copy."""

import numpy as np
import pyopencl as cl
import pyopencl.array as cl_array
import pytest

import dynamic_fusion as df
from tests.support.cases import FLOAT_TYPES, assert_close
from tests.support.guards import run_guarded
from tests.support.plans import MALI, cases_for
from tests.support.products import expect_product, planned_product, reshaped_rhs
from tests.support.references import wide

IMAGE = df.GpuMatMul.Settings(m0=2, n0=4, k0=4, export_rhs_to_cl_image=True)


@pytest.fixture
def device(context):
    device = df.DeviceDescription.of(context.device)
    if device.max_image_size == (0, 0):
        pytest.skip("the device has no images")
    return device


@pytest.fixture
def cases(context, device):
    return cases_for(context, max_image_size=device.max_image_size)


@pytest.fixture
def width(device):
    """A row length that suits a view, if the device has views."""
    return 4 * max(2, device.image_pitch_pixels)


@pytest.fixture
def copies(monkeypatch):
    """Grows with every copy into an image."""
    made, enqueue_copy = [], cl.enqueue_copy

    def counted(queue, destination, source, **options):
        made.extend([destination] * isinstance(destination, cl.Image))
        return enqueue_copy(queue, destination, source, **options)

    monkeypatch.setattr(cl, "enqueue_copy", counted)
    return made


def reads_an_image(kernel):
    return kernel.schedule.export_rhs_to_cl_image and "read_imagef" in kernel.source


# Arm Compute Library's shapes, as (*batch, M, K, N).
@pytest.mark.parametrize(
    ("shape", "dtype", "adj_lhs", "adj_rhs", "m0", "n0", "k0"),
    [
        ((2, 1, 2, 3, 7, 20), "float32", False, False, 2, 16, 2),
        ((2, 3, 13, 21, 32), "float16", True, False, 3, 8, 4),
        ((2, 5, 1, 12, 38, 20), "float32", True, False, 4, 4, 3),
        ((3, 2, 3, 38, 45, 20), "float16", False, False, 5, 4, 1),
        ((2, 1, 2, 3, 8, 20), "float16", False, True, 2, 3, 4),
        ((2, 3, 13, 28, 32), "float32", True, True, 2, 2, 16),
        ((2, 5, 1, 12, 40, 20), "float16", True, True, 4, 1, 8),
        ((3, 2, 3, 38, 44, 20), "float32", False, True, 3, 4, 8),
    ],
)
def test_acl_shapes(cases, shape, dtype, adj_lhs, adj_rhs, m0, n0, k0):
    expect_product(cases, shape, dtype, adj_lhs, adj_rhs, m0=m0, n0=n0, k0=k0, export_rhs_to_cl_image=True)
    (kernel,) = cases.check().kernels
    assert reads_an_image(kernel)


@pytest.mark.parametrize("dtype", FLOAT_TYPES)
@pytest.mark.parametrize("origin", ["constant", "device", "computed"])
def test_every_call_sees_the_current_rhs(cases, device, width, copies, origin, dtype):
    queue, a, b = cases.context.queue, cases.random((3, 5), dtype), cases.random((5, width), dtype)
    lhs, given = cases.info(a.shape, dtype), cases.info(b.shape, dtype)
    rhs = cases.context.create_constant(b) if origin == "constant" else given
    rhs = cases.op(df.GpuNeg, rhs) if origin == "computed" else rhs
    out = df.GpuOutput.create_op(cases.sketch, cases.op(df.GpuMatMul, lhs, rhs, settings=IMAGE))
    runtime = df.ClWorkloadRuntime(cases.sketch)
    assert reads_an_image(runtime.kernels[-1])
    arrays = {lhs: cl_array.to_device(queue, a), out: cl_array.empty(queue, out.shape, dtype)}
    arrays |= {} if origin == "constant" else {given: cl_array.to_device(queue, b)}
    call = runtime.bind(arrays)
    for _ in range(2):
        if given in arrays:
            b = cases.random(b.shape, dtype)
            arrays[given].set(b)
        call().wait()
        assert_close(arrays[out].get(), wide(a) @ wide(-b if origin == "computed" else b))
    assert len(copies) == (0 if device.image_pitch_pixels else 1 if origin == "constant" else 2)


def test_host_memory_is_viewed_only_where_it_is_aligned(cases, device, width, copies):
    a, lhs, rhs = cases.random((3, 5)), cases.info((3, 5)), cases.info((5, width))
    out = df.GpuOutput.create_op(cases.sketch, cases.op(df.GpuMatMul, lhs, rhs, settings=IMAGE))
    runtime, alignment = df.ClWorkloadRuntime(cases.sketch), 16 * max(8, device.image_base_pixels)
    for shift in (0, 4, 0):
        room = np.empty(20 * width + alignment + shift, np.uint8)
        b = np.ndarray(rhs.shape, np.float32, room, -room.ctypes.data % alignment + shift)
        b[...] = cases.random(b.shape)
        copies.clear()
        assert_close(runtime.run({lhs: a, rhs: b})[out], wide(a) @ b)
        is_wrapped = cases.context.description.is_cpu
        assert len(copies) == (not device.image_pitch_pixels or (shift > 0 and is_wrapped))
    assert "image" in runtime.profile({lhs: a, rhs: b})


def test_a_sub_buffer_as_the_image(cases):
    a, b = cases.random((70, 64)), cases.random((64, 52))
    out = df.GpuOutput.create_op(cases.sketch, cases.op(df.GpuMatMul, a, b, settings=IMAGE))
    assert_close(run_guarded(df.ClWorkloadRuntime(cases.sketch), cases.feeds)[out], wide(a) @ b, atol=1e-5)


@pytest.mark.parametrize(
    ("dtype", "layout"),
    [
        ("float32", {"n0": 4, "k0": 3, "h0": 2, "interleave": True}),
        ("float16", {"n0": 2, "k0": 8, "h0": 16, "transpose": True}),
    ],
)
def test_reshaped_images(cases, dtype, layout):
    a, b = cases.random((2, 7, 15), dtype), cases.random((2, 15, 37), dtype)
    declared = df.ReshapedRhs(k=15, n=37, export_to_cl_image=True, **layout)
    constant = cases.context.create_constant(reshaped_rhs(b, **layout), reshaped=declared)
    for rhs in (constant, cases.op(df.GpuReshapeRhs, b, export_to_cl_image=True, **layout)):
        cases.expect(cases.op(df.GpuMatMul, a, rhs), wide(a) @ wide(b), atol=2e-6)
    assert [reads_an_image(kernel) for kernel in cases.check().kernels if kernel.body.product] == [True, True]


def test_an_rhs_packed_on_request_may_have_any_width(cases):
    a, b, bias = map(cases.random, [(7, 15), (15, 13), 13])
    settings = IMAGE.replace(kernel=df.MatMulKernel.RESHAPED_RHS)
    y = cases.op(df.GpuMatMul, a, cases.context.create_constant(b), settings=settings)
    cases.expect(cases.op(df.GpuRelu, cases.op(df.GpuAdd, y, bias)), np.maximum(wide(a) @ b + bias, 0))
    (kernel,) = cases.check().kernels
    assert reads_an_image(kernel)


def test_one_tensor_as_buffer_and_as_image(cases):
    x = cases.random((8, 8))
    cases.expect(cases.op(df.GpuAdd, cases.op(df.GpuMatMul, x, x, settings=IMAGE), x), wide(x) @ x + x)
    cases.check()


def test_an_output_as_the_image(cases):
    a, b = cases.random((2, 3, 8)), cases.random((8, 8))
    rhs = cases.op(df.GpuTranspose, b)
    cases.expect(rhs, b.T)
    cases.expect(cases.op(df.GpuMatMul, a, rhs, settings=IMAGE), wide(a) @ b.T)
    cases.check()


def test_buffers_are_used_past_the_image_limits(context):
    kernel = planned_product(cases_for(context, MALI), (4, 4, 4 * 65537))
    assert "image2d_t" not in kernel.source
