"""How well other views see the surface that a view shows.

Everything is in the frame of the view that asks, so no digits are lost far from the origin.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from ..space.depth import DepthViews

_HIDDEN, _SOFTNESS = 0.15, 0.05  # a point is half hidden this far behind a depth, in logarithms
_HALF_GAP = 0.2  # a view from this many depths away tells half as much as the same view would


def local_points(views: DepthViews) -> Tensor:
    """[B, 4, H W]: (x, y, z, 1) behind each pixel, in each view's own frame."""
    count, height, width = views.depth.shape
    fx, fy, cx, cy = views.lenses[:, :, None].unbind(1)
    x = ((torch.arange(width, device=fx.device) + 0.5) / width - cx) / fx
    y = ((torch.arange(height, device=fx.device) + 0.5) / height - cy) / fy
    points = views.depth.new_ones(count, 4, height, width)
    torch.mul(views.depth, x[:, None], out=points[:, 0])
    torch.mul(views.depth, y[:, :, None], out=points[:, 1])
    points[:, 2] = views.depth
    return points.flatten(2)


class Overlap(NamedTuple):
    """Of S others with each of n points of B views. Each is [B, S, n]."""

    framed: Tensor  # whether the point is in the other's frame
    visible: Tensor  # from 0 to 1: framed, and not behind the other's own depth
    nearness: Tensor  # from 1 down, by the way between the cameras over the distance to the point

    @property
    def told(self) -> Tensor:
        """What each other tells about each point, where the asking view itself would tell 1."""
        return self.visible * self.nearness


class Pairs(NamedTuple):
    """B views, each with S others."""

    projections: Tensor  # [B, S, 3, 4]: to z times (x, y, 1), in shares of the other's image
    centers: Tensor  # [B, S, 3]: of the others
    rows: Tensor  # [B, S]: which others they are
    depth: Tensor  # [C, h, w]: of all others

    @classmethod
    def of(cls, views: DepthViews, others: DepthViews) -> "Pairs":
        turned = others.rotations.clone()
        turned[:, :2] *= others.lenses[:, :2, None]
        turned[:, :2] += others.lenses[:, 2:, None] * others.rotations[:, 2:]
        count = len(turned)
        turned = (turned.flatten(0, 1) @ views.rotations.mT).view(len(views.depth), count, 3, 3)
        centers = (others.centers - views.centers[:, None]) @ views.rotations.mT
        shifts = -(turned * centers[:, :, None]).sum(3, keepdim=True)
        rows = torch.arange(count, device=turned.device).expand(len(turned), -1)
        return cls(torch.cat([turned, shifts], dim=3), centers, rows, others.depth)

    def take(self, places: Tensor) -> "Pairs":
        """For each view, the others at `places` [B, k]."""
        views = torch.arange(len(places), device=places.device)[:, None]
        projections, centers, rows = (part[views, places] for part in self[:3])
        return Pairs(projections, centers, rows, self.depth)

    def overlap(self, points: Tensor) -> Overlap:
        """For `local_points` [B, 4, n]."""
        _, height, width = self.depth.shape
        projected = (self.projections.flatten(1, 2) @ points).unflatten(1, (-1, 3))
        z = projected[:, :, 2].clamp(min=1e-30)  # what is behind lands far outside the frame
        x, y = (projected[:, :, axis] / z for axis in (0, 1))
        column, row = x.clamp(0, 1 - 1e-6), y.clamp(0, 1 - 1e-6)
        framed = (column == x) & (row == y) & (z > 1e-30)
        pixels = row.mul_(height).floor_().mul_(width).add_(column.mul_(width).floor_()).long()
        depth = self.depth.take(pixels.add_(self.rows[:, :, None] * (height * width)))
        visible = depth.div_(z).log_().add_(_HIDDEN).div_(_SOFTNESS).sigmoid_().mul_(framed)
        distances = points[:, :3].square().sum(1, keepdim=True).sqrt_().mul_(_HALF_GAP)
        gaps = self.centers.norm(dim=2, keepdim=True) / distances
        return Overlap(framed, visible, gaps.square_().add_(1).reciprocal_())
