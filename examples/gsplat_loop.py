"""Active training in the style of gsplat's simple_trainer: train, prune, pick a view, and go on.

It runs as it stands. In your own trainer, only `next_view` and `least_needed` are new.
"""

import torch

import poptimal_cuda as po
from poptimal_cuda.scene.synthetic import knot


def next_view(splats: torch.nn.ParameterDict, cameras: po.Cameras, taken: list[int]) -> int:
    gaussians = po.Gaussians.from_gsplat(splats)
    seen = po.hessian(gaussians, cameras[taken])  # anew, as the model has changed
    left = [index for index in range(len(cameras)) if index not in taken]
    return left[int(po.select_views(gaussians, cameras[left], seen).indices)]


def least_needed(splats: torch.nn.ParameterDict, cameras: po.Cameras, share: float) -> torch.Tensor:
    """A mask. Give it the views that are not yet taken too, or what only they show will go."""
    importance = po.importance(po.Gaussians.from_gsplat(splats), cameras)
    rows = importance.topk(int(share * len(importance)), largest=False).indices
    return torch.zeros_like(importance, dtype=torch.bool).index_fill_(0, rows, True)


def remove(splats: torch.nn.ParameterDict, optimizers: dict, mask: torch.Tensor) -> None:
    """gsplat.strategy.ops.remove goes here."""
    for name, old in list(splats.items()):
        splats[name] = new = torch.nn.Parameter(old.detach()[~mask])
        if optimizer := optimizers.get(name):
            state = optimizer.state.pop(old)
            optimizer.state[new] = {key: t[~mask] if t.ndim else t for key, t in state.items()}
            optimizer.param_groups[0]["params"] = [new]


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
optimizers = {name: torch.optim.Adam([splats[name]], lr=0.05) for name in ("sh0", "opacities")}
taken = [0]
for step in range(1, 161):
    view = taken[step % len(taken)]
    # gsplat.rasterization goes here.
    image = po.render(po.Gaussians.from_gsplat(splats), cameras[view]).color[0]
    splats.zero_grad()
    (image - photos[view]).abs().mean().backward()
    for optimizer in optimizers.values():
        optimizer.step()
    if step % 40 == 0:
        if step >= 80:
            remove(splats, optimizers, least_needed(splats, cameras, 0.1))
        error = (po.render(po.Gaussians.from_gsplat(splats), cameras).color - photos).abs().mean()
        taken.append(next_view(splats, cameras, taken))
        print(
            f"step {step}: {len(splats['means'])} Gaussians, "
            f"error over all views {error.item():.4f}, next view {taken[-1]}"
        )
