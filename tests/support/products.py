"""Matrix products of arrays that are given as (..., M, K) and (..., K, N), however they are stored."""

import itertools
import math

import numpy as np

from dynamic_fusion import GpuAdd, GpuCast, GpuMatMul, GpuQuantize, GpuReinterpret, GpuRelu, Quantization
from tests.support.plans import planned
from tests.support.references import wide

TRANSPOSITIONS = list(itertools.product([False, True], repeat=2))


def stored(matrix, is_transposed):
    return np.ascontiguousarray(matrix.swapaxes(-1, -2)) if is_transposed else matrix


def operand_shapes(shape, adj_lhs=False, adj_rhs=False):
    """As stored, for a `shape` of (*batch, M, K, N)."""
    *batch, m, k, n = shape
    return (*batch, *((k, m) if adj_lhs else (m, k))), (*batch, *((n, k) if adj_rhs else (k, n)))


def product(cases, a, b, adj_lhs=False, adj_rhs=False, **settings):
    lhs, rhs = stored(a, adj_lhs), stored(b, adj_rhs)
    return cases.op(
        GpuMatMul, lhs, rhs, adj_lhs=adj_lhs, adj_rhs=adj_rhs, settings=GpuMatMul.Settings(**settings)
    )


def expect_product(cases, shape, dtype="float32", adj_lhs=False, adj_rhs=False, **settings):
    """A product of random inputs, to be checked against float64."""
    a, b = (cases.random(operand, dtype) for operand in operand_shapes(shape))
    cases.expect(product(cases, a, b, adj_lhs, adj_rhs, **settings), wide(a) @ wide(b), atol=2e-5)


def planned_product(cases, shape, dtype="float32", adj_lhs=False, adj_rhs=False, **settings):
    """The last kernel of a plan for one product."""
    lhs, rhs = (cases.info(operand, dtype) for operand in operand_shapes(shape, adj_lhs, adj_rhs))
    options = {"adj_lhs": adj_lhs, "adj_rhs": adj_rhs, "settings": GpuMatMul.Settings(**settings)}
    return planned(cases, cases.op(GpuMatMul, lhs, rhs, **options))[-1]


def blocks(kernel):
    return kernel.schedule.m0, kernel.schedule.n0, kernel.schedule.k0


def reshaped_rhs(matrix, *, n0, k0, h0=1, transpose=False, interleave=False):
    """Arm Compute Library's layout, element by element."""
    *batch, depth, columns = matrix.shape
    packed = np.zeros((*batch, -(-columns // (n0 * h0)), -(-depth // k0) * k0 * n0 * h0), matrix.dtype)
    for k, n in np.ndindex(depth, columns):
        (y, i), (x, j) = divmod(k, k0), divmod(n, n0)
        row, h = divmod(x, h0)
        place = {
            (False, False): (h * k0 + i) * n0 + j,
            (False, True): (i * h0 + h) * n0 + j,
            (True, False): (h * n0 + j) * k0 + i,
            (True, True): (j * h0 + h) * k0 + i,
        }[transpose, interleave]
        packed[..., row, y * k0 * n0 * h0 + place] = matrix[..., k, n]
    return packed


def acl_requantized(sums, ratio):
    """Arm Compute Library's fixed-point `sums * ratio`, which rounds twice."""
    fraction, exponent = math.frexp(np.float32(ratio))
    multiplier = math.floor(fraction * 2**31 + 0.5)
    high = (np.asarray(sums, np.int64) * 2 ** max(exponent, 0) * multiplier + 2**30) // 2**31
    divisor = 2 ** max(-exponent, 0)
    return np.sign(high) * ((abs(high) + divisor // 2) // divisor)


def expect_requantized(cases, shape, dtype, adj_lhs=False, adj_rhs=False, settings=None):
    """Codes of relu(lhs @ rhs + bias), with every offset in use: within 1 of Arm Compute Library's."""
    a, b = (cases.random(operand, dtype) for operand in operand_shapes(shape))
    bias = cases.random(shape[-1], "int16").astype(np.int32)
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    first, second = Quantization(np.float32(0.02), low + 120), Quantization(np.float32(0.013), low + 131)
    unit = np.float32(first.scale) * np.float32(second.scale)
    last = Quantization(np.float32(unit * 45 * math.sqrt(shape[-2])), low + 10)
    lhs, rhs = cases.input(stored(a, adj_lhs), first), cases.input(stored(b, adj_rhs), second)
    y = cases.op(GpuMatMul, lhs, rhs, adj_lhs=adj_lhs, adj_rhs=adj_rhs, settings=settings)
    y = cases.op(GpuRelu, cases.op(GpuAdd, y, cases.input(bias, Quantization(unit))))
    codes = cases.op(GpuQuantize, y, data_type=dtype, quantization=last)
    assert codes.dtype == dtype
    sums = (a.astype(np.int64) - first.offset) @ (b.astype(np.int64) - second.offset) + bias
    expected = np.clip(acl_requantized(sums, unit / np.float32(last.scale)) + last.offset, last.offset, high)
    # As floats, because integers are compared exactly.
    plain = cases.op(GpuReinterpret, codes, quantization=None)
    cases.expect(cases.op(GpuCast, plain, data_type=np.float32), expected, atol=1)
