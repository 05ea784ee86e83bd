"""Small depth images with their cameras: the geometry that exploring works on."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..engine.backend import Images
from ..raster.pipelines import pipeline_for
from ..scene.cameras import Cameras
from ..scene.gaussians import Gaussians
from ..scene.settings import RenderSettings
from .kernels import PackedViews


class DepthViews(NamedTuple):
    """C views of one size, in float32 on one device. Positions are relative to some origin."""

    rotations: Tensor  # [C, 3, 3], world to camera
    centers: Tensor  # [C, 3]
    lenses: Tensor  # [C, 4]: fx, fy, cx and cy, as shares of the width and the height
    depth: Tensor  # [C, H, W]: camera z; infinity where a ray meets nothing

    @classmethod
    def of(cls, cameras: Cameras, depth: Tensor, origin: Tensor) -> "DepthViews":
        """`depth` may have any size: it covers each camera's whole image."""
        viewmats, Ks = (matrices.astype(np.float64) for matrices in cameras.matrices())
        turns = viewmats[:, :3, :3]
        eyes = -np.linalg.solve(turns, viewmats[:, :3, 3:])[..., 0] - origin.cpu().numpy()
        shares = Ks[:, [0, 1, 0, 1], [0, 1, 2, 2]] / np.tile(cameras.sizes, 2)
        table = np.concatenate([turns.reshape(-1, 9), eyes, shares], axis=1, dtype=np.float32)
        packed = torch.from_numpy(table).to(depth.device, non_blocking=True)
        rotations, centers, lenses = packed.split([9, 3, 4], dim=1)
        return cls(rotations.view(-1, 3, 3), centers, lenses, depth)

    def take(self, rows: slice | Tensor | list[int]) -> "DepthViews":
        return DepthViews(*(part[rows] for part in self))

    def packed(self, focals: Tensor | None = None, weights: Tensor | None = None) -> PackedViews:
        """`focals` [C] are in pixels of the full images, and `weights` are [C, H, W]."""
        cameras = torch.cat([self.rotations.flatten(1), self.centers, self.lenses], dim=1)
        return PackedViews(cameras, self.depth.contiguous(), focals, weights)

    def rays(self) -> Tensor:
        """[C, H W, 3]: through each pixel's center, with a camera z of 1."""
        count, height, width = self.depth.shape
        fx, fy, cx, cy = self.lenses[:, :, None].unbind(1)
        x = ((torch.arange(width, device=fx.device) + 0.5) / width - cx) / fx
        y = ((torch.arange(height, device=fx.device) + 0.5) / height - cy) / fy
        right, down, ahead = self.rotations[:, :, None, None].unbind(1)
        rays = (x[:, None, :, None] * right + ahead) + y[:, :, None, None] * down
        return rays.view(count, height * width, 3)

    def pixel_area(self) -> Tensor:
        """[C]: what a pixel covers at a camera z of 1."""
        return 1 / (self.lenses[:, :2].prod(1) * math.prod(self.depth.shape[1:]))

    def see(self, points: Tensor, slack: float) -> tuple[Tensor, Tensor, Tensor]:
        """For points [K, 3]: whether each view sees each, its camera z, and its pixel; all [C, K].

        A point is seen if it is in frame, and at most the share `slack` behind its pixel's depth.
        """
        _, height, width = self.depth.shape
        local = torch.baddbmm(
            -(self.rotations @ self.centers[:, :, None]),
            self.rotations,
            points.T.expand(len(self.centers), -1, -1),
        )
        z = local[:, 2]
        place = (local[:, :2] / z[:, None]).mul_(self.lenses[:, :2, None])
        place = place.add_(self.lenses[:, 2:, None]).nan_to_num_(-1)
        framed = place.clamp(0, 1 - 1e-6)
        is_inside = (framed == place).all(1) & (z > 0)
        pixels = ((framed[:, 1] * height).floor_() * width + (framed[:, 0] * width).floor_()).long()
        return is_inside & (z <= (1 + slack) * self.depth.flatten(1).gather(1, pixels)), z, pixels


def render_depth(
    gaussians: Gaussians,
    cameras: Cameras,
    size: tuple[int, int],
    settings: RenderSettings,
    max_memory: int | None = None,
    *,
    least_alpha: float = 0.5,
) -> Tensor:
    """[C, height, width]: the camera z at which half of the light is stopped, or else infinity.

    Unlike a mean depth, it never falls in the air between an edge and what lies behind it.
    A pixel that stops less, but more than `least_alpha`, does get its mean depth.
    """
    width, height = size
    small = cameras.resized(np.tile(size, (len(cameras), 1)))
    # At this size most splats are smaller than a pixel, and the blur alone would swell them.
    settings = replace(settings, antialiased=True, inria_rules=False)
    pipeline = pipeline_for(gaussians, small, settings, max_memory)
    median = torch.empty(len(cameras), height, width, dtype=torch.float32, device=gaussians.device)
    color = median.new_empty(*median.shape, 3)
    if least_alpha >= 0.5:
        pipeline.render(Images(color, median=median))
        return median.masked_fill_(median < 0, math.inf)
    mean, alpha = median.new_empty(2, *median.shape)
    pipeline.render(Images(color, mean, alpha, median))
    return median.where(median >= 0, mean.div_(alpha).masked_fill_(alpha <= least_alpha, math.inf))


def typical_depth(depth: Tensor) -> float | None:
    """The median over the views [C, H, W] of each one's median, or None if all are empty."""
    rows = np.sort(depth.flatten(1).cpu().numpy(), axis=1)
    counts = np.isfinite(rows).sum(1)
    medians = np.sort(rows[counts > 0, counts[counts > 0] // 2])
    return float(medians[(len(medians) - 1) // 2]) if len(medians) else None


def enclosure_of(depth: Tensor) -> float:
    """The share of the edges of [C, H, W] that show surface: 1 in a room, 0 for a lone object.

    Pixels without a reading, which are 0 or NaN, do not count.
    """
    image = depth.cpu().numpy()
    edges = np.concatenate([image[:, 0], image[:, -1], image[:, :, 0], image[:, :, -1]], axis=1)
    return float(np.isfinite(edges[edges > 0]).sum() / max(1, (edges > 0).sum()))
