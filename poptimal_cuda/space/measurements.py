"""From depth images and points, in the world's units, to the frames that a map takes."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from ..util.checks import as_floats, as_number, as_tensor, check_rows
from ..util.units import MILLIMETRES
from .arguments import as_amounts
from .frames import Frame
from .lenses import Views

# No depth image has all of its surfaces both this many units and this many voxels away.
_FAR_UNITS, _FAR_VOXELS = 100, 1000


class MeasuredRays(NamedTuple):
    """In float64. A ray whose offset is not finite is padding."""

    origins: Tensor  # [1, 3] or [N, 3]
    offsets: Tensor  # [N, 3]
    points: Tensor  # [N, 3]: their sum, or the caller's own, which rounding could move a cell
    noise: Tensor | None = None  # [N]
    descriptors: Tensor | None = None  # [N, C]

    def frame(self, voxel_size: float, max_range: float) -> Frame:
        reach, lengths = as_number("max_range", max_range, 0, math.inf), lengths_of(self.offsets)
        stops = self.points
        if self.noise is not None or reach < math.inf:
            free = (lengths if self.noise is None else lengths - 2 * self.noise).clamp(0, reach)
            short = self.origins + self.offsets * (free / lengths)[:, None]
            stops = self.points.where((free == lengths)[:, None], short)
        rays, hits = (
            slice(None) if mask.all() else mask.nonzero()[:, 0]
            for mask in (lengths < math.inf, lengths <= min(reach, 1e300))
        )
        starts, eyes = (
            self.origins if len(self.origins) == 1 else self.origins[rows] for rows in (rays, hits)
        )
        return Frame(
            *(part / voxel_size for part in (starts, stops[rays], self.points[hits], eyes)),
            *(None if part is None else part[hits] for part in (self.noise, self.descriptors)),
        )


def lengths_of(vectors: Tensor) -> Tensor:
    """Of [..., 3]. On a CPU, `norm` is several times as slow over so short an axis."""
    return (vectors[..., 0] ** 2 + vectors[..., 1] ** 2 + vectors[..., 2] ** 2).sqrt()


def check_depth_units(depth: Tensor, voxel_size: float) -> None:
    """Millimetres read as metres would put every surface out of range, and leave the map empty."""
    far = max(_FAR_UNITS, _FAR_VOXELS * voxel_size)
    sample = depth.flatten(1)[:, ::7]
    measured, near = (((sample > 0) & (sample < limit)).sum() for limit in (math.inf, far))
    if 100 * near < measured:
        raise ValueError(
            f"depth is over {far:g} nearly everywhere, which is too far for voxels of "
            f"{voxel_size:g}: {MILLIMETRES}"
        )


def depth_rays(depth: Tensor, view: Views, is_range: bool, noise: float) -> MeasuredRays:
    """Of one image [H, W], on its device."""
    directions = view.directions(depth.shape[1], depth.shape[0], depth.device).view(-1, 3)
    lengths = depth.double().reshape(-1, 1)
    if is_range:
        lengths = lengths / directions.norm(dim=1, keepdim=True)
    origin = view.centers.to(depth.device)
    offsets = directions * lengths.where(lengths > 0, math.nan)
    sigmas = offsets.new_full((len(offsets),), noise) if noise else None
    return MeasuredRays(origin, offsets, origin + offsets, sigmas)


def point_rays(
    points: Tensor, origins: Tensor, noise: Tensor | None, descriptors: Tensor | None, channels: int
) -> MeasuredRays:
    """Checks the arguments of `integrate_points`. `channels` are the map's so far, or 0."""
    given = torch.atleast_2d(as_tensor("origins", origins)).detach().to(points)
    starts = as_floats("origins", given, 1 if len(given) == 1 else len(points), 3)
    is_padding = points.isnan().any(1, keepdim=True)
    check_rows("points", points, points.isfinite() | is_padding, "be finite, or NaN for padding")
    is_needed = ~is_padding if len(starts) > 1 else ~is_padding.all()
    check_rows("origins", starts, starts.isfinite() | ~is_needed, "be finite")
    sigmas = None if noise is None else as_amounts("noise", noise, points, len(points))
    if descriptors is not None:
        descriptors = as_floats("descriptors", descriptors, len(points), channels or "C")
        descriptors = descriptors.detach().to(points.device)
        check_rows("descriptors", descriptors, descriptors.isfinite() | is_padding, "be finite")
    return MeasuredRays(starts, points - starts, points, sigmas, descriptors)
