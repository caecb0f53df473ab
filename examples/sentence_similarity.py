"""Rank sentences by how close they are in meaning to the first, with all-MiniLM-L6-v2.

    python examples/sentence_similarity.py "A query" "A candidate" "Another candidate"

Needs `pip install ".[onnx]" huggingface-hub tokenizers`, and downloads 90 MB.
"""

import sys

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from dynamic_fusion.onnx import InferenceSession

REPOSITORY = "Xenova/all-MiniLM-L6-v2"

sentences = sys.argv[1:] or [
    "How do I make my program run faster?",
    "The soup needs a little more salt.",
    "Profiling shows where the code spends its time.",
    "She planted tulips along the fence.",
]

tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer  # needed from release 1.0 on
encodings = [tokenizer.encode(sentence) for sentence in sentences]  # each padded or cut to 128 tokens
mask = np.array([encoding.attention_mask for encoding in encodings], np.int64)
ids = np.array([encoding.ids for encoding in encodings], np.int64)

session = InferenceSession(hf_hub_download(REPOSITORY, "onnx/model.onnx"))
(tokens,) = session.run(
    None, {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
)

embeddings = (tokens * mask[..., None]).sum(axis=1)
embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True)
print(sentences[0])
for similarity, sentence in sorted(
    zip(embeddings[1:] @ embeddings[0], sentences[1:], strict=True), reverse=True
):
    print(f"{similarity:6.3f}  {sentence}")
