"""Reads a dense grid of features, such as EVL's, at any points."""

import itertools
from typing import Any

import torch
from torch import Tensor

from ..space.arguments import as_points
from ..space.boxes import Box
from ..util.checks import as_floats


def read_grid(grid: Tensor, box: Any, points: Tensor) -> Tensor:
    """[..., N, C]: trilinear reads of a grid [..., C, D, H, W] that fills a box; 0 outside it.

    As in EVL, W runs along the box's x, H along y and D along z. The result is on the grid's
    device, and is differentiable in the grid.
    """
    points, box = as_points("points", points), Box.of(box)
    grid = as_floats("grid", grid, *points.shape[:-2], "C", "D", "H", "W")
    points, (depth, height, width) = points.to(grid.device), grid.shape[-3:]
    low, size = (t.to(grid.device)[..., None, :] for t in (box.low, box.size))
    shares = ((box.local(points) - low) / size).nan_to_num(0).reshape(points.shape)
    neighbors = []  # for each axis, the two nearest layers with their weights
    for share, length in zip(shares.unbind(-1), (width, height, depth), strict=True):
        position = (share * length - 0.5).clamp(0, length - 1)
        below, past = position.long(), position.frac()
        neighbors.append([(below, 1 - past), ((below + 1).clamp(max=length - 1), past)])
    # Not by grid_sample, whose backward pass on CUDA is refused in deterministic mode.
    corners = list(itertools.product(*neighbors))
    indices = torch.cat([(z * height + y) * width + x for (x, _), (y, _), (z, _) in corners], -1)
    weights = torch.stack([a * b * c for (_, a), (_, b), (_, c) in corners], -2).to(grid.dtype)
    values = grid.flatten(-3).gather(-1, indices[..., None, :].expand(*grid.shape[:-3], -1))
    reads = (values.unflatten(-1, weights.shape[-2:]) * weights[..., None, :, :]).sum(-2).mT
    return torch.where(box.contains(points)[..., None], reads, 0)
