"""Active training in the style of Inria's train.py: train, pick a view, take it, go on.

It runs as it stands, on stand-ins for Inria's model and cameras. In your own trainer, only
`next_view` is new.
"""

from typing import Any

import torch

import poptimal_cuda as po
from poptimal_cuda.fisherrf.stand_ins import Model, camera_of
from poptimal_cuda.scene.synthetic import knot


def next_view(model: Any, training: list[Any], pool: list[Any], background: torch.Tensor) -> int:
    gaussians = po.Gaussians.from_inria(model, background=background)
    seen = po.hessian(gaussians, po.Cameras.from_inria_cameras(training))
    return int(po.select_views(gaussians, po.Cameras.from_inria_cameras(pool), seen).indices)


def render(camera: Any, model: Any) -> torch.Tensor:
    """Inria's gaussian_renderer.render goes here."""
    gaussians = po.Gaussians.from_inria(model, background=background)
    return po.render(gaussians, po.Cameras.from_inria_cameras([camera])).color[0]


background, model = torch.ones(3), Model(knot(2000))
every = [camera_of(camera) for camera in po.Cameras.sphere(40, 3, width=64, height=64)]
with torch.no_grad():
    for camera in every:
        camera.original_image = render(camera, model)
    model._features_dc.zero_()

optimizer = torch.optim.Adam([model._features_dc], lr=0.05)
training, pool = every[:1], every[1:]
for iteration in range(1, 161):
    camera = training[iteration % len(training)]
    model.zero_grad()
    (render(camera, model) - camera.original_image).abs().mean().backward()
    optimizer.step()
    if iteration % 40 == 0:
        error = sum((render(c, model) - c.original_image).abs().mean().item() for c in every) / 40
        training.append(pool.pop(next_view(model, training, pool, background)))
        print(f"iteration {iteration}: error over all views {error:.4f}, {len(training)} views")
