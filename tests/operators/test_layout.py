import itertools

import attrs
import numpy as np
import pytest

import dynamic_fusion as df
from dynamic_fusion import PaddingMode, Quantization
from tests.support import references
from tests.support.cases import ALL_TYPES, Cases


def test_reshape(cases):
    for old, new in [
        ((3,), (3, 1, 1)),
        ((16,), (2, 2, 4)),
        ((8, 2, 2), (8, 4)),
        ((16, 3, 3), 144),
        ((12, 3, 17), (612, 1, 1)),
        ((32, 26, 26), (128, 13, 13)),
        ((7, 4, 23, 31), (713, 14, 2)),
        ((3, 7, 5, 9), (21, -1, 9)),
        ((4, 6, 4, 8), [4, 24, 8]),
        ((1, 1), ()),
    ]:
        x = cases.random(old)
        cases.expect(cases.op(df.GpuReshape, x, shape=new), x.reshape(new), exact=True)
    cases.check()


def test_transpose(cases):
    x, deep = cases.random((5, 8, 19)), cases.random((2, 3) * 4, "int16")
    for axes in [*itertools.permutations(range(3)), (-1, 0, 1)]:
        cases.expect(cases.op(df.GpuTranspose, x, axes=axes), x.transpose(axes), exact=True)
    cases.expect(cases.op(df.GpuTranspose, deep), deep.T)
    cases.check()


def test_slice(cases):
    x = cases.random((6, 9, 20))
    for attributes, reference in [
        ({"starts": [1, 2], "ends": [4, 100]}, x[1:4, 2:]),
        ({"starts": [-7], "ends": [None], "axes": [-1]}, x[..., -7:]),
        ({"starts": [1, 0], "ends": [20, 6], "steps": [3, 2], "axes": [2, 0]}, x[::2, :, 1::3]),
        ({"starts": [None] * 3, "ends": [None] * 3, "steps": [-1] * 3}, x[::-1, ::-1, ::-1]),
        ({"starts": [2**63 - 1], "ends": [-(2**63)], "steps": [-4], "axes": [1]}, x[:, ::-4]),
        ({"starts": [3], "ends": [None], "steps": [2**63 - 1]}, x[3:4]),
    ]:
        cases.expect(cases.op(df.GpuSlice, x, **attributes), reference, exact=True)
    cases.check()


def test_broadcast(cases):
    for shape in [(), (5,), (4, 1), (3, 1, 5), (3, 4, 5)]:
        x = cases.random(shape)
        cases.expect(cases.op(df.GpuBroadcast, x, shape=(3, 4, 5)), np.broadcast_to(x, (3, 4, 5)), exact=True)
    cases.check()


def test_concat(cases):
    for axis, shapes in [
        (0, [(2, 8), (1, 8)]),
        (-1, [(3, 1), (3, 16), (3, 6)]),
        (1, [(2, 3, 4)]),
        (1, [(2, 3, 4)] * 5),
    ]:
        parts = [cases.random(shape) for shape in shapes]
        cases.expect(cases.op(df.GpuConcat, parts, axis=axis), np.concatenate(parts, axis), exact=True)
    x = cases.random((3, 4))
    cases.expect(cases.op(df.GpuConcat, [x, cases.op(df.GpuExp, x), x]), np.concatenate([x, np.exp(x), x]))
    cases.check()


def test_concat_of_more_tensors_than_a_kernel_takes(context):
    few_arguments = attrs.evolve(context.description, parameter_bytes=128)
    cases = Cases(df.GpuWorkloadContext(context.queue, description=few_arguments))
    parts = [cases.random(1 + number % 2) for number in range(2 * few_arguments.max_buffers)]
    cases.expect(cases.op(df.GpuConcat, parts), np.concatenate(parts), exact=True)
    assert len(cases.check().kernels) > 1


@pytest.mark.parametrize(
    "widths",
    [
        [(0, 0), (1, 2), (3, 0)],
        [(2, 1), (9, 11), (0, 0)],
        [(0, 0), (-1, 2), (3, -2)],
        [(0, 0), (-1, 0), (0, 0)],
    ],
)
def test_pad(cases, widths):
    x = cases.random((1, 4, 5))
    kept = x[tuple(slice(max(0, -before), min(0, after) or None) for before, after in widths)]
    added = np.maximum(widths, 0)
    for mode in PaddingMode:
        result = cases.op(df.GpuPad, x, widths=widths, mode=mode)
        cases.expect(result, np.pad(kept, added, mode.name.lower()), exact=True)
    filled = cases.op(df.GpuPad, cases.op(df.GpuNeg, x), widths=np.array(widths), value=-np.inf)
    cases.expect(filled, np.pad(-kept, added, constant_values=-np.inf), exact=True)
    cases.check()


def test_every_type_moves_unchanged(cases):
    for dtype in ALL_TYPES:
        x = cases.random((3, 8), dtype)
        y = cases.op(df.GpuPad, cases.op(df.GpuTranspose, x), widths=[(0, 0), (1, 0)], value=1)
        y = cases.op(df.GpuConcat, [y, cases.op(df.GpuReshape, x, shape=(6, 4))])
        y = cases.op(df.GpuSlice, y, starts=[None], ends=[None], steps=[-1])
        reference = np.concatenate([np.pad(x.T, [(0, 0), (1, 0)], constant_values=1), x.reshape(6, 4)])[::-1]
        cases.expect(y, reference, dtype, exact=True)
    cases.check()


