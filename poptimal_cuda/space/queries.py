"""What a map holds at points, and along the rays of a camera."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from .boxes import Box
from .grid import DESCRIBED, DESCRIPTORS, FIRST, NOISE, SECOND, SUPPORT, Grid
from .kernels import Bricks, engine_for
from .lenses import Views
from .measurements import lengths_of


class Cells(NamedTuple):
    """What the map holds at [..., N] points. All but the first two are 0 where nothing is known."""

    occupancy: Tensor
    """-1 unknown, 0 free or 1 occupied."""
    last_frame: Tensor
    """The last frame that hit or missed it, counted from 0; -1 for none."""
    hits: Tensor
    """Frames in which a point fell in it."""
    misses: Tensor
    """Frames in which rays only passed through it."""
    support: Tensor
    """Points that fell in it."""
    uncertainty: Tensor
    """Their mean standard deviation."""
    first_moment: Tensor
    second_moment: Tensor
    """As in `ViewHistory`, with one direction for each hit."""
    descriptor_mean: Tensor
    descriptor_variance: Tensor


class Rays(NamedTuple):
    """Each is [Q, height, width] for the rays, or [Q] for a summary."""

    depth: Tensor
    """The camera z at which a ray enters the first occupied cell; 0 if it meets none."""
    free_length: Tensor
    unknown_length: Tensor
    """The two add up to the length travelled."""
    hit: Tensor
    target: Tensor
    """1 where the cell that is hit has its center in the box."""
    support: Tensor
    uncertainty: Tensor
    novelty: Tensor
    """1 - d^T M d / tr M of that cell."""

    def summary(self) -> "Rays":
        """Lengths, `hit` and `target` as means over all rays; the rest over the rays that hit."""
        rays, hits = math.prod(self.hit.shape[1:]), self.hit.sum((1, 2)).clamp(min=1)
        over_all = ("free_length", "unknown_length", "hit", "target")
        return Rays(
            *(v.sum((1, 2)) / (rays if k in over_all else hits) for k, v in self._asdict().items())
        )


def read_cells(grid: Grid, indices: Tensor) -> Cells:
    """`indices` are from `Grid.locate`."""
    states, rows = grid.occupancy(indices), grid.surface_rows(indices)
    tallies = grid.tallies.view(-1, 3)[indices.clamp(min=0)] * (indices >= 0)[..., None]
    hits, misses, last = tallies.unbind(-1)
    means = rows[..., DESCRIPTORS:] / rows[..., DESCRIBED, None].clamp(min=1)
    mean, mean_square = means.tensor_split(2, dim=-1)
    measures = (
        rows[..., SUPPORT],
        _mean_noise(rows),
        rows[..., FIRST],
        rows[..., SECOND].unflatten(-1, (3, 3)),
        mean,
        (mean_square - mean**2).clamp(min=0),
    )
    last = last.masked_fill(states < 0, -1)
    return Cells(states, last, hits, misses, *(measure.float() for measure in measures))


def _mean_noise(rows: Tensor) -> Tensor:
    return rows[..., NOISE] / rows[..., SUPPORT].clamp(min=1)


def cast_rays(bricks: Bricks, origins: Tensor, ends: Tensor) -> tuple[Tensor, Tensor]:
    """For origins [O, 3] and ends [O, R, 3] in the world.

    Gives each ray's free and unknown shares [O, R, 2], and the index of the cell hit, or -1.
    """
    device = bricks.keys.device
    origins, ends = (
        (t.to(device).double() / bricks.voxel_size).contiguous() for t in (origins, ends)
    )
    shares = ends.new_empty(*ends.shape[:2], 2, dtype=torch.float32)
    hits = ends.new_empty(ends.shape[:2], dtype=torch.int64)
    engine_for(device).cast(origins, ends, bricks, shares, hits)
    return shares, hits


def query_views(
    grid: Grid,
    voxel_size: float,
    views: Views,
    box: Box | None,
    width: int,
    height: int,
    reach: float,
) -> Rays:
    """Each field is [Q, height * width]."""
    device = grid.keys.device
    directions = views.directions(width, height, device).flatten(1, 2)
    slant = lengths_of(directions)  # along the ray, for each unit of camera z
    origins, directions = views.centers.to(device), directions / slant[..., None]
    ends = origins[:, None] + reach * directions
    shares, indices = cast_rays(grid.bricks(voxel_size), origins, ends)
    hit, (free, unknown) = indices >= 0, (reach * shares).unbind(-1)
    rows = grid.surface_rows(indices).float()
    target = torch.zeros_like(hit)
    if box is not None:
        target = hit & box.contains(grid.positions(indices.clamp(min=0)) * voxel_size)
    return Rays(
        ((free + unknown) / slant).float().where(hit, 0),
        free,
        unknown,
        hit,
        target.float(),
        rows[..., SUPPORT],
        _mean_noise(rows),
        _novelty(rows[..., SECOND], directions.float()).where(hit, 0),
    )


def _novelty(second: Tensor, d: Tensor) -> Tensor:
    """1 - d^T M d / tr M, for M as [..., 9]."""
    products = (second.unflatten(-1, (3, 3)) * d[..., None, :]).flatten(-2)
    along = (products * d.repeat_interleave(3, -1)).sum(-1)
    trace = second[..., 0] + second[..., 4] + second[..., 8]
    return torch.clamp(1 - along / trace.clamp(min=1e-30), min=0)
