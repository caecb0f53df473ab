"""The statements that load and store a vector: whole where memory allows, else in parts."""

from __future__ import annotations

from dynamic_fusion.codegen import access
from dynamic_fusion.codegen.access import Run, lanes, lanes_in
from dynamic_fusion.codegen.statements import Statements
from dynamic_fusion.codegen.syntax import Value, type_name, vector
from dynamic_fusion.fusion.body import Array
from dynamic_fusion.fusion.index import (
    Guard,
    Index,
    as_index,
    bind,
    substitute_all,
)
from dynamic_fusion.fusion.packing import VECTOR_SIZES


def load(code: Statements, array: Array, offset: Index, guard: Guard) -> Value:
    lane, (counter, step) = lanes_in([offset, *guard]), code.swept
    width, count = lane.high + 1, counter.high + 1
    is_swept = count in VECTOR_SIZES[1:] and offset.stride(counter) == 1 and not offset.computed
    if not is_swept or offset.stride(lane) == 1:
        offset, *conditions = substitute_all((offset, *guard), bind([counter], [step]))
        return _load_lanes(code, array, offset, tuple(conditions))
    parts = []
    for number in range(width):
        turned, *conditions = substitute_all((offset, *guard), bind([lane, counter], [number, lanes(count)]))
        parts.append(_load_lanes(code, array, turned, tuple(conditions)).lane(step))
    text = vector(array.dtype, width, parts)
    return Value(text, array.dtype) if width == 1 else code.let(array.dtype, width, text)


def put(code: Statements, array: Array, offset: Index, value: Value, guard: Guard = ()) -> None:
    offset, *conditions = substitute_all((offset, *guard), bind([code.swept[0]], [code.swept[1]]))
    for run in access.runs(array, offset, tuple(conditions), lanes_in([offset, *guard]), code.writer.device):
        whole, part = code.condition(run.guard_at(0, run.width - 1)), value.part(run.first, run.width)
        if run.width == 3 or (run.width > 1 and _uses_built_ins(code, array)):
            statement = f"vstore{run.width}({part}, 0, {array.name} + ({code.index(run.offset)}));"
        elif _moves_words(code, array, run):
            store = code.writer.helper("store_words", array.dtype, run.width)
            statement = f"{store}({array.name} + ({code.index(run.offset)}), {part});"
        else:
            statement = f"{_element(code, array, run)} = {part};"
        singles = [
            (code.condition(run.guard_at(lane)), f"{array.name}[{code.index(run.offset + lane)}]", lane)
            for lane in range(run.width * run.is_ragged)
        ]
        code.write(_conditional(whole, statement))
        if singles:
            with code.scope("else"):
                for condition, target, lane in singles:
                    code.write(_conditional(condition, f"{target} = {value.lane(run.first + lane)};"))


def prefetch(code: Statements, array: Array, offset: Index) -> None:
    """For CPUs, whose OpenCL compilers are all Clang. Any address will do: nothing is accessed."""
    address = f"(size_t){array.name} + ({code.index(offset)}) * {array.dtype.itemsize}"
    code.write(f"__builtin_prefetch((const void*)({address}));")


def _load_lanes(code: Statements, array: Array, offset: Index, guard: Guard) -> Value:
    lane = lanes_in([offset, *guard])
    runs = access.runs(array, offset, guard, lane, code.writer.device)
    parts = [code.let(array.dtype, run.width, _read(code, array, run)) for run in runs]
    if len(parts) == 1:
        return parts[0]
    return code.let(array.dtype, lane.high + 1, vector(array.dtype, lane.high + 1, [p.text for p in parts]))


def _read(code: Statements, array: Array, run: Run) -> str:
    if any(condition.high < 0 for condition in run.guard):
        return f"({type_name(array.dtype, run.width)})0"
    if array.image_width:
        reader = code.writer.helper("read_pixel", array.dtype, run.width)
        row_length = code.writer.size(array.image_width)
        text = f"{reader}({array.name}, {code.index(run.offset, run.first)}, {row_length})"
    elif run.width == 3 or (run.width > 1 and _uses_built_ins(code, array)):
        text = f"vload{run.width}(0, {array.name} + ({code.index(run.offset, run.first)}))"
    elif _moves_words(code, array, run):
        load = code.writer.helper("load_words", array.dtype, run.width)
        text = f"{load}({array.name} + ({code.index(run.offset, run.first)}))"
    else:
        text = _element(code, array, run)
    whole = code.condition(run.guard_at(0, run.width - 1), run.first)
    if run.is_ragged:
        singles = [Run(run.first + n, as_index(0), run.offset + n, run.guard_at(n)) for n in range(run.width)]
        otherwise = vector(array.dtype, run.width, [_read(code, array, single) for single in singles])
    else:
        otherwise = f"({type_name(array.dtype, run.width)})0"
    return f"({whole}) ? {text} : {otherwise}" if whole else text


def _uses_built_ins(code: Statements, array: Array) -> bool:
    """Mali's compiler knows `vloadn` best; NVIDIA's makes scalar loads of it, and PoCL's calls."""
    return code.writer.device.is_mali and array.address_space != "local"


def _moves_words(code: Statements, array: Array, run: Run) -> bool:
    """NVIDIA's compiler cuts vectors of more than four elements in two, unless they move as words."""
    is_long = array.dtype.itemsize < 4 < run.width and array.address_space == "global"
    return is_long and code.writer.device.ptx_architecture > 0


def _element(code: Statements, array: Array, run: Run) -> str:
    offset, name = code.index(run.offset, run.first), type_name(array.dtype, run.width)
    if run.width == 1:
        return f"{array.name}[{offset}]"
    if access.allows_loose_vectors(array, code.writer.device):
        loose = f"typedef {name} __attribute__((aligned({array.dtype.itemsize}))) loose_{name};"
        name = code.writer.declare(f"loose_{name}", loose)
    qualifier = "" if array.is_written else "const "
    return f"*({array.address_space} {qualifier}{name}*)({array.name} + ({offset}))"


def _conditional(condition: str, statement: str) -> str:
    return f"if ({condition}) {statement}" if condition else statement
