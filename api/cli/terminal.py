"""What all commands show and take. Users' names are printed as text, never as markup or control codes."""

import contextlib
import json
import statistics
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Annotated

import rich.progress
import typer
from rich import box
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from dynamic_fusion.runtime.building import Progress

DeviceOption = Annotated[
    str | None,
    typer.Option(help='"gpu", "cpu" or part of a name.', show_default="PYOPENCL_CTX, else the best"),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON value instead of tables.")]

_PIPE_WIDTH = 160


def _text(value: object) -> Text:
    return Text("".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in str(value)))


def _console(*, stderr: bool = False) -> Console:
    console = Console(stderr=stderr, highlight=False)
    if not console.is_terminal:
        console.width = _PIPE_WIDTH
    return console


def say(line: str = "", *, stderr: bool = False) -> None:
    _console(stderr=stderr).print(_text(line), soft_wrap=True)


def show(report: RenderableType) -> None:
    _console().print(report)


def show_table(columns: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False)
    for column in table.columns:
        column.overflow = "fold"
    for row in rows:
        table.add_row(*map(_text, row))
    show(table)


def show_json(value: object) -> None:
    print(json.dumps(value, indent=2))


@contextlib.contextmanager
def progress_bar() -> Iterator[Progress]:
    """A bar on a terminal's standard error, for as long as kernels are tuned and built."""
    console = _console(stderr=True)
    columns = "{task.description}", rich.progress.BarColumn(), rich.progress.MofNCompleteColumn()
    with rich.progress.Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task("planning", total=None)
        yield lambda stage, done, total: bar.update(
            task, description=f"{stage} kernels", completed=done, total=total
        )


def median_seconds(call: Callable[[], object], budget_seconds: float) -> float:
    """Of at least three calls after one to warm up, and of as many more as the budget allows."""
    call()
    times: list[float] = []
    deadline = time.perf_counter() + budget_seconds
    while len(times) < 3 or time.perf_counter() < deadline:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)
