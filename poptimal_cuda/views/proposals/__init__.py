"""Candidate views for those who have none."""

import math
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ...scene.cameras import Cameras
from ...scene.gaussians import Gaussians
from ...scene.poses import Point, upright_frame
from ...space.reach import FreeSpace
from ...space.space_map import SpaceMap
from ...util.checks import as_floats, as_integer, as_number, check_rows, check_type
from .habits import Habits, study
from .placing import DIMENSIONS, Placer, has_a_view
from .survey import Survey

MAX_COUNT = 100_000
_DRAWS, _PROBES = 200, 12  # at most, for each pose asked for
_WIDE = 70.0  # degrees across a view from within, where no camera gives a lens


class Proposals(NamedTuple):
    """Poses, and what they were placed by."""

    cameras: Cameras
    kind: str  # such as "a room"
    up: Tensor
    floor: float  # its height along `up`


def propose_views(
    gaussians: Gaussians,
    like: Cameras | None = None,
    *,
    count: int = 100,
    box: Sequence[Point] | None = None,
    up: Point | None = None,
    start: Point | None = None,
    height: tuple[float, float] | None = None,
    within: float | None = None,
    space: SpaceMap | None = None,
    seed: int = 0,
) -> Cameras:
    """Makes `count` upright poses that a camera can take, spread as evenly as may be.

    They are joined to the cameras `like` by free space, keep clear of surfaces and stay above the
    floor. If those cameras stand round something, so do these. If they look about, as in a room,
    these face any way. The lens and the up direction are theirs too. With no cameras, the model's
    shape tells whether it is an object or a place, and which way is up.

    Args:
        box: Two corners of a target to stand round instead.
        up: In place of the cameras', or of the one found.
        start: A point where a camera can stand. Poses are joined to it.
        height: The lowest and the highest that a pose may be, above the floor. By default poses in
            a place stay near the heights of the cameras `like`.
        within: How far a pose may be from the nearest of the cameras `like`, or else from `start`.
        space: What the cameras `like` have seen, in place of the model's own depth from them.

    Raises:
        ValueError: If there are no cameras, and the model's shape is not enough without `up` or
            `start`.

    >>> candidates = propose_views(scene.gaussians, scene.cameras, count=200)
    """
    limits: dict[str, Any] = {"start": start, "height": height, "within": within, "space": space}
    return make_proposals(gaussians, like, count=count, box=box, up=up, seed=seed, **limits).cameras


@torch.no_grad()
def make_proposals(
    gaussians: Gaussians,
    like: Cameras | None,
    *,
    count: int,
    box: Sequence[Point] | None = None,
    up: Point | None = None,
    start: Point | None = None,
    height: tuple[float, float] | None = None,
    within: float | None = None,
    space: SpaceMap | None = None,
    seed: int = 0,
) -> Proposals:
    """`propose_views`, with what it found out."""
    like, count = Cameras.join([] if like is None else [like]), _check(gaussians, count)
    corners, first = _as_points("box", box, 2, 3), _as_points("start", start, 3)
    top = None if up is None else upright_frame(up)[2]
    if len(like):
        free = FreeSpace(gaussians, like, space=space, up=top, start=first)
        habits = study(gaussians, like, free, corners)
    elif space is not None or (within is not None and first is None):
        name = "space needs" if space is not None else "within needs a start or"
        raise ValueError(f"{name} some seen cameras, got none")
    else:
        habits = Survey(gaussians).habits(top, first, corners)
    if height is not None:
        low, high = as_floats("height", height, 2).tolist()
        if not low <= high:
            raise ValueError(
                f"height must be the lowest and then the highest, got {low} and {high}"
            )
        habits = habits._replace(heights=(habits.floor + low, habits.floor + high))
    if within is not None:
        path = habits.path if len(like) else habits.path[:1]
        habits = habits._replace(path=path, within=as_number("within", within, 0, math.inf))
    cameras = _generate(habits, like, count, seed)
    return Proposals(cameras, habits.kind, habits.frame[2], habits.floor)


@torch.no_grad()
def covering_views(gaussians: Gaussians, count: int, seed: int = 0) -> Cameras:
    """Views of all sides of an object, or of the walls, floor and ceiling of a place.

    Unlike `propose_views` they are not meant to be taken, so it never asks which way is up.
    """
    count = _check(gaussians, count)
    parts = Survey(gaussians).all_sides()
    counts = [(count + index) // len(parts) for index in range(len(parts))]
    none = Cameras.join([])
    sets = [_generate(h, none, n, seed) for h, n in zip(parts, counts, strict=True) if n]
    # Dealt out in turn, so that any run of them covers the whole too.
    places = torch.cat([torch.arange(len(cameras), device="cpu") for cameras in sets])
    return Cameras.join(sets)[places.sort(stable=True).indices]


def _check(gaussians: Gaussians, count: int) -> int:
    check_type("gaussians", gaussians, Gaussians)
    count = as_integer("count", count, 1, MAX_COUNT)
    if not len(gaussians):
        raise ValueError("gaussians must hold something to look at, got none")
    gaussians.prepared().check()
    return count


def _as_points(name: str, value: object, *shape: int) -> Tensor | None:
    if value is None:
        return None
    points = as_floats(name, value, *shape).detach().cpu().double()
    check_rows(name, points, points.isfinite(), "be finite")
    return points


def _generate(habits: Habits, like: Cameras, count: int, seed: int) -> Cameras:
    """A pose is rendered only once all that needs no render has passed."""
    seed, placer = as_integer("seed", seed, 0, 2**53), Placer(habits)
    source = torch.quasirandom.SobolEngine(DIMENSIONS, scramble=True, seed=seed)
    found, drawn, probed = Cameras.join([]), 0, 0
    while len(found) < count and drawn < _DRAWS * count + 4096 and probed < _PROBES * count + 64:
        # As many as should be enough, by the share that has passed so far.
        batch = min(int(1.1 * (count - len(found)) * (drawn + 1) / (len(found) + 1)) + 8, 4096)
        eyes, gazes = placer.draw(source.draw(batch, dtype=torch.float64).cpu())
        drawn, probed = drawn + batch, probed + len(eyes)
        if len(eyes):
            cameras = _cameras(habits, eyes, gazes, like)
            found += cameras[has_a_view(habits, cameras)]
    if not len(found):
        cause = "has a clear view" if probed else "is in free space and within the limits"
        raise ValueError(f"no pose {cause}: give candidates, or other limits")
    if len(found) < count:
        warnings.warn(f"only {len(found)} of {count} poses are clear of the geometry", stacklevel=2)
    found = found[:count]
    found.names = [f"new_{index:04d}" for index in range(len(found))]
    return found


def _cameras(habits: Habits, eyes: Tensor, gazes: Tensor, like: Cameras) -> Cameras:
    """With the lens of the seen camera that has the median field of view."""
    lens: dict[str, Any] = {} if habits.free is None else {"fov": _WIDE}
    cameras = Cameras.look_at(eyes, eyes + habits.room * gazes, up=habits.frame[2], **lens)
    if not len(like):
        return cameras
    model = like[int((like.Ks[:, 0, 0] / torch.from_numpy(like.sizes[:, 0])).median(0).indices)]
    width, height = model.sizes[0].tolist()
    return cameras.replace(Ks=model.Ks.repeat(len(cameras), 1, 1), width=width, height=height)
