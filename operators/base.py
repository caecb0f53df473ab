"""What all operators share: `is_supported_op`, `validate_op` and `create_op`, derived from `define`."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, ClassVar, Concatenate, Protocol, Self

import attrs

from dynamic_fusion.fusion.components import Component
from dynamic_fusion.fusion.context import GpuWorkloadContext
from dynamic_fusion.fusion.errors import Status, ValidationError, require
from dynamic_fusion.fusion.packing import ReshapedRhs
from dynamic_fusion.fusion.sketch import GpuWorkloadSketch
from dynamic_fusion.fusion.tensor import Quantization, TensorInfo, checked_shape
from dynamic_fusion.operators.arguments import checked_arguments, map_tensors


class Options:
    """Base of every `Attributes` and `Settings` class."""

    def replace(self, **changes: Any) -> Self:
        """A copy with some fields changed."""
        return attrs.evolve(self, **changes)  # type: ignore[misc]


@attrs.frozen
class Result:
    """What `define` returns where a bare component does not say it all."""

    component: Component
    quantization: Quantization | None = None
    reshaped: ReshapedRhs | None = None
    output: TensorInfo | None = None
    """The user tensor that stores the component."""


@attrs.frozen
class _Operation:
    operands: list[TensorInfo]
    result: TensorInfo
    stored: Component | None


class _Defines[**P](Protocol):
    def define(self, *args: P.args, **kwargs: P.kwargs) -> Component | Result: ...


class _EntryPoint[Scope, Answer]:
    """Gives `method` the signature of each operator's `define`, for type checkers and for `help`."""

    def __init__(self, method: Callable[Concatenate[Any, Scope, ...], Answer]) -> None:
        self._method = method
        self._bound: Callable[[Any], Callable[..., Answer]] = functools.cache(self._bind)

    def __get__[**P](self, instance: None, owner: _Defines[P]) -> Callable[Concatenate[Scope, P], Answer]:
        return self._bound(owner)

    def _bind(self, owner: Any) -> Callable[..., Answer]:
        bound: Any = functools.update_wrapper(functools.partial(self._method, owner), self._method)
        outer = inspect.signature(self._method)
        parameters = [
            list(outer.parameters.values())[1],
            *inspect.signature(owner.define).parameters.values(),
        ]
        bound.__signature__ = outer.replace(parameters=parameters)
        return bound  # type: ignore[no-any-return]


class Operator:
    """An operator is its `define`: a static or class method that takes tensors, then `attributes` and
    `settings`, refuses what it cannot do with a `ValidationError`, and returns its components.

    Arguments reach `define` already checked against its annotations.
    """

    define: ClassVar[Callable[..., Component | Result]]
    takes_reshaped: ClassVar[tuple[str, ...]] = ()
    """The parameters that accept a reshaped right-hand side."""

    @_EntryPoint
    def is_supported_op(cls: Any, context: GpuWorkloadContext, *args: Any, **kwargs: Any) -> Status:  # noqa: N805
        """Whether the device can run this operator on these operands, whatever the fusion."""
        return _verdict(lambda: _operation(cls, context, None, args, kwargs))

    @_EntryPoint
    def validate_op(cls: Any, sketch: GpuWorkloadSketch, *args: Any, **kwargs: Any) -> Status:  # noqa: N805
        """Whether the operator is supported and fits `sketch`. Changes nothing."""
        return _verdict(lambda: _operation(cls, getattr(sketch, "context", None), sketch, args, kwargs))

    @_EntryPoint
    def create_op(cls: Any, sketch: GpuWorkloadSketch, *args: Any, **kwargs: Any) -> TensorInfo:  # noqa: N805
        """Add the operator to `sketch` and return its result, or raise `ValidationError`."""
        operation = _operation(cls, getattr(sketch, "context", None), sketch, args, kwargs)
        sketch.add_operation(cls.__name__, operation.operands, operation.result, operation.stored)
        return operation.result


def _verdict(check: Callable[[], object]) -> Status:
    try:
        check()
    except ValidationError as refusal:
        return refusal.status
    return Status()


def _operation(
    operator: type[Operator], context: Any, sketch: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> _Operation:
    try:
        require(
            isinstance(context, GpuWorkloadContext) and isinstance(sketch, GpuWorkloadSketch | None),
            "the first argument must be a context for is_supported_op, and a sketch otherwise",
        )
        operation = _lower(operator, context, sketch, checked_arguments(operator.define, args, kwargs))
        if sketch is not None:
            sketch.check_operation(operation.operands, operation.result, operation.stored)
    except ValidationError as refusal:
        raise ValidationError(f"{operator.__name__}: {refusal}", refusal.status.code) from None
    return operation


def _lower(
    operator: type[Operator],
    context: GpuWorkloadContext,
    sketch: GpuWorkloadSketch | None,
    arguments: dict[str, Any],
) -> _Operation:
    operands: list[TensorInfo] = []

    def admit(name: str, tensor: TensorInfo) -> TensorInfo:
        require(tensor.context is context, f"{name} was made by another context")
        require(
            tensor.component.size,
            f"{name} has the empty shape {tensor.shape}; every extent must be at least 1",
        )
        require(
            tensor.reshaped is None or name in operator.takes_reshaped,
            f"{name} is a reshaped right-hand side, which only the rhs of GpuMatMul and GpuOutput take",
        )
        if name == "dst":
            return tensor
        operands.append(tensor)
        component = sketch.resolve(tensor) if sketch else tensor.component
        quantization = map_tensors(
            tensor.quantization, functools.partial(admit, f"the quantization of {name}")
        )
        if component is tensor.component and quantization is None:
            return tensor
        return attrs.evolve(tensor, component=component, quantization=quantization)

    admitted = {name: map_tensors(value, functools.partial(admit, name)) for name, value in arguments.items()}
    defined = operator.define(**admitted)
    result = defined if isinstance(defined, Result) else Result(defined)
    component = result.component
    require(component.size, f"the result would have the empty shape {checked_shape(component.shape)}")
    checked_shape(component.shape)
    if result.output:
        return _Operation(operands, result.output, component)
    tensor = TensorInfo(
        context=context,
        component=component,
        sketch=sketch,
        quantization=result.quantization,
        reshaped=result.reshaped,
    )
    return _Operation(operands, tensor, None)
