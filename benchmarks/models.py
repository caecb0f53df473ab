"""Six real architectures as PyTorch modules and ONNX files, with pretrained or with random weights.

Files are made on first use and kept. `python -m benchmarks.models` makes them ahead of time, side by side.
"""

import argparse
import contextlib
import io
import itertools
import multiprocessing
import os
import sys
import tempfile
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import attrs
import filelock
import numpy as np
import platformdirs

from benchmarks.case import Array
from benchmarks.isolation import spare_cores

QUANTIZED = "minilm-quantized"
_PUBLISHED = {"minilm": "onnx/model.onnx", QUANTIZED: "onnx/model_quantized.onnx"}
_SIDE = 224
_WORDS = range(1000, 30000)


@attrs.frozen
class Architecture:
    """`build(repository, pretrained)` gives a module that takes the `inputs` in order."""

    repository: str
    build: Callable[[str, bool], Any]
    inputs: tuple[str, ...] = ("pixel_values",)

    @property
    def reads_text(self) -> bool:
        return "input_ids" in self.inputs


def _convolutional(repository: str, pretrained: bool) -> Any:
    import timm
    import torch

    network = timm.create_model(repository.removeprefix("timm/"), pretrained=pretrained)
    if not pretrained:
        # Fresh statistics let the activations die out, and residual branches start switched off.
        for layer in network.modules():
            if isinstance(layer, torch.nn.BatchNorm2d):
                layer.momentum = None
                torch.nn.init.uniform_(layer.weight, 0.2, 0.5)
                torch.nn.init.uniform_(layer.bias, 0.1, 0.5)
        with torch.no_grad():
            network.train()(torch.randn(2, 3, _SIDE, _SIDE))
    return network


def _transformer(class_name: str, **configuration: Any) -> Callable[[str, bool], Any]:
    def build(repository: str, pretrained: bool) -> Any:
        import transformers

        kind = getattr(transformers, class_name)
        return kind.from_pretrained(repository) if pretrained else kind(kind.config_class(**configuration))

    return build


ARCHITECTURES = {
    "resnet18": Architecture("timm/resnet18.a1_in1k", _convolutional),
    "resnet50": Architecture("timm/resnet50.a1_in1k", _convolutional),
    "mobilenetv2": Architecture("timm/mobilenetv2_100.ra_in1k", _convolutional),
    "vit": Architecture(
        "google/vit-base-patch16-224", _transformer("ViTForImageClassification", num_labels=1000)
    ),
    "minilm": Architecture(
        "sentence-transformers/all-MiniLM-L6-v2",
        _transformer("BertModel", hidden_size=384, num_hidden_layers=6, intermediate_size=1536),
        ("input_ids", "attention_mask", "token_type_ids"),
    ),
    "distilgpt2": Architecture(
        "distilbert/distilgpt2", _transformer("GPT2LMHeadModel", n_layer=6), ("input_ids", "attention_mask")
    ),
}
MODELS = [*ARCHITECTURES, QUANTIZED]


def _architecture(name: str) -> Architecture:
    return ARCHITECTURES["minilm" if name == QUANTIZED else name]


def feeds(name: str, batch: int, length: int = 128, seed: int = 0) -> dict[str, Array]:
    """Random pictures, or random sentences of which all but the first end in padding."""
    random, architecture = np.random.default_rng(seed), _architecture(name)
    if not architecture.reads_text:
        return {"pixel_values": random.standard_normal((batch, 3, _SIDE, _SIDE), np.float32)}
    lengths = [length, *random.integers(1, length + 1, batch - 1)]
    arrays = {
        "input_ids": random.integers(_WORDS.start, _WORDS.stop, (batch, length)),
        "attention_mask": np.arange(length) < np.c_[lengths],
        "token_type_ids": np.zeros((batch, length)),
    }
    return {key: arrays[key].astype(np.int64) for key in architecture.inputs}


