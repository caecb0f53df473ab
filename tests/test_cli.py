"""The command `dynamic-fusion`."""

import importlib.metadata
import json
import os
import subprocess
import sys

import attrs
import numpy as np
import onnx
import pytest

from dynamic_fusion.cli import main
from dynamic_fusion.cli.devices import fast_paths
from dynamic_fusion.cli.inputs import file_names
from tests.onnx.support import model_of, normal
from tests.support.plans import CPU, H100, MALI

BIAS = normal(16)
ODD_NAME = "../[bold]y\x1b[2J"


@pytest.fixture
def command(capsys):
    """Runs in this process, and gives the exit status and what was printed."""

    def run(*arguments):
        with pytest.raises(SystemExit) as exit_:
            main([str(argument) for argument in arguments])
        return exit_.value.code, *capsys.readouterr()

    return run


@pytest.fixture
def model(tmp_path, monkeypatch):
    """model.onnx and x.npy, in the working directory."""
    monkeypatch.chdir(tmp_path)
    proto = model_of("(float[batch, 16] x) => (float[batch, 16] y) { s = Add(x, b) y = Relu(s) }", b=BIAS)
    proto.graph.node[1].output[0] = proto.graph.output[0].name = ODD_NAME
    onnx.save(proto, "model.onnx")
    np.save("x.npy", normal(4, 16))
    return "model.onnx"


def test_devices(command, context):
    status, printed, _ = command("devices")
    assert status == 0
    assert f"{context.device.name.strip()} (default)" in printed
    (default,) = (device for device in json.loads(command("devices", "--json")[1]) if device["default"])
    assert all(path in printed for path in default["fast_paths"].values())


def test_devices_are_listed_despite_a_wrong_choice_and_say_how_to_choose(command, monkeypatch):
    monkeypatch.setenv("PYOPENCL_CTX", "nonesuch")
    status, printed, complaint = command("devices", "--json")
    assert (status, complaint.startswith("warning: PYOPENCL_CTX")) == (0, True)
    device = json.loads(printed)[-1]
    monkeypatch.setenv("PYOPENCL_CTX", device["pyopencl_ctx"])
    assert json.loads(command("devices", "--json")[1])[-1]["default"]


def test_version(command):
    assert command("--version")[:2] == (0, f"dynamic-fusion {importlib.metadata.version('dynamic-fusion')}\n")


@pytest.mark.parametrize(
    ("device", "dtype", "path"),
    [
        (CPU, "float32", "packed"),
        (H100, "float16", "wgmma"),
        (attrs.evolve(H100, ptx_architecture=86), "float16", "mma.sync"),
        (attrs.evolve(H100, ptx_architecture=0), "float16", "local memory"),
        (
            attrs.evolve(MALI, extensions=frozenset({"cl_khr_integer_dot_product"})),
            "int8",
            "G710, integer dot",
        ),
    ],
)
def test_fast_paths(device, dtype, path):
    assert path in fast_paths(device)[dtype]


def test_demo(command):
    status, printed, _ = command("demo")
    assert status == 0
    assert "1 kernel(s)" in printed
    assert "Both match NumPy" in printed


def test_run_keeps_names_out_of_paths_and_control_codes(command, model, tmp_path):
    status, printed, _ = command("run", model, "--input", "x=x.npy", "--output", "out")
    assert status == 0
    assert r"../[bold]y\x1b[2J" in printed
    (output,) = json.loads(command("run", model, "--input", "x=x.npy", "--output", "out", "--json")[1])[
        "outputs"
    ]
    assert (output["name"], [path.name for path in (tmp_path / "out").iterdir()]) == (
        ODD_NAME,
        ["bold_y_2J.npy"],
    )
    np.testing.assert_array_equal(np.load(output["file"]), np.maximum(np.load("x.npy") + BIAS, 0))