@pytest.mark.parametrize("is_dynamic", [False, True], ids=["constant", "dynamic"])
def test_per_tensor_codes_stay_codes(cases, is_dynamic):
    codes, row = cases.random((2, 6), "uint8"), cases.random((1, 6), "uint8")
    quantization = Quantization(0.5, cases.input(np.array(7, np.uint8)) if is_dynamic else 7)
    x, widths = cases.input(codes, quantization), [(1, 0), (0, 0)]
    for result, reference in [
        (cases.op(df.GpuReshape, x, shape=(3, 4)), codes.reshape(3, 4)),
        (cases.op(df.GpuSlice, x, starts=[1], ends=[2]), codes[1:]),
        (cases.op(df.GpuBroadcast, x, shape=(2, 2, 6)), [codes, codes]),
        (cases.op(df.GpuGather, x, np.int32([1, 0, 1])), codes[[1, 0, 1]]),
        (cases.op(df.GpuConcat, [x, cases.input(row, quantization)]), np.concatenate([codes, row])),
        (cases.op(df.GpuPad, x, widths=widths), np.pad(codes, widths, constant_values=7)),
        (cases.op(df.GpuPad, x, widths=widths, value=2.5), np.pad(codes, widths, constant_values=12)),
    ]:
        assert result.quantization == quantization
        cases.expect(result, reference, "uint8")
    cases.check()


def test_other_codes_move_as_real_values(cases):
    codes, scales = cases.random((2, 3), "int8"), [0.1, 0.2, 0.3]
    x, real = cases.input(codes, Quantization(scales, axis=-1)), references.dequantize(codes, scales, axis=1)
    cases.expect(cases.op(df.GpuReshape, x, shape=(3, 2)), real.reshape(3, 2), "float32")
    unlike = [cases.input(codes, Quantization(scale)) for scale in (1.0, 2.0)]
    cases.expect(cases.op(df.GpuConcat, unlike), np.concatenate([codes, codes * 2.0]), "float32")
    transposed = cases.op(df.GpuTranspose, x)
    assert transposed.quantization == Quantization(scales, axis=0)
    cases.expect(cases.op(df.GpuDequantize, transposed), real.T)
    cases.check()


def test_indices_past_32_bits(cases):
    row = cases.random(2**22, "int8")
    rows = cases.op(df.GpuReshape, cases.op(df.GpuBroadcast, row, shape=(513, 2**22)), shape=-1)
    cases.expect(
        cases.op(df.GpuSlice, rows, starts=[-(2**22) - 3], ends=[None]), np.concatenate([row[-3:], row])
    )
    cases.check()


@pytest.mark.parametrize(
    ("operator", "attributes", "complaint"),
    [
        (df.GpuReshape, {"shape": (192, 192)}, "src (4, 6, 8) has 192 elements, and shape (192, 192) must"),
        (df.GpuReshape, {"shape": (5, -1)}, "has 192 elements"),
        (df.GpuReshape, {"shape": (-1, -1)}, "must be at least 1, but for one -1"),
        (df.GpuReshape, {"shape": (0, -1)}, "must be at least 1"),
        (df.GpuReshape, {"shape": (1,) * 8 + (192,)}, "rank 9 is past the limit of 8"),
        (df.GpuReshape, {"shape": (96.0, 2)}, "shape[0] is 96.0; it must be int"),
        (df.GpuTranspose, {"axes": (0, 1)}, "it must name each axis of src (4, 6, 8) once"),
        (df.GpuTranspose, {"axes": (0, 2, -1)}, "name an axis twice"),
        (df.GpuTranspose, {"axes": (0, 1, 3)}, "axis 3 is outside a tensor of rank 3; use -3 to 2"),
        (df.GpuSlice, {"starts": [3], "ends": [3]}, "3:3:1 leaves nothing of axis 0"),
        (df.GpuSlice, {"starts": [0], "ends": [3], "steps": [0]}, "a step cannot be 0"),
        (df.GpuSlice, {"starts": [0, 0], "ends": [3]}, "have the lengths [2, 1, 2, 2]"),
        (df.GpuBroadcast, {"shape": (6, 8)}, "src (4, 6, 8) does not broadcast to (6, 8)"),
        (df.GpuBroadcast, {"shape": (0, 4, 6, 8)}, "every extent must be at least 1"),
        (df.GpuPad, {"widths": [(1, 1)]}, "one (before, after) for each axis of src (4, 6, 8)"),
        (df.GpuPad, {"widths": [1, 1, 1]}, "widths[0] is 1; it must be a sequence of int"),
        (df.GpuPad, {"widths": [(-2, -2)] * 3}, "remove a whole axis"),
        (df.GpuPad, {"widths": [(1, 1)] * 3, "value": 0.5}, "value is 0.5; beside int32"),
        (
            df.GpuPad,
            {"widths": [(1, 1)] * 3, "value": 1, "mode": PaddingMode.EDGE},
            "EDGE padding takes none",
        ),
    ],
)
def test_refusals(cases, operator, attributes, complaint):
    assert complaint in cases.refusal(operator, cases.info((4, 6, 8), "int32"), **attributes)


def test_concat_refusals(cases):
    x = cases.info((2, 3))
    assert "tensors is empty" in cases.refusal(df.GpuConcat, [])
    assert "it must be a sequence of TensorInfo" in cases.refusal(df.GpuConcat, x)
    assert "tensors[1] has shape (2, 4); it must be (2, 3)" in cases.refusal(
        df.GpuConcat, [x, cases.info((2, 4))]
    )
    assert "tensors[1] has shape (3,)" in cases.refusal(df.GpuConcat, [x, cases.info(3)])
    assert "tensors[2] is int8" in cases.refusal(df.GpuConcat, [x, x, cases.info((2, 3), "int8")])
    assert "axis 2 is outside" in cases.refusal(df.GpuConcat, [x, x], axis=2)
