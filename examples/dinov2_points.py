"""Lifts DINOv2's features from a capture's photographs onto its sparse points.

    pip install ".[examples]"
    python examples/dinov2_points.py CAPTURE

CAPTURE is a nerfstudio folder: transforms.json, images/ and sparse_pc.ply. It writes the feature
bank, and a ply whose colours are the first three principal components.
"""

import sys
from pathlib import Path

import numpy as np
import torch
import trimesh
from PIL import Image
from transformers import AutoModel

import poptimal_cuda as po
from poptimal_cuda import aria

MODEL, PATCH, FRAMES, ROWS = "facebook/dinov2-small", 14, 12, 18
MEAN, STD = torch.tensor([0.485, 0.456, 0.406]), torch.tensor([0.229, 0.224, 0.225])

capture = Path(sys.argv[1])
cameras = po.load_cameras(capture)
frames = torch.linspace(0, len(cameras) - 1, FRAMES).long()
cameras, columns = cameras[frames], round(ROWS * cameras.width / cameras.height)
points = torch.from_numpy(np.array(trimesh.load(capture / "sparse_pc.ply").vertices)).float()
network, maps = AutoModel.from_pretrained(MODEL).eval(), []
for name in cameras.names:
    # Resized and never cropped: a map must cover its camera's whole image.
    with Image.open(next(capture.glob(f"images/{name}.*"))) as photo:
        pixels = np.array(photo.convert("RGB").resize((columns * PATCH, ROWS * PATCH)))
    with torch.no_grad():
        image = ((torch.from_numpy(pixels) / 255 - MEAN) / STD).permute(2, 0, 1)
        patches = network(image[None]).last_hidden_state[0, 1:]
    maps.append(patches.T.reshape(-1, ROWS, columns))

bank = aria.lift_features(points, torch.stack(maps), cameras, frame_ids=frames, source=MODEL)
seen = bank.counts > 0
print(f"{int(seen.sum())} of {len(points)} points have {bank.features.shape[1]} channels")
bank.save("features.safetensors")
colors = bank.compress(3).features[seen]
colors = (0.5 + colors / (5 * colors.std(0))).clamp(0, 1)
trimesh.PointCloud(points[seen], (255 * colors).byte().numpy()).export("features.ply")
print("Wrote features.safetensors and features.ply")
