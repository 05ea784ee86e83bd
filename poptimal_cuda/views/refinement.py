"""Moving views to better poses nearby."""

import math
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..criteria.custom import CriterionLike
from ..raster.hessians import Hessian
from ..scene.cameras import Cameras
from ..scene.gaussians import Gaussians
from ..scene.poses import Point
from ..scene.settings import RenderSettings
from ..scene.upright import up_of
from ..space.depth import render_depth, typical_depth
from ..space.reach import FreeSpace
from ..space.space_map import SpaceMap
from ..util.checks import as_floats, as_integer, as_number, check_type
from .climbing import climb
from .gauge import Gauge
from .leeway import Allowed, Array, Leeway
from .miniature import Miniature

_RADIUS = 0.5  # scene depths
_BETTER = 1 + 1e-5  # less could be the order of a GPU's sums


def refine_views(
    gaussians: Gaussians,
    cameras: Cameras,
    seen: Hessian,
    *,
    radius: float | None = None,
    turn: float = 60.0,
    fixed_height: bool = False,
    pitch: tuple[float, float] = (-90.0, 90.0),
    up: Point | None = None,
    clearance: float | None = None,
    allowed: Allowed | None = None,
    rounds: int = 6,
    finalists: int = 3,
    criterion: CriterionLike = "D",
    regularization: float | None = None,
    targets: Cameras | None = None,
    space: SpaceMap | None = None,
    weights: Tensor | None = None,
    settings: RenderSettings | None = None,
    max_memory: int | None = None,
) -> Cameras:
    """Cameras nearby, in the same order, each with at least the gain that it had.

    A camera moves in a straight line through free space, and keeps its lens and its roll. Each is
    judged by itself against `seen`. One for which nothing better is found comes back as it was.

    Args:
        radius: How far a camera may move. By default it is half of the distance at which the seen
            cameras have their surfaces. With 0 it only turns.
        turn: By how many degrees its heading and its pitch may each change.
        fixed_height: Whether it must stay at its height along `up`.
        pitch: The lowest and the highest it may look, in degrees above the horizon; (0, 0) is a
            level camera. One that starts outside is tilted in first, whatever gain that costs.
        up: By default it is found from how the seen cameras and these are held.
        clearance: The least distance from a surface, as for `propose_views`.
        allowed: Your own test of free space, in place of the one made from the model and `seen`.
            It takes points [n, 3] in float64 on the CPU, and returns a mask [n].
        rounds: Of the search. Each tries about 20 poses, and at least two for each camera in it.
        finalists: After each round only the best third go on, until this many are left.
        targets: By default, `cameras` as they came. Give the same ones when you pick among the
            results, or they are judged by another measure than they were refined for.
        space: What has been seen to be free. Criterion explore also finds the unknown in it.

    The other arguments are those of `score_views`.

    >>> better = refine_views(gaussians, candidates, seen, fixed_height=True, pitch=(-20, 10))
    """
    check_type("cameras", cameras, Cameras)
    check_type("fixed_height", fixed_height, bool)
    radius = None if radius is None else as_number("radius", radius, 0, 1e15)
    turn, limits = math.radians(as_number("turn", turn, 0, 180)), _as_pitch(pitch)
    rounds = as_integer("rounds", rounds, 1, 1000)
    finalists = as_integer("finalists", finalists, 1, math.inf)
    if allowed is not None and not callable(allowed):
        raise TypeError(f"allowed must be a function of points, got {type(allowed).__name__}")
    options: dict[str, Any] = {
        "criterion": criterion,
        "regularization": regularization,
        "targets": targets,
        "space": space if criterion == "explore" else None,
        "weights": weights,
        "max_memory": max_memory,
    }
    gauge = Gauge(gaussians, cameras, seen, settings=settings, **options)
    if not len(cameras) or not len(gaussians):
        return cameras.copy()

    past = seen.cameras or cameras
    up = up_of(past + cameras) if up is None else up
    clear = None
    if allowed is None and radius != 0:
        model = gaussians.replace(settings=seen.settings)
        free = FreeSpace(model, past, space=space, clearance=clearance, up=up)
        allowed, depth = free.contains, free.depth
        if space is None:  # the model is all that is known, and the caller vouches for the starts
            clear = partial(_keeps_clear, free)
    else:
        scouts = past[:: len(past) // 8 + 1]
        depth = typical_depth(render_depth(gaussians, scouts, (32, 24), seen.settings)) or 1.0
    leeway = Leeway(
        cameras,
        up=up,
        depth=depth,
        radius=_RADIUS * depth if radius is None else radius,
        turn=turn,
        pitch=limits,
        fixed_height=fixed_height,
        allowed=allowed,
        clear=clear,
    )
    # A criterion of the caller's own may hold something for each of the real Gaussians.
    is_built_in = isinstance(criterion, str | int | float)
    guide = Miniature(gaussians, cameras, seen, **options) if is_built_in else gauge

    def rough_gains(rows: Array, points: Array) -> Array:
        return guide.gains(leeway.poses(rows, points)).cpu().numpy()

    rows = np.arange(len(cameras))
    points = np.zeros((len(rows), len(leeway.is_free)))
    result = cameras.copy()
    outside = rows[abs(leeway.pitches.clip(*limits) - leeway.pitches) > 1e-6]
    _move(result, outside, leeway.poses(outside, points[outside]))
    if leeway.is_free.any():
        points = climb(len(rows), leeway.is_free, leeway.limited, rough_gains, rounds, finalists)
    # The miniature may mislead, so the real scene has the last word.
    rows = rows[points.any(1)]
    found = leeway.poses(rows, points[rows])
    found.viewmats = found.viewmats.to(cameras.viewmats.dtype)
    if len(rows):
        before, after = gauge.gains(result[rows.tolist()] + found).cpu().numpy().reshape(2, -1)
        better = np.flatnonzero(after > _BETTER * before)
        _move(result, rows[better], found[better.tolist()])
    return result


def _keeps_clear(free: FreeSpace, points: Tensor) -> Tensor:
    return free.distance(points) >= free.clearance


def _move(cameras: Cameras, rows: Array, to: Cameras) -> None:
    cameras.viewmats[torch.from_numpy(rows)] = to.viewmats.to(cameras.viewmats)


def _as_pitch(pitch: tuple[float, float]) -> tuple[float, float]:
    low, high = (as_number("pitch", end, -90, 90) for end in as_floats("pitch", pitch, 2).tolist())
    if low > high:
        raise ValueError(f"pitch must be the lowest and then the highest, got ({low:g}, {high:g})")
    return math.radians(low), math.radians(high)
