"""The table of converters. A converter's signature says what it takes, so nothing can be ignored by accident.

After the builder come the node's inputs in order, and its attributes by name. A `Value` may be computed by
kernels; an `Array` or `Ints` has to be known when the plan is made. A `Literal` lists an attribute's
supported values. A parameter called `outputs` is told how many the node has.
"""

import inspect
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import attrs

from dynamic_fusion.fusion.errors import ValidationError
from dynamic_fusion.onnx.builder import Builder
from dynamic_fusion.onnx.folding import MAX_FOLDED_ELEMENTS
from dynamic_fusion.onnx.values import Array, Constant, Ints, Value
from dynamic_fusion.operators.arguments import alternatives

FIRST_OPSET = 9

type _Convert = Callable[..., Value | Sequence[Value]]
_KNOWN_FORMS: dict[object, Callable[[Array], object]] = {
    annotation: form
    for kind, form in ((Ints, lambda array: tuple(array.ravel().tolist())), (Array, lambda array: array))
    for annotation in (kind, kind | None)
}


@attrs.frozen
class Converter:
    """Adds one ONNX operator, as opsets from `since` on define it, to a plan. `note` states its limits."""

    function: _Convert
    since: int
    max_outputs: int | None
    note: str
    parameters: Mapping[str, inspect.Parameter]
    known_inputs: Mapping[int, inspect.Parameter]
    """The inputs, by position, whose values decide the plan."""

    @property
    def choices(self) -> dict[str, tuple[object, ...]]:
        return {
            name: typing.get_args(kind)
            for name, parameter in self.parameters.items()
            for kind in alternatives(parameter.annotation)
            if typing.get_origin(kind) is Literal
        }

    def objections(self, attributes: Mapping[str, Any], outputs: Sequence[str]) -> list[str]:
        found = [
            f"the attribute {name!r} is not supported" for name in attributes if name not in self.parameters
        ]
        found += [
            f"{name}={attributes[name]!r} is not supported, only {' or '.join(map(repr, allowed))}"
            for name, allowed in self.choices.items()
            if name in attributes and attributes[name] not in allowed
        ]
        if self.max_outputs and len(outputs) > self.max_outputs:
            found.append(f"its output {outputs[-1]!r} is not supported")
        return found

    def __call__(
        self, builder: Builder, inputs: Sequence[Value | None], attributes: Mapping[str, Any], outputs: int
    ) -> Sequence[Value]:
        arguments: list[object] = list(inputs)
        for place, parameter in self.known_inputs.items():
            if place < len(inputs) and (value := inputs[place]) is not None:
                if not isinstance(value, Constant):
                    raise ValidationError(
                        f"{parameter.name} is computed by kernels; it must be known beforehand"
                    )
                if value.array.size > MAX_FOLDED_ELEMENTS:
                    raise ValidationError(f"{parameter.name} has the shape {value.shape}, which is too large")
                arguments[place] = _KNOWN_FORMS[parameter.annotation](value.array)
        counted = {"outputs": outputs} if "outputs" in self.parameters else {}
        result = self.function(builder, *arguments, **attributes, **counted)
        return result if isinstance(result, Sequence) else [result]


CONVERTERS: dict[str, list[Converter]] = {}
"""By operator, the oldest form first."""


def converts[F: _Convert](
    op_type: str, *, since: int = 1, max_outputs: int | None = 1, note: str = ""
) -> Callable[[F], F]:
    """Register the decorated function."""

    def register(function: F) -> F:
        _, *parameters = inspect.signature(function).parameters.values()
        known = {
            place: parameter
            for place, parameter in enumerate(parameters)
            if parameter.kind is not parameter.KEYWORD_ONLY and parameter.annotation in _KNOWN_FORMS
        }
        converter = Converter(function, since, max_outputs, note, {p.name: p for p in parameters}, known)
        CONVERTERS.setdefault(op_type, []).append(converter)
        return function

    return register


def converter_for(op_type: str, opset: int) -> Converter | None:
    return next((c for c in reversed(CONVERTERS.get(op_type, [])) if c.since <= opset), None)
