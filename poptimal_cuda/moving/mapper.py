"""The closed loop: perceive, track or plan, and act."""

import math
import os
import warnings

import numpy as np
import torch

from ..io.ply import save_gaussians
from ..mapping.fusion import SurfelMap
from ..mapping.rgbd import as_images
from ..scene.gaussians import Gaussians
from ..scene.poses import check_matrices
from ..util.checks import as_number, as_tensor, check_type
from ..util.units import check_depth_scale
from .filtering import PoseFilter
from .floor import Action, FloorMap
from .frames import Frame, NoObject
from .gains import Appraiser, Lens
from .passes import Pass, best_pass
from .planning import NoPlan, Plan, synchronize
from .policy import Policy
from .se3 import Array, as_array, as_poses, heading_of
from .steering import Chase, Search, Stance
from .tracking import Track, Tracker

_PATIENCE = 30  # steps of looking where the object should be, before a search
_REST = 6  # steps of tracking after planning has failed
_COMMITMENT = 5  # steps between choices of a pass
_VIEW_RINGS = (1.2, 1.5, 1.8)  # metres: the paper's
_PASS_RINGS = (1.0, 1.3, 1.7, 2.3, 3.0)  # hollows show from near, and undersides from far
_SILENCE = 100  # steps without a registered frame, before a warning


