"""What candidate views would show, judged from small depth images and the map of space."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from ..scene.cameras import Cameras
from ..scene.gaussians import Gaussians
from ..scene.settings import RenderSettings
from ..scene.spacing import distinct_poses, farthest_points, pose_features
from .coarse import coarse_model
from .depth import DepthViews, render_depth, typical_depth
from .framing import HIDDEN, Framing
from .new_surface import expected_new_area
from .space_map import CARVING_SIZE, SpaceMap

_SIZE = (32, 24)  # of a candidate's depth image
_SAMPLES = 4096  # points on the surface
_MOST_TARGETS, _MOST_SEEN = 256, 1024  # distinct poses
_VIEWS = 32  # at a time
_TURNING = 0.25  # in a gap, a radian counts as this many scene depths
_LEAST_GAP = 0.02  # even a repeat tells something
# Surface carries on into the unknown only if it ran off the edges of the frames. Between these two
# shares of their edges, a scene turns from a lone object into a place.
_OBJECT, _PLACE = 0.3, 0.6


class Outlook:
    """`targets` are the views that should render well; None stands for the candidates.

    Attributes:
        targets: The indices of those that stand for all, without near copies.
        target_poses: Their `pose_features`.
        space: The map before any pick, or None if nothing has been seen.
    """

    def __init__(
        self,
        gaussians: Gaussians,
        candidates: Cameras,
        seen: Cameras,
        targets: Cameras | None,
        settings: RenderSettings,
        space: SpaceMap | None,
        pixel_weights: Tensor | None,
    ) -> None:
        self.gaussians, self.settings, self.pixel_weights = gaussians, settings, pixel_weights
        self.candidates, seen = Cameras.join([candidates]), Cameras.join([seen])
        wanted = self.candidates if targets is None else Cameras.join([targets])
        scouts = [_spread(cameras) for cameras in (seen, wanted)]
        eyes = Cameras.join(scouts).centers
        self.model = coarse_model(gaussians, eyes)
        depths = (typical_depth(self._depth(cameras, _SIZE)) for cameras in scouts)
        self.scene_depth = next(filter(None, depths), 1.0)

        seen = seen[distinct_poses(seen, self.scene_depth, _MOST_SEEN)]
        seen_depth = self._depth(seen, CARVING_SIZE)
        self.space = self.claimed = self._start_map(space, seen, seen_depth)
        self.origin = eyes[0] if self.space is None else self.space.origin
        self.bounds = None if space is None or space.box is None else self._local(space.box)

        self.views = DepthViews.of(
            self.candidates, self._depth(self.candidates, _SIZE), self.origin
        )
        self.focals = self._focals(self.candidates)
        self.targets = distinct_poses(wanted, self.scene_depth, _MOST_TARGETS)
        self.target_poses = pose_features(wanted := wanted[self.targets], self.scene_depth)
        self.has_own_targets = targets is not None
        self.target_views = (
            DepthViews.of(wanted, self._depth(wanted, _SIZE), self.origin)
            if self.has_own_targets
            else self.views.take(self.targets)
        )
        self.target_focals = self._focals(wanted)
        self.seen = DepthViews.of(seen, seen_depth, self.origin), self._focals(seen)
        self._frame(self.target_views.surface_points(_SAMPLES))

        self.poses = pose_features(self.candidates, self.scene_depth, _TURNING)
        self.gaps = torch.ones_like(self.poses[:, 0])
        for taken in pose_features(seen, self.scene_depth, _TURNING).split(_VIEWS):
            self._close_gaps(taken)

    def _depth(self, cameras: Cameras, size: tuple[int, int]) -> Tensor:
        return render_depth(self.model, cameras, size, self.settings)

    def _focals(self, cameras: Cameras) -> Tensor:
        return cameras.Ks[:, [0, 1], [0, 1]].prod(1).sqrt().to(self.model.device, torch.float32)

    def _local(self, points: Tensor) -> Tensor:
        return (points - self.origin.to(points.device)).to(self.model.device, torch.float32)

    def _start_map(self, given: SpaceMap | None, seen: Cameras, depth: Tensor) -> SpaceMap | None:
        if given is None and enclosure_of(depth) <= _OBJECT:
            return None
        space = SpaceMap().add(seen, depth=depth) if given is None else given.to(self.model.device)
        self.place = min(1.0, (space.enclosure - _OBJECT) / (_PLACE - _OBJECT))
        return space if space.voxels is not None and self.place > 0 else None

    def _frame(self, points: Tensor) -> None:
        self.framing = Framing(points, self.target_views, self.target_focals)
        self.framing.add(*self.seen)
        if self.space is not None:
            assert self.space.voxels is not None
            known = self.space.voxels.centers().float()
            count = len(known) if self.bounds is None else int(self._is_in_bounds(known).sum())
            # Of a target that is all but unseen, a few voxels would make any find look vast.
            self.known_area = max(count, 16) * self.space.voxels.voxel_size**2

    def _close_gaps(self, taken: Tensor) -> None:
        if len(taken):
            gaps = torch.cdist(self.poses, taken, compute_mode="donot_use_mm_for_euclid_dist")
            self.gaps = torch.minimum(self.gaps, gaps.amin(1))

    def share_seen_by(self, rows: list[int]) -> float:
        """Of the targets' surface, by some of the targets."""
        is_seen, _, _ = self.target_views.take(rows).see(self.framing.points, HIDDEN)
        return float(is_seen.any(0).sum()) / max(1, is_seen.shape[1])

    def focus(self, weights: Tensor, coverage: Tensor) -> None:
        """Attends to Gaussians by their `weights` [N] and the pixels that they cover [N].

        Unknown space then counts only near the box that holds those with any weight.
        """
        means, chances = self.gaussians.means.detach(), (weights * coverage).double().cumsum(0)
        if self.space is not None and not weights.all():
            low, high = self._local(torch.stack(means[weights > 0].aminmax(dim=0)))
            margin = 0.1 * (high - low) + self.space.voxel_size
            low, high = low - margin, high + margin
            if self.bounds is not None:
                low, high = low.maximum(self.bounds[0]), high.minimum(self.bounds[1])
            self.bounds = torch.stack([low, high])
        marks = (torch.arange(_SAMPLES, device=means.device) + 0.5) / _SAMPLES * chances[-1]
        self._frame(self._local(means[torch.searchsorted(chances, marks)]))

    def _is_in_bounds(self, points: Tensor) -> Tensor:
        assert self.bounds is not None
        return ((points >= self.bounds[0]) & (points <= self.bounds[1])).all(-1)

    def _matters(self, points: Tensor) -> Tensor:
        flat = points.reshape(-1, 3)
        matters = torch.ones_like(flat[:, 0], dtype=torch.bool)
        if self.bounds is not None:
            matters = self._is_in_bounds(flat)
        if self.has_own_targets:
            views = self.target_views.take(slice(_VIEWS))
            matters &= torch.cat([views.see(some, HIDDEN)[0].any(0) for some in flat.split(8192)])
        return matters.view(points.shape[:-1])

    def _pixel_weights(self, rows: list[int]) -> Tensor | None:
        if self.pixel_weights is None:
            return None
        small = [
            torch.nn.functional.adaptive_avg_pool2d(self.pixel_weights[row, None], _SIZE[::-1])
            for row in rows
        ]
        return torch.cat(small).flatten(1)

    def judge(self, indices: Sequence[int]) -> Tensor:
        """[3, n] on the CPU: new over known area, the fall in `Framing`'s error, and the gap."""
        terms = []
        for first in range(0, len(indices), _VIEWS):
            rows = list(indices[first : first + _VIEWS])
            views, weights = self.views.take(rows), self._pixel_weights(rows)
            framing = self.framing.gains(views, self.focals[rows], weights)
            new = torch.zeros_like(framing)
            if self.space is not None and self.claimed is not None:
                is_limited = self.bounds is not None or self.has_own_targets
                interest = self._matters if is_limited else None
                areas = expected_new_area(views, self.space, self.claimed, interest)
                areas = areas if weights is None else areas * weights.clamp(max=1)
                new = areas.sum(1, dtype=torch.float64) * (self.place / self.known_area)
            terms.append(torch.stack([new, framing]))
        gaps = self.gaps[list(indices)].clamp(min=_LEAST_GAP)
        return torch.cat([torch.cat(terms, dim=1).cpu(), gaps[None]])

    def take(self, index: int) -> None:
        """From now on, what that candidate would see counts as seen."""
        rows = [index]
        self.framing.add(self.views.take(rows), self.focals[rows], self._pixel_weights(rows))
        self._close_gaps(self.poses[rows])
        if self.claimed is not None:
            if self.claimed is self.space:
                self.claimed = self.claimed.copy()
                self.claimed.max_range = self.claimed.reach
            camera = self.candidates[index]
            self.claimed.carve(
                DepthViews.of(camera, self._depth(camera, CARVING_SIZE), self.origin)
            )


def enclosure_of(depth: Tensor) -> float:
    is_hit = depth.isfinite()
    edges = [is_hit[:, 0], is_hit[:, -1], is_hit[:, :, 0], is_hit[:, :, -1]]
    return float(torch.cat(edges, dim=1).float().mean().nan_to_num(0))


def _spread(cameras: Cameras) -> Cameras:
    """A few, from which the scene's size is found."""
    if not len(cameras):
        return cameras
    extent = float((cameras.centers - cameras.centers[0]).norm(dim=1).max())
    return cameras[farthest_points(pose_features(cameras, extent or math.inf), 8, 0.05)]
