"""What is known of the object, in its own frame: surfels, and the frames that showed each side."""

import math
from collections import Counter
from typing import NamedTuple

import numpy as np
import torch
from scipy.spatial import KDTree

from ..mapping.fusion import SurfelMap
from ..mapping.surfels import Surfels
from ..scene.poses import rigid
from .frames import Frame, spread
from .se3 import Array, exp, transform, turned

_SIDES = 24  # round the object, each with one keyframe
_SAMPLE = 3000  # surfels that stand for the model in registration
_ENOUGH, _SELDOM = 3, 8  # frames from one place that are all fused; and then one in so many
_WITNESSES = 6  # keyframes that are asked whether a place is empty


class Keyframe(NamedTuple):
    frame: Frame
    pose: Array  # [4, 4]: the object's, in the world

    @property
    def camera(self) -> Array:
        """[4, 4]: the camera's pose in the object's frame."""
        return np.linalg.inv(self.pose) @ self.frame.pose

    def sees_through(self, places: Array) -> Array:
        """For [..., 3] in the object's frame."""
        local = transform(np.linalg.inv(self.camera), places)
        return self.frame.sees_through(self.frame.project(local))


class Model:
    """It starts from one frame, with the object upright at `pose`.

    Attributes:
        height: The z of the object's origin in the world.
        views: The cameras that have been fused, one for each bin of directions and distances.
        visits: How many frames each of those bins has had.
        bounds: [2, 3]: the corners of the box round the surfels.
        middle: [3]: of that box.
        radius: From the middle to the farthest surfel, as seen from above.
    """

    def __init__(self, frame: Frame, pose: Array, spacing: float, device: torch.device) -> None:
        self.spacing, self.device, self.height = spacing, device, float(pose[2, 3])
        self.map = SurfelMap(spacing)
        self.keyframes: dict[int, Keyframe] = {}
        self.views: dict[tuple[int, int], Array] = {}
        self.visits: Counter[tuple[int, int]] = Counter()
        self.middle = np.zeros(3)
        self.add(frame, pose)

    def add(self, frame: Frame, pose: Array) -> None:
        """For the object at `pose`. A place that has been seen often is fused only now and then."""
        camera = (keyframe := Keyframe(frame, pose)).camera
        x, y, _ = camera[:3, 3] - self.middle
        side = round(math.atan2(y, x) / math.tau * _SIDES) % _SIDES
        key = side, round(2 * math.log2(math.hypot(x, y) + 0.1))
        self.visits[key] += 1
        # Noise and coarse pixels both take more frames to average out.
        enough = (_ENOUGH + 400 * frame.rgbd.noise) * min(frame.pixel / self.spacing / 1.5, 2)
        is_new_side = side not in self.keyframes
        if is_new_side or len(frame) > 1.3 * len(self.keyframes[side].frame):
            self.keyframes[side] = keyframe
        elif self.visits[key] > enough and self.visits[key] % _SELDOM:
            return
        self.map.add(frame.rgbd, camera)
        if is_new_side and side % 2 == 0:
            self.map.refine_colors(frame.rgbd, camera, self.device)
        self.views.setdefault(key, camera)
        self._summarize()

    def _summarize(self) -> None:
        surfels = self.map.surfels
        self._sample = surfels[spread(len(surfels), _SAMPLE)]
        self._tree: KDTree | None = None
        # A leak of the mask that has not been carved away yet must not move the bounds.
        support = self._sample.support
        places = self._sample.positions[support >= min(3, support.mean())]
        extreme = len(places) // 500
        self.bounds = np.sort(places, axis=0)[[extreme, -1 - extreme]]
        self.middle = self.bounds.mean(0)
        self.radius = float(np.sort(np.hypot(*(places - self.middle).T[:2]))[-1 - extreme])

    def sample(self, count: int) -> Surfels:
        """Up to that many, evenly spread."""
        return Surfels(self._sample.table[:, :count])

    def overlap(self, places: Array, eyes: Array, noise: float) -> Array:
        """[P]: the share of places [P, n, 3] that lie on surface which faces their eye [P, 3]."""
        sample = self._sample
        if self._tree is None:
            self._tree = KDTree(sample.positions, balanced_tree=False, compact_nodes=False)
        reach = self.spacing * (2 + math.sqrt(len(self.map) / len(sample))) + noise
        # Two each, since the nearest may be on the other side of a plate.
        gaps, rows = self._tree.query(places, 2, distance_upper_bound=reach)
        rows = np.minimum(rows, len(sample) - 1)
        normals = sample.normals[rows]
        heights = np.einsum("pnki,pnki->pnk", places[:, :, None] - sample.positions[rows], normals)
        faces = np.einsum("pni,pnki->pnk", eyes[:, None] - places, normals) > 0
        is_on = (gaps < reach) & faces & (np.abs(heights) < 1.5 * self.spacing + noise)
        return is_on.any(2).mean(1)

    @property
    def centering(self) -> Array:
        """[4, 4]: the shift to the middle, which the first centroid is not."""
        return rigid(np.eye(3), self.middle)

    @property
    def is_surrounded(self) -> bool:
        """Whether the keyframes go all the way round, with no gap over 45 degrees."""
        sides = sorted(self.keyframes)
        return bool(np.diff(sides, append=sides[0] + _SIDES).max() <= _SIDES / 8)

    def spun(self, pose: Array, angle: float) -> Array:
        """The pose, turned about the upright through the middle."""
        turn = turned(angle)
        return pose @ rigid(turn, self.middle - turn @ self.middle)

    def sees_through(self, places: Array) -> Array:
        """[keyframes, ...]: whether each of a few has seen each of the places [..., 3] empty."""
        keyframes = [self.keyframes[side] for side in sorted(self.keyframes)]
        return np.stack(
            [keyframes[i].sees_through(places) for i in spread(len(keyframes), _WITNESSES)]
        )

    def absorb(self, other: "Model", offset: Array) -> None:
        """Takes over its keyframes. `offset` [4, 4] is from this model's frame to the other's."""
        for frame, pose in other.keyframes.values():
            self.add(frame, pose @ offset)

    def correct(self, twists: dict[int, Array]) -> None:
        """Moves each side's keyframe by its twist, and the surfels with the keyframes they face."""
        surfels = Surfels(self.map.surfels.table.copy())
        eyes = np.array([self.keyframes[side].camera[:3, 3] - self.middle for side in twists])
        outward = surfels.normals + (surfels.positions - self.middle) * (0.3 / self.radius)
        weights = np.exp(4 * outward[:, :2] @ (eyes[:, :2].T / np.hypot(*eyes.T[:2])))
        blended = weights @ np.array(list(twists.values())) / weights.sum(1, keepdims=True)
        surfels.positions += blended[:, :3] + np.cross(blended[:, 3:], surfels.positions)
        # What is left of the drift is outweighed, or carved away, by the keyframes.
        surfels.weights, surfels.support = surfels.weights / 20, np.minimum(surfels.support, 2)
        self.map = SurfelMap.of(surfels, self.spacing)
        for side, twist in twists.items():
            frame, pose = self.keyframes[side]
            self.keyframes[side] = keyframe = Keyframe(frame, pose @ exp(-twist))
            self.map.add(frame.rgbd, keyframe.camera)
        self._summarize()
