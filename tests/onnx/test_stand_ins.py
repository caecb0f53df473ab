"""Small models of the same make as the real ones."""

import numpy as np
import pytest

from dynamic_fusion.codegen.plan import plan
from tests.onnx.support import checked_session, model_of, normal, translated
from tests.support.plans import H100

WIDTH, HEADS = 32, 2


def residual_network():
    statistics = {
        "scale": normal(16),
        "shift": normal(16),
        "mean": normal(16),
        "variance": normal(16) ** 2 + 0.5,
    }
    return model_of(
        """(float[N, 3, 20, 20] x) => (float[N, 10] y) {
            stem = Conv<pads=[1,1,1,1], strides=[2,2]>(x, stem_w, stem_b)
            normal = BatchNormalization<epsilon=0.01>(stem, scale, shift, mean, variance)
            active = Relu(normal)
            pooled = MaxPool<kernel_shape=[3,3], pads=[1,1,1,1], strides=[2,2]>(active)
            spread = Conv<group=16, auto_pad="SAME_UPPER">(pooled, depthwise_w)
            clipped = Clip(spread, zero, six)
            mixed = Conv(clipped, pointwise_w)
            summed = Add(mixed, pooled)
            means = GlobalAveragePool(summed)
            flat = Flatten(means)
            y = Gemm<transB=1>(flat, dense_w, dense_b)
        }""",
        stem_w=normal(16, 3, 3, 3, scale=0.2),
        stem_b=normal(16),
        depthwise_w=normal(16, 1, 3, 3, scale=0.3),
        pointwise_w=normal(16, 16, 1, 1, scale=0.2),
        dense_w=normal(10, 16),
        dense_b=normal(10),
        zero=0.0,
        six=6.0,
        **statistics,
    )


def encoder():
    """As older exporters wrote it: shape arithmetic, a mask of -3.4e38, and layer norm spelled out.

    The embeddings are so large that their squares overflow float16.
    """
    heads = "\n".join(
        f"{p}1 = MatMul(x, {p}_w) {p}2 = Reshape({p}1, by_head) {p} = Transpose<perm={perm}>({p}2)"
        for p, perm in (("q", [0, 2, 1, 3]), ("k", [0, 2, 3, 1]), ("v", [0, 2, 1, 3]))
    )
    return model_of(
        f"""(int64[N, L] ids, int64[N, L] mask) => (float[N, L, {WIDTH}] y) {{
            shape = Shape(ids)
            length = Gather(shape, one)
            places = Range(zero, length, one)
            by_place = Gather(positions, places)
            by_word = Gather(words, ids)
            embedded = Add(by_word, by_place)
            mean = ReduceMean<axes=[-1]>(embedded)
            centred = Sub(embedded, mean)
            squares = Pow(centred, two)
            variance = ReduceMean<axes=[-1]>(squares)
            padded = Add(variance, epsilon)
            deviation = Sqrt(padded)
            x = Div(centred, deviation)
            by_head = Concat<axis=0>(shape, head_shape)
            {heads}
            wide_mask = Unsqueeze<axes=[1, 2]>(mask)
            kept = Cast<to=1>(wide_mask)
            dropped = Sub(unit, kept)
            bias = Mul(dropped, lowest)
            products = MatMul(q, k)
            scaled = Div(products, two)
            scores = Add(scaled, bias)
            weights = Softmax<axis=3>(scores)
            mixed = MatMul(weights, v)
            by_token = Transpose<perm=[0, 2, 1, 3]>(mixed)
            token_shape = Shape(x)
            joined = Reshape(by_token, token_shape)
            y = Add(joined, x)
        }}""",
        11,
        words=normal(50, WIDTH, scale=300),
        positions=normal(64, WIDTH),
        head_shape=[HEADS, -1],
        zero=0,
        one=1,
        unit=1.0,
        two=2.0,
        epsilon=1e-12,
        lowest=np.finfo(np.float32).min,
        **{f"{p}_w": normal(WIDTH, WIDTH, scale=0.1) for p in "qkv"},
    )


