"""The examples, as users run them. The one that needs PyTorch is among the real models' tests."""

import re
import runpy
import sys

import pytest


@pytest.fixture
def example(pytestconfig, capsys, monkeypatch):
    """Runs one, and gives its variables and what it printed."""

    def run(name):
        monkeypatch.setattr(sys, "argv", [name])
        variables = runpy.run_path(str(pytestconfig.rootpath / "examples" / name), run_name="__main__")
        return variables, capsys.readouterr().out

    return run


@pytest.mark.parametrize(("name", "kernels"), [("quick_start.py", 1), ("feed_forward.py", 2)])
def test_sketches_fuse_and_match_numpy(example, name, kernels):
    variables, printed = example(name)
    assert len(variables["runtime"].kernels) == kernels
    assert float(re.search(r"difference from NumPy: (\S+)", printed)[1]) < 1e-4


def test_sentence_similarity_finds_the_related_sentence(example):
    best, second, _ = example("sentence_similarity.py")[1].splitlines()[1:]
    assert "Profiling" in best
    assert float(best.split()[0]) > float(second.split()[0]) + 0.2