def module(name: str, *, pretrained: bool) -> Any:
    """The model in evaluation mode, from its inputs to one tensor. Random weights are the same each time."""
    import torch

    architecture = ARCHITECTURES[name]

    class OneResult(torch.nn.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.network = architecture.build(architecture.repository, pretrained)

        def forward(self, *inputs: Any) -> Any:
            if architecture.reads_text:
                named = dict(zip(architecture.inputs, inputs, strict=True))
                return self.network(**named, use_cache=False)[0]
            result = self.network(*inputs)
            return getattr(result, "logits", result)

    torch.manual_seed(0)
    return OneResult().eval()


def onnx_file(name: str, *, pretrained: bool) -> Path:
    """The model with a free batch size and sentence length. `DYNAMIC_FUSION_MODELS_DIR` says where."""
    if pretrained and name in _PUBLISHED:
        from huggingface_hub import hf_hub_download

        return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", _PUBLISHED[name]))
    folder = os.environ.get("DYNAMIC_FUSION_MODELS_DIR") or platformdirs.user_cache_path(
        "dynamic-fusion-models"
    )
    path = Path(folder, f"{name}-{'pretrained' if pretrained else 'random'}.onnx")
    if name == QUANTIZED:
        return _made(path, lambda draft: _quantize(onnx_file("minilm", pretrained=pretrained), draft))
    return _made(path, lambda draft: _export(name, draft, pretrained=pretrained))


def float16_file(source: Path) -> Path:
    """The model in float16 between float32 inputs and outputs, for peers that have no such mode."""

    def convert(draft: Path) -> None:
        import onnx
        from onnxruntime.transformers.float16 import convert_float_to_float16
        from onnxruntime.transformers.onnx_model import OnnxModel

        converted = OnnxModel(
            convert_float_to_float16(onnx.load(source), keep_io_types=True, op_block_list=[])
        )
        converted.topological_sort()
        onnx.save(converted.model, draft)

    return _made(source.with_stem(f"{source.stem}-float16"), convert)


def _made(path: Path, make: Callable[[Path], None]) -> Path:
    """One process makes the file while any others wait, and none sees half of it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(f"{path}.lock"):
        if not path.exists():
            with tempfile.TemporaryDirectory(dir=path.parent) as drafts:
                make(Path(drafts, path.name))
                Path(drafts, path.name).replace(path)
    return path


def _export(name: str, path: Path, *, pretrained: bool) -> None:
    import torch

    architecture = ARCHITECTURES[name]
    free = {0: "batch", 1: "length"} if architecture.reads_text else {0: "batch"}
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
        torch.onnx.export(
            module(name, pretrained=pretrained),
            tuple(map(torch.from_numpy, feeds(name, batch=2, length=9).values())),
            path,
            input_names=architecture.inputs,
            output_names=["result"],
            dynamic_shapes=((free,) * len(architecture.inputs),),
            external_data=False,
        )


def _quantize(source: Path, path: Path) -> None:
    import onnx
    from onnxruntime.quantization import quantize_dynamic

    model = onnx.load(source)
    # The quantizer transposes some weights, and then trips over their recorded shapes.
    del model.graph.value_info[:]
    # Seven bits, as in the published file: on full bytes, ONNX Runtime's AVX2 products saturate.
    quantize_dynamic(model, path, per_channel=True, reduce_range=True)


def _failure(name: str, pretrained: bool) -> str:
    try:
        onnx_file(name, pretrained=pretrained)
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return ""


def make_all(names: list[str], *, pretrained: bool) -> dict[str, str]:
    """Make the files on spare cores. Returns why each of those that failed did."""
    with ProcessPoolExecutor(max(1, spare_cores()), multiprocessing.get_context("spawn")) as workers:
        outcomes = workers.map(_failure, names, itertools.repeat(pretrained))
        return {name: failure for name, failure in zip(names, outcomes, strict=True) if failure}


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.models", description=__doc__)
    parser.add_argument("--random-weights", action="store_true", help="download nothing")
    failures = make_all(MODELS, pretrained=not parser.parse_args().random_weights)
    sys.exit("\n".join(f"{name}: {failure}" for name, failure in failures.items()) or None)
