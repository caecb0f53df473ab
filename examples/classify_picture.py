"""Say what a picture shows, with a pretrained ResNet-18 that PyTorch exports to ONNX.

    python examples/classify_picture.py PICTURE

Needs `pip install ".[onnx]" onnxscript timm`, and downloads 47 MB.
"""

import argparse

import numpy as np
import timm
import torch
from PIL import Image

from dynamic_fusion.onnx import InferenceSession

parser = argparse.ArgumentParser(description="Say what a picture shows.")
parser.add_argument("picture", help="a JPEG or PNG file")
try:
    picture = Image.open(parser.parse_args().picture).convert("RGB")
except OSError as error:
    parser.error(str(error))

network = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
pixels = timm.data.create_transform(**timm.data.resolve_model_data_config(network))(picture)[None]
exported = torch.onnx.export(network, (pixels,), input_names=["pixels"], verbose=False)

session = InferenceSession(exported.model_proto)
feeds = {"pixels": pixels.numpy()}
((logits,),) = session.run(None, feeds)

weights = np.exp(logits - logits.max())
labels = timm.data.ImageNetInfo()
for index in np.argsort(-logits)[:5]:
    print(f"{weights[index] / weights.sum():6.1%}  {labels.index_to_description(index)}")
print(f"{len(session.runtime_for(feeds).kernels)} kernels on {session.context.description.name}")
