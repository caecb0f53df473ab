"""Running on device arrays that lie between poisoned regions, so that a stray access shows."""

import numpy as np
import pyopencl as cl
import pyopencl.array as cl_array

_POISON = 0xFF  # NaN in both float types
_MARGIN = 4096


def run_guarded(runtime, feeds):
    """The outputs of a bound call, which must leave the inputs and all margins as they were."""
    queue, arrays, memories = runtime.context.queue, {}, {}
    for tensor in (*runtime.inputs, *runtime.outputs):
        nbytes = tensor.buffer.nbytes
        before = np.full(nbytes + 2 * _MARGIN, _POISON, np.uint8)
        if tensor in feeds:
            before[_MARGIN:-_MARGIN] = np.frombuffer(feeds[tensor].tobytes(), np.uint8)
        memory = cl.Buffer(queue.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=before)
        inner = memory.get_sub_region(_MARGIN, nbytes)
        arrays[tensor], memories[tensor] = (
            cl_array.Array(queue, tensor.shape, tensor.dtype, data=inner),
            (memory, before),
        )
    runtime.bind(arrays)().wait()
    results = {}
    for tensor, (memory, before) in memories.items():
        after = np.empty_like(before)
        cl.enqueue_copy(queue, after, memory)
        if tensor not in feeds:
            written = before[_MARGIN:-_MARGIN] = after[_MARGIN:-_MARGIN]
            assert tensor.dtype != bool or written.max() <= 1, f"{tensor} holds bytes that are not bools"
            results[tensor] = written.view(tensor.dtype).reshape(tensor.shape)
        assert np.array_equal(after, before), f"a kernel wrote where it must not, in or around {tensor}"
    return results
