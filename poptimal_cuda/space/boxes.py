"""A target's box, its cells, and how likely each is to be on its surface."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ..engine.memory import check_fits
from ..util.checks import as_floats, as_integer, as_number, as_tensor
from .kernels import as_amounts, as_points, unwrapped
from .lenses import split_pose


@dataclass(eq=False)
class Box:
    """An oriented box, or [B] of them. `Box.of` makes one; calls take whatever that takes."""

    low: Tensor  # [..., 3], in its own frame
    high: Tensor
    rotation: Tensor  # [..., 3, 3], from its own frame to the world
    origin: Tensor  # [..., 3]

    @classmethod
    def of(cls, box: Any, pose: Any = None) -> "Box":
        """From two corners [2, 3] and perhaps their frame's pose, or from efm3d's `ObbTW`.

        An `ObbTW` that is padding holds nothing.
        """
        if isinstance(box, Box):
            return box
        data = as_tensor("box", unwrapped(box)).detach().double()
        if data.shape[-1:] == (34,) and data.ndim <= 2:
            data = data.masked_fill((data == -1).all(-1, keepdim=True), torch.nan)
            return cls(data[..., 0:6:2], data[..., 1:6:2], *split_pose("box", data[..., 18:30]))
        low, high = as_floats("box", data, *["B"] * (data.ndim == 3), 2, 3).unbind(-2)
        if low.is_cpu and (low > high).any():
            raise ValueError(f"box must have its low corner first, got {data.tolist()}")
        rotation, origin = split_pose("pose", torch.eye(4).double() if pose is None else pose)
        return cls(low, high, rotation.to(low), origin.to(low))

    @property
    def center(self) -> Tensor:
        return self._placed(((self.low + self.high) / 2)[..., None, :])[..., 0, :]

    @property
    def size(self) -> Tensor:
        return self.high - self.low

    def contains(self, points: Tensor) -> Tensor:
        """[..., N], for points [..., N, 3]."""
        points = as_points("points", points)
        if self.low.ndim == 2 and len(self.low) != 1 and points.shape[:-2] != self.low.shape[:1]:
            raise ValueError(
                f"points must be [{len(self.low)}, N, 3] to go with the boxes, "
                f"got {list(points.shape)}"
            )
        local, (low, high) = (
            self.local(points),
            (c.to(points.device)[..., None, :] for c in (self.low, self.high)),
        )
        return ((local >= low) & (local <= high)).all(-1).reshape(points.shape[:-1])

    def local(self, points: Tensor) -> Tensor:
        """In the box's own frame, in float64."""
        offsets = points.double() - self.origin.to(points.device)[..., None, :]
        return offsets @ self.rotation.to(points.device)

    def cells(self, voxel_size: float) -> Tensor:
        """[V, 3]: the centers of a grid that fills one box, with cells of at most that size."""
        spacing = as_number("voxel_size", voxel_size, 1e-9, 1e9)
        counts = (as_floats("the box's size", self.size.squeeze(), 3) / spacing - 1e-6).ceil()
        if not counts.isfinite().all():
            return self.low.new_empty(0, 3).float()
        total = int(counts.clamp(min=1).prod())
        check_fits(f"a grid of {total:,} cells", 100 * total, self.low.device, "raise voxel_size")
        axes = [(torch.arange(n).to(counts) + 0.5) / n for n in counts.clamp(min=1).tolist()]
        return self._filled(torch.cartesian_prod(*axes)).view(-1, 3)

    def sample(self, count: int, *, seed: int = 0) -> Tensor:
        """[..., count, 3]: evenly but without a grid, so that every box of a batch gets as many."""
        source = torch.quasirandom.SobolEngine(3, scramble=True, seed=seed)
        return self._filled(source.draw(as_integer("count", count, 1, 1e8)).to(self.low))

    def _filled(self, shares: Tensor) -> Tensor:
        return self._placed(self.low[..., None, :] + shares * self.size[..., None, :]).float()

    def _placed(self, local: Tensor) -> Tensor:
        return local @ self.rotation.mT + self.origin[..., None, :]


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

    def keys(places: Tensor, missing: int) -> Tensor:
        index = (places.to(cells.device).double() / spacing).floor() + 2**20
        x, y, z = index.nan_to_num(0, 0, 0).clamp(0, 2**21 - 1).long().unbind(-1)
        return (x << 42 | y << 21 | z).masked_fill(
            ~((index >= 0) & (index < 2**21)).all(-1), missing
        )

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


def read_grid(grid: Tensor, box: Any, points: Tensor) -> Tensor:
    """[..., N, C]: trilinear reads of a grid [..., C, D, H, W] that fills a box; 0 outside it.

    As in EVL, W runs along the box's x, H along y and D along z. It is differentiable in the grid.
    """
    points, box = as_points("points", points), Box.of(box)
    grid = as_floats("grid", grid, *points.shape[:-2], "C", "D", "H", "W")
    low, size = (t.to(points.device)[..., None, :] for t in (box.low, box.size))
    places = (2 * (box.local(points) - low) / size - 1).nan_to_num(0).to(grid)
    batch = grid if grid.ndim == 5 else grid[None]
    values = torch.nn.functional.grid_sample(
        batch,
        places.view(len(batch), 1, 1, points.shape[-2], 3),
        padding_mode="border",
        align_corners=False,
    )
    reads: Tensor = values[:, :, 0, 0].mT.reshape(*points.shape[:-1], batch.shape[1])
    return reads.where(box.contains(points)[..., None], 0)
