"""The tuner and its records. Times are made up, so that the winner is known."""

import itertools
import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import attrs
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from dynamic_fusion import (
    ClWorkloadRuntime,
    DeviceDescription,
    GpuMatMul,
    GpuWorkloadContext,
    TuningFileError,
)
from dynamic_fusion.codegen import heuristics
from dynamic_fusion.codegen.plan import plan
from dynamic_fusion.runtime import tuner
from dynamic_fusion.runtime.records import Records, workload_key
from tests.support import processes
from tests.support.sketches import WEIGHTS, check_layers, layers, sum_and_product, whole_numbers

GPU = DeviceDescription()
VERSION_1 = Path(__file__).with_name("tuning_v1.json")


@pytest.fixture(autouse=True)
def path(tmp_path, monkeypatch):
    monkeypatch.setenv("DYNAMIC_FUSION_TUNING_FILE", str(tmp_path / "records" / "tuning.json"))
    return tmp_path / "records" / "tuning.json"


@pytest.fixture(scope="module")
def gpu(context):
    return GpuWorkloadContext(context.queue, description=GPU)


def kernel_of(sketch):
    return plan(sketch.results, GPU)[-1]


def first_candidates(sketch, count=3):
    return list(dict.fromkeys(heuristics.candidates(kernel_of(sketch).body, GPU)))[:count]


def rig(monkeypatch, sketch, seconds):
    """The first candidates are the only ones, and take these times."""
    times = dict(zip(first_candidates(sketch, len(seconds)), seconds, strict=True))
    monkeypatch.setattr(heuristics, "candidates", lambda *_, **__: iter(times))
    monkeypatch.setattr(tuner, "kernel_seconds", lambda run, _: [times[run.workload.kernels[0].schedule]])
    return list(times)


def schedule_of(sketch, **options):
    runtime, x = ClWorkloadRuntime(sketch, **options), whole_numbers()
    assert (runtime.run({"a": x, "b": x})["product"] == x * x).all()
    return runtime.kernels[0].schedule


def print_schedule():
    print(repr(schedule_of(sum_and_product(GpuWorkloadContext(description=GPU)))))


def test_tuning_on_real_times_gives_a_record_and_right_answers(context, path):
    calls = []
    runtime = ClWorkloadRuntime(
        layers(context, WEIGHTS), tune=0.01, progress=lambda *call: calls.append(call)
    )
    check_layers(runtime)
    assert calls[:2] == [("tuning", 0, 1), ("tuning", 1, 1)]
    (record,) = json.loads(path.read_text())["devices"][context.description.name].values()
    assert record["schedule"]["kind"] == type(runtime.kernels[0].schedule).__name__


def test_the_winner_is_used_unasked_here_and_in_another_process(gpu, monkeypatch):
    sketch = sum_and_product(gpu)
    with monkeypatch.context() as patch:
        winner = rig(patch, sketch, [3, 2, 1])[2]
        assert schedule_of(sketch, tune=1000) == winner
    monkeypatch.setattr(tuner, "tune", None)
    assert schedule_of(sketch) == schedule_of(sketch, tune=True) == winner
    assert repr(winner) in processes.output_of(processes.start(print_schedule))


def test_a_gain_that_may_be_noise_keeps_the_default(gpu, monkeypatch):
    default = rig(monkeypatch, sum_and_product(gpu), [1, 0.99])[0]
    assert schedule_of(sum_and_product(gpu), tune=1000) == default


@pytest.mark.parametrize(
    ("old", "new"),
    [(" + v", " - v"), ("get_local_id(0);", "get_local_id(0); return;"), ("kernel ", "does not compile ")],
    ids=["wrong values", "nothing written", "no build"],
)
def test_a_faulty_candidate_does_not_win(gpu, monkeypatch, old, new):
    sketch, generate = sum_and_product(gpu), tuner.generate
    _, sound, faulty = rig(monkeypatch, sketch, [3, 2, 1])

    def sabotaged(name, body, schedule, *rest):
        code = generate(name, body, schedule, *rest)
        outline = tuple(piece.replace(old, new) for piece in code.outline)
        return attrs.evolve(code, outline=outline) if schedule == faulty else code

    monkeypatch.setattr(tuner, "generate", sabotaged)
    assert schedule_of(sketch, tune=1000) == sound


