"""The command `dynamic-fusion`."""

import sys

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


def main(arguments: list[str] | None = None) -> None:
    """Run one command and exit. What the library or the file system refuses is one message and status 1."""
    try:
        app(arguments, prog_name="dynamic-fusion")
    except (FusionError, OSError) as error:
        say(f"error: {error}", stderr=True)
        sys.exit(1)
