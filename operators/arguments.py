"""Checking an operator's arguments against the annotations of its `define`."""

import functools
import inspect
import re
import types
import typing
from collections.abc import Callable, Sequence
from typing import Any

import attrs
import numpy as np

from dynamic_fusion.fusion.errors import ValidationError
from dynamic_fusion.fusion.tensor import TensorInfo

_signature = functools.cache(inspect.signature)
_annotations: Callable[[Any], dict[str, Any]] = functools.cache(typing.get_type_hints)


def checked_arguments(
    define: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> dict[str, Any]:
    """The arguments by name, with NumPy's scalars as Python's and sequences as tuples."""
    try:
        given = _signature(define).bind(*args, **kwargs).arguments
    except TypeError as error:
        raise ValidationError(f"{error}; it takes {', '.join(_signature(define).parameters)}") from None
    return {name: _checked(name, value, _annotations(define)[name]) for name, value in given.items()}


def alternatives(annotation: Any) -> tuple[Any, ...]:
    """The members of a union, or the one type, with the names of `type` statements looked through."""
    if isinstance(annotation, typing.TypeAliasType):
        return alternatives(annotation.__value__)
    if typing.get_origin(annotation) in (types.UnionType, typing.Union):
        return tuple(part for member in typing.get_args(annotation) for part in alternatives(member))
    return (annotation,)


def map_tensors(value: Any, change: Callable[[TensorInfo], TensorInfo]) -> Any:
    """`value` with `change` applied to each tensor in it, be it in a sequence or in attributes."""
    if isinstance(value, TensorInfo):
        return change(value)
    if isinstance(value, tuple) and value and isinstance(value[0], TensorInfo):
        return tuple(map(change, value))
    return (
        _map_fields(value, lambda _, field: map_tensors(field, change)) if attrs.has(type(value)) else value
    )


def _map_fields(value: Any, change: Callable[[str, Any], Any]) -> Any:
    old = attrs.asdict(value, recurse=False)
    new = {name: change(name, field) for name, field in old.items()}
    return value if all(new[name] is old[name] for name in old) else attrs.evolve(value, **new)


def _checked(name: str, value: Any, annotation: Any) -> Any:
    choices = alternatives(annotation)
    if Any in choices:
        return value
    value = value.item() if isinstance(value, np.generic) else value
    for choice in choices:
        if typing.get_origin(choice) in (Sequence, tuple):
            if isinstance(value, list | tuple | range) or (isinstance(value, np.ndarray) and value.ndim):
                item = typing.get_args(choice)[0]
                return tuple(_checked(f"{name}[{number}]", part, item) for number, part in enumerate(value))
        elif isinstance(value, int | float if choice is float else choice):
            if isinstance(value, TensorInfo) or not attrs.has(choice):
                return value
            return _map_fields(
                value, lambda field, part: _checked(field, part, _annotations(type(value))[field])
            )
    wanted = " or ".join(map(_describe, choices))
    found, advice = repr(value)[:80], ""
    if isinstance(value, np.ndarray):
        found, advice = f"an array of shape {value.shape}", "; make a tensor of it with create_constant"
    elif keyword := re.search("(Attributes|Settings)$", type(value).__name__):
        found = f"a {type(value).__name__}"
        advice = f"; pass that as {keyword[0].lower()}=" * (name != keyword[0].lower())
    raise ValidationError(f"{name} is {found}; it must be {wanted}{advice}")


def _describe(annotation: Any) -> str:
    if typing.get_origin(annotation) in (Sequence, tuple):
        return f"a sequence of {_describe(typing.get_args(annotation)[0])}"
    return "None" if annotation is types.NoneType else str(getattr(annotation, "__name__", annotation))
