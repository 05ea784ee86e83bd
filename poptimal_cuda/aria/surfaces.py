"""How likely each of a target's cells is to be on its surface."""

from typing import Any

import torch
from torch import Tensor

from ..space.arguments import as_amounts, as_points
from ..space.boxes import Box
from ..space.grid import KEY_RANGE, voxel_keys
from ..util.checks import as_number


def semidense_support(
    cells: Tensor, points: Tensor, voxel_size: float, *, enough: float = 3
) -> Tensor:
    """[..., V]: the points that share a voxel with each cell, over `enough`, and at most 1."""
    cells, points = as_points("cells", cells), as_points("points", points)
    if cells.shape[:-2] != points.shape[:-2]:
        raise ValueError(
            f"cells and points must have one batch, "
            f"got {list(cells.shape)} and {list(points.shape)}"
        )
    spacing = as_number("voxel_size", voxel_size, 1e-9, 1e9)

    def keys(positions: Tensor, missing: int) -> Tensor:
        voxels = (positions.to(cells.device).double() / spacing).floor()
        fits = (voxels.abs() < KEY_RANGE).all(-1)
        return voxel_keys(voxels.where(fits[..., None], 0).long()).masked_fill(~fits, missing)

    known, asked = keys(points, -1).sort().values, keys(cells, -2)
    counts = torch.searchsorted(known, asked, right=True) - torch.searchsorted(known, asked)
    return (counts / as_number("enough", enough, 1e-9, 1e9)).clamp(max=1).float()


def surface_proxy(
    cells: Tensor,
    box: Any = None,
    *,
    evl: Tensor | None = None,
    semidense: Tensor | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    unknown: Tensor | None = None,
    prior: float = 0.1,
) -> Tensor:
    """p_surf = [in box] clip(alpha evl + beta semidense, 0, 1), each of shape [..., V].

    That is zero on surface that has not been seen yet. So cells in the mask `unknown`, such as
    `ray_map.occupancy(cells) < 0`, get at least `prior`.
    """
    cells = as_points("cells", cells)
    shape = cells.shape[:-1]
    chances = cells.new_zeros(shape, dtype=torch.float32)
    for name, values, weight in (("evl", evl, alpha), ("semidense", semidense, beta)):
        if values is not None:
            chances += as_number(f"{name}'s weight", weight, 0, 1e9) * as_amounts(
                name, values, cells, *shape
            )
    if unknown is not None:
        floor = as_number("prior", prior, 0, 1) * as_amounts("unknown", unknown, cells, *shape)
        chances = torch.maximum(chances, floor)
    return chances.clamp(max=1) * (
        cells.isfinite().all(-1) if box is None else Box.of(box).contains(cells)
    )
