"""Which way is up, from how cameras were held."""

import torch
from torch import Tensor

from .cameras import Cameras
from .poses import Point

DEFAULT_UP = (0.0, -1.0, 0.0)  # of a ply from COLMAP's frame, and of the formats made from one


def up_of(cameras: Cameras) -> Point:
    """Cameras pitch far more than they roll, so up is what their x axes are all across."""
    if not len(cameras):
        return DEFAULT_UP
    axes = cameras.viewmats[:, :3, :3].detach().cpu().double()
    rights, mean = axes[:, 0], -axes[:, 1].mean(0)
    scatter = rights.T @ rights / len(axes)
    # Where those are all alike but for their noise, the cameras' own up settles it.
    weight = 1e-4 + 3 * torch.linalg.eigvalsh(scatter)[0]
    up: Tensor = torch.linalg.eigh(scatter - weight * mean.outer(mean))[1][:, 0]
    return up if up @ mean >= 0 else -up
