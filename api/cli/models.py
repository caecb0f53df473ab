"""The commands that take an ONNX model: `run`, `explain`, `bench` and `tune`."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
import pyopencl.array as cl_array
import typer

import dynamic_fusion as df
from dynamic_fusion.cli.inputs import file_names, given_feeds, stand_in_feeds
from dynamic_fusion.cli.terminal import (
    DeviceOption,
    JsonOption,
    median_seconds,
    progress_bar,
    say,
    show,
    show_json,
    show_table,
)
from dynamic_fusion.codegen.plan import Kernel
from dynamic_fusion.runtime import records, tuner

if TYPE_CHECKING:
    from dynamic_fusion.onnx import InferenceSession

_Model = Annotated[Path, typer.Argument(help="An ONNX file.", show_default=False)]
_Inputs = Annotated[
    list[str] | None,
    typer.Option("--input", metavar="NAME=FILE.npy", help="An input's values; repeat for each."),
]
_Shapes = Annotated[
    list[str] | None,
    typer.Option(
        "--shape", metavar="NAME=2x3", help="An input's shape, or a named axis's size; it is fed zeros."
    ),
]
_Float16 = Annotated[bool, typer.Option("--float16", help="Store and multiply a float32 model in float16.")]


def run(
    model: _Model,
    *,
    inputs: _Inputs = None,
    output: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write a .npy file for each output here.")
    ] = None,
    float16: _Float16 = False,
    device: DeviceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Run a model once."""
    with _opened(model, device, float16=float16) as session:
        feeds = given_feeds(session, inputs or [])
        if output:
            _make_folder(output)
        names = [declared.name for declared in session.get_outputs()]
        results = dict(zip(names, session.run(None, feeds), strict=True))
    rows: list[dict[str, Any]] = [
        {"name": name, "dtype": array.dtype.name, "shape": list(array.shape)}
        for name, array in results.items()
    ]
    if output:
        for row, (name, file) in zip(rows, file_names(results).items(), strict=True):
            np.save(output / file, results[name])
            row["file"] = str(output / file)
    if as_json:
        show_json({"device": session.context.description.name, "outputs": rows})
    else:
        show_table(list(rows[0]), (row.values() for row in rows))
        if not output:
            say("\nNothing was written; --output DIR saves these.")


def explain(
    model: _Model,
    *,
    shapes: _Shapes = None,
    inputs: _Inputs = None,
    sources: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write each kernel's OpenCL C here.")
    ] = None,
    picture: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Draw the groups: .svg, .png, .pdf, .dot.")
    ] = None,
    float16: _Float16 = False,
    device: DeviceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show which operators share a kernel, and why each new kernel begins."""
    with _opened(model, device, float16=float16) as session:
        runtime = session.runtime_for(stand_in_feeds(session, inputs or [], shapes or []))
    if sources:
        _make_folder(sources)
        for number, kernel in enumerate(runtime.kernels):
            (sources / f"{number:03}_{kernel.name}.cl").write_text(kernel.source, encoding="utf-8")
    if picture:
        _make_folder(picture.parent)
        runtime.draw().save(picture)
    plan = runtime.explain()
    if as_json:
        kernels = [_about(k) | {"bytes_saved": k.bytes_saved, "reason": k.reason} for k in plan.kernels]
        show_json({"device": plan.device, "auxiliary_bytes": plan.auxiliary_bytes, "kernels": kernels})
    else:
        show(plan)


def bench(
    model: _Model,
    *,
    shapes: _Shapes = None,
    inputs: _Inputs = None,
    seconds: Annotated[float, typer.Option(min=0, max=3600, help="How long to repeat each measurement.")] = 1,
    float16: _Float16 = False,
    device: DeviceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Measure a model's latency, and each kernel's time."""
    start = time.perf_counter()
    with _opened(model, device, float16=float16) as session:
        feeds = stand_in_feeds(session, inputs or [], shapes or [])
        session.run(None, feeds)
        first_seconds = time.perf_counter() - start
    runtime, queue = session.runtime_for(feeds), session.context.queue
    arrays = {tensor: cl_array.to_device(queue, feeds[tensor.name or ""]) for tensor in runtime.inputs}
    call = runtime.bind(arrays | {t: cl_array.empty(queue, t.shape, t.dtype) for t in runtime.outputs})
    latencies = {
        "first_answer_seconds": first_seconds,
        "numpy_seconds": median_seconds(lambda: session.run(None, feeds), seconds),
        "bound_seconds": median_seconds(lambda: call().wait(), seconds),
    }
    profile = runtime.profile(arrays)
    if as_json:
        kernels = [_about(timed.kernel) | {"seconds": timed.seconds} for timed in profile.times]
        show_json({"device": session.context.description.name, **latencies, "kernels": kernels})
        return
    show(profile)
    say()
    labels = (
        "first answer, with loading and building",
        "NumPy in and out (median)",
        "bound device arrays (median)",
    )
    milliseconds = (f"{value * 1e3:.3f}" for value in latencies.values())
    show_table(["latency", "ms"], zip(labels, milliseconds, strict=True))


def tune(
    model: _Model,
    *,
    shapes: _Shapes = None,
    inputs: _Inputs = None,
    seconds: Annotated[
        float, typer.Option(min=0.001, help="The budget for each kernel.")
    ] = tuner.DEFAULT_SECONDS,
    float16: _Float16 = False,
    device: DeviceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Search each kernel's schedules and record the fastest, which later runs use unasked."""
    with _opened(model, device, float16=float16, tune=seconds) as session:
        feeds = stand_in_feeds(session, inputs or [], shapes or [])
        runtime = session.runtime_for(feeds)
    profile = runtime.profile({tensor: feeds[tensor.name or ""] for tensor in runtime.inputs})
    if as_json:
        kernels = [_about(timed.kernel) | {"seconds": timed.seconds} for timed in profile.times]
        show_json(
            {
                "device": session.context.description.name,
                "records": str(records.default_path()),
                "kernels": kernels,
            }
        )
    else:
        show(profile)
        say(f"\nThe schedules are recorded in {records.default_path()}")


@contextlib.contextmanager
def _opened(model: Path, device: str | None, **options: Any) -> Iterator[InferenceSession]:
    """A session, with a progress bar for what is built inside the block."""
    from dynamic_fusion.onnx import InferenceSession

    with progress_bar() as progress:
        yield InferenceSession(model, context=df.GpuWorkloadContext(device), progress=progress, **options)


def _make_folder(folder: Path) -> None:
    if folder.is_file():
        raise df.FusionError(f"{str(folder)!r} is a file; name a folder to write into")
    folder.mkdir(parents=True, exist_ok=True)


def _about(kernel: Kernel) -> dict[str, Any]:
    return {"name": kernel.name, "operators": kernel.operators, "schedule": str(kernel.schedule)}
