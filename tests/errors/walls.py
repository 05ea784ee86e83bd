"""A painted wall at y = 0, from x = -4 to 4, and cameras that face it from y < 0."""

import torch

import poptimal_cuda as po


def wall(seed=0):
    x, z = torch.meshgrid(torch.linspace(-4, 4, 41), torch.linspace(-2, 2, 21), indexing="ij")
    means = torch.stack([x, 0 * x, z], 2).flatten(0, 1)
    random, count = torch.Generator().manual_seed(seed), len(means)
    means[:, 1] += 0.01 * torch.rand(count, generator=random)  # no ties in depth
    colors = 0.25 + 0.4 * torch.rand(count, 1, generator=random).expand(count, 3)
    scales, quats = torch.tensor([0.13, 0.01, 0.13]).expand(count, 3), torch.eye(4)[[0] * count]
    return po.Gaussians.from_activated(means, scales, quats, torch.full((count,), 0.95), colors)


def facing(*xs, distance=2.0, width=48, height=32):
    eyes = torch.tensor([[x, -distance, 0.0] for x in xs], dtype=torch.float64).view(-1, 3)
    targets = eyes * torch.tensor([1, 0, 1])
    return po.Cameras.look_at(eyes, targets, width=width, height=height, fov=60)


def stained(gaussians, x, z=0.0, radius=0.35):
    """The real wall, which has a bright stain that the model lacks."""
    near = (gaussians.means - torch.tensor([x, 0, z])).norm(dim=1) < radius
    return gaussians.replace(sh=gaussians.sh + near[:, None, None])


def photographs(gaussians, cameras):
    return po.render(gaussians, cameras).color.clamp(0, 1)
