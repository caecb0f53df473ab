"""A model's feeds from the options `--input` and `--shape`, and file names for its outputs."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from dynamic_fusion.fusion.errors import BindingError

if TYPE_CHECKING:
    from dynamic_fusion.onnx import InferenceSession

_MAX_STEM = 100


def read_arrays(options: Sequence[str]) -> dict[str, Any]:
    return {name: _array(path) for name, path in _pairs(options, "--input NAME=FILE.npy").items()}


def stand_in_feeds(session: InferenceSession, inputs: Sequence[str], shapes: Sequence[str]) -> dict[str, Any]:
    """The `inputs` that were given, and zeros for the others. `shapes` size inputs, or named axes."""
    sizes = {name: _shape(text) for name, text in _pairs(shapes, "--shape NAME=2x3").items()}
    given: dict[str, Any] = read_arrays(inputs)
    declared = {value.name: value.shape or [] for value in session.get_inputs()}
    axes = dict.fromkeys(extent for shape in declared.values() for extent in shape if isinstance(extent, str))
    for name, size in sizes.items():
        if name not in declared and not (name in axes and len(size) == 1):
            raise BindingError(
                f"--shape {name}: give a shape for one of the inputs {list(declared)}, "
                f"or one number for one of the axes {list(axes)}"
            )
        if name in given:
            raise BindingError(f"the input {name!r} has both --input and --shape")
    for name, shape in declared.items():
        extents = [sizes[n][0] if isinstance(n, str) and n in sizes else n for n in shape]
        if name not in given and name not in sizes and not all(isinstance(extent, int) for extent in extents):
            raise BindingError(
                f"the input {name!r} has the free shape {extents}; size it with --shape {name}=2x3, "
                "or a named axis with --shape AXIS=2"
            )
        if name in sizes or shape:
            given.setdefault(name, sizes.get(name, extents))
    return session.blank_feeds(given)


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


def _pairs(options: Sequence[str], form: str) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for option in options:
        name, separator, value = option.partition("=")
        if not separator:
            raise BindingError(f"{option!r} does not have the form {form}")
        if name in pairs:
            raise BindingError(f"{name!r} is given twice")
        pairs[name] = value
    return pairs


def _shape(text: str) -> tuple[int, ...]:
    if not re.fullmatch(r"([0-9]{1,18}([x,][0-9]{1,18})*)?", text):
        raise BindingError(f"{text!r} is not a shape; write it as 1x3x224x224")
    return tuple(map(int, re.findall(r"[0-9]+", text)))


def _array(path: str) -> Any:
    try:
        # Mapping checks the header against the file's size, and never unpickles.
        return np.array(np.lib.format.open_memmap(path, mode="r"))
    except (OSError, ValueError, EOFError) as error:
        raise BindingError(f"{path!r} cannot be read as a .npy file: {error}") from error
