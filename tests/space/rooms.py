"""An empty room whose depth is known in closed form, with z up."""

import torch

import poptimal_cuda as po
from poptimal_cuda.space.depth import DepthViews

LOW, HIGH = (-3.0, -2.0, 0.0), (3.0, 2.0, 2.6)


def looking(*poses, fov=70):
    """Each is a place (x, y) at eye height, and a heading in degrees."""
    x, y, heading = torch.tensor(poses, dtype=torch.float64).T
    eyes = torch.stack([x, y, torch.full_like(x, 1.3)], dim=1)
    ahead = torch.stack([heading.deg2rad().cos(), heading.deg2rad().sin(), 0 * x - 0.1], dim=1)
    return po.Cameras.look_at(eyes, eyes + ahead, width=40, height=30, fov=fov)


def depth_of(cameras, width=96, height=72):
    views = DepthViews.of(cameras, torch.zeros(len(cameras), height, width), torch.zeros(3))
    rays = views.rays()
    walls = torch.where(rays > 0, torch.tensor(HIGH), torch.tensor(LOW))
    return ((walls - views.centers[:, None]) / rays).abs().amin(2).view(-1, height, width)


def seen_part(gaussians, cameras):
    """What a mapper would hold after those frames."""
    depth = po.render(gaussians, cameras)
    views = DepthViews.of(cameras, depth.depth / depth.alpha, torch.zeros(3))
    rows = views.see(gaussians.means, 0.3)[0].any(0)
    return po.Gaussians(*(tensor[rows] for tensor in gaussians.tensors()))