def test_interrupted_tuning_keeps_finished_records(gpu, path):
    def interrupt(stage, done, total):
        if done == 1:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        ClWorkloadRuntime(sum_and_product(gpu), fuse=False, tune=0.001, progress=interrupt)
    assert len(json.loads(path.read_text())["devices"][GPU.name]) == 1
    calls = []
    ClWorkloadRuntime(sum_and_product(gpu), fuse=False, tune=0.001, progress=lambda *call: calls.append(call))
    assert calls[0] == ("tuning", 0, 1)


def test_concurrent_writers_lose_no_record(gpu, path):
    kernels = [kernel_of(sum_and_product(gpu, (n,))) for n in range(1, 25)]
    writers = [Records(GPU, path) for _ in kernels]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda records, kernel: records.add(kernel.body, kernel.schedule, 1), writers, kernels))
    assert all(Records(GPU, path).find(kernel.body, GPU) == kernel.schedule for kernel in kernels)


def test_a_record_serves_only_its_device_size_and_settings(gpu, path):
    kernel = kernel_of(sum_and_product(gpu))
    Records(GPU, path).add(kernel.body, kernel.schedule, 1)
    other = attrs.evolve(GPU, name="another GPU")
    assert Records(other, path).find(kernel.body, other) is None
    assert Records(GPU, path).find(kernel_of(sum_and_product(gpu, (6, 12))).body, GPU) is None
    bodies = [kernel_of(layers(gpu, WEIGHTS[:1], settings=GpuMatMul.Settings(m0=m0))).body for m0 in range(3)]
    assert len(set(map(workload_key, bodies))) == 3


def test_a_file_of_format_version_1_is_still_used(gpu, path):
    path.parent.mkdir()
    shutil.copy(VERSION_1, path)
    assert schedule_of(sum_and_product(gpu)) != first_candidates(sum_and_product(gpu))[0]


@pytest.mark.parametrize(
    ("text", "complaint"),
    [("", "repair"), ("[" * 100_000, "repair"), ("[]", "repair"), ('{"version": 2}', "upgrade")],
    ids=["empty", "deep", "a list", "newer"],
)
def test_an_unreadable_file_is_named_and_left_alone(gpu, path, text, complaint):
    path.parent.mkdir()
    path.write_text(text)
    with pytest.raises(TuningFileError, match=f"tuning.json.*{complaint}"):
        ClWorkloadRuntime(sum_and_product(gpu), tune=True)
    assert path.read_text() == text


def test_a_folder_out_of_reach_matters_only_when_tuning(gpu, path):
    path.parent.symlink_to(path.parent)
    assert schedule_of(sum_and_product(gpu)) == first_candidates(sum_and_product(gpu))[0]
    with pytest.raises(TuningFileError, match="cannot be written"):
        schedule_of(sum_and_product(gpu), tune=0.001)


def mutations(value):
    """`value` with one part replaced or left out."""
    yield from (None, -1, 3, 2**70, 0.5, "text", [], {})
    if isinstance(value, dict):
        for key, part in value.items():
            yield {other: kept for other, kept in value.items() if other != key}
            yield from (value | {key: changed} for changed in mutations(part))


def assert_refused_or_valid(path, body):
    try:
        found = Records(GPU, path).find(body, GPU)
    except TuningFileError:
        return
    assert found in itertools.chain([None], heuristics.candidates(body, GPU))


def test_a_file_with_any_part_changed_gives_an_error_or_a_valid_schedule(gpu, tmp_path):
    body = kernel_of(sum_and_product(gpu)).body
    for contents in mutations(json.loads(VERSION_1.read_text())):
        (tmp_path / "mutated").write_text(json.dumps(contents))
        assert_refused_or_valid(tmp_path / "mutated", body)


@settings(deadline=None, derandomize=True, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(start=st.integers(0, 400), length=st.integers(0, 5), patch=st.binary(max_size=3))
def test_a_file_with_any_bytes_changed_gives_an_error_or_a_valid_schedule(
    gpu, tmp_path, start, length, patch
):
    good = VERSION_1.read_bytes()
    (tmp_path / "mutated").write_bytes(good[:start] + patch + good[start + length :])
    assert_refused_or_valid(tmp_path / "mutated", kernel_of(sum_and_product(gpu)).body)
