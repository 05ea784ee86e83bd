"""The area of surface that a view's rays should find in unknown space.

Unknown space stops a ray after a length that is exponential. A ray that stops r from the camera
finds an area in proportion to r^2, so a view is worth most if it can look far into the unknown.
The kernels are `Prospect` and `Claim` in csrc/space/outlook.h.
"""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..scene.cameras import Cameras
from ..scene.upright import up_of
from .depth import DepthViews
from .kernels import BoxRows, Finds, PackedViews, Unknown, engine_for
from .space_map import SpaceMap

_MARGIN = 0.1  # of the reach: how far a building should go on beyond the places for cameras
_OUTSIDE = 8  # rays stop this many times sooner beyond that
# Occupied voxels stop a ray after this many. A model knows its edges better than a map made from
# it does, but another map may hold surface that the model lacks.
_OCCUPIED, _OCCUPIED_BY_MODEL = 0.25, 5
_FAR = 1e18


class NewSurface:
    """What a map leaves to be found.

    Args:
        space: A map that has some voxels.
        places: Cameras that stand inside the scene. With the surface seen so far, they tell how far
            it reaches. Without them, space behind an unseen outer wall looks as good as a room.
        interest: Two corners [2, 3] in the world, beyond which surface earns nothing. The map's own
            box limits it too.
        is_from_model: Whether the map was carved with the model that the views' depths are of.

    Attributes:
        known_area: Of the surface of interest that the map holds.
    """

    def __init__(
        self,
        space: SpaceMap,
        places: Cameras | None = None,
        interest: Tensor | None = None,
        *,
        is_from_model: bool = False,
    ) -> None:
        assert space.voxels is not None
        self.bricks, size = space.voxels.bricks(), space.voxels.voxel_size
        known, origin = space.voxels.centers().cpu().numpy(), space.origin.numpy()
        low, high = np.full(3, -_FAR), np.full(3, _FAR)
        extent = _rows(np.eye(3), low, high)
        if places is not None and len(places):
            eyes = places.centers.cpu().double().numpy() - origin
            extent = _extent(places, eyes, known, _MARGIN * space.reach)
        for box in (space.box, interest):
            if box is not None:
                corners = box.cpu().double().numpy() - origin
                low, high = low.clip(min=corners[0]), high.clip(max=corners[1])
        high = high.clip(min=low)
        count = int(((known >= low) & (known <= high)).all(1).sum())
        # Of a target that is all but unseen, a few voxels would make any find look vast.
        self.known_area = max(count, 16) * size**2
        path = min(space.reach / 2, 1.5 * space.mean_free_path) or space.reach / 2
        paths = path, path / _OUTSIDE, size * (_OCCUPIED_BY_MODEL if is_from_model else _OCCUPIED)
        self.unknown = Unknown(size, space.reach, *paths, extent, _rows(np.eye(3), low, high))

    def prospect(self, views: PackedViews) -> Finds:
        """The views' positions are relative to the map's origin, and their depth is the model's."""
        finds = Finds(*views.depth.new_empty(3, *views.depth.flatten(1).shape))
        engine_for(views.depth.device).prospect(views, self.bricks, self.unknown, finds)
        return finds

    def left_by(
        self, viewers: PackedViews, theirs: Finds, rows: range, views: PackedViews, finds: Finds
    ) -> Finds:
        """What the views would still find after the viewers at `rows`."""
        left = finds._replace(areas=finds.areas.clone())
        engine_for(views.depth.device).claim(
            views, left, viewers, theirs, rows.start, rows.stop, self.unknown
        )
        return left


def expected_new_area(views: DepthViews, space: SpaceMap, places: Cameras | None = None) -> Tensor:
    """[C, H W]: for each ray, in the scene's units squared. See `NewSurface`."""
    if space.voxels is None:
        return torch.zeros_like(views.depth.flatten(1))
    return NewSurface(space, places).prospect(views.packed()).areas


def _extent(
    places: Cameras, eyes: NDArray[np.float64], known: NDArray[np.float64], margin: float
) -> BoxRows:
    """The smallest upright box round the known surface and the eyes with their margin."""
    up = np.asarray(up_of(places), dtype=np.float64)
    own = places.viewmats[0, :3, :3].detach().cpu().double().numpy()
    right = np.cross(own[np.abs(own @ up).argmin()], up)
    right /= np.linalg.norm(right)
    angles = np.radians(np.arange(180))[:, None]
    level = np.cos(angles) * right + np.sin(angles) * np.cross(up, right)
    along = level @ np.concatenate([eyes, known[:: len(known) // 512 + 1]]).T
    widths = np.ptp(along, axis=1) + margin
    turn = int((widths[:90] * widths[90:]).argmin())
    axes = np.stack([level[turn], level[turn + 90], up])
    stands = axes @ eyes.T
    ends = np.concatenate([axes @ known.T, stands - margin, stands + margin], axis=1)
    return _rows(axes, ends.min(1), ends.max(1))


def _rows(
    axes: NDArray[np.float64], low: NDArray[np.float64], high: NDArray[np.float64]
) -> BoxRows:
    return [*axes.tolist(), low.tolist(), high.tolist()]
