"""A model's feeds from the options `--input` and `--shape`, and file names for its outputs."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from dynamic_fusion.fusion.errors import BindingError
from dynamic_fusion.fusion.transfers import dense

if TYPE_CHECKING:
    from dynamic_fusion.onnx import InferenceSession

_MAX_STEM = 100


def read_arrays(session: InferenceSession, options: Sequence[str]) -> dict[str, Any]:
    names = [value.name for value in (*session.get_inputs(), *session.get_overridable_initializers())]
    return {name: _array(path) for name, path in _pairs(options, "--input NAME=FILE.npy", names).items()}


def given_feeds(session: InferenceSession, inputs: Sequence[str]) -> dict[str, Any]:
    feeds = read_arrays(session, inputs)
    if missing := [value.name for value in session.get_inputs() if value.name not in feeds]:
        raise BindingError(f"no array was fed for {', '.join(map(repr, missing))}; use --input NAME=FILE.npy")
    return feeds


def stand_in_feeds(session: InferenceSession, inputs: Sequence[str], shapes: Sequence[str]) -> dict[str, Any]:
    """The `inputs` that were given, and zeros for the others. `shapes` size inputs, or named axes."""
    given: dict[str, Any] = read_arrays(session, inputs)
    declared = {value.name: value.shape or [] for value in session.get_inputs()}
    axes = [*dict.fromkeys(axis for shape in declared.values() for axis in shape if isinstance(axis, str))]
    sizes = {
        name: _shape(text) for name, text in _pairs(shapes, "--shape NAME=2x3", [*declared, *axes]).items()
    }
    for name, size in sizes.items():
        if name not in declared and not (name in axes and len(size) == 1):
            raise BindingError(
                f"--shape {name}: give a shape for one of the inputs {list(declared)}, "
                f"or one number for one of the axes {axes}"
            )
        if name in given:
            raise BindingError(f"the input {name!r} has both --input and --shape")
    known = sizes | {name: array.shape for name, array in given.items()}
    lengths: dict[object, int] = {
        axis: length
        for name, shape in declared.items()
        for axis, length in zip(shape, known.get(name, ()), strict=False)
        if axis in axes
    }
    lengths.update((axis, sizes[axis][0]) for axis in axes if axis in sizes and axis not in declared)
    for name, shape in declared.items():
        extents = [lengths.get(axis, axis) for axis in shape]
        if name not in known and not all(isinstance(extent, int) for extent in extents):
            raise BindingError(f"the input {name!r} has the free shape {extents}; {_sizing(name, extents)}")
        if name in sizes or shape:
            given.setdefault(name, sizes.get(name, extents))
    return session.blank_feeds(given)


def _sizing(name: str, extents: Sequence[int | str | None]) -> str:
    whole = "x".join(str(extent if isinstance(extent, int) else 2) for extent in extents)
    options = [f"{name}={whole}", *[f"{axis}=2" for axis in extents if isinstance(axis, str)][:1]]
    return "size it with " + " or ".join(f"--shape {shlex.quote(option)}" for option in options)


def file_names(names: Iterable[str]) -> dict[str, str]:
    """A plain .npy file's name for each. They differ even where the file system ignores case."""
    files: dict[str, str] = {}
    taken: set[str] = set()
    for name in names:
        stem = re.sub(r"[^A-Za-z0-9_.-]+", "_", name).strip("_.-")[:_MAX_STEM] or "output"
        candidates = (stem + f"-{number}" * (number > 1) for number in range(1, len(taken) + 2))
        unique = next(candidate for candidate in candidates if candidate.lower() not in taken)
        taken.add(unique.lower())
        files[name] = f"{unique}.npy"
    return files


def _pairs(options: Sequence[str], form: str, names: Sequence[str]) -> dict[str, str]:
    """One of `names` may itself hold an equals sign."""
    pairs: dict[str, str] = {}
    for option in options:
        name = max((n for n in names if option.startswith(f"{n}=")), key=len, default=option.split("=")[0])
        if name == option:
            raise BindingError(f"{option!r} does not have the form {form}")
        if name in pairs:
            raise BindingError(f"{name!r} is given twice")
        pairs[name] = option.removeprefix(f"{name}=")
    return pairs


def _shape(text: str) -> tuple[int, ...]:
    if not re.fullmatch(r"([0-9]{1,18}([x,][0-9]{1,18})*)?", text):
        raise BindingError(f"{text!r} is not a shape; write it as 1x3x224x224")
    return tuple(map(int, re.findall(r"[0-9]+", text)))


def _array(path: str) -> Any:
    try:
        # Mapping checks the header against the file's size, and never unpickles.
        return dense(np.array(np.lib.format.open_memmap(path, mode="r")))
    except (OSError, ValueError, EOFError) as error:
        raise BindingError(f"{path!r} cannot be read as a .npy file: {error}") from error
