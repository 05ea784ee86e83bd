"""What candidate views would show, judged from small depth images and the map of space."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..scene.cameras import Cameras
from ..scene.gaussians import Gaussians
from ..scene.settings import RenderSettings
from ..scene.spacing import distinct_poses, farthest_points, pose_features
from ..util.units import MILLIMETRES
from .coarse import coarse_model, count_for
from .depth import DepthViews, enclosure_of, render_depth, typical_depth
from .framing import SAMPLES, Framing
from .kernels import Finds, PackedViews
from .new_surface import NewSurface
from .space_map import CARVING_SIZE, FAINT, SpaceMap

_SIZE = (32, 24)  # of a candidate's depth image
_MANY, _SIZE_OF_MANY = 4096, (16, 12)  # candidates, for which each byte counts
_MOST_TARGETS, _MOST_SEEN = 256, 1024  # distinct poses
_TURNING = 0.125  # in a gap, a radian counts as this many scene depths
_LEAST_GAP = 0.02  # even a repeat tells something
# Surface carries on into the unknown only if it ran off the edges of the frames. Between these two
# shares of their edges, a scene turns from a lone object into a place.
_OBJECT, _PLACE = 0.3, 0.6
_CLOSED, _OPEN = 0.15, 0.3  # shares of the best new area that lie where the model shows nothing


class _Pick(NamedTuple):
    views: PackedViews
    finds: Finds | None
    rows: range  # its own, in those two


class Outlook:
    """`targets` are the views that should render well; None stands for the candidates.

    No tensor of it is ever changed in place, so a shallow copy goes its own way.

    Attributes:
        targets: The indices of those that stand for all, without near copies.
        target_poses: Their `pose_features`.
        space: The map before any pick, or None if there is nothing to explore.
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
        max_memory: int | None = None,
    ) -> None:
        self._gaussians, self._settings, self._max_memory = gaussians, settings, max_memory
        candidates, seen = Cameras.join([candidates]), Cameras.join([seen])
        wanted = candidates if targets is None else Cameras.join([targets])
        scouts = _spread(seen), _spread(wanted)
        eyes = (both := scouts[0] + scouts[1]).centers
        self._model = coarse_model(gaussians, eyes, count_for(gaussians, both))
        depth = render_depth(self._model, both, _SIZE, settings, max_memory)
        depths = depth.cpu().tensor_split([len(scouts[0])])
        self._scene_depth = next(filter(None, map(typical_depth, depths)), 1.0)

        seen = seen[distinct_poses(seen, self._scene_depth, _MOST_SEEN)]
        makes_map = space is None and enclosure_of(depths[0]) > _OBJECT
        seen_depth = self._depth(seen, CARVING_SIZE if makes_map else _SIZE)
        self._adopt(SpaceMap().add(seen, depth=seen_depth) if makes_map else space)
        self._origin = eyes[0] if self.space is None else self.space.origin
        self._seen = self._views_of(seen, seen_depth).packed(self._focals(seen))
        self._taken = pose_features(seen, self._scene_depth, _TURNING)
        self._picks: tuple[_Pick, ...] = ()

        views = self.consider(candidates, pixel_weights)
        self.targets = distinct_poses(wanted, self._scene_depth, _MOST_TARGETS)
        self.target_poses = pose_features(wanted := wanted[self.targets], self._scene_depth)
        self._has_own_targets = targets is not None
        self._target_views = (
            self._views_of(wanted, self._depth(wanted, _SIZE))
            if self._has_own_targets
            else views.take(self._on_device(self.targets))
        )
        self._target_focals = self._focals(wanted)
        self._untold = Framing.of_pixels(self._target_views, self._target_focals)
        self._framing = self._untold.after(self._seen)
        self._places = seen + wanted
        self._is_own_map = space is None
        self._new = self._new_surface()
        if self._new is not None and self._is_own_map:
            self._place *= self._openness(self._new)
            if not self._place:
                self._new = None

    def _new_surface(self, interest: Tensor | None = None) -> NewSurface | None:
        if self.space is None or not self._place:
            return None
        return NewSurface(self.space, self._places, interest, is_from_model=self._is_own_map)

    def _openness(self, new: NewSurface) -> float:
        """From 0 to 1: whether the model is open to the unknown, or shows something everywhere.

        One that was trained from the sparse points of all the photographs does. It then stands for
        the unseen surface itself, which `Framing` credits, and what the map adds is its noise.
        """
        areas = new.prospect(targets := self._target_views.packed()).areas
        both = torch.stack([areas * targets.depth.flatten(1).isinf(), areas])
        in_the_open, best = both.sum(2).amax(1).tolist()
        return _ramp(in_the_open / (best or 1), _CLOSED, _OPEN)

    def _depth(self, cameras: Cameras, size: tuple[int, int]) -> Tensor:
        return render_depth(
            self._model, cameras, size, self._settings, self._max_memory, least_alpha=FAINT
        )

    def _views_of(self, cameras: Cameras, depth: Tensor) -> DepthViews:
        return DepthViews.of(cameras, depth, self._origin)

    def _on_device(self, values: Sequence[int] | NDArray[np.generic]) -> Tensor:
        return torch.from_numpy(np.asarray(values)).to(self._model.device, non_blocking=True)

    def _focals(self, cameras: Cameras) -> Tensor:
        lenses = cameras.Ks.numpy()
        return self._on_device(np.sqrt(lenses[:, 0, 0] * lenses[:, 1, 1]).astype(np.float32))

    def _adopt(self, space: SpaceMap | None) -> None:
        """Sets `space`, and how much new surface counts."""
        self.space, self._place = None, 0.0
        if space is None or space.voxels is None or not space.reach:
            return
        if space.voxels.voxel_size > 10 * self._scene_depth:
            raise ValueError(
                f"space has voxels of {space.voxel_size:.3g}, and the model is about "
                f"{self._scene_depth:.3g} from the cameras. Its depth must be in the units of the "
                f"poses: {MILLIMETRES}"
            )
        self._place = _ramp(space.enclosure, _OBJECT, _PLACE) if space.box is None else 1.0
        if self._place > 0:
            self.space = space.to(self._model.device)

    def consider(self, cameras: Cameras, pixel_weights: Tensor | None) -> DepthViews:
        """Makes these the candidates. The targets, the map and the picks stay as they are."""
        cameras, size = Cameras.join([cameras]), _SIZE if len(cameras) <= _MANY else _SIZE_OF_MANY
        views = self._views_of(cameras, self._depth(cameras, size))
        self._views = views.packed(self._focals(cameras), _pooled(pixel_weights, size))
        self._poses = pose_features(cameras, self._scene_depth, _TURNING)
        self._gaps = torch.ones_like(self._poses[:, 0])
        for taken in self._taken.split(2**20 // max(1, len(cameras)) + 1):
            self._close_gaps(taken)
        self._finds: Finds | None = None  # until they are needed
        self._terms = np.full((2, len(cameras)), math.nan)  # those of `judge` since the last pick
        return views

    def _close_gaps(self, taken: Tensor) -> None:
        if len(taken):
            gaps = torch.cdist(self._poses, taken, compute_mode="donot_use_mm_for_euclid_dist")
            self._gaps = torch.minimum(self._gaps, gaps.amin(1))

    def share_seen_by(self, rows: list[int]) -> float:
        """Of the targets' surface, by some of the targets."""
        some = self._on_device(rows)
        views = self._target_views.take(some).packed(self._target_focals[some])
        return self._untold.after(views).share_told()

    def focus(self, weights: Tensor, coverage: Tensor) -> None:
        """Attends to Gaussians by their `weights` [N] and the pixels that they cover [N].

        Unknown space then counts only near the box that holds those with any weight.
        """
        means, chances = self._gaussians.means.detach(), (weights * coverage).double().cumsum(0)
        if self.space is not None and not weights.all():
            low, high = torch.stack(means[weights > 0].aminmax(dim=0)).cpu().double()
            margin = 0.1 * (high - low) + (self.space.voxel_size or 0)
            self._new = self._new_surface(torch.stack([low - margin, high + margin]))
        marks = (torch.arange(SAMPLES, device=means.device) + 0.5) / SAMPLES * chances[-1]
        points = (means[torch.searchsorted(chances, marks)] - self._origin.to(means.device)).float()
        wanted = Framing.of_points(points, self._target_views, self._target_focals)
        self._framing = wanted.after(self._seen)

    def _found(self) -> Finds | None:
        """What the candidates' rays would find after the picks."""
        if self._new is None or self._finds is not None:
            return self._finds
        finds = self._new.prospect(self._views)
        if self._has_own_targets:
            targets = self._target_views.packed()
            viewers = targets, self._new.prospect(targets), range(len(targets.depth))
            unwanted = self._new.left_by(*viewers, self._views, finds)
            finds = finds._replace(areas=finds.areas - unwanted.areas)
        self._finds = finds
        for pick in self._picks:
            self._claim(pick)
        return self._finds

    def _claim(self, pick: _Pick) -> None:
        if self._new is not None and self._finds is not None and pick.finds is not None:
            self._finds = self._new.left_by(
                pick.views, pick.finds, pick.rows, self._views, self._finds
            )

    def judge(self, indices: Sequence[int]) -> NDArray[np.float64]:
        """[3, n]: new over known area, the fall in `Framing`'s error, and the gap."""
        rows = np.asarray(indices, dtype=np.int64)
        missing = rows[np.isnan(self._terms[0, rows])]
        if len(missing):
            if self._model.device.type == "cuda":  # all cost one wait, as a few do
                missing = np.arange(self._terms.shape[1])
            chosen = self._on_device(missing)
            framing = self._framing.gains(self._views, chosen)
            new = torch.zeros_like(framing)
            if (finds := self._found()) is not None and self._new is not None:
                new = finds.areas[chosen].sum(1).double() * (self._place / self._new.known_area)
            self._terms[:, missing] = torch.stack([new, framing]).cpu().numpy()
        gaps = self._gaps.numpy()[rows].clip(min=_LEAST_GAP)
        return np.concatenate([self._terms[:, rows], gaps[None]])

    def take(self, index: int) -> None:
        """From now on, what that candidate would see counts as seen."""
        finds, own = self._found(), slice(index, index + 1)
        # Without its areas, of which each pick would keep a whole set alive.
        pick = _Pick(
            self._views, finds and finds._replace(areas=finds.clear), range(index, own.stop)
        )
        self._framing = self._framing.after(pick.views, pick.rows)
        self._claim(pick)
        self._close_gaps(self._poses[own])
        self._picks, self._taken = (*self._picks, pick), torch.cat([self._taken, self._poses[own]])
        self._terms = np.full_like(self._terms, math.nan)


def _ramp(value: float, low: float, high: float) -> float:
    return min(max((value - low) / (high - low), 0.0), 1.0)


def _pooled(weights: Tensor | None, size: tuple[int, int]) -> Tensor | None:
    """[C, H, W] at a smaller size. One image that serves all cameras is pooled once."""
    if weights is None:
        return None
    distinct = weights if weights.stride(0) else weights[:1]
    small = torch.nn.functional.adaptive_avg_pool2d(distinct, size[::-1])
    return small.expand(len(weights), -1, -1).contiguous()


def _spread(cameras: Cameras) -> Cameras:
    """A few, from which the scene's size is found."""
    if not len(cameras):
        return cameras
    centers = cameras.centers
    extent = float((centers - centers[0]).norm(dim=1).max())
    return cameras[farthest_points(pose_features(cameras, extent or math.inf), 8, 0.05)]
