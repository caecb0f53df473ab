"""Expressions as statements: a constant for each operation, a vector wherever lanes differ."""

from __future__ import annotations

import contextlib
import functools

from dynamic_fusion.codegen import access, memory
from dynamic_fusion.codegen.access import lanes_in
from dynamic_fusion.codegen.arithmetic import operation_text
from dynamic_fusion.codegen.point import Point
from dynamic_fusion.codegen.statements import Statements
from dynamic_fusion.codegen.syntax import Value, literal, type_name, vector
from dynamic_fusion.fusion import expr
from dynamic_fusion.fusion.body import Store
from dynamic_fusion.fusion.dtypes import BOOL, INT32, INT64, DType
from dynamic_fusion.fusion.expr import Expr
from dynamic_fusion.fusion.index import (
    Guard,
    Index,
    as_index,
    substitute_all,
)
from dynamic_fusion.fusion.walk import postorder


class Block(Statements):
    put = memory.put
    prefetch = memory.prefetch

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

    def _compute(self, part: Expr) -> Value:
        operands = [self._values[argument] for argument in part.arguments]
        match part.op:
            case "constant" if part.dtype in (INT32, INT64) and 0 < abs(int(part.value)) < 2**30:
                # It may be a size, as the bounds of a gather are.
                return Value(f"({type_name(part.dtype)})({self.index(as_index(part.value))})", part.dtype)
            case "constant":
                return Value(literal(part.value, part.dtype), part.dtype)
            case "named":
                return Value(part.detail[0], part.dtype, part.detail[1])
            case "load":
                return memory.load(self, part.detail, part.indices[0], part.indices[1:])
            case "index":
                return self._index_value(part.indices[0], part.dtype)
            case "holds":
                return self._holds(part.indices)
            case "checked":
                passed = operands[0].text if operands[0].width == 1 else f"all({operands[0].text})"
                self.write(f"if (!{passed}) {self.writer.fault(part.detail)} = 1;")
                return operands[1]
        width = max(operand.width for operand in operands)
        return self.let(part.dtype, width, operation_text(part, operands, width, self.writer))

    def _index_value(self, index: Index, dtype: DType) -> Value:
        lane, scalar = lanes_in([index]), type_name(dtype)
        width, stride = lane.high + 1, index.stride(lane)
        if width == 1 or stride is None or dtype.itemsize < 4:
            parts = [f"({scalar})({self.index(index, number)})" for number in range(width)]
            return self.let(dtype, width, vector(dtype, width, parts))
        steps = vector(dtype, width, [f"({scalar}){number * stride}" for number in range(width)])
        return self.let(dtype, width, f"({scalar})({self.index(index)}) + {steps}")

    def _holds(self, guard: Guard) -> Value:
        lane = lanes_in(guard)
        guard = access.uniform_where_possible(guard, lane)
        width = lanes_in(guard).high + 1
        if width == 1:
            return self.let(BOOL, 1, self.condition(guard) or "1")
        if self.writer.device.is_cpu and all(max(c.high, -c.low) < 2**31 for c in guard):
            return self.value(
                functools.reduce(Expr.__and__, (expr.index_value(c, INT32) >= 0 for c in guard))
            )
        parts = [f"-({self.condition(guard, number) or 1})" for number in range(width)]
        return self.let(BOOL, width, vector(BOOL, width, parts))
