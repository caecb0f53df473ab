"""One kernel's source while it is written, and when it is done."""

from __future__ import annotations

import collections
import itertools
import math
import re
from collections.abc import Callable, Collection, Sequence
from typing import Any

import attrs
import jinja2

from dynamic_fusion.codegen import syntax
from dynamic_fusion.fusion.body import Array, Body
from dynamic_fusion.fusion.description import DeviceDescription
from dynamic_fusion.fusion.dtypes import INT32, DType
from dynamic_fusion.fusion.index import Division, Index, Term, Variable, as_index, variable

_SIZE_MARK = re.compile("«(\\d+)»")
_MORE_PARAMETERS = "«parameters»"

TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("dynamic_fusion.templates", "."),
    undefined=jinja2.StrictUndefined,
    auto_reload=False,
)
TEMPLATES.globals.update(variable=variable, type_name=syntax.type_name, literal=syntax.literal)


@attrs.frozen
class Workspace:
    """A buffer of the kernel's own. One that `starts_zeroed` is left zeroed by a run without faults."""

    array: Array
    starts_zeroed: bool


@attrs.frozen(cache_hash=True)
class KernelSource:
    """`outline` is the source with its `sizes` cut out: kernels that differ only in size share it."""

    name: str
    outline: tuple[str, ...]
    sizes: tuple[int, ...]
    groups: int
    group_size: int
    has_wide_indices: bool
    workspaces: tuple[Workspace, ...]
    complaints: tuple[str, ...]
    """What each word of the workspace `faults` reports."""

    def text(self, arguments: Sequence[Collection[int]] = ()) -> str:
        """The source. Sizes at the places in `arguments[i]` come from a further parameter `size{i}`."""
        names = {place: f"size{number}" for number, places in enumerate(arguments) for place in places}
        sizes = [names.get(place, str(size)) for place, size in enumerate(self.sizes)]
        text = "".join(itertools.chain(*zip(self.outline, [*sizes, ""], strict=True)))
        return text.replace(
            _MORE_PARAMETERS, "".join(f", const index_t size{n}" for n in range(len(arguments)))
        )


