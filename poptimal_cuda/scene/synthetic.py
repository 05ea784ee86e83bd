"""Scenes that need no download, and cameras for any scene."""

import math

import torch
from torch.nn.functional import normalize

from .cameras import Cameras
from .gaussians import Gaussians


def knot(count: int, sh_degree: int = 0) -> Gaussians:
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

    scales = steps.new_tensor([2.6, 2.2, 0.4]).expand(count, 3) / math.sqrt(count)
    hues = 0.55 + 0.42 * torch.cos(along[:, None] + steps.new_tensor([0, 2.1, 4.2]))
    stripes = 0.88 + 0.12 * torch.tanh(4 * torch.sin(30 * along + 2 * around))
    light = 0.7 + 0.3 * normals @ steps.new_tensor([0.4, -0.3, 0.87])
    colors = hues * (stripes * light)[:, None]
    opacities = torch.full_like(steps, 0.8)
    return _cover(centers + 0.17 * normals, normals, scales, opacities, colors, sh_degree)


def room(count: int, sh_degree: int = 0) -> Gaussians:
    """Walls and a dozen boxes, 8 x 6 x 3 units with z up, meant to be seen from inside.

    As in a trained scene, sizes span two decades, many Gaussians are faint, and the rows are in no
    order.
    """
    generator = torch.Generator().manual_seed(0)

    def uniform(*shape: int) -> torch.Tensor:
        return torch.rand(shape, generator=generator, device="cpu")

    walls = torch.tensor([4.0, 3.0, 1.5], device="cpu")
    halves = torch.cat([walls[None], 0.2 + 0.4 * uniform(12, 3)])
    centers = (2 * uniform(13, 3) - 1) * (walls - halves)
    centers[:, 2] = halves[:, 2] - walls[2]
    box = (24 * uniform(count) - 11).long().clamp(min=0)  # half are on the walls
    axis = torch.eye(3, device="cpu")[(3 * uniform(count)).long()]
    normals = axis * (uniform(count, 1) - 0.5).sign()
    means = centers[box] + halves[box] * (normals + (1 - axis) * (2 * uniform(count, 3) - 1))
    means += 0.02 * uniform(count, 3)
    spread = torch.randn(count, 4, generator=generator, device="cpu").clamp(-3, 3)
    sizes = torch.where(box == 0, 14, 5)[:, None] / math.sqrt(count)
    scales = (
        sizes * torch.exp(0.6 * spread[:, :1] + 0.4 * spread[:, 1:]) * walls.new_tensor([1, 1, 0.1])
    )
    colors = 0.2 + 0.5 * uniform(13, 3)[box] + 0.15 * torch.sin(5 * means) + 0.1 * uniform(count, 3)
    tilted = normalize(normals + 0.3 * (uniform(count, 3) - 0.5))
    return _cover(means, tilted, scales, 0.01 + 0.98 * uniform(count) ** 2, colors, sh_degree)


def _cover(
    means: torch.Tensor,
    normals: torch.Tensor,
    scales: torch.Tensor,
    opacities: torch.Tensor,
    colors: torch.Tensor,
    sh_degree: int,
) -> Gaussians:
    # The shortest rotation that takes z, the thin axis, to the normal.
    x, y, z = normals.unbind(1)
    quats = normalize(torch.stack([1 + z + 1e-6, -y, x, torch.zeros_like(z)], dim=1))
    gaussians = Gaussians.from_activated(
        means.float(), scales.float(), quats.float(), opacities.float(), colors.float()
    )
    sh = gaussians.sh.new_empty(len(means), (sh_degree + 1) ** 2, 3)
    sh.uniform_(-0.05, 0.05, generator=torch.Generator().manual_seed(0))[:, :1] = gaussians.sh
    gaussians.sh = sh
    return gaussians


def around(gaussians: Gaussians, count: int, size: tuple[int, int]) -> Cameras:
    """On a sphere from which all but the outermost hundredth of the scene is in view."""
    means = gaussians.means[:: len(gaussians) // 100_000 + 1].detach().cpu().double()
    center = means.median(0).values
    radius = float((means - center).norm(dim=1).quantile(0.99)) or 1.0
    fov = math.degrees(2 * math.atan(math.tan(math.radians(20)) * size[0] / min(size)))
    return Cameras.sphere(count, 3 * radius, center=center, width=size[0], height=size[1], fov=fov)