class ActiveMapper:
    """Builds Gaussians of a moving object in its own frame, and steers a robot to complete them.

    Args:
        K: [3, 3], of the robot's camera, which is level and looks ahead.
        spacing: Between Gaussians. The default suits objects of 0.5 to 1.5 m.
        depth_noise: The least standard deviation of a depth, as a share of it. More is assumed if
            a frame shows more.
        device: Where views are scored and colors refined.
        seed: For the search.

    Attributes:
        mode: Of the last step: "searching", "tracking" or "mapping".
        problem: Why the last frame was not registered, or None if it was.
        plan: The last `Pass`, `Plan` or `NoPlan`, if there is one.
    """

    def __init__(
        self,
        floor: FloorMap,
        K: Array,
        *,
        policy: Policy | None = None,
        spacing: float = 0.008,
        depth_noise: float = 0.0,
        device: torch.device | str = "cpu",
        seed: int = 0,
    ) -> None:
        self.floor, self.policy = floor, Policy() if policy is None else policy
        check_type("floor", floor, FloorMap)
        check_type("policy", self.policy, Policy)
        self._K = as_array("K", K, 3, 3).copy()
        check_matrices("K", self._K[None])
        self._spacing, self._device = as_number("spacing", spacing, 1e-4, 1), torch.device(device)
        self._noise = as_number("depth_noise", depth_noise, 0, 0.1)
        self._tracker = Tracker(self._spacing, self._device, self.policy.confidence)
        self._random = np.random.default_rng(seed)
        self.mode = "searching"
        self.problem: str | None = "there has been no frame"
        self.plan: Plan | Pass | NoPlan | None = None
        self._time = self._registered_at = self._planned_at = self._next_plan = self._due = 0
        self._size = (0, 0)  # of the frames: height and width
        self._sighting: Array | None = None  # [3]: where the object last showed
        self._sighted_at = -math.inf
        self._search: Search | None = None
        self._chase = Chase()
        self._appraiser: Appraiser | None = None

    @property
    def registered(self) -> bool:
        """Whether the last frame gave the model's pose."""
        return self.problem is None

    @property
    def filter(self) -> PoseFilter | None:
        """The object's, or None until it has been seen."""
        return tracks[0].filter if (tracks := self._tracker.tracks) else None

    @property
    def gaussians(self) -> Gaussians:
        """A copy of the model, in the object's frame: `filter.pose` places it in the world."""
        tracks = self._tracker.tracks
        surfels = tracks[0].model.map if tracks else SurfelMap(self._spacing)
        return surfels.gaussians().to(self._device)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the model as a ply."""
        save_gaussians(self.gaussians, path)

    def step(self, rgb: Array, depth: Array, mask: Array, camera_pose: Array) -> Action:
        """Takes one frame, and gives the robot's next action.

        A frame with an empty mask, no valid depth or no good fit leaves the model as it is, and the
        filter coasts. After 100 of those in a row, it warns.

        Args:
            rgb: [H, W, 3], in bytes or from 0 to 1.
            depth: [H, W]: camera z in metres. What is not finite and above 0 is missing.
            mask: [H, W]: the object's pixels.
            camera_pose: [4, 4], from the camera (x right, y down, z forward) to the world.
        """
        camera, (rgb, depth) = as_poses("camera_pose", camera_pose), as_images(rgb, depth)
        mask = _as_mask(mask, depth.shape)
        if not self._tracker.tracks:
            check_depth_scale("depth", torch.from_numpy(depth[mask]), 1.5, "a usual 1.5 m")
        self._time, self._size = self._time + 1, depth.shape
        self._perceive(rgb, depth, mask, camera)
        return self._act(Stance(self.floor, camera[:2, 3], float(heading_of(camera))), camera)

    def _perceive(self, rgb: Array, depth: Array, mask: Array, camera: Array) -> None:
        try:
            frame = Frame(rgb, depth, mask, self._K, camera, self.floor, self._spacing, self._noise)
        except NoObject as reason:
            self._tracker.coast()
            self.problem = str(reason)
        else:
            self.problem = self._tracker.update(frame)
            self._sighting, self._sighted_at = frame.center, self._time
        if self.registered:
            self._registered_at = self._time
        elif self._time - self._registered_at == _SILENCE:
            message = f"no frame has been registered for {_SILENCE} steps: {self.problem}"
            warnings.warn(message, stacklevel=3)

    def _act(self, stance: Stance, camera: Array) -> Action:
        track = self._tracker.active
        if (action := self._map(stance, track, camera)) is not None:
            self.mode, self._search, self._chase = "mapping", None, Chase()
            return action
        if (action := self._track(stance, track)) is not None:
            self.mode, self._search = "tracking", None
            return action
        self.mode, self._search = "searching", self._search or Search(self._random, self._sighting)
        return self._search.act(stance)

    def _track(self, stance: Stance, track: Track | None) -> Action | None:
        """Keeps the object at half the frame. None once it is lost."""
        wanted = 0.8
        if track:
            extent = np.ptp(track.model.bounds, axis=0).max()
            wanted = max(wanted, extent * 2 * self._K[1, 1] / self._size[0])
            wanted += track.model.radius / 2
        if self._sighting is not None and self._sighted_at >= self._time - 1:
            return self._chase.act(stance, self._sighting, wanted)
        unseen = self._time - max(self._sighted_at, self._due)
        if not track or self.mode == "searching" or unseen > _PATIENCE:
            return None
        return self._chase.look_for(stance, track.middle, wanted)

    def _map(self, stance: Stance, track: Track | None, camera: Array) -> Action | None:
        """None if the robot should track instead."""
        if not (track and track.filter.confident and self.policy.horizon):
            self.plan = None
            return None
        expected = track.middle
        if self.plan and (self._is_astray(track) or self._is_plan_over(stance, track)):
            self.plan = None
        if not self.plan:
            if track.age or self._time < self._next_plan:
                return None
            self.plan = self._plan(stance, track, camera)
            self._next_plan = self._time + (0 if self.plan else _REST)
            self._planned_at = self._time
        if isinstance(plan := self.plan, Pass):
            self._due = self._planned_at + plan.steps
            return plan.act(stance) or stance.face(expected)
        if isinstance(plan, Plan):
            self._due = self._planned_at + max(plan.time, math.ceil(plan.steps), 3)
            is_away = stance.distance(plan.path[-1]) > self.floor.robot.stride
            if is_away and self._time < self._due:
                return stance.follow(plan.path)
            return stance.face(expected)
        return None

    def _is_astray(self, track: Track) -> bool:
        """Whether the object shows where it should not be, though it was not registered there."""
        if self._sighting is None or self._sighted_at < self._time:
            return False
        return math.dist(self._sighting[:2], track.middle[:2]) > track.model.radius + 0.2

    def _is_plan_over(self, stance: Stance, track: Track) -> bool:
        """A pass is also reconsidered every few steps, as long as the object is in sight."""
        if isinstance(self.plan, Pass) and not track.age:
            return self._time >= self._planned_at + _COMMITMENT
        is_facing = stance.face(track.middle, 2) is Action.WAIT
        half_turn = math.ceil(180 / self.floor.robot.turn)
        return self._time >= self._due + (0 if is_facing else half_turn)

    def _appraise(self, track: Track, camera: Array) -> tuple[Appraiser, Lens]:
        if self._appraiser is None or self._appraiser.model is not track.model:
            radii = _PASS_RINGS if self.policy.passes else _VIEW_RINGS
            self._appraiser = Appraiser(
                track.model, self.policy.criterion, radii, self.floor.height
            )
        (height, width), (fx, fy) = self._size, self._K.diagonal()[:2]
        lens = Lens(fx, 2 * math.atan(width / 2 / fx), height / 2 / fy, camera[2, 3])
        return self._appraiser, lens

    def _plan(self, stance: Stance, track: Track, camera: Array) -> Plan | Pass | NoPlan:
        policy, radius = self.policy, track.model.radius
        future = track.filter.forecast(policy.horizon) @ track.model.centering
        if policy.foresee_bounces:
            gaps = self.floor.clearance(future[:, :2, 3])
            meets = gaps < min(radius, gaps[0])
            future = future[: meets.argmax() if meets.any() else None]
        appraiser, lens = self._appraise(track, camera)
        gains = appraiser.gains(lens)
        if policy.passes:
            return best_pass(
                gains, appraiser.radii, future, stance, radius, lens.fov, policy.horizon
            )
        views, costs = appraiser.candidates(lens), policy.costs
        return synchronize(
            gains.ravel(), views, future, camera, self.floor, costs=costs, object_radius=radius
        )


def _as_mask(mask: object, shape: tuple[int, ...]) -> Array:
    chosen = as_tensor("mask", mask).detach().cpu()
    if chosen.shape != shape:
        raise ValueError(f"mask must have shape {list(shape)}, got {list(chosen.shape)}")
    if chosen.dtype != torch.bool:
        chosen = chosen > (0.5 if chosen.is_floating_point() else 0)
    return chosen.numpy()
