"""Which view of a moving object to take, and when."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch

from ..raster.hessians import Hessian
from ..scene.cameras import Cameras
from ..scene.gaussians import Gaussians
from ..util.checks import as_integer, as_number, check_type
from ..views.scoring import score_views
from .floor import FloorMap
from .se3 import Array, as_array, as_poses, heading_of


@dataclass(frozen=True)
class Costs:
    """B(x, i) = -information gain(x) / the highest gain + sync |steps to x at time i - i| + time i.

    At 1 and 1, one step of mismatch would outweigh all information, so `information` is large.
    """

    information: float = 30.0
    sync: float = 1.2
    time: float = 0.4

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            as_number(name, value, 0, 1e15)


class Plan(NamedTuple):
    view: int
    """Among the candidates."""
    time: int
    """In steps from now."""
    camera_pose: Array
    """[4, 4]: where that view will be then."""
    path: Array
    """[K, 2]: from the robot's cell to the view's."""
    steps: float
    """That the way takes, turns included."""
    gain: float
    cost: float


@dataclass(frozen=True)
class NoPlan:
    """It is false, so that `if plan:` tells the two apart."""

    reason: str

    def __bool__(self) -> bool:
        return False


def ring_views(
    height: float,
    *,
    radii: tuple[float, ...] = (1.2, 1.5, 1.8),
    count: int = 30,
    **lens: Any,
) -> Cameras:
    """Level cameras that face the object's z axis, `count` on each ring, `height` over its origin.

    `lens` is as for `Cameras.look_at`, with `size` for the width and the height.
    """
    center, size = (0, 0, as_number("height", height, -1e9, 1e9)), lens.pop("size", 64)
    options = {"fov": 90, **lens, "width": size, "height": size}
    count = as_integer("count", count, 1, 10_000)
    return Cameras.join(
        Cameras.orbit(count, r, elevation=0, center=center, **options) for r in radii
    )


def plan_view(
    gaussians: Gaussians,
    candidates: Cameras,
    seen: Hessian,
    object_poses: Array,
    camera_pose: Array,
    floor: FloorMap,
    *,
    costs: Costs | None = None,
    object_radius: float = 0.0,
    **scoring: Any,
) -> Plan | NoPlan:
    """The view and the time of least cost. A gain does not depend on the time, so it is found once.

    Args:
        gaussians: The object, in its own frame, as `candidates` and `seen` are.
        object_poses: [T, 4, 4]: now and after each step up to the horizon, as `PoseFilter.forecast`
            gives them.
        camera_pose: The robot's camera now, with z forward.
        object_radius: The robot keeps this far from where the object is now.
        scoring: For `score_views`, such as `criterion`.

    Views that are blocked, hidden by an obstacle, out of reach within the horizon or without gain
    are left out. Ties go to the earliest time, and then to the lowest index.
    """
    gains = score_views(gaussians, candidates, seen, **scoring)
    return synchronize(
        gains,
        candidates,
        object_poses,
        camera_pose,
        floor,
        costs=costs,
        object_radius=object_radius,
    )


def synchronize(
    gains: Array | torch.Tensor,
    candidates: Cameras,
    object_poses: Array,
    camera_pose: Array,
    floor: FloorMap,
    *,
    costs: Costs | None = None,
    object_radius: float = 0.0,
) -> Plan | NoPlan:
    """`plan_view`, for gains [C] that the caller has."""
    costs = Costs() if costs is None else costs
    for name, value, kind in (
        ("candidates", candidates, Cameras),
        ("floor", floor, FloorMap),
        ("costs", costs, Costs),
    ):
        check_type(name, value, kind)
    worths = as_array("gains", gains, len(candidates))
    if not ((worths >= 0) & (worths < math.inf)).all():
        raise ValueError("gains must be finite and at least 0")
    future, camera = (
        as_poses("object_poses", object_poses, "T"),
        as_poses("camera_pose", camera_pose),
    )
    if not len(future):
        raise ValueError("object_poses must hold the present pose at least, got none")
    radius = as_number("object_radius", object_radius, 0, 1e9)
    if not worths.any():
        return NoPlan("no view has any gain")

    poses = future[:, None] @ np.linalg.inv(candidates.matrices()[0])  # [T, C, 4, 4]
    places, headings, horizon = poses[..., :2, 3], heading_of(poses), len(future) - 1
    avoid = (future[0, :2, 3], radius + floor.robot.radius) if radius else None
    routes = floor.routes(camera[:2, 3], float(heading_of(camera)), avoid, horizon + 1)
    steps = routes.cost_to(places, headings) / floor.robot.stride
    times = np.arange(len(future))[:, None]
    rows, views = np.nonzero((steps <= horizon) & (worths > 0))
    if not len(views):
        return NoPlan(f"no view with any gain can be reached within {horizon} steps")
    totals = (
        costs.sync * np.abs(steps - times)[rows, views]
        + costs.time * rows
        - costs.information * worths[views] / worths.max()
    )
    # Lines of sight cost the most, and one of the first few is nearly always clear.
    order = totals.argsort(kind="stable")
    for run in np.array_split(order, -(-len(order) // 128)):
        clear = floor.is_clear(places[rows[run], views[run]], future[rows[run], :2, 3])
        if clear.any():
            best = run[clear.argmax()]
            at = time, view = int(rows[best]), int(views[best])
            path = routes.path_to(places[at], headings[at])
            numbers = (steps[at], worths[view], totals[best])
            return Plan(view, time, poses[at], path, *map(float, numbers))
    return NoPlan("obstacles hide the object from every view that can be reached")
