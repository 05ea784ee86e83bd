import torch

import poptimal_cuda as po
from poptimal_cuda import aria

BOX = [[-0.5, -0.4, -0.3], [0.5, 0.6, 0.7]]


def uniform(seed, *shape):
    return torch.rand(*shape, generator=torch.Generator().manual_seed(seed))


def cloud(seed, count, side=2.0):
    return side * (uniform(seed, count, 3) - 0.5)


def cameras(seed, count, width=40, height=30):
    """Each sees a part of a cloud."""
    eyes = 2.2 * torch.nn.functional.normalize(cloud(seed, count))
    return po.Cameras.look_at(eyes, cloud(seed + 1, count, 1), width=width, height=height, fov=45)


def wall_map(device):
    """A wall across x = 1.05, seen from the origin."""
    y, z = torch.meshgrid(*[torch.arange(-1, 1, 0.05) + 0.025] * 2, indexing="ij")
    points = torch.stack([torch.full_like(y, 1.05), y, z], -1).view(-1, 3)
    return aria.RayMap(0.1).integrate_points(points.to(device), torch.tensor([0.01, 0.02, 0.03]))
