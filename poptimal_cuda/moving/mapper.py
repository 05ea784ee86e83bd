"""The closed loop: perceive, track or plan, and act."""

import math
import os
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from ..criteria import make_criterion
from ..io.ply import save_gaussians
from ..raster.accumulation import hessian
from ..scene.cameras import Cameras
from ..scene.gaussians import Gaussians
from ..scene.poses import check_matrices, rigid
from ..util.checks import as_integer, as_number, as_tensor, check_type
from ..views.scoring import score_views
from .filtering import JUMP, Confidence, PoseFilter
from .floor import Action, FloorMap
from .frames import Frame
from .model import Model
from .planning import Costs, NoPlan, Plan, ring_views, synchronize
from .registration import Registrar
from .se3 import Array, as_array, as_poses, heading_of, turned
from .steering import Chase, Search, Stance

_LEAST_POINTS = 40  # of a frame, to register it
_FIRST_POINTS = 200  # to add it to the model
_SCORING_WIDTH = 40  # pixels
_PATIENCE = 30  # steps of looking where the object should be, before a search
_REST = 6  # steps of tracking after planning has failed


@dataclass(frozen=True)
class Policy:
    """How views are chosen.

    Attributes:
        criterion: That of `score_views`.
        lining: Whether to score a lining under the surface, which shows where it is still open.
        foresee_bounces: Whether the horizon ends where the object would meet an obstacle.
        horizon: In steps. With 0 the robot only tracks.
    """

    criterion: str | float = "fisherrf"
    lining: bool = True
    foresee_bounces: bool = True
    horizon: int = 60
    costs: Costs = field(default_factory=Costs)
    confidence: Confidence = field(default_factory=Confidence)

    def __post_init__(self) -> None:
        make_criterion(self.criterion)
        as_integer("horizon", self.horizon, 0, 1000)
        check_type("costs", self.costs, Costs)
        check_type("confidence", self.confidence, Confidence)

    @classmethod
    def paparazzo(cls) -> "Policy":
        """The paper's rule. It gives the gain no scale, so ours is used."""
        costs = Costs(time=0.0)
        return cls(
            lining=False, foresee_bounces=False, costs=costs, confidence=Confidence.paparazzo()
        )


