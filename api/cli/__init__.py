"""The command `dynamic-fusion`."""

import importlib.metadata
import sys
from typing import Annotated

import typer

from dynamic_fusion.cli import demo, devices, models
from dynamic_fusion.cli.terminal import say
from dynamic_fusion.fusion.errors import FusionError

app = typer.Typer(
    help="Tensor graphs and ONNX models, fused into generated OpenCL kernels.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)
for _command in (devices.devices, demo.demo, models.run, models.explain, models.bench, models.tune):
    app.command()(_command)


def _show_version(is_asked: bool) -> None:
    if is_asked:
        say(f"dynamic-fusion {importlib.metadata.version('dynamic-fusion')}")
        raise typer.Exit


@app.callback()
def _options(
    _version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Print the version.")
    ] = False,
) -> None:
    pass


def main(arguments: list[str] | None = None) -> None:
    """Run one command and exit. What the library or the file system refuses is one message and status 1."""
    try:
        app(arguments, prog_name="dynamic-fusion")
    except (FusionError, OSError) as error:
        say(f"error: {error}", stderr=True)
        sys.exit(1)
