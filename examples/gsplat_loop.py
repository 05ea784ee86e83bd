"""Active training in the style of gsplat's simple_trainer: train, pick a view, take it, go on.

It runs as it stands. In your own trainer, only `next_view` is new.
"""

import torch

import poptimal_cuda as po
from poptimal_cuda.scene.synthetic import knot


def next_view(splats: torch.nn.ParameterDict, cameras: po.Cameras, taken: list[int]) -> int:
    gaussians = po.Gaussians.from_gsplat(splats)
    seen = po.hessian(gaussians, cameras[taken])  # anew, as the model has changed
    left = [index for index in range(len(cameras)) if index not in taken]
    return left[int(po.select_views(gaussians, cameras[left], seen).indices)]


truth, cameras = knot(2000), po.Cameras.sphere(40, 3, width=64, height=64)
photos = po.render(truth, cameras).color
splats = torch.nn.ParameterDict(
    {
        "means": truth.means.clone(),
        "scales": truth.log_scales.clone(),
        "quats": truth.quats.clone(),
        "opacities": torch.zeros(2000),
        "sh0": torch.zeros(2000, 1, 3),
        "shN": torch.zeros(2000, 3, 3),
    }
)
optimizer = torch.optim.Adam([{"params": [splats["sh0"], splats["opacities"]], "lr": 0.05}])
taken = [0]
for step in range(1, 161):
    view = taken[step % len(taken)]
    # gsplat.rasterization goes here.
    image = po.render(po.Gaussians.from_gsplat(splats), cameras[view]).color[0]
    splats.zero_grad()
    (image - photos[view]).abs().mean().backward()
    optimizer.step()
    if step % 40 == 0:
        error = (po.render(po.Gaussians.from_gsplat(splats), cameras).color - photos).abs().mean()
        taken.append(next_view(splats, cameras, taken))
        print(f"step {step}: error over all views {error.item():.4f}, next view {taken[-1]}")
