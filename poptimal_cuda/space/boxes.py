"""A target's box, and points that fill it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..engine.memory import check_fits
from ..util.checks import as_floats, as_integer, as_number, as_tensor
from .arguments import as_points, unwrapped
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
        if (low > high).any():
            raise ValueError(f"box must have its low corner first, got {data.tolist()}")
        rotation, origin = split_pose("pose", np.eye(4) if pose is None else pose)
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
        axes = [
            (torch.arange(n, dtype=counts.dtype, device=counts.device) + 0.5) / n
            for n in counts.clamp(min=1).tolist()
        ]
        return self._filled(torch.cartesian_prod(*axes)).view(-1, 3)

    def sample(self, count: int, *, seed: int = 0) -> Tensor:
        """[..., count, 3]: evenly but without a grid, so that every box of a batch gets as many."""
        return self._filled(sobol_points(as_integer("count", count, 1, 1e8), seed).to(self.low))

    def _filled(self, shares: Tensor) -> Tensor:
        return self._placed(self.low[..., None, :] + shares * self.size[..., None, :]).float()

    def _placed(self, local: Tensor) -> Tensor:
        return local @ self.rotation.mT + self.origin[..., None, :]


def sobol_points(count: int, seed: int | None = None) -> Tensor:
    """[count, 3] in the unit cube, on the CPU. A seed scrambles the sequence."""
    with torch.device("cpu"):  # some releases of torch make its tables on the default device
        return torch.quasirandom.SobolEngine(3, seed is not None, seed).draw(count)
