"""What the seen cameras had in sight, for drawing what they had not."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import max_pool2d, normalize

from ..scene.cameras import Cameras
from ..scene.gaussians import Gaussians
from ..scene.spacing import distinct_poses
from ..space.depth import DepthViews
from ..space.reach import depth_of, scout
from ..space.space_map import CARVING_SIZE, SpaceMap

_MOST_VIEWS = 256
_AT_ONCE = 2_000_000  # pairs of a view and a point
_SLACK = 0.08  # of its depth, by which a point may lie behind a surface that was seen
_OTHER_SIDE = -0.35  # about the cosine between two views of a point, at 110 degrees
_TILES = 8  # of unseen ground, in a scene depth
_BEYOND = 6  # tiles that are drawn past the edge of what was seen


class Sight:
    """Points are [n, 3] in the world, and results are on the CPU.

    Attributes:
        depth, is_lone: As `scout` finds them from the seen cameras, or with none from `others`.
    """

    def __init__(self, gaussians: Gaussians, seen: Cameras, others: Cameras) -> None:
        self._model, self.depth, self.is_lone = scout(gaussians, seen if len(seen) else others)
        self._indices = distinct_poses(seen, self.depth, _MOST_VIEWS)
        self._seen, self._origin = seen[self._indices], (seen + others[:1]).centers[0]

    @cached_property
    def _depths(self) -> Tensor:
        return depth_of(self._model, self._seen, CARVING_SIZE).cpu()

    @cached_property
    def _views(self) -> DepthViews:
        # At an edge or a grazing angle, a pixel shows more than one depth.
        farthest = max_pool2d(self._depths[:, None], 3, 1, 1)[:, 0]
        return DepthViews.of(self._seen, farthest, self._origin)

    def has_seen(self, points: Tensor, eye: Tensor | None = None) -> Tensor:
        """[n]. With an `eye` [3], only from about its side: a thin wall has two."""
        runs = points.split(_AT_ONCE // len(self._seen))
        return torch.cat([self._see(some, eye, _SLACK)[0].any(0) for some in runs])

    def _see(self, points: Tensor, eye: Tensor | None, slack: float) -> tuple[Tensor, ...]:
        local = (points - self._origin).float()
        is_seen, depths, pixels = self._views.see(local, slack)
        if eye is not None:
            towards = normalize((eye - points).float())
            along = self._views.centers @ towards.T - (local * towards).sum(1)
            is_seen &= along > _OTHER_SIDE * depths
        return is_seen, depths, pixels

    def unseen_pixels(self, camera: Cameras) -> Tensor:
        """[h, w] at a small size: those that show what no seen camera had in sight."""
        view = DepthViews.of(camera, depth_of(self._model, camera, (64, 48)).cpu(), self._origin)
        depth = view.depth.flatten()
        # Round an object there is nothing. In a place, there is something that the model lacks.
        reach = depth.where(depth.isfinite(), 2 * self.depth)
        points = self._origin + view.centers + reach[:, None] * view.rays()[0]
        is_unseen = ~self.has_seen(points, camera.centers[0]) & (
            depth.isfinite() | (not self.is_lone)
        )
        return is_unseen.view(view.depth.shape[1:])

    def best_photograph(self, point: Tensor, eye: Tensor) -> tuple[int, float, float] | None:
        """The seen camera that best shows `point` from the side of `eye`, and where in 0 to 1."""
        is_seen, depths, pixels = self._see(point[None], eye, 0.2)
        width, height = CARVING_SIZE
        x, y = (pixels % width + 0.5) / width, (pixels // width + 0.5) / height
        costs = (depths * (0.5 + torch.hypot(x - 0.5, y - 0.5))).where(is_seen, torch.inf)
        row = int(costs.argmin())
        return (self._indices[row], float(x[row]), float(y[row])) if is_seen.any() else None

    def unseen_ground(self, frame: Tensor) -> tuple[Tensor, float]:
        """The centers and the side of level tiles with nothing seen above or below them.

        They are only those that open onto seen space, and not those behind its walls.
        """
        from scipy import ndimage  # it is slow to import

        side = self.depth / _TILES
        if self.is_lone or not len(self._seen):
            return frame.new_empty(0, 3), side
        space = SpaceMap(side).add(self._seen, depth=self._depths.nan_to_num(posinf=0))
        free, solid = (((space.centers(n) - self._origin) @ frame.T / side).numpy() for n in (0, 1))
        if not (len(free) and len(solid)):
            return frame.new_empty(0, 3), side
        known = np.concatenate([free, solid])
        low = known.min(0) - _BEYOND - 2

        def plan(points: np.ndarray) -> np.ndarray:
            marked = np.zeros((known.max(0) - low + _BEYOND + 3)[:2].astype(int), bool)
            marked[tuple((points - low)[:, :2].astype(int).T)] = True
            return marked

        level = float(((self._seen.centers - self._origin) @ frame[2]).median()) / side
        walls = ndimage.maximum_filter(plan(solid[abs(solid[:, 2] - level) < 1.5]), 3)
        seen = ndimage.binary_closing(plan(known))
        near = ndimage.binary_dilation(plan(free) & ~walls, iterations=_BEYOND, mask=~walls)
        tiles = np.argwhere(near & ~seen) + low[:2] + 0.5
        centers = np.insert(tiles, 2, np.quantile(solid[:, 2], 0.1), axis=1)
        return torch.from_numpy(centers * side) @ frame + self._origin, side