def test_file_names_stay_apart():
    files = file_names(["a/b", "a:b", "A_B", "a_b-2", "..", "é", "x" * 300])
    assert len({file.lower() for file in files.values()}) == 7
    assert max(map(len, files.values())) < 120


def test_explain(command, model, tmp_path):
    status, printed, _ = command(
        "explain", model, "--shape", "batch=4", "--sources", "cl", "--picture", "new/plan.dot"
    )
    assert status == 0
    assert "GpuAdd, GpuRelu" in printed
    (kernel,) = json.loads(command("explain", model, "--shape", "x=4x16", "--json")[1])["kernels"]
    assert kernel["name"] in (tmp_path / "cl" / f"000_{kernel['name']}.cl").read_text()
    assert "GpuRelu" in (tmp_path / "new" / "plan.dot").read_text()


def test_bench(command, model):
    assert "bound device arrays" in command("bench", model, "--input", "x=x.npy", "--seconds", 0)[1]
    report = json.loads(command("bench", model, "--shape", "batch=4", "--seconds", 0, "--json")[1])
    assert min(report["numpy_seconds"], report["bound_seconds"], report["kernels"][0]["seconds"]) > 0


def test_inputs_in_any_byte_order_and_with_any_name_size_the_others(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    proto = model_of("(float[n, 16] a, float[n, 16] b) => (float[n, 16] y) { y = Add(a, b) }")
    proto.graph.input[0].name = proto.graph.node[0].input[0] = "a=1"
    onnx.save(proto, "two.onnx")
    np.save("a=b.npy", np.asfortranarray(normal(3, 16), ">f4"))
    status, printed, _ = command("bench", "two.onnx", "--input", "a=1=a=b.npy", "--seconds", 0, "--json")
    assert status == 0
    assert json.loads(printed)["kernels"][0]["operators"] == ["GpuAdd"]


def test_tune(command, model, tmp_path, monkeypatch):
    monkeypatch.setenv("DYNAMIC_FUSION_TUNING_FILE", str(tmp_path / "tuning.json"))
    status, printed, _ = command("tune", model, "--shape", "batch=4", "--seconds", 0.01)
    assert status == 0
    assert str(tmp_path / "tuning.json") in printed
    (records,) = json.loads((tmp_path / "tuning.json").read_text())["devices"].values()
    assert len(records) == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run missing.onnx", "'missing.onnx' cannot be read"),
        ("run x.npy", "is not ONNX"),
        ("run model.onnx", "no array was fed for 'x'; use --input"),
        ("run model.onnx --input x.npy", "NAME=FILE.npy"),
        ("run model.onnx --input x=missing.npy", "'missing.npy' cannot be read"),
        ("run model.onnx --input x=model.onnx", "cannot be read as a .npy file"),
        ("run model.onnx --input x=x.npy --input x=x.npy", "twice"),
        ("run model.onnx --input x=x.npy --output x.npy", "'x.npy' is a file"),
        ("explain model.onnx", "--shape x=2x16 or --shape batch=2"),
        ("explain model.onnx --shape x=4xq", "not a shape"),
        ("explain model.onnx --shape z=4", "['batch']"),
        ("explain model.onnx --shape batch=999999999999", "allocates at most"),
        ("explain model.onnx --shape batch=4 --picture plan.txt", ".svg"),
        ("demo --device nonesuch", "no OpenCL device matches"),
    ],
)
def test_errors_are_one_message(command, model, arguments, message):
    status, printed, complaint = command(*arguments.split())
    assert (status, printed, complaint.count("\n")) == (1, "", 1)
    assert message in complaint


def test_no_device_is_one_message_in_a_real_process():
    finished = subprocess.run(
        [sys.executable, "-m", "dynamic_fusion.cli", "demo"],
        env=os.environ | {"PYOPENCL_CTX": "nonesuch"},
        capture_output=True,
        text=True,
        check=False,
    )
    assert (finished.returncode, finished.stderr.count("\n")) == (1, 1)
    assert finished.stderr.startswith("error: PYOPENCL_CTX")
