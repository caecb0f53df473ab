"""Whole models against ONNX Runtime. `--weights random` needs no download; `-rP` prints the figures."""

import subprocess
import sys

import numpy as np
import pytest

from benchmarks import models
from dynamic_fusion.onnx import InferenceSession
from tests.onnx.support import reference, relative_error

MAX_KERNELS = {"minilm": 48, "resnet18": 30}


@pytest.fixture
def pretrained(request):
    return request.config.getoption("--weights") == "pretrained"


def answers(context, name, pretrained, *, float16=False):
    path, feeds = models.onnx_file(name, pretrained=pretrained), models.feeds(name, batch=2, length=77)
    session = InferenceSession(path, context=context, float16=float16)
    (actual,), (expected,) = session.run(None, feeds), reference(path, feeds)
    return actual, expected, len(session.runtime_for(feeds).kernels)


@pytest.mark.parametrize("float16", [False, True], ids=["float32", "float16"])
@pytest.mark.parametrize("name", models.ARCHITECTURES)
def test_matches_onnx_runtime(context, pretrained, name, float16):
    actual, expected, kernels = answers(context, name, pretrained, float16=float16)
    error = relative_error(actual, expected)
    print(f"{name}: relative error {error:.1e} in {kernels} kernels")
    assert error <= (1e-2 if float16 else 1e-4)
    assert kernels <= MAX_KERNELS.get(name, kernels)


def test_quantized_minilm_points_the_same_way(context, pretrained):
    """Not for each token: there, one last bit of a weight moves ONNX Runtime's own answer to 0.98."""
    actual, expected, kernels = answers(context, models.QUANTIZED, pretrained)
    cosine = np.vdot(actual, expected) / np.linalg.norm(actual) / np.linalg.norm(expected)
    print(f"{models.QUANTIZED}: cosine similarity {cosine:.4f} in {kernels} kernels")
    assert cosine >= 0.99


def test_picture_example_agrees_with_pytorch(pretrained, tmp_path, pytestconfig):
    if not pretrained:
        pytest.skip("the example downloads its weights")
    import timm
    from PIL import Image

    squares = np.indices((320, 320)) // 40
    picture = Image.fromarray((squares.sum(0) % 2 * 255).astype(np.uint8)).convert("RGB")
    picture.save(tmp_path / "board.png")
    example = pytestconfig.rootpath / "examples" / "classify_picture.py"
    printed = subprocess.check_output([sys.executable, example, tmp_path / "board.png"], text=True)

    network = models.module("resnet18", pretrained=True).network
    pixels = timm.data.create_transform(**timm.data.resolve_model_data_config(network))(picture)[None]
    assert (
        timm.data.ImageNetInfo().index_to_description(int(network(pixels).argmax()))
        in printed.splitlines()[0]
    )
