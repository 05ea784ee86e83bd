"""How one frame of rays enters a map. Positions are in units of a cell."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from ..engine.backend import BRICK_SHIFT, FARTHEST_CELL, LONGEST_RAY
from .grid import DESCRIBED, DESCRIPTORS, FIRST, HIT, NOISE, SECOND, SIDE, SUPPORT, Grid, voxel_keys
from .kernels import engine_for

_MAX_SPAN = 1 << 28  # bricks in the box round a frame


class Frame(NamedTuple):
    """Only rays that count: all is finite."""

    origins: Tensor  # [1, 3] or [N, 3]
    stops: Tensor  # [N, 3]: where free space ends
    points: Tensor  # [M, 3]: the surface that was hit
    viewpoints: Tensor  # [1, 3] or [M, 3]: from where
    noise: Tensor | None = None  # [M], in the world's units
    descriptors: Tensor | None = None  # [M, C]

    def _rays(self) -> tuple[Tensor, Tensor]:
        return self.origins.contiguous(), self.stops.contiguous().view(len(self.origins), -1, 3)

    def touched(self, voxel_size: float) -> Tensor:
        """The keys of the bricks that it needs, ascending. It refuses what the map cannot hold."""
        if not len(self.stops):
            return self.stops.new_empty(0, dtype=torch.int64)
        every = torch.cat([self.origins, self.stops, self.points]).T.contiguous()
        low, high = torch.stack([every.amin(1), every.amax(1)]).tolist()
        longest = float((self.stops - self.origins).abs().max())
        marks, corner = _touch(*self._rays(), low, high, longest, voxel_size)
        marks.index_put_(
            ((self.points.floor().long() >> BRICK_SHIFT) - corner).unbind(1), marks.new_ones(())
        )
        return voxel_keys(marks.nonzero() + corner)

    def add_to(self, grid: Grid, touched: Tensor, number: int) -> None:
        """The bricks must be there. Each cell is updated once, so the rays' order is no matter."""
        if not len(self.stops):
            return
        engine = engine_for(self.stops.device)
        indices, members, counts = grid.locate(self.points).unique(
            return_inverse=True, return_counts=True
        )
        slots = grid.slots_for(indices)

        def summed(values: Tensor) -> Tensor:
            return grid.surfaces.new_zeros(len(indices), *values.shape[1:]).index_add_(
                0, members, values.double()
            )

        eyes = (
            self.viewpoints
            if len(self.viewpoints) == 1
            else summed(self.viewpoints) / counts[:, None]
        )
        directions = torch.nn.functional.normalize(eyes - grid.positions(indices))
        rows = grid.surfaces[slots]
        rows[:, SUPPORT] += counts
        rows[:, FIRST] += directions
        rows[:, SECOND] += (directions[:, :, None] * directions[:, None]).flatten(1)
        if self.noise is not None:
            rows[:, NOISE] += summed(self.noise)
        if self.descriptors is not None:
            values = self.descriptors.double()
            rows[:, DESCRIBED] += counts
            rows[:, DESCRIPTORS:] += summed(torch.cat([values, values**2], dim=1))
        engine.carve(*self._rays(), grid.bricks(1.0))
        grid.states.view(-1)[indices] |= HIT
        engine.settle(grid.rows_of(touched), grid.states, grid.tallies, number)
        grid.surfaces[slots] = rows


class Sweep(NamedTuple):
    """Rays that set the cells' states and keep nothing else about the surface, at far less cost."""

    origins: Tensor  # [F, 3]
    ends: Tensor  # [F, R, 3], at most `reach` from their origins; NaN for no ray
    is_hit: Tensor  # [F, R] in int8
    reach: float

    def touched(self, voxel_size: float) -> Tensor:
        eyes, pad = self.origins.cpu(), self.reach + 1
        low, high = (eyes.amin(0) - pad).tolist(), (eyes.amax(0) + pad).tolist()
        marks, corner = _touch(self.origins, self.ends, low, high, self.reach, voxel_size)
        return voxel_keys(marks.nonzero() + corner)

    def add_to(self, grid: Grid, touched: Tensor, number: int) -> None:
        engine, bricks = engine_for(self.ends.device), grid.bricks(1.0)
        engine.carve(self.origins, self.ends, bricks)
        engine.strike(self.origins, self.ends, self.is_hit, bricks)
        engine.settle(grid.rows_of(touched), grid.states, grid.tallies, number)


def _touch(
    origins: Tensor,
    ends: Tensor,
    low: list[float],
    high: list[float],
    longest: float,
    voxel_size: float,
) -> tuple[Tensor, Tensor]:
    """A grid in which the rays' bricks are marked, and its corner. `low` and `high` bound them."""
    if (far := max(map(abs, low + high))) >= FARTHEST_CELL:
        raise ValueError(
            f"a point is {far * voxel_size:.3g} from the origin, and voxels of {voxel_size:g} "
            f"reach {FARTHEST_CELL * voxel_size:.3g}: drop it, or raise voxel_size"
        )
    first = [math.floor(x / SIDE) for x in low]
    shape = [math.floor(x / SIDE) + 1 - start for x, start in zip(high, first, strict=True)]
    if longest > LONGEST_RAY or math.prod(shape) > _MAX_SPAN:
        raise ValueError(
            f"a frame reaches {longest * voxel_size:.3g} from its camera, which is too far for "
            f"voxels of {voxel_size:g}: give max_range, or raise voxel_size"
        )
    marks = ends.new_zeros(shape, dtype=torch.int8)
    engine_for(marks.device).touch(origins, ends, first, marks)
    return marks, torch.tensor(first, device="cpu").to(marks.device, non_blocking=True)
