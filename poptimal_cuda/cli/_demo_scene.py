"""A scene that needs no download."""

import math

import torch
from torch.nn.functional import normalize

from ..gaussians import Gaussians


def knot(count: int) -> Gaussians:
    """A striped trefoil knot, two units wide with z up, covered in flat Gaussians."""
    steps = torch.arange(count, dtype=torch.float64, device="cpu")
    along, around = 2 * math.pi * steps / count, math.pi * (3 - math.sqrt(5)) * steps

    def curve(t: torch.Tensor) -> torch.Tensor:
        radius = 0.62 + 0.3 * torch.cos(3 * t)
        x, y = radius * torch.cos(2 * t), radius * torch.sin(2 * t)
        return torch.stack([x, y, 0.42 * torch.sin(3 * t)], dim=1)

    centers = curve(along)
    ahead = normalize(curve(along + 1e-4) - centers)
    side = normalize(torch.linalg.cross(ahead, centers))
    normals = around.cos()[:, None] * side + around.sin()[:, None] * torch.linalg.cross(ahead, side)

    # The shortest turn that takes z, the thin axis, to the normal.
    x, y, z = normals.unbind(1)
    quats = normalize(torch.stack([1 + z + 1e-6, -y, x, torch.zeros_like(z)], dim=1))
    scales = steps.new_tensor([2.6, 2.2, 0.4]).expand(count, 3) / math.sqrt(count)
    hues = 0.55 + 0.42 * torch.cos(along[:, None] + steps.new_tensor([0, 2.1, 4.2]))
    stripes = 0.88 + 0.12 * torch.tanh(4 * torch.sin(30 * along + 2 * around))
    light = 0.7 + 0.3 * normals @ steps.new_tensor([0.4, -0.3, 0.87])
    colors = hues * (stripes * light)[:, None]
    parts = (centers + 0.17 * normals, scales, quats, torch.full_like(z, 0.8), colors)
    means, scales, quats, opacities, colors = (part.float() for part in parts)
    return Gaussians.from_activated(means, scales, quats, opacities, colors)
