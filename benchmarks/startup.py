"""How soon MiniLM answers: with empty caches, in a new process after that, and at new shapes.

PYOPENCL_CTX picks another device.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks import models
from benchmarks.costs import CACHE_VARIABLES
from benchmarks.report import say
from dynamic_fusion.onnx import InferenceSession
from dynamic_fusion.runtime.engine import Engine

_SHAPES_SEEN = 30
_MAX_BATCH, _MAX_LENGTH = 32, 256


def first_answers(model: Path, *, float16: bool) -> None:
    """The whole life of a process, from the interpreter's start to its exit."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "dynamic_fusion.cli", "run", str(model), *["--float16"] * float16]
        for name, array in models.feeds("minilm", batch=1).items():
            np.save(Path(folder, f"{name}.npy"), array)
            command += ["--input", f"{name}={Path(folder, name)}.npy"]
        caches = {variable: str(Path(folder, variable)) for variable in CACHE_VARIABLES}
        for label in ("with empty caches", "in a new process"):
            start = time.perf_counter()
            subprocess.run(command, env=os.environ | caches, check=True, stdout=subprocess.DEVNULL)
            say(f"first answer {label}: {time.perf_counter() - start:.2f} s")


def fresh_shapes(model: Path, count: int, seed: int, *, float16: bool) -> None:
    """A program counts as built even if it came from the disk cache."""
    session = InferenceSession(model, float16=float16)
    programs = Engine.of(session.context).programs
    drawn = np.random.default_rng(seed).choice(_MAX_BATCH * _MAX_LENGTH, _SHAPES_SEEN + count, replace=False)
    builds, seconds = [], []
    for batch, length in (divmod(int(number), _MAX_LENGTH) for number in drawn):
        feeds, before, start = (
            models.feeds("minilm", batch + 1, length + 1),
            programs.builds,
            time.perf_counter(),
        )
        session.runtime_for(feeds)
        seconds.append(time.perf_counter() - start)
        builds.append(programs.builds - before)
    further = sorted(seconds[_SHAPES_SEEN:])
    say(f"programs built for each of the first {_SHAPES_SEEN} shapes: {builds[:_SHAPES_SEEN]}")
    say(f"and for {count} further ones: {builds[_SHAPES_SEEN:]}")
    say(
        f"{builds[_SHAPES_SEEN:].count(0)} of those {count} built nothing; planning took "
        f"{statistics.median(further):.3f} s (median), "
        f"and {further[(9 * count - 1) // 10]:.3f} s or less for nine in ten"
    )


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.startup", description=__doc__)
    parser.add_argument(
        "--random-weights", action="store_true", help="export the model instead of downloading it"
    )
    parser.add_argument("--float16", action="store_true")
    parser.add_argument("--only", choices=["first", "shapes"], help="one of the two measurements")
    parser.add_argument("--further", type=int, default=20, choices=range(1, 1000), metavar="SHAPES")
    parser.add_argument("--seed", type=int, default=0, help="of the shapes")
    options = parser.parse_args()
    model = models.onnx_file("minilm", pretrained=not options.random_weights)
    if options.only != "shapes":
        first_answers(model, float16=options.float16)
    if options.only != "first":
        fresh_shapes(model, options.further, options.seed, float16=options.float16)


if __name__ == "__main__":
    main()