class SourceWriter:
    """Collects what the parts of one kernel need: names, helper functions, workspaces and index width.

    With `keeps_guards`, edges are guarded even where these sizes need it not, so that others fit too.
    """

    def __init__(self, name: str, body: Body, device: DeviceDescription, keeps_guards: bool) -> None:
        self.device, self.keeps_guards = device, keeps_guards
        self._name, self._parameters = name, body.parameters
        self.divides_roughly = device.ptx_architecture > 0 and body.hides_last_bits
        self._counts: dict[str, int] = collections.defaultdict(int)
        self._helpers: dict[str, str] = {}
        self._workspaces: dict[str, Workspace] = {}
        self._complaints: list[str] = []
        self._local_arrays: list[str] = []
        self._largest = max(array.size for array in body.parameters)

    def fresh_name(self, prefix: str) -> str:
        self._counts[prefix] += 1
        return f"{prefix}{self._counts[prefix] - 1}"

    def size(self, value: int) -> str:
        """Every size that comes from a shape reaches the source through here."""
        self._largest = max(self._largest, value)
        return f"«{value}»"

    def index(self, index: Index | int, term_text: Callable[[Term], str] | None = None) -> str:
        index = as_index(index)
        self._largest = max(self._largest, index.high, -index.low)
        parts = []
        for term, weight in index.terms:
            text = (term_text or self.term)(term)
            parts.append(
                (
                    "-" if weight < 0 else "+",
                    text if abs(weight) == 1 else f"{text} * {self.size(abs(weight))}",
                )
            )
        if index.constant or not parts:
            parts.append(("-" if index.constant < 0 else "+", self.size(abs(index.constant))))
        return " ".join(itertools.chain(*parts)).removeprefix("+ ")

    def term(self, term: Term, term_text: Callable[[Term], str] | None = None) -> str:
        if isinstance(term, Division):
            numerator = self.index(term.numerator, term_text)
            return f"{'MOD' if term.is_remainder else 'DIV'}({numerator}, {self.size(term.divisor)})"
        assert isinstance(term, Variable)
        return term.name

    def helper(self, macro: str, dtype: DType, width: int = 1, **details: Any) -> str:
        """The name of the function that `macro` in functions.cl.jinja defines, for this type."""
        name = "_".join([macro, syntax.type_name(dtype, width), *map(str, details.values())])
        if name not in self._helpers:
            define = getattr(self.macros("functions"), macro)
            self._helpers[name] = define(name, syntax.VectorType(dtype, width), self, **details)
        return name

    def declare(self, name: str, text: str) -> str:
        """Put `text`, which defines `name`, before the kernel."""
        self._helpers.setdefault(name, text)
        return name

    def local_array(self, prefix: str, dtype: DType, size: int, alignment: int = 16) -> Array:
        array = Array(self.fresh_name(prefix), dtype, size, True, "local")
        attribute = f"__attribute__((aligned({alignment})))"
        self._local_arrays.append(f"local {syntax.type_name(dtype)} {array.name}[{size}] {attribute};")
        return array

    def workspace(self, name: str, dtype: DType, size: int, *, starts_zeroed: bool = False) -> Array:
        self._workspaces[name] = Workspace(Array(name, dtype, size, True), starts_zeroed)
        self._largest = max(self._largest, size)
        return self._workspaces[name].array

    def fault(self, complaint: str) -> str:
        """The word to set when a check with this complaint fails."""
        if complaint not in self._complaints:
            self._complaints.append(complaint)
        self.workspace("faults", INT32, len(self._complaints), starts_zeroed=True)
        return f"faults[{self._complaints.index(complaint)}]"

    @staticmethod
    def macros(template: str) -> Any:
        return TEMPLATES.get_template(f"{template}.cl.jinja").module

    def render(self, template: str, **values: Any) -> str:
        return TEMPLATES.get_template(f"{template}.cl.jinja").render(writer=self, index=self.index, **values)

    def finish(self, template: str, *, groups: int, group_size: int, **values: Any) -> KernelSource:
        """The whole source: `template` is the kernel's body, and may use `group` and `thread`."""
        statements = self.render(template, **values)
        has_wide_indices = self.device.is_cpu or max(self._largest, groups * group_size) >= 2**31 - 2**20
        text = self.render(
            "kernel",
            name=self._name,
            parameters=[*self._parameters, *(workspace.array for workspace in self._workspaces.values())],
            more_parameters=_MORE_PARAMETERS,
            group_size=group_size,
            has_wide_indices=has_wide_indices,
            helpers=self._helpers.values(),
            local_arrays=self._local_arrays,
            statements=statements,
        )
        pieces = _SIZE_MARK.split(_indented(text))
        return KernelSource(
            self._name,
            tuple(pieces[::2]),
            tuple(map(int, pieces[1::2])),
            groups,
            group_size,
            has_wide_indices,
            tuple(self._workspaces.values()),
            tuple(self._complaints),
        )

    def ids(self, group_size: int, *group_counts: int) -> tuple[Index, Index]:
        """The variables `group` and `thread`."""
        return variable("group", max(math.prod(group_counts), 1 + self.keeps_guards)), variable(
            "thread", group_size
        )


def _indented(text: str) -> str:
    """Templates and generated statements meet at any depth, so indentation is derived from the braces."""
    lines, depth = [], 0
    for line in filter(None, map(str.strip, text.splitlines())):
        continues = line.startswith((":", "global ", "read_only "))
        lines.append("  " * (depth - line.startswith("}") + 2 * continues) + line)
        depth += line.count("{") - line.count("}")
        if not depth and line.endswith("}"):
            lines.append("")
    return "\n".join(lines)
