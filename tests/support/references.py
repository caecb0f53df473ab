"""What the operators should give, in float64 and by plain loops. Nothing here uses the library.

Images are NHWC. Pairs are (height, width), and padding is (top, bottom, left, right).
"""

import itertools
import math
from fractions import Fraction

import numpy as np

erf = np.vectorize(math.erf, otypes=[np.float64])


def wide(array):
    return np.asarray(array, np.float64)


def sigmoid(x):
    return np.exp(-np.logaddexp(0, -wide(x)))


def gelu(x, approximate=False):
    x = wide(x)
    inner = np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)) if approximate else erf(x / math.sqrt(2))
    return x * (1 + inner) / 2


def softmax(x, axis=-1, beta=1.0, log=False):
    with np.errstate(invalid="ignore"):
        scores = wide(x) * beta
        shifted = scores - scores.max(axis, keepdims=True)
    total = np.exp(shifted).sum(axis, keepdims=True)
    return shifted - np.log(total) if log else np.exp(shifted) / total


def layer_norm(x, gamma=1.0, beta=0.0, axis=-1, epsilon=1e-5):
    x = wide(x)
    axes = tuple(range(axis % x.ndim, x.ndim))
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + epsilon) * gamma + beta


def _along(values, axis, rank):
    return (
        values if axis is None else np.reshape(values, [-1 if a == axis % rank else 1 for a in range(rank)])
    )


def dequantize(codes, scale, offset=0, axis=None):
    return (wide(codes) - _along(offset, axis, codes.ndim)) * _along(
        wide(np.float32(scale)), axis, codes.ndim
    )


def quantize(x, dtype, scale, offset=0, axis=None):
    """The quotient is a float32, as ONNX defines it."""
    steps = np.rint(np.float32(x) / _along(np.float32(scale), axis, x.ndim))
    return np.clip(
        wide(steps) + _along(offset, axis, x.ndim), np.iinfo(dtype).min, np.iinfo(dtype).max
    ).astype(dtype)


def _window_counts(image, taps, stride, pad, dilation, ceil):
    rooms = [
        image.shape[1 + a] + pad[2 * a] + pad[2 * a + 1] - dilation[a] * (taps[a] - 1) - 1 for a in (0, 1)
    ]
    return [(math.ceil if ceil else math.floor)(Fraction(rooms[a], stride[a])) + 1 for a in (0, 1)]


def conv2d(x, w, bias=0, *, stride=(1, 1), pad=(0, 0, 0, 0), dilation=(1, 1), groups=1, ceil=False):
    """`w` is (Co, kh, kw, Ci / groups)."""
    outputs, *taps, inputs = w.shape
    height, width = _window_counts(x, taps, stride, pad, dilation, ceil)
    padded = np.pad(wide(x), [(0, 0), (pad[0], pad[1] + stride[0]), (pad[2], pad[3] + stride[1]), (0, 0)])
    filters = wide(w).reshape(groups, -1, *taps, inputs)
    result = np.zeros((len(x), height, width, outputs))
    for i, j in np.ndindex(*taps):
        cells = padded[:, i * dilation[0] :: stride[0], j * dilation[1] :: stride[1]][:, :height, :width]
        grouped = cells.reshape(*cells.shape[:3], groups, inputs)
        result += np.einsum("byxgc,goc->byxgo", grouped, filters[:, :, i, j], optimize=True).reshape(
            result.shape
        )
    return result + bias


def depthwise_conv2d(x, w, bias=0, **geometry):
    """`w` is (kh, kw, C * D)."""
    return conv2d(x, w.transpose(2, 0, 1)[..., None], bias, groups=x.shape[-1], **geometry)


def transpose_conv2d(
    x, w, bias=0, *, stride=(1, 1), pad=(0, 0, 0, 0), dilation=(1, 1), groups=1, output_padding=(0, 0)
):
    """Every pixel scatters its multiple of `w`, which is (Co, kh, kw, Ci / groups)."""
    outputs, *taps, inputs = w.shape
    size = [
        (x.shape[1 + a] - 1) * stride[a] + dilation[a] * (taps[a] - 1) + 1 + output_padding[a] for a in (0, 1)
    ]
    result = np.zeros((len(x), *size, outputs))
    filters = wide(w).reshape(groups, -1, *taps, inputs)
    for y, z, i, j in np.ndindex(*x.shape[1:3], *taps):
        share = np.einsum("bgc,goc->bgo", wide(x[:, y, z]).reshape(-1, groups, inputs), filters[:, :, i, j])
        result[:, y * stride[0] + i * dilation[0], z * stride[1] + j * dilation[1]] += share.reshape(
            -1, outputs
        )
    return result[:, pad[0] : size[0] - pad[1], pad[2] : size[1] - pad[3]] + bias


def pool2d(
    x, kind, size, *, stride=(1, 1), pad=(0, 0, 0, 0), dilation=(1, 1), ceil=False, exclude_padding=True
):
    """`kind` is "MAX" or "AVG". The edges follow PyTorch."""
    windows = []
    for a, count in enumerate(_window_counts(x, size, stride, pad, dilation, ceil)):
        extent, (before, after) = x.shape[1 + a], pad[2 * a : 2 * a + 2]
        starts = [o * stride[a] - before for o in range(count)]
        starts = starts[:-1] if ceil and starts[-1] >= extent else starts
        taps = [[start + t * dilation[a] for t in range(size[a])] for start in starts]
        windows.append(
            [([t for t in w if 0 <= t < extent], sum(t < extent + after for t in w)) for w in taps]
        )
    result = np.empty((len(x), *map(len, windows), x.shape[3]), x.dtype if kind == "MAX" else np.float64)
    for (y, (rows, tall)), (z, (columns, broad)) in itertools.product(*map(enumerate, windows)):
        cells = x[:, rows][:, :, columns]
        count = len(rows) * len(columns) if exclude_padding else tall * broad
        result[:, y, z] = cells.max((1, 2)) if kind == "MAX" else wide(cells).sum((1, 2)) / count
    return result


def sample_position(o, extent, count, mode, scale=None):
    """An exact fraction, by ONNX's `coordinate_transformation_mode`."""
    half, scale = Fraction(1, 2), Fraction(count, extent) if scale is None else Fraction(scale)
    centred = (o + half) / scale - half
    return {
        "asymmetric": o / scale,
        "half_pixel": centred,
        "pytorch_half_pixel": centred if count > 1 else 0,
        "half_pixel_symmetric": centred + extent * half * (1 - count / (extent * scale)),
        "align_corners": Fraction(o * (extent - 1), count - 1) if count > 1 else 0,
    }[mode]


ROUNDINGS = {
    "FLOOR": math.floor,
    "CEIL": math.ceil,
    "HALF_DOWN": lambda position: math.ceil(position - Fraction(1, 2)),
    "HALF_UP": lambda position: math.floor(position + Fraction(1, 2)),
}


def resize(x, size, mode, rounding=None, scales=(None, None)):
    """Bilinear, or nearest by one of `ROUNDINGS`."""
    for axis, count, scale in zip((1, 2), size, scales, strict=True):
        lines = []
        for o in range(count):
            position = sample_position(o, x.shape[axis], count, mode, scale)
            if rounding:
                lines.append(x.take(ROUNDINGS[rounding](position), axis, mode="clip"))
            else:
                low, share = math.floor(position), float(position % 1)
                first, second = (wide(x.take(cell, axis, mode="clip")) for cell in (low, low + 1))
                lines.append(first + (second - first) * share)
        x = np.stack(lines, axis)
    return x
