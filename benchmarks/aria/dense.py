"""The same formulas in plain PyTorch. In float64 the tests check against them; in float32 they are
the peers that are timed. They use nothing of poptimal_cuda.aria.
"""

import math

import torch
from torch import Tensor

import poptimal_cuda as po


def project(
    points: Tensor, cameras: po.Cameras, near: float = 0.01, far: float = math.inf
) -> tuple[Tensor, Tensor, Tensor]:
    """Shares of the image [Q, N, 2], camera z [Q, N], and whether each point is in view."""
    poses, lenses = cameras.viewmats.to(points), cameras.Ks.to(points)
    image = (points @ poses[:, :3, :3].mT + poses[:, None, :3, 3]) @ lenses.mT
    z = image[..., 2]
    shares = image[..., :2] / z[..., None] / points.new_tensor([cameras.width, cameras.height])
    x, y = shares.unbind(-1)
    return shares, z, (z > near) & (z < far) & (x >= 0) & (x < 1) & (y >= 0) & (y < 1)


def towards(points: Tensor, centers: Tensor) -> Tensor:
    return torch.nn.functional.normalize(centers.to(points)[:, None] - points, dim=-1)


def support(
    points: Tensor,
    f: Tensor,
    counts: Tensor,
    moment: Tensor,
    cameras: po.Cameras,
    regularization: float = 1.0,
    direction_weight: float = 0.0,
) -> tuple[Tensor, Tensor, Tensor]:
    """u_vis, u_info and u_dir, from f [Q, V]."""
    d, trace = towards(points, cameras.centers), moment.diagonal(dim1=1, dim2=2).sum(1)
    along = (torch.einsum("vij,qvj->qvi", moment, d) * d).sum(-1)
    information = torch.log1p(f / (counts + direction_weight * trace + regularization))
    return f.sum(1), information.sum(1), (f * (1 - along / trace.clamp(min=1e-30))).sum(1)


def bins(shares: Tensor, width: int, height: int) -> Tensor:
    column = (shares[..., 0] * width).clamp(0, width - 1).long()
    return (shares[..., 1] * height).clamp(0, height - 1).long() * width + column


def unoccluded(points: Tensor, cameras: po.Cameras, size: int, tolerance: float) -> Tensor:
    """[F, N]: in view, and near the front of a point z-buffer."""
    shares, _, inside = project(points, cameras)
    places = bins(shares, size, size)
    distances = torch.cdist(cameras.centers.to(points), points).where(inside, math.inf)
    nearest = points.new_full((len(cameras), size * size), math.inf)
    nearest.scatter_reduce_(1, places, distances, "amin")
    return inside & (distances <= (1 + tolerance) * nearest.gather(1, places))


def lift(points: Tensor, maps: Tensor, cameras: po.Cameras, passes: Tensor) -> Tensor:
    """[N, C]. `passes` [F, N] is a mask or weights."""
    shares, _, inside = project(points, cameras)
    samples = torch.nn.functional.grid_sample(
        maps, 2 * shares[:, None] - 1, padding_mode="border", align_corners=False
    )[:, :, 0]
    weights = (inside * passes).to(points)
    return ((samples * weights[:, None]).sum(0) / weights.sum(0).clamp(min=1e-30)).T


def pool(features: Tensor, masks: Tensor) -> tuple[Tensor, ...]:
    """The mean, max and std [Q, C] of each mask [Q, N]. A loop beats a masked [Q, N, C] here."""
    rows = []
    for mask in masks:
        members = features[mask] if mask.any() else torch.zeros_like(features[:1])
        mean = members.mean(0)
        variance = (members - mean).square().mean(0)  # its root has no slope at 0
        rows.append((mean, members.amax(0), variance.clamp(min=1e-30).sqrt() * variance.sign()))
    return tuple(torch.stack(column) for column in zip(*rows, strict=True))
