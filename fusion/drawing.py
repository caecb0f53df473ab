"""A picture of a sketch's operators, boxed by the kernel that computes them."""

from __future__ import annotations

import os
import threading
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import attrs

from dynamic_fusion.fusion.components import MemoryType, Origin
from dynamic_fusion.fusion.errors import FusionError
from dynamic_fusion.fusion.tensor import TensorInfo

type _Operations = Mapping[Origin, tuple[Sequence[TensorInfo], TensorInfo]]

_MAX_NAME_LENGTH = 80
_graphviz_lock = threading.Lock()  # Graphviz keeps its state in globals.


@attrs.frozen
class Drawing:
    """A graph in Graphviz's DOT language, which Jupyter shows as a picture."""

    dot: str = attrs.field(repr=False)

    @classmethod
    def of(cls, operations: _Operations, groups: Sequence[Sequence[Origin]]) -> Drawing:
        """An operator that several `groups` compute appears in each; one that none does is dashed."""
        lines = [
            'graph [fontname="Helvetica", fontsize=11, labeljust=l, ranksep=0.35];',
            'node [fontname="Helvetica", fontsize=11, shape=box, style="rounded,filled", fillcolor=white];',
            'edge [color="#666666", arrowsize=0.7];',
            *_Statements(operations, groups),
        ]
        return cls("digraph sketch {\n" + "".join(f"  {line}\n" for line in lines) + "}\n")

    @property
    def svg(self) -> str:
        """The picture as an SVG document."""
        return self._render("svg").decode()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a file in the format that its suffix names: .svg, .png, .pdf, or .dot or .gv for the text."""
        target = Path(path)
        kind = target.suffix.lower().removeprefix(".")
        if kind not in ("svg", "png", "pdf", "dot", "gv"):
            raise FusionError(f"cannot tell the format of {target}; end it in .svg, .png, .pdf, .dot or .gv")
        try:
            target.write_bytes(self.dot.encode() if kind in ("dot", "gv") else self._render(kind))
        except OSError as error:
            raise FusionError(f"{target} cannot be written: {error.strerror}") from error

    def _repr_svg_(self) -> str | None:
        try:
            return self.svg
        except FusionError:
            return None

    def _render(self, kind: str) -> bytes:
        try:
            import pygraphviz  # type: ignore[import-untyped, import-not-found, unused-ignore]
        except ImportError as error:
            raise FusionError(
                f"Graphviz did not load ({error}). It needs `pip install 'pygraphviz>=2'`, and on Linux "
                "`apt install libglib2.0-0 libexpat1 libxrender1 libxext6`. The text in `.dot` needs neither."
            ) from error
        with _graphviz_lock:
            try:
                return bytes(pygraphviz.AGraph(string=self.dot).draw(format=kind, prog="dot"))
            except (OSError, ValueError) as error:
                raise FusionError(f"Graphviz could not draw the graph as {kind}: {error}") from error


class _Statements:
    """The nodes, clusters and edges. Users' names appear in labels only, never in identifiers."""

    def __init__(self, operations: _Operations, groups: Sequence[Sequence[Origin]]) -> None:
        self._operations, self._groups = operations, groups
        self._producers = {result: origin for origin, (_, result) in operations.items()}
        self._homes: dict[Origin, list[int]] = defaultdict(list)
        for number, group in enumerate(groups):
            for origin in group:
                self._homes[origin].append(number)
        read = dict.fromkeys(tensor for operands, _ in operations.values() for tensor in operands)
        given = (tensor for tensor in read if tensor not in self._producers)
        self._inputs = {tensor: f"input{number}" for number, tensor in enumerate(given)}

    def __iter__(self) -> Iterator[str]:
        for tensor, node in self._inputs.items():
            yield _tensor_node(node, tensor)
        for number, group in enumerate(self._groups):
            yield f"subgraph cluster{number} {{"
            yield f'  label="kernel {number}"; style="rounded,filled"; color="#7aa5d2"; fillcolor="#e3eefa";'
            yield from (f"  {self._operator_node(origin, number)}" for origin in group)
            yield "}"
        for origin, (operands, _) in self._operations.items():
            if origin not in self._homes:
                yield self._operator_node(origin, None)
            homes: Sequence[int | None] = self._homes.get(origin, [])
            for home in homes or [None]:
                sources = dict.fromkeys(self._source(tensor, home) for tensor in operands)
                yield from (f"{source} -> {_identifier(origin, home)};" for source in sources)

    def _operator_node(self, origin: Origin, home: int | None) -> str:
        node, (_, result) = _identifier(origin, home), self._operations[origin]
        if result.buffer:
            return _tensor_node(node, result)
        style = ', style="rounded,dashed"' if home is None else ""
        return f"{node} [label={_label(origin.name, result)}{style}];"

    def _source(self, tensor: TensorInfo, reader: int | None) -> str:
        """The node that gives `tensor` to the group `reader`: its own copy, if it has one."""
        if tensor in self._inputs:
            return self._inputs[tensor]
        origin = self._producers[tensor]
        homes = self._homes.get(origin, [])
        earlier = (home for home in reversed(homes) if reader is None or home <= reader)
        return _identifier(origin, next(earlier, homes[0] if homes else None))


def _identifier(origin: Origin, home: int | None) -> str:
    return f"op{origin.number}" if home is None else f"op{origin.number}_in{home}"


def _tensor_node(node: str, tensor: TensorInfo) -> str:
    is_constant = tensor.memory_type is MemoryType.CONSTANT
    label = _label(tensor.name or ("constant" if is_constant else "tensor"), tensor)
    return f'{node} [label={label}, style=filled, fillcolor="{"#eeeeee" if is_constant else "#fdf1c7"}"];'


def _label(name: str, tensor: TensorInfo) -> str:
    """A quoted string in which Graphviz finds no escape, entity or markup of `name`'s."""
    brief = name if len(name) <= _MAX_NAME_LENGTH else name[:_MAX_NAME_LENGTH] + "..."
    printable = "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in brief)
    escaped = printable.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")
    return f'"{escaped}\\n{tensor.dtype}{list(tensor.shape)}"'
