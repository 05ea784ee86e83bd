"""Where a camera can go: clear of surfaces, and joined to the seen cameras by free space."""

import copy
import math
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..scene.cameras import Cameras
from ..scene.gaussians import Gaussians
from ..scene.poses import Point, upright_frame
from ..scene.settings import RenderSettings
from ..scene.spacing import distinct_poses
from ..scene.upright import up_of
from ..util.checks import as_floats, as_number, check_type
from .coarse import coarse_model
from .depth import enclosure_of, render_depth, typical_depth
from .space_map import CARVING_SIZE, SpaceMap
from .surface import sample_surface

# Lengths are in scene depths: how far off the seen cameras' surfaces typically are.
_CELL, _CLEARANCE = 0.05, 0.12
_ASIDE, _ABOVE = 2.3, 1.0  # how far the grid reaches beyond the cameras: past an orbit's far side
_MOST_CELLS, _MOST_FRAMES, _SCOUTS = 500_000, 128, 24
_SOLID = 0.6  # opaque area in a cell, as a share of its face
_POINTS = 8  # of the surface, for the area of one face
_ELBOW_ROOM = 3  # cells round a seen camera that are free, unless the model fills them
_GROUNDED = 0.4  # of the free space is over seen ground, where there is a floor to speak of
_THICKER = 1.5  # logits added to each opacity
_LONE = 0.5  # with less of the frames' edges showing surface, the scene is a lone object


class Scouting(NamedTuple):
    """A first look at a scene."""

    model: Gaussians  # from `stand_in`
    depth: float  # how far off the cameras' surfaces typically are
    is_lone: bool  # whether it is a lone object


def stand_in(gaussians: Gaussians, eyes: Tensor) -> Gaussians:
    """`coarse_model`, with a near plane in its settings that suits its size and not its units."""
    model = coarse_model(gaussians, eyes)
    size = float(model.log_scales.float().amax(1).median().exp().nan_to_num(0)) if len(model) else 1
    # A grown Gaussian beside a camera would smear over all of its image. A camera that is nearer
    # than this to a wall sees through it, but the wall's solid cells still bar the way.
    near = size * (2 if len(model) < len(gaussians) else 0.5)
    return model.replace(settings=RenderSettings(near=min(max(near, 1e-9), 1e9)))


def depth_of(model: Gaussians, cameras: Cameras, size: tuple[int, int]) -> Tensor:
    """`render_depth` of a `stand_in`."""
    assert model.settings is not None
    return render_depth(model, cameras, size, model.settings)


def thickened(model: Gaussians) -> Gaussians:
    """A wall that is modelled as a haze is still in the way, and a haze spoils a view."""
    return model.replace(logit_opacities=model.logit_opacities + _THICKER)