class ActiveMapper:
    """Builds Gaussians of a moving object in its own frame, and steers a robot to complete them.

    Args:
        K: [3, 3], of the robot's camera, which is level and looks ahead.
        spacing: Between Gaussians. The default suits objects of 0.5 to 1.5 m.
        device: Where views are scored and colors refined.
        seed: For the search.

    Attributes:
        mode: Of the last step: "searching", "tracking" or "mapping".
        registered: Whether the last frame was of use.
        filter: The object's `PoseFilter`, or None until it has been seen.
        plan: The last `Plan` or `NoPlan`, if there is one.
    """

    def __init__(
        self,
        floor: FloorMap,
        K: Array,
        *,
        policy: Policy | None = None,
        spacing: float = 0.008,
        device: torch.device | str = "cpu",
        seed: int = 0,
    ) -> None:
        self.floor, self.policy = floor, Policy() if policy is None else policy
        check_type("floor", floor, FloorMap)
        check_type("policy", self.policy, Policy)
        self._K = as_array("K", K, 3, 3).copy()
        check_matrices("K", self._K[None])
        self._model = Model(as_number("spacing", spacing, 1e-4, 1), torch.device(device))
        self._registrar = Registrar(self._model)
        self._random = np.random.default_rng(seed)
        self.mode, self.registered = "searching", False
        self.filter: PoseFilter | None = None
        self.plan: Plan | NoPlan | None = None
        self._time, self._next_plan, self._due = 0, 0, 0
        self._last_pose = np.eye(4)  # that was registered
        self._sighting: Array | None = None  # [3]: where the object last showed
        self._sighted_at = -math.inf
        self._search: Search | None = None
        self._chase = Chase()
        self._scored: tuple[tuple[int, int], Cameras, Array] | None = None

    @property
    def gaussians(self) -> Gaussians:
        """A copy of the model, in the object's frame: `filter.pose` places it in the world."""
        return self._model.gaussians()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the model as a ply."""
        save_gaussians(self.gaussians, path)

    def step(self, rgb: Array, depth: Array, mask: Array, camera_pose: Array) -> Action:
        """Takes one frame, and gives the robot's next action.

        A frame with an empty mask, no valid depth or no good fit leaves the model as it is, and the
        filter coasts.

        Args:
            rgb: [H, W, 3], in bytes or from 0 to 1.
            depth: [H, W]: camera z in metres. What is not finite and above 0 is missing.
            mask: [H, W]: the object's pixels.
            camera_pose: [4, 4], from the camera (x right, y down, z forward) to the world.
        """
        camera = as_poses("camera_pose", camera_pose)
        frame = Frame(
            *_images(rgb, depth, mask), self._K, camera, self.floor.height, self._model.spacing
        )
        self._time += 1
        self._perceive(frame)
        return self._act(Stance(self.floor, camera[:2, 3], float(heading_of(camera))), frame)

    def _perceive(self, frame: Frame) -> None:
        self.registered = False
        if len(frame):
            self._sighting, self._sighted_at = frame.positions.mean(0), self._time
        if self.filter is None:
            if len(frame) >= _FIRST_POINTS:
                self._start(frame)
            return
        predicted = self.filter.predict()
        if len(frame) >= _LEAST_POINTS and (
            fit := self._registrar.fit(frame, predicted, self._last_pose)
        ):
            # A pose that surprises the filter adds nothing until the next one bears it out.
            if self.filter.update(fit.pose) < JUMP and len(frame) >= _FIRST_POINTS:
                self._model.add(frame, fit.pose, has_new_surface=fit.overlap < 0.985)
            self._last_pose, self.registered = fit.pose, True

    def _start(self, frame: Frame) -> None:
        """The object's frame: upright, at the centroid, with x along the widest spread."""
        x, y = np.linalg.eigh(np.cov(frame.positions[:, :2].T))[1][:, -1]
        self._last_pose = rigid(turned(math.atan2(y, x)), frame.positions.mean(0))
        self._model.add(frame, self._last_pose, has_new_surface=True)
        self.filter = PoseFilter(self._last_pose, confidence=self.policy.confidence)
        self.registered = True

    def _act(self, stance: Stance, frame: Frame) -> Action:
        if (action := self._map(stance, frame)) is not None:
            self.mode, self._search, self._chase = "mapping", None, Chase()
            return action
        if (action := self._track(stance, frame)) is not None:
            self.mode, self._search = "tracking", None
            return action
        self.mode, self._search = "searching", self._search or Search(self._random, self._sighting)
        return self._search.act(stance)

    @property
    def _middle(self) -> Array:
        """[4, 4]: a shift to the middle of what is known, which the first centroid is not."""
        return rigid(np.eye(3), np.mean(self._model.bounds, axis=0))

    @property
    def _radius(self) -> float:
        low, high = self._model.bounds
        return float(np.linalg.norm((high - low)[:2]) / 2)

    def _track(self, stance: Stance, frame: Frame) -> Action | None:
        """Keeps the object at half the frame. None once it is lost."""
        wanted = 0.8
        if self.filter:
            low, high = self._model.bounds
            wanted = max(wanted, (high - low).max() * 2 * self._K[1, 1] / len(frame.mask))
            wanted += self._radius / 2
        if self._sighting is not None and self._sighted_at >= self._time - 1:
            return self._chase.act(stance, self._sighting, wanted)
        unseen = self._time - max(self._sighted_at, self._due)
        if not self.filter or self.mode == "searching" or unseen > _PATIENCE:
            return None
        return self._chase.look_for(stance, (self.filter.pose @ self._middle)[:3, 3], wanted)

    def _map(self, stance: Stance, frame: Frame) -> Action | None:
        """None if the robot should track instead."""
        if not (self.filter and self.filter.confident and self.policy.horizon):
            self.plan = None
            return None
        expected = (self.filter.pose @ self._middle)[:3, 3]
        if len(frame) and math.dist(frame.positions.mean(0)[:2], expected[:2]) > self._radius + 0.2:
            self.plan = None  # it is not where it should be, though it could not be registered
        if self.plan and self._time >= self._due:
            if stance.face(expected, 2) is not Action.WAIT and self._time < self._due + 18:
                return stance.face(expected)
            self.plan = None
        if not self.plan:
            if not self.registered or self._time < self._next_plan:
                return None
            self.plan = self._plan(self.filter, frame)
            if not isinstance(self.plan, Plan):
                self._next_plan = self._time + _REST
                return None
            self._due = self._time + max(self.plan.time, math.ceil(self.plan.steps), 3)
        assert isinstance(self.plan, Plan)
        if stance.distance(self.plan.path[-1]) > self.floor.robot.stride:
            return stance.follow(self.plan.path)
        return stance.face(expected)

    def _plan(self, motion: PoseFilter, frame: Frame) -> Plan | NoPlan:
        future = motion.forecast(self.policy.horizon) @ self._middle
        if self.policy.foresee_bounces:
            gaps = self.floor.clearance(future[:, :2, 3])
            meets = gaps < min(self._radius, gaps[0])
            future = future[: meets.argmax() if meets.any() else None]
        candidates, gains = self._gains(frame, future[0, 2, 3])
        return synchronize(
            gains,
            candidates,
            future,
            frame.pose,
            self.floor,
            costs=self.policy.costs,
            object_radius=self._radius,
        )

    def _gains(self, frame: Frame, middle_height: float) -> tuple[Cameras, Array]:
        """Views round the middle. They are scored again only once the model has grown."""
        model, policy = self._model, self.policy
        state = (len(model.views), int(20 * math.log(len(model))))
        if self._scored is None or self._scored[0] != state:
            fov = math.degrees(2 * math.atan(frame.mask.shape[1] / 2 / self._K[0, 0]))
            scale = max(1, self._radius / 0.6)
            candidates = ring_views(
                frame.pose[2, 3] - middle_height,
                radii=(1.2 * scale, 1.5 * scale, 1.8 * scale),
                size=_SCORING_WIDTH,
                fov=fov,
            )
            coarse = model.coarse(4.5 * model.spacing, policy.lining)
            coarse.means -= torch.from_numpy(self._middle[:3, 3]).to(coarse.means)
            viewmats = torch.from_numpy(np.linalg.inv(list(model.views.values())) @ self._middle)
            Ks = candidates.Ks[:1].expand(len(viewmats), 3, 3)
            past = Cameras(viewmats, Ks, _SCORING_WIDTH, _SCORING_WIDTH)
            seen = hessian(coarse, past, parameters="sh_dc" if policy.lining else None)
            if policy.lining:
                is_lining = torch.arange(len(coarse)) >= len(coarse) // 2
                options: dict[str, Any] = {"criterion": policy.criterion, "regularization": 1e-3}
                gains = score_views(coarse, candidates, seen, weights=is_lining, **options)
                # A view of nothing but new surface cannot be registered.
                known = score_views(coarse, candidates, seen, criterion="A", weights=~is_lining)
                gains *= (known / known.max().clamp(min=1e-30)).div(0.5).clamp(max=1)
            else:
                gains = score_views(coarse, candidates, seen, criterion=policy.criterion)
            self._scored = state, candidates, gains.cpu().numpy()
        return self._scored[1:]


def _images(rgb: object, depth: object, mask: object) -> tuple[Array, Array, Array]:
    colors, z, chosen = (
        as_tensor(name, image).detach().cpu()
        for name, image in (("rgb", rgb), ("depth", depth), ("mask", mask))
    )
    kind = str(getattr(depth, "dtype", z.dtype))  # whole numbers are millimetres, most likely
    if z.ndim != 2 or "float" not in kind:
        raise ValueError(
            f"depth must be floats [H, W] in metres, got {kind} of shape {list(z.shape)}"
        )
    if colors.shape != (*z.shape, 3) or chosen.shape != z.shape:
        shapes = f"{list(colors.shape)} and {list(chosen.shape)}"
        raise ValueError(f"rgb and mask must be {[*z.shape, 3]} and {list(z.shape)}, got {shapes}")
    if colors.dtype != torch.uint8:
        if not ((colors >= 0) & (colors <= 1.001)).all():
            raise ValueError(f"rgb must be in bytes or from 0 to 1, got up to {colors.max():g}")
        colors = colors.float()
    return (
        colors.numpy(),
        z.float().numpy(),
        (chosen > (0.5 if chosen.is_floating_point() else 0)).numpy(),
    )