def sentences():
    """A whole one, a padded one, and one that is all padding."""
    return {"ids": np.arange(21).reshape(3, 7), "mask": (np.arange(7) < np.c_[[7, 3, 0]]).astype(np.int64)}


@pytest.mark.parametrize("float16", [False, True])
def test_residual_network(context, float16):
    feeds = {"x": normal(2, 3, 20, 20)}
    kernels = checked_session(context, residual_network(), feeds, float16=float16).runtime_for(feeds).kernels
    assert not any({"GpuMul", "GpuDiv"} & set(kernel.operators) for kernel in kernels), (
        "batch norm was not folded"
    )
    assert not any(set(kernel.operators) <= {"GpuTranspose"} for kernel in kernels)


@pytest.mark.parametrize("float16", [False, True])
def test_encoder(context, float16):
    kernels = (
        checked_session(context, encoder(), sentences(), float16=float16).runtime_for(sentences()).kernels
    )
    assert sum("GpuSoftmax" in k.operators and k.operators.count("GpuMatMul") == 2 for k in kernels) == 1
    assert len(kernels) <= 4


@pytest.mark.parametrize(
    ("model", "feeds"), [(encoder, sentences()), (residual_network, {"x": normal(2, 3, 20, 20)})]
)
def test_float16_multiplies_in_float16_and_costs_no_kernel(context, model, feeds):
    plain, half = (
        plan(translated(context, model(), feeds, float16=h).sketch.results, H100) for h in (False, True)
    )
    products = [kernel.body.product for kernel in half if kernel.body.product]
    assert {operand.dtype.name for p in products for operand in (p.lhs, p.rhs)} == {"float16"}
    assert len(half) <= len(plain) + 1  # the first convolution's input may be converted ahead of it


def test_float16_keeps_what_it_cannot_hold_in_float32(context):
    model = model_of(
        """(float[4, 8] x, bool[4, 8] keep) => (float[4, 8] masked, float[4, 8] grown, float[4, 8] scaled) {
            product = MatMul(x, w)
            masked = Where(keep, product, lowest)
            grown = Exp(product)
            scaled = Mul(product, large)
        }""",
        w=np.eye(8) * 16,
        lowest=-3e38,
        large=normal(8, scale=1e6),
    )
    feeds = {"x": np.ones((4, 8), np.float32), "keep": normal(4, 8) > 0}
    session = checked_session(context, model, feeds, float16=True)
    assert all(np.isfinite(result).all() for result in session.run(None, feeds))


def test_dynamically_quantized_layer(context):
    model = model_of(
        """(float[2, 5, 64] x) => (float[2, 5, 16] y) {
            codes, scale, zero = DynamicQuantizeLinear(x)
            sums = MatMulInteger(codes, w, zero, w_zero)
            real = Cast<to=1>(sums)
            unit = Mul(scale, w_scale)
            y = Mul(real, unit)
        }""",
        w=normal(64, 16, scale=15).astype(np.int8),
        w_zero=np.zeros(16, np.int8),
        w_scale=normal(16) ** 2,
    )
    # Whole steps from -100 to 155, so that no rounding is near a tie.
    steps = np.resize(np.arange(-100, 156, dtype=np.float32), (2, 5, 64))
    checked_session(context, model, {"x": steps / 7})


def test_quantize_dequantize_pairs_multiply_their_codes(context):
    model = model_of(
        """(uint8[1, 8, 6, 6] codes) => (float[1, 4, 6, 6] y) {
            x = DequantizeLinear(codes, x_scale, x_zero)
            w = DequantizeLinear<axis=0>(w_codes, w_scale)
            y = Conv<pads=[1,1,1,1]>(x, w, bias)
        }""",
        x_scale=0.05,
        x_zero=np.uint8(120),
        w_codes=normal(4, 8, 3, 3, scale=15).astype(np.int8),
        w_scale=normal(4) ** 2 + 0.01,
        bias=normal(4),
    )
    feeds = {"codes": np.resize(np.arange(251, dtype=np.uint8), (1, 8, 6, 6))}
    kernels = checked_session(context, model, feeds).runtime_for(feeds).kernels
    assert [kernel.body.product.lhs.dtype.itemsize for kernel in kernels if kernel.body.product] == [1]
