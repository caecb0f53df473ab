"""A block of generated statements: one named constant for each operation, and none twice."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Iterator, Sequence

import attrs

from dynamic_fusion.codegen import access
from dynamic_fusion.codegen.access import Run, lanes, lanes_in
from dynamic_fusion.codegen.arithmetic import operation_text
from dynamic_fusion.codegen.point import Point
from dynamic_fusion.codegen.source import SourceWriter
from dynamic_fusion.codegen.syntax import Value, literal, type_name, vector
from dynamic_fusion.fusion import expr
from dynamic_fusion.fusion.body import Array, Store
from dynamic_fusion.fusion.dtypes import BOOL, INT32, DType
from dynamic_fusion.fusion.expr import Expr
from dynamic_fusion.fusion.index import (
    Computed,
    Division,
    Guard,
    Index,
    Term,
    as_index,
    bind,
    ceil_div,
    guard_of,
    substitute_all,
    variable,
)
from dynamic_fusion.fusion.packing import VECTOR_SIZES
from dynamic_fusion.fusion.walk import postorder

_NO_LANE = as_index(0)


class Block:
    def __init__(self, writer: SourceWriter) -> None:
        self.writer = writer
        self._lines: list[str] = []
        self._names: dict[tuple[str, str], str] = {}
        self._values: dict[Expr, Value] = {}
        self._sweep: tuple[Index, int] = _NO_LANE, 0

    def __str__(self) -> str:
        return "\n".join(self._lines)

    def write(self, line: str) -> None:
        self._lines.append(line)

    @contextlib.contextmanager
    def scope(self, header: str) -> Iterator[None]:
        names, values = dict(self._names), dict(self._values)
        self.write(f"{header} {{".lstrip())
        yield
        self.write("}")
        self._names, self._values = names, values

    @contextlib.contextmanager
    def loop(self, name: str, count: int, *, unroll: bool = False) -> Iterator[Index]:
        """`count` is a size, and so may become an argument, unless the loop is unrolled."""
        if unroll:
            self.write("#pragma unroll")
        with self.scope(
            f"for (index_t {name} = 0; {name} < {count if unroll else self.writer.size(count)}; {name}++)"
        ):
            yield variable(name, count, depth=2)

    def sweep(self, counter: Index) -> Iterator[int]:
        """Write what follows once for each value of `counter`; loads adjacent along it become one vector."""
        values = self._values
        for step in range(counter.high + 1):
            self._sweep, self._values = (counter, step), dict(values)
            yield step
        self._sweep, self._values = (_NO_LANE, 0), values

    def counter(self, name: str, index: Index, extent: int, *, depth: int = 1) -> tuple[Index, Guard]:
        """Name `index`. It is taken to be below `extent`, which is true where the returned guard holds."""
        if extent > 1:
            self.write(f"const index_t {name} = {self.index(index)};")
        is_inside = index.high < extent and not (self.writer.keeps_guards and index.terms and extent > 1)
        actual = variable(name, max(index.high, extent) + 1, depth) if extent > 1 else index
        return variable(name, extent, depth), () if is_inside else (extent - 1 - actual,)

    def enter(
        self,
        point: Point,
        name: str,
        axes: Sequence[Index],
        index: Index,
        inner: Index = _NO_LANE,
        depth: int = 1,
    ) -> Point:
        """`point` moved to piece number `index` along `axes`, where the variable `inner` runs through a piece."""
        extent, width = math.prod(axis.high + 1 for axis in axes), inner.high + 1
        piece, in_range = self.counter(name, index, ceil_div(extent, width), depth=depth)
        offset = piece * width + inner
        ragged = guard_of([extent - 1 - offset])
        if ragged and piece.terms and self.writer.keeps_guards and inner is lanes_in([inner]):
            # As if there were one piece more, so that every lane is guarded, wherever the edge falls.
            ragged = (extent - 1 - (variable(name, piece.high + 2, depth) * width + inner),)
        return attrs.evolve(
            point.at(axes, offset), in_range=point.in_range + in_range, ragged=point.ragged + ragged
        )

    def leave_unless(self, point: Point, jump: str) -> Point:
        if point.in_range:
            self.write(f"if (!({self.condition(point.in_range)})) {jump};")
        return point.known_in_range()

    def index(self, index: Index, lane: int = 0) -> str:
        """`index` in one lane."""
        here = index.substitute(bind([self._sweep[0], lanes_in([index])], [self._sweep[1], lane]))
        return self.writer.index(here, functools.partial(self._term, lane=lane))

    def condition(self, guard: Guard, lane: int = 0) -> str:
        """Whether `guard` holds in one lane; empty if it always does."""
        bindings = bind([self._sweep[0], lanes_in(guard)], [self._sweep[1], lane])
        texts = []
        for condition in guard_of(substitute_all(guard, bindings)):
            varying = condition - condition.constant
            if all(weight < 0 for _, weight in condition.terms):
                texts.append(
                    f"{self.index(0 - varying, lane)} < {self.index(as_index(condition.constant + 1))}"
                )
            else:
                texts.append(f"{self.index(varying, lane)} >= {self.index(as_index(-condition.constant))}")
        return " && ".join(dict.fromkeys(texts))

    def value(self, root: Expr, point: Point | None = None) -> Value:
        """Compute `root` at `point`; without one, `root` is in the kernel's variables already."""
        root = point.resolve(root) if point else root
        for part in postorder([root], lambda parent: () if parent in self._values else parent.children):
            if part not in self._values:
                self._values[part] = self._compute(part)
        return self._values[root]

    def store(self, store: Store, point: Point, also: Guard = ()) -> None:
        offset, *guard = substitute_all((store.offset, *store.guard), point.bindings)
        with contextlib.ExitStack() as scopes:
            # A store of one slice skips its work in the others.
            own = access.uniform_where_possible(tuple(guard), lanes_in(guard))
            if own and not lanes_in(own).terms:
                scopes.enter_context(self.scope(f"if ({self.condition(own) or 1})"))
            self.put(store.array, offset, self.value(store.value, point), (*point.guard, *also, *guard))

    def put(self, array: Array, offset: Index, value: Value, guard: Guard = ()) -> None:
        offset, *conditions = substitute_all((offset, *guard), bind([self._sweep[0]], [self._sweep[1]]))
        for run in access.runs(
            array, offset, tuple(conditions), lanes_in([offset, *guard]), self.writer.device
        ):
            whole, part = self.condition(run.guard_at(0, run.width - 1)), value.part(run.first, run.width)
            if run.width == 3 or (run.width > 1 and self._uses_built_ins(array)):
                statement = f"vstore{run.width}({part}, 0, {array.name} + ({self.index(run.offset)}));"
            elif self._moves_words(array, run):
                store = self.writer.helper("store_words", array.dtype, run.width)
                statement = f"{store}({array.name} + ({self.index(run.offset)}), {part});"
            else:
                statement = f"{self._element(array, run)} = {part};"
            singles = [
                (self.condition(run.guard_at(lane)), f"{array.name}[{self.index(run.offset + lane)}]", lane)
                for lane in range(run.width * run.is_ragged)
            ]
            self.write(_conditional(whole, statement))
            if singles:
                with self.scope("else"):
                    for condition, target, lane in singles:
                        self.write(_conditional(condition, f"{target} = {value.lane(run.first + lane)};"))

    def prefetch(self, array: Array, offset: Index) -> None:
        """For CPUs, whose OpenCL compilers are all Clang. Any address will do: nothing is accessed."""
        address = f"(size_t){array.name} + ({self.index(offset)}) * {array.dtype.itemsize}"
        self.write(f"__builtin_prefetch((const void*)({address}));")

    def _let(self, dtype: DType, width: int, text: str) -> Value:
        return Value(self._name("v", type_name(dtype, width), text), dtype, width)

    def _name(self, prefix: str, declared_type: str, text: str) -> str:
        if (declared_type, text) not in self._names:
            self._names[declared_type, text] = self.writer.fresh_name(prefix)
            self.write(f"const {declared_type} {self._names[declared_type, text]} = {text};")
        return self._names[declared_type, text]

    def _term(self, term: Term, lane: int) -> str:
        if isinstance(term, Computed):
            return f"(index_t){self.value(term.value).lane(lane)}"
        text = self.writer.term(term, functools.partial(self._term, lane=lane))
        return self._name("i", "index_t", text) if isinstance(term, Division) else text

    def _compute(self, part: Expr) -> Value:
        operands = [self._values[argument] for argument in part.arguments]
        match part.op:
            case "constant":
                return Value(literal(part.value, part.dtype), part.dtype)
            case "named":
                return Value(part.detail[0], part.dtype, part.detail[1])
            case "load":
                return self._load(part.detail, part.indices[0], part.indices[1:])
            case "index":
                return self._index_value(part.indices[0], part.dtype)
            case "holds":
                return self._holds(part.indices)
            case "checked":
                passed = operands[0].text if operands[0].width == 1 else f"all({operands[0].text})"
                self.write(f"if (!{passed}) {self.writer.fault(part.detail)} = 1;")
                return operands[1]
        width = max(operand.width for operand in operands)
        return self._let(part.dtype, width, operation_text(part, operands, width, self.writer))

    def _index_value(self, index: Index, dtype: DType) -> Value:
        lane, scalar = lanes_in([index]), type_name(dtype)
        width, stride = lane.high + 1, index.stride(lane)
        if width == 1 or stride is None or dtype.itemsize < 4:
            parts = [f"({scalar})({self.index(index, number)})" for number in range(width)]
            return self._let(dtype, width, vector(dtype, width, parts))
        steps = vector(dtype, width, [f"({scalar}){number * stride}" for number in range(width)])
        return self._let(dtype, width, f"({scalar})({self.index(index)}) + {steps}")

    def _holds(self, guard: Guard) -> Value:
        lane = lanes_in(guard)
        guard = access.uniform_where_possible(guard, lane)
        width = lanes_in(guard).high + 1
        if width == 1:
            return self._let(BOOL, 1, self.condition(guard) or "1")
        if self.writer.device.is_cpu and all(max(c.high, -c.low) < 2**31 for c in guard):
            return self.value(
                functools.reduce(Expr.__and__, (expr.index_value(c, INT32) >= 0 for c in guard))
            )
        parts = [f"-({self.condition(guard, number) or 1})" for number in range(width)]
        return self._let(BOOL, width, vector(BOOL, width, parts))

    def _load(self, array: Array, offset: Index, guard: Guard) -> Value:
        lane, (counter, step) = lanes_in([offset, *guard]), self._sweep
        width, count = lane.high + 1, counter.high + 1
        is_swept = count in VECTOR_SIZES[1:] and offset.stride(counter) == 1 and not offset.computed
        if not is_swept or offset.stride(lane) == 1:
            offset, *conditions = substitute_all((offset, *guard), bind([counter], [step]))
            return self._load_lanes(array, offset, tuple(conditions))
        parts = []
        for number in range(width):
            turned, *conditions = substitute_all(
                (offset, *guard), bind([lane, counter], [number, lanes(count)])
            )
            parts.append(self._load_lanes(array, turned, tuple(conditions)).lane(step))
        text = vector(array.dtype, width, parts)
        return Value(text, array.dtype) if width == 1 else self._let(array.dtype, width, text)

    def _load_lanes(self, array: Array, offset: Index, guard: Guard) -> Value:
        lane = lanes_in([offset, *guard])
        runs = access.runs(array, offset, guard, lane, self.writer.device)
        parts = [self._let(array.dtype, run.width, self._read(array, run)) for run in runs]
        if len(parts) == 1:
            return parts[0]
        return self._let(
            array.dtype, lane.high + 1, vector(array.dtype, lane.high + 1, [p.text for p in parts])
        )

    def _read(self, array: Array, run: Run) -> str:
        if any(condition.high < 0 for condition in run.guard):
            return f"({type_name(array.dtype, run.width)})0"
        if array.image_width:
            reader = self.writer.helper("read_pixel", array.dtype, run.width)
            text = f"{reader}({array.name}, {self.index(run.offset, run.first)}, {self.writer.size(array.image_width)})"
        elif run.width == 3 or (run.width > 1 and self._uses_built_ins(array)):
            text = f"vload{run.width}(0, {array.name} + ({self.index(run.offset, run.first)}))"
        elif self._moves_words(array, run):
            load = self.writer.helper("load_words", array.dtype, run.width)
            text = f"{load}({array.name} + ({self.index(run.offset, run.first)}))"
        else:
            text = self._element(array, run)
        whole = self.condition(run.guard_at(0, run.width - 1), run.first)
        if run.is_ragged:
            singles = [
                Run(run.first + n, _NO_LANE, run.offset + n, run.guard_at(n)) for n in range(run.width)
            ]
            otherwise = vector(array.dtype, run.width, [self._read(array, single) for single in singles])
        else:
            otherwise = f"({type_name(array.dtype, run.width)})0"
        return f"({whole}) ? {text} : {otherwise}" if whole else text

    def _uses_built_ins(self, array: Array) -> bool:
        """Mali's compiler knows `vloadn` best; NVIDIA's makes scalar loads of it, and PoCL's calls."""
        return self.writer.device.is_mali and array.address_space != "local"

    def _moves_words(self, array: Array, run: Run) -> bool:
        """NVIDIA's compiler cuts vectors of more than four elements in two, unless they move as words."""
        is_long = array.dtype.itemsize < 4 < run.width and array.address_space == "global"
        return is_long and self.writer.device.ptx_architecture > 0

    def _element(self, array: Array, run: Run) -> str:
        offset, name = self.index(run.offset, run.first), type_name(array.dtype, run.width)
        if run.width == 1:
            return f"{array.name}[{offset}]"
        if access.allows_loose_vectors(array, self.writer.device):
            loose = f"typedef {name} __attribute__((aligned({array.dtype.itemsize}))) loose_{name};"
            name = self.writer.declare(f"loose_{name}", loose)
        qualifier = "" if array.is_written else "const "
        return f"*({array.address_space} {qualifier}{name}*)({array.name} + ({offset}))"


def _conditional(condition: str, statement: str) -> str:
    return f"if ({condition}) {statement}" if condition else statement
