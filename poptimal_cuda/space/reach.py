"""Where a camera can go: clear of surfaces, and joined to the seen cameras by free space."""

import copy
import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..scene.cameras import Cameras
from ..scene.gaussians import Gaussians
from ..scene.poses import Point, upright_frame
from ..scene.settings import resolve_settings
from ..scene.spacing import distinct_poses
from ..scene.upright import up_of
from ..util.checks import as_floats, as_number, check_type
from .coarse import coarse_model
from .depth import render_depth, typical_depth
from .space_map import CARVING_SIZE, SpaceMap
from .surface import Surface, sample_surface

# Lengths are in scene depths: how far off the seen cameras' surfaces typically are.
_CELL, _CLEARANCE = 0.05, 0.12
_ASIDE, _ABOVE = 2.3, 1.0  # how far the grid reaches beyond the cameras: past an orbit's far side
_MOST_CELLS, _MOST_FRAMES = 600_000, 128
_SOLID = 0.6  # opaque area in a cell, as a share of its face
_POINTS = 8  # of the surface, for the area of one face
_ELBOW_ROOM = 3  # cells round a seen camera that are free, unless the model fills them
_LONE = 0.5  # with less of the frames' edges showing surface, the scene is a lone object


class FreeSpace:
    """An upright grid of the places that a camera can get to from the cameras `seen`.

    Round a lone object, all space is free that the model does not fill. Anywhere else it must have
    been seen to be free, or be above such space: people photograph downwards.

    Args:
        space: What has been seen. By default it is carved with the model's own depth.
        clearance: The least distance from a surface. By default it is an eighth of the scene's
            depth, or what the seen cameras kept if that is less.
        up: In place of the cameras'.

    Attributes:
        depth: How far off the seen cameras' surfaces typically are.
        is_lone: Whether the scene is a lone object.
        surface: Points of the model, in the axes of `frame` and relative to `origin`.

    >>> is_possible = FreeSpace(gaussians, seen.cameras).contains(candidates.centers)
    """

    def __init__(
        self,
        gaussians: Gaussians,
        seen: Cameras,
        *,
        space: SpaceMap | None = None,
        clearance: float | None = None,
        up: Point | None = None,
    ) -> None:
        check_type("gaussians", gaussians, Gaussians)
        seen = Cameras.join([seen])
        if not len(seen):
            raise ValueError("seen must hold a camera to start from, got none")
        self.frame = upright_frame(up_of(seen) if up is None else up)
        self.origin = seen.centers.mean(0)
        is_measured, space = space is not None, self._carve(gaussians, seen, space)
        starts = (seen.centers - self.origin) @ self.frame.T
        self._lay_out(starts, space)

        radius = float(torch.maximum(-self.low, self.low + self.cell * self.shape).norm())
        points, normals, area = sample_surface(
            gaussians, self.origin, radius, self.cell**2 / _POINTS
        )
        turn = self.frame.T.float()
        self.surface = Surface(points @ turn, normals @ turn, area)
        is_solid = self._count(self.surface.points) * area > _SOLID * self.cell**2
        self._flood(is_solid, self._count(starts) > 0, space, is_measured)
        if clearance is None:
            kept = float(self.distance(seen.centers).quantile(0.25))
            clearance = min(_CLEARANCE * self.depth, kept)
        self.clearance = as_number("clearance", clearance, 0, math.inf)

    def _carve(self, gaussians: Gaussians, seen: Cameras, space: SpaceMap | None) -> SpaceMap:
        """Sets `model`, `depth` and `is_lone`."""
        self.model = coarse_model(gaussians, seen.centers)
        self.settings = resolve_settings(None, gaussians.settings)
        scouts = seen[:: len(seen) // 12 + 1]
        depth = typical_depth(render_depth(self.model, scouts, CARVING_SIZE, self.settings))
        if depth is None:
            raise ValueError(
                "none of the seen cameras sees a Gaussian. They and the scene may be in different "
                "coordinate frames"
            )
        self.depth = depth
        if space is not None:
            check_type("space", space, SpaceMap)
            self.is_lone = space.enclosure < _LONE
            return space
        frames = seen[distinct_poses(seen, depth, _MOST_FRAMES)]
        depths = render_depth(self.model, frames, CARVING_SIZE, self.settings)
        is_hit = depths.isfinite()
        edges = [is_hit[:, 0], is_hit[:, -1], is_hit[:, :, 0], is_hit[:, :, -1]]
        self.is_lone = float(torch.cat(edges, dim=1).float().mean()) < _LONE
        space = SpaceMap(2 * _CELL * depth, max_range=(_ASIDE + 1) * depth)
        # A ray that meets nothing has found a hole in the model, and no way out of the room.
        return space if self.is_lone else space.add(frames, depth=depths.where(is_hit, 0))

    def _lay_out(self, starts: Tensor, space: SpaceMap) -> None:
        """Sets the grid's `low` corner, `cell` and `shape`."""
        margin = self.depth * starts.new_tensor(
            [_ASIDE, _ASIDE, _ASIDE if self.is_lone else _ABOVE]
        )
        low, high = starts.amin(0) - margin, starts.amax(0) + margin
        if not self.is_lone:
            known = torch.cat([(space.centers(0).cpu() - self.origin) @ self.frame.T, starts])
            rim = 2 * _ELBOW_ROOM * _CELL * self.depth
            low = low.maximum(known.amin(0) - rim)
            high[:2] = high.minimum(known.amax(0) + rim)[:2]
        most = _MOST_CELLS // 8 if self.is_lone else _MOST_CELLS  # no narrow ways to find there
        self.cell = max(_CELL * self.depth, (float((high - low).prod()) / most) ** (1 / 3))
        self.low, self.shape = low, ((high - low) / self.cell).ceil().long()

    def _cells(self, local: Tensor) -> tuple[Tensor, Tensor]:
        """The flat index of the cell nearest to each of [n, 3], and whether the point is in it."""
        shape = self.shape.to(local.device)
        cells = ((local - self.low.to(local)) / self.cell).floor()
        within = cells.nan_to_num(0).clamp(min=0).minimum(shape - 1)
        x, y, z = within.long().unbind(1)
        return (x * shape[1] + y) * shape[2] + z, (within == cells).all(1)

    def _count(self, local: Tensor) -> NDArray[Any]:
        indices, is_inside = self._cells(local)
        counts = torch.bincount(indices[is_inside], minlength=int(self.shape.prod()))
        return counts.view(self.shape.tolist()).numpy()

    def _centers(self, cells: Tensor) -> Tensor:
        return (self.low + (cells + 0.5) * self.cell) @ self.frame + self.origin

    def _flood(
        self, is_solid: NDArray[Any], is_start: NDArray[Any], space: SpaceMap, is_measured: bool
    ) -> None:
        from scipy import ndimage  # it is slow to import

        is_open = np.ones_like(is_solid)
        if space.voxels is not None:
            every = self._centers(torch.from_numpy(np.argwhere(is_open)))
            states = (
                space.occupancy(every.to(space.voxels.device)).cpu().view(is_open.shape).numpy()
            )
            is_open = np.logical_or(states == 0, self.is_lone)
            # A model's own depth at grazing angles leaves surfaces in the air.
            is_solid |= (states == 1) & is_measured
        is_solid &= ~is_start
        is_beside = ndimage.binary_dilation(is_start, iterations=_ELBOW_ROOM, mask=~is_solid)
        # Free space goes on upwards, as far as the first solid cell.
        levels = np.arange(is_solid.shape[2], dtype=np.int32)
        last_open, last_solid = (
            np.maximum.accumulate(np.where(mask, levels, -1), axis=2)
            for mask in (is_open | is_beside, is_solid)
        )
        gaps = ndimage.distance_transform_edt(~is_solid) if is_solid.any() else 1e9 * ~is_solid
        # A way is three cells wide, so that a chink in a wall is none.
        labels, _ = ndimage.label((last_open > last_solid) & (gaps > 1))
        is_reached = np.isin(labels, labels[is_beside]) & (labels > 0) | is_beside
        self._is_reached = torch.from_numpy(is_reached).flatten()
        self._distances = torch.from_numpy((gaps - 0.5).clip(min=0) * self.cell).float().flatten()
        self._has_ground = torch.from_numpy(last_solid >= 0).flatten()

    def _locate(self, points: Tensor) -> tuple[Tensor, Tensor]:
        points = as_floats("points", points, "N", 3).detach().to(self._distances.device).double()
        return self._cells((points - self.origin.to(points)) @ self.frame.T.to(points))

    def distance(self, points: Tensor) -> Tensor:
        """[N]: from each of `points` [N, 3] to the nearest surface, to within a cell."""
        return self._distances[self._locate(points)[0]]

    def contains(self, points: Tensor) -> Tensor:
        """[N]: whether a camera can get to each of `points` [N, 3], and keeps its clearance."""
        indices, is_inside = self._locate(points)
        is_free = self._is_reached[indices] & (self._distances[indices] >= self.clearance)
        return is_free | ~is_inside if self.is_lone else is_free & is_inside

    def has_ground(self, points: Tensor) -> Tensor:
        """[N]: whether the model has anything beneath each."""
        return self._has_ground[self._locate(points)[0]]

    def places(self) -> Tensor:
        """[n, 3] in float64 on the CPU: the centers of the cells that it contains."""
        is_free = (self._is_reached & (self._distances >= self.clearance)).cpu()
        return self._centers(is_free.view(self.shape.tolist()).nonzero())

    def to(self, device: torch.device | str) -> "FreeSpace":
        """One that answers on that device, and without waiting for it. It starts on the CPU."""
        twin = copy.copy(self)
        for name in ("_is_reached", "_distances", "_has_ground"):
            setattr(twin, name, getattr(self, name).to(device))
        return twin
