"""The first feed-forward block of all-MiniLM-L6-v2, with its pretrained weights, in two kernels.

Needs `pip install huggingface-hub safetensors scipy tokenizers`, and downloads 90 MB.
"""

import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file
from scipy.special import ndtr
from tokenizers import Tokenizer

from dynamic_fusion import (
    ClWorkloadRuntime,
    GpuAdd,
    GpuGelu,
    GpuMatMul,
    GpuOutput,
    GpuWorkloadContext,
    GpuWorkloadSketch,
    TensorInfo,
)

REPOSITORY = "sentence-transformers/all-MiniLM-L6-v2"
PREFIX = "encoder.layer.0."

model = load_file(hf_hub_download(REPOSITORY, "model.safetensors"))
block = {name.removeprefix(PREFIX): array for name, array in model.items() if name.startswith(PREFIX)}
tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer  # needed from release 1.0 on
tokens = model["embeddings.word_embeddings.weight"][
    tokenizer.encode("Fused kernels save memory traffic.").ids
]

context = GpuWorkloadContext()
sketch = GpuWorkloadSketch(context)


def dense(src: TensorInfo, layer: str) -> TensorInfo:
    weights, bias = (context.create_constant(block[f"{layer}.dense.{part}"]) for part in ("weight", "bias"))
    product = GpuMatMul.create_op(sketch, src, weights, GpuMatMul.Attributes(adj_rhs=True))
    return GpuAdd.create_op(sketch, product, bias)


x = context.create_tensor_info(tokens.shape, np.float32, name="x")
hidden = GpuGelu.create_op(sketch, dense(x, "intermediate"))
y = GpuAdd.create_op(sketch, dense(hidden, "output"), x)
GpuOutput.create_op(sketch, y, name="y")

runtime = ClWorkloadRuntime(sketch)
result = runtime.run({"x": tokens})["y"]
print(runtime.explain())

# The same block in float64.
inner = tokens.astype(np.float64) @ block["intermediate.dense.weight"].T + block["intermediate.dense.bias"]
expected = (inner * ndtr(inner)) @ block["output.dense.weight"].T + block["output.dense.bias"] + tokens
print(f"largest difference from NumPy: {np.abs(result - expected).max():.1e}")