def scout(gaussians: Gaussians, seen: Cameras) -> Scouting:
    model = stand_in(gaussians, seen.centers)
    depths = depth_of(model, seen[:: len(seen) // _SCOUTS + 1], (24, 18))
    if (depth := typical_depth(depths)) is None:
        raise ValueError(
            "none of the seen cameras sees a Gaussian. They and the scene may be in different "
            "coordinate frames"
        )
    return Scouting(model, depth, enclosure_of(depths) < _LONE)


class FreeSpace:
    """An upright grid of the places that a camera can get to from the cameras `seen`.

    Round a lone object, all space is free that the model does not fill. Anywhere else it must have
    been seen to be free, or be above such space: people photograph downwards. Where a floor
    has been seen, a place must also have some of it, or something else that was seen, beneath it.

    Args:
        space: What has been seen. By default it is carved with the model's own depth.
        clearance: The least distance from a surface. By default it is an eighth of the scene's
            depth, or what the seen cameras kept if that is less.
        up: In place of the cameras'.
        start: A point that places must be joined to, in place of any of the cameras.
        scouting: In place of `scout`'s.

    Attributes:
        model, depth, is_lone: Those of the scouting.
        surface: [n, 3]: points of the model, in the axes of `frame` and relative to `origin`.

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
        start: Point | None = None,
        scouting: Scouting | None = None,
    ) -> None:
        check_type("gaussians", gaussians, Gaussians)
        seen = Cameras.join([seen])
        if not len(seen):
            raise ValueError("seen must hold a camera to start from, got none")
        self.frame, self.origin = upright_frame(up_of(seen) if up is None else up), seen.centers[0]
        self.model, self.depth, self.is_lone = scouting or scout(gaussians, seen)
        path = starts = (seen.centers - self.origin) @ self.frame.T
        if start is not None:
            starts = (as_floats("start", start, 3).cpu() - self.origin)[None] @ self.frame.T
        if is_measured := space is not None:
            check_type("space", space, SpaceMap)
            self.is_lone = space.enclosure < _LONE
        else:
            space = self._carve(seen, path)
        self._lay_out(torch.cat([starts, path]), space)

        middle = self.low + self.cell * self.shape / 2
        center, radius = middle @ self.frame + self.origin, float((middle - self.low).norm())
        points, area = sample_surface(gaussians, center, radius, self.cell**2 / _POINTS)
        self.surface = points @ self.frame.T.float() + middle.float()
        is_solid = self._count(self.surface) * area > _SOLID * self.cell**2
        self._flood(is_solid, self._count(starts) > 0, space, is_measured)
        if clearance is None:
            kept = float(self.distance(seen.centers).quantile(0.25))
            clearance = min(_CLEARANCE * self.depth, kept)
        self.clearance = as_number("clearance", clearance, 0, math.inf)

    def _carve(self, seen: Cameras, path: Tensor) -> SpaceMap:
        volume = float((path.amax(0) - path.amin(0) + 2 * self.depth).prod())
        voxel_size = 2 * max(_CELL * self.depth, (volume / (2 * _MOST_CELLS)) ** (1 / 3))
        space = SpaceMap(voxel_size, max_range=(_ASIDE + 1) * self.depth)
        if self.is_lone:
            return space
        frames = seen[distinct_poses(seen, self.depth, _MOST_FRAMES)]
        depths = depth_of(thickened(self.model), frames, CARVING_SIZE)
        # A ray that meets nothing has found a hole in the model, and no way out of the room.
        return space.add(frames, depth=depths.nan_to_num(posinf=0))

    def _lay_out(self, path: Tensor, space: SpaceMap) -> None:
        """Sets the grid's `low` corner, `cell` and `shape`."""
        margin = self.depth * path.new_tensor([_ASIDE, _ASIDE, _ASIDE if self.is_lone else _ABOVE])
        low, high = path.amin(0) - margin, path.amax(0) + margin
        if not self.is_lone:
            known = torch.cat([(space.centers().cpu() - self.origin) @ self.frame.T, path])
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

        is_open, is_hit = np.ones_like(is_solid), np.zeros_like(is_solid)
        if space.voxels is not None:
            every = self._centers(torch.from_numpy(np.argwhere(is_open)))
            states = (
                space.occupancy(every.to(space.voxels.device)).cpu().view(is_open.shape).numpy()
            )
            is_open, is_hit = np.logical_or(states == 0, self.is_lone), states == 1
            # A model's own depth at grazing angles leaves surfaces in the air.
            is_solid |= is_hit & is_measured
        is_solid &= ~is_start
        is_beside = ndimage.binary_dilation(is_start, iterations=_ELBOW_ROOM, mask=~is_solid)
        # Free space goes on upwards, as far as the first solid cell.
        levels = np.arange(is_solid.shape[2], dtype=np.int32)
        last_open, last_solid = (
            np.maximum.accumulate(np.where(mask, levels, -1), axis=2)
            for mask in (is_open | is_beside, is_solid)
        )
        gaps = ndimage.distance_transform_edt(~is_solid) if is_solid.any() else 1e9 * ~is_solid
        # A way is three cells wide, so that a chink in a wall, or one stray ray, makes none.
        is_wide = ndimage.minimum_filter(last_open > last_solid, (3, 3, 1))
        labels, _ = ndimage.label(is_wide & (gaps > 1))
        is_reached = np.isin(labels, labels[is_beside]) & (labels > 0) | is_beside
        # Space that is seen through a window is free, but nobody can stand there.
        has_ground = np.logical_or.accumulate(ndimage.maximum_filter(is_hit, 3) & is_solid, axis=2)
        plan = has_ground.any(2)
        if not self.is_lone and plan[is_reached.any(2)].mean() > _GROUNDED:
            # The floor at a photographer's feet is out of frame.
            is_underfoot = ndimage.binary_fill_holes(plan) & ~plan | is_beside.any(2)
            is_reached &= has_ground | is_underfoot[..., None]
        self._is_known = torch.from_numpy(is_open | is_hit).flatten()
        self._is_reached = torch.from_numpy(is_reached).flatten()
        self._distances = torch.from_numpy((gaps - 0.5).clip(min=0) * self.cell).float().flatten()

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

    def is_known(self, points: Tensor) -> Tensor:
        """[N]: whether each has been seen to be free or occupied. Round a lone object, all is."""
        indices, is_inside = self._locate(points)
        return self._is_known[indices] & is_inside | self.is_lone

    def places(self) -> Tensor:
        """[n, 3] in float64 on the CPU: the centers of the cells that it contains."""
        is_free = (self._is_reached & (self._distances >= self.clearance)).cpu()
        return self._centers(is_free.view(self.shape.tolist()).nonzero())

    def to(self, device: torch.device | str) -> "FreeSpace":
        """One that answers on that device, and without waiting for it. It starts on the CPU."""
        twin = copy.copy(self)
        for name in ("_is_reached", "_is_known", "_distances"):
            setattr(twin, name, getattr(self, name).to(device))
        return twin
