"""A model built for one set of input shapes, and the cache of those."""

import collections
import threading
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import dynamic_fusion as df
from dynamic_fusion.onnx.translation import Translation
from dynamic_fusion.onnx.values import Constant

_BYTES_PER_OPERATOR = 10 * 1024
"""About what the host keeps of an operator: its components, and its share of bodies and sources."""
_SMALL_BYTES = 1024


class Plan:
    """`runtime` is None if every output follows from shapes and constants alone."""

    def __init__(self, translation: Translation, **options: Any) -> None:
        sketch = translation.sketch
        self.runtime = df.ClWorkloadRuntime(sketch, **options) if sketch.outputs else None
        self._outputs, self._constants = translation.outputs, translation.constants
        self.large_constants = frozenset(c for c in self._constants if c.nbytes > _SMALL_BYTES)
        self.own_bytes = _BYTES_PER_OPERATOR * len(sketch.operations) + _SMALL_BYTES * len(self._constants)

    def run(self, feeds: Mapping[str, Any]) -> dict[str, Any]:
        results: Mapping[Any, Any] = {}
        if self.runtime:
            results = self.runtime.run({tensor: feeds[tensor.name or ""] for tensor in self.runtime.inputs})
        return {
            name: output.array.copy() if isinstance(output, Constant) else results[output]
            for name, output in self._outputs.items()
        }


class PlanCache:
    """The plans used most recently. Each is built once, and only callers that need it wait for it."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._plans: collections.OrderedDict[Hashable, Plan] = collections.OrderedDict()
        self._building: set[Hashable] = set()
        self._changed = threading.Condition()
        self.started = 0
        """Plans that were begun, those that have left the cache included."""

    def __len__(self) -> int:
        return len(self._plans)

    def get(self, key: Hashable, build: Callable[[], Plan]) -> Plan:
        with self._changed:
            self._changed.wait_for(lambda: key not in self._building)
            if key in self._plans:
                self._plans.move_to_end(key)
                return self._plans[key]
            self._building.add(key)
            self.started += 1
        try:
            plan = build()
            with self._changed:
                self._plans[key] = plan
                while len(self._plans) > 1 and self._nbytes() > self._max_bytes:
                    self._plans.popitem(last=False)
            return plan
        finally:
            with self._changed:
                self._building.remove(key)
                self._changed.notify_all()

    def _nbytes(self) -> int:
        """Constants that every plan holds are the model's weights, and do not count."""
        held = [plan.large_constants for plan in self._plans.values()]
        varying = frozenset().union(*held) - frozenset.intersection(*held)
        return sum(constant.nbytes for constant in varying) + sum(
            plan.own_bytes for plan in self._plans.values()
        )
