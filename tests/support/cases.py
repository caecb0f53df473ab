"""Many cases as the outputs of one sketch: building a kernel takes far longer than running it."""

import numpy as np
import pytest

from dynamic_fusion import ClWorkloadRuntime, GpuOutput, GpuWorkloadSketch, ValidationError

FLOAT_TYPES = ["float32", "float16"]
INTEGER_TYPES = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]
ALL_TYPES = [*FLOAT_TYPES, *INTEGER_TYPES, "bool"]

# float16 results are computed in float32 and rounded once, which costs at most 2**-11.
_RELATIVE_TOLERANCE = {"float32": 1e-5, "float16": 6e-4}


def assert_close(found, reference, *, atol=1e-6, exact=False, label=""):
    """Integers must be equal. NaN and infinities must be in the same places."""
    assert found.shape == np.shape(reference), label
    with np.errstate(all="ignore"):
        rounded = np.asarray(reference).astype(found.dtype)
    if exact or found.dtype.kind != "f":
        np.testing.assert_array_equal(found, rounded, err_msg=label)
    else:
        wanted = np.where(np.isinf(rounded), rounded, reference)
        rtol = _RELATIVE_TOLERANCE[found.dtype.name]
        np.testing.assert_allclose(found.astype(np.float64), wanted, rtol=rtol, atol=atol, err_msg=label)


class Cases:
    """Wherever a tensor is expected, a NumPy array becomes an input that holds it."""

    def __init__(self, context):
        self.context, self.sketch = context, GpuWorkloadSketch(context)
        self.feeds = {}
        self._inputs, self._expectations, self._labels = {}, [], {}
        self._generator = np.random.default_rng(0)

    def random(self, shape, dtype="float32"):
        """Floats in [-1, 1], and integers from all of their range."""
        dtype = np.dtype(dtype)
        if dtype.kind == "f":
            return np.asarray(self._generator.uniform(-1, 1, shape), dtype)
        low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        return np.asarray(self._generator.integers(low, high, shape, dtype, endpoint=True))

    def input(self, array, quantization=None):
        tensor = self.context.create_tensor_info(array.shape, array.dtype, quantization=quantization)
        self.feeds[tensor] = array
        return tensor

    def info(self, shape, dtype="float32", quantization=None):
        """A tensor without data, for checks that run nothing."""
        return self.context.create_tensor_info(shape, dtype, quantization=quantization)

    def op(self, operator, /, *operands, settings=None, **attributes):
        """`create_op`, with the keywords as the operator's Attributes."""
        tensors, options = self._arguments(operator, operands, settings, attributes)
        result = operator.create_op(self.sketch, *tensors, **options)
        self._labels[result] = f"{operator.__name__} of {tensors} with {attributes}"
        return result

    def expect(self, tensor, reference, dtype=None, **tolerance):
        """Make `tensor` an output, which `check` compares with `reference`."""
        label = self._labels.get(tensor, "")
        assert dtype is None or tensor.dtype == dtype, label
        self._expectations.append((GpuOutput.create_op(self.sketch, tensor), reference, label, tolerance))

    def check(self, **options):
        """Run the sketch, compare every output, and return the runtime."""
        assert self._expectations
        runtime = ClWorkloadRuntime(self.sketch, **options)
        results = runtime.run({tensor: self.feeds[tensor] for tensor in self.sketch.inputs})
        for output, reference, label, tolerance in self._expectations:
            assert_close(results[output], reference, label=label, **tolerance)
        return runtime

    def refusal(self, operator, /, *operands, settings=None, **attributes):
        """The description of a refusal on which all three methods agree, and that changes nothing."""
        tensors, options = self._arguments(operator, operands, settings, attributes)
        size = len(self.sketch.graph), len(self.sketch.operations)
        status = operator.validate_op(self.sketch, *tensors, **options)
        assert not status
        assert status.description.startswith(f"{operator.__name__}: ")
        assert operator.is_supported_op(self.context, *tensors, **options) == status
        with pytest.raises(ValidationError) as raised:
            operator.create_op(self.sketch, *tensors, **options)
        assert raised.value.status == status
        assert (len(self.sketch.graph), len(self.sketch.operations)) == size
        return status.description

    def _arguments(self, operator, operands, settings, attributes):
        options = {"attributes": operator.Attributes(**attributes)} if attributes else {}
        return [self._tensor(operand) for operand in operands], options | (
            {"settings": settings} if settings else {}
        )

    def _tensor(self, operand):
        if isinstance(operand, list):
            return [self._tensor(item) for item in operand]
        if not isinstance(operand, np.ndarray):
            return operand
        if id(operand) not in self._inputs:
            self._inputs[id(operand)] = self.input(operand)
        return self._inputs[id(operand)]
