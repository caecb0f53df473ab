"""The benchmark times only what is right, and its summaries hide no loss."""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from benchmarks import graphs, measure, results
from benchmarks.contenders import Prepared, ours
from benchmarks.results import Cell, Row
from benchmarks.suites import suites
from benchmarks.summary import against_opencl_peers, markdown
from benchmarks.workload import Input, Workload


@pytest.mark.parametrize("mistake", [1e-3, np.nan])
def test_a_wrong_result_is_not_timed(monkeypatch, mistake):
    calls = []
    monkeypatch.setattr(
        ours, "prepare", lambda case: Prepared(calls.append, lambda: [case.arrays[0] + 1 + mistake])
    )
    workload = Workload("increment", partial(graphs.increments, count=1), [Input((64,))])
    cell = measure.cells(workload, ["ours"], on_gpu=False)["ours"]
    assert (cell.outcome, cell.seconds, calls) == ("wrong", None, [1])


def test_a_seed_repeats_the_fresh_shapes():
    first, again, other = ([w.label for w in suites(seed)["fresh"].workloads(True)] for seed in (1, 1, 2))
    assert first == again != other


def test_the_verdict_lists_what_lags_the_better_peer():
    def row(name, floor, **seconds):
        cells = {peer: Cell("ok" if time else "failed", time) for peer, time in seconds.items()}
        return Row("acl", name, "float32", 0, 0, floor, "copy", cells)

    _, lagging = against_opencl_peers(
        [
            row("twice", 0.1, ours=1, clblast=2, tinygrad=None),
            row("at the floor", 0.8, ours=1, tinygrad=1),
            row("one peer is close", 0.1, ours=1, clblast=9, tinygrad=1.5),
            row("slower", 0.9, ours=1, beam=0.95),
            row("broken", 0.1, ours=None, clblast=1),
        ]
    )
    assert lagging == [
        "acl, one peer is close float32: 1.50x tinygrad, 10% of the floor",
        "acl, slower float32: 0.95x beam, 90% of the floor",
        "acl, broken float32: failed",
    ]


def test_a_run_reaches_the_table_and_ignores_the_users_tuning_file(tmp_path):
    (tmp_path / "tuning.json").write_text("reading this would raise")
    path = tmp_path / "results.json"
    subprocess.run(
        [sys.executable, "-m", "benchmarks", "shapes:none", "--match", "small.*float32", "--json", path],
        cwd=Path(__file__).parents[1],
        env=os.environ | {"DYNAMIC_FUSION_TUNING_FILE": str(tmp_path / "tuning.json")},
        check=True,
    )
    ((device, (row,)),) = results.load([path]).items()
    assert row.cells["ours"].seconds > 0
    assert row.cells["ours"].device_bytes >= 3 * 64 * 64 * 4
    assert "| shapes, float32 | 1 |" in markdown(device, [row])
