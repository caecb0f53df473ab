"""Calling a function of a test module in a fresh interpreter."""

import os
import subprocess
import sys
from pathlib import Path

_ROOT = Path(__file__).parents[2]


def start(function, *arguments, wrapper=(), **environment):
    """`arguments` travel as their `repr`. A variable that is None is unset."""
    call = f"from {function.__module__} import {function.__name__} as main; main(*{arguments!r})"
    variables = {name: str(value) for name, value in (os.environ | environment).items() if value is not None}
    return subprocess.Popen(
        [*wrapper, sys.executable, "-c", call],
        cwd=_ROOT,
        env=variables,
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )


def output_of(process):
    """What a process printed, once it has ended well."""
    try:
        output = process.communicate(timeout=900)[0]
    finally:
        process.kill()
    assert process.returncode == 0, output
    return output
