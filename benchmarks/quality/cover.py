"""COVER's score, without its bins: how far a view's directions are from all that were seen."""

import torch
from torch import Tensor

import poptimal_cuda as po
from poptimal_cuda.scene.gaussians import SH_DC
from poptimal_cuda.space.depth import DepthViews


def cover_scores(model: po.Gaussians, seen: po.Cameras, pool: po.Cameras) -> Tensor:
    """[C], higher for less covered. Occlusion is ignored for the seen views, as COVER does."""
    far = model.means.new_full((len(seen), 1, 1), torch.inf)
    views = DepthViews.of(seen, far, torch.zeros(3))
    in_frame = views.see(model.means, 0)[0].float()
    gaps = torch.cdist(views.centers, model.means)
    own = model.means.square().sum(1) - views.centers @ model.means.T
    scores = []
    for camera in pool:
        eye = camera.centers[0].to(model.means)
        dots = own + (views.centers @ eye)[:, None] - model.means @ eye
        cosines = dots / gaps / (model.means - eye).norm(dim=1)
        covered = ((1 + cosines) / 2 * in_frame).amax(0)
        sh = ((covered - 0.5) / SH_DC)[:, None, None].expand(-1, 1, 3)
        image = po.render(model.replace(sh=sh), camera, settings=po.RenderSettings())
        scores.append(1 - image.color[..., 0].sum() / image.alpha.sum().clamp(min=1e-6))
    return torch.stack(scores)
