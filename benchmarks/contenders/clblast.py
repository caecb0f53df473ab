"""CLBlast's GEMM through its C interface, and one kernel for bias and ReLU."""

import ctypes
import ctypes.util
import math
from ctypes import c_float, c_size_t, c_uint16, c_void_p

import numpy as np
import pyopencl as cl
import pyopencl.array as cl_array

from benchmarks import graphs
from benchmarks.case import Case
from benchmarks.contenders import Prepared, UnsupportedError
from benchmarks.opencl import buffer_of, launcher, shared_queue
from benchmarks.timing import back_to_back

_LIBRARY = ctypes.CDLL(ctypes.util.find_library("clblast") or "libclblast.so.1")
_ROW_MAJOR, _AS_IS, _TRANSPOSED = 101, 111, 112

_EPILOGUE = """
kernel void bias_relu(global {type}{lanes}* c, global const {type}{lanes}* bias) {{
  const uint i = get_global_id(0);
  if (i >= {count}) return;
  const {type}{lanes} sum = c[i] + bias[i % {vectors}];
  c[i] = sum < ({type})0 ? ({type}{lanes})0 : sum;
}}
"""


def _check(status: int) -> None:
    if status:
        raise RuntimeError(f"CLBlast returned status {status}")


def prepare(case: Case) -> Prepared:
    queue, is_half = shared_queue(), case.workload.dtype == "float16"
    if is_half and "cl_khr_fp16" not in queue.device.extensions:
        raise UnsupportedError("float16 needs cl_khr_fp16")
    a, b, bias = (cl_array.to_device(queue, array) for array in case.arrays)
    (*batch, m, k), n = a.shape, bias.size
    c = cl_array.to_device(queue, np.zeros((*batch, m, n), a.dtype))

    def matrix(array: cl_array.Array) -> list[object]:
        rows, columns = array.shape[-2:]
        stride = [c_size_t(rows * columns)] if batch else []
        return [c_void_p(buffer_of(array).int_ptr), c_size_t(0), c_size_t(columns), *stride]

    one, zero = (c_uint16(0x3C00), c_uint16(0)) if is_half else (c_float(1), c_float(0))
    b_order = _TRANSPOSED if case.workload.graph is graphs.linear_relu else _AS_IS
    problem = [_ROW_MAJOR, _AS_IS, b_order, *map(c_size_t, (m, n, k))]
    on_queue, letter = ctypes.byref(c_void_p(queue.int_ptr)), "H" if is_half else "S"
    arguments = [
        *problem,
        one,
        *matrix(a),
        *matrix(b),
        zero,
        *matrix(c),
        *map(c_size_t, batch),
        on_queue,
        None,
    ]
    operands: list[object] = [a, b]
    if batch:
        gemm = _LIBRARY[f"CLBlast{letter}gemmStridedBatched"]
    else:
        # Only this form takes its scratch memory from the caller, and so allocates nothing in a call.
        gemm, size = _LIBRARY[f"CLBlast{letter}gemmWithTempBuffer"], c_size_t()
        layouts = [number for array in (a, b, c) for number in matrix(array)[1:]]
        _check(
            _LIBRARY[f"CLBlast{letter}GemmTempBufferSize"](*problem, *layouts, on_queue, ctypes.byref(size))
        )
        scratch = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, max(size.value, 1))
        operands.append(scratch)
        arguments.append(c_void_p(scratch.int_ptr))

    header = "#pragma OPENCL EXTENSION cl_khr_fp16 : enable" if is_half else ""
    lanes, group = math.gcd(n, 4), min(256, queue.device.max_work_group_size)
    count, scalar = c.size // lanes, "half" if is_half else "float"
    source = _EPILOGUE.format(type=scalar, lanes=lanes if lanes > 1 else "", vectors=n // lanes, count=count)
    # Whole groups: left to divide an odd count itself, a driver picks tiny ones.
    epilogue = launcher(header + source, [buffer_of(c), buffer_of(bias)], -(-count // group) * group, group)

    def run(_operands: object = operands) -> None:  # the default keeps their buffers alive
        _check(gemm(*arguments))
        epilogue()

    return Prepared(back_to_back(run, queue.finish), lambda: [c.get()])
