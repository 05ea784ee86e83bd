"""How a scene has been photographed, which generated poses follow."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from ...scene.cameras import Cameras
from ...scene.gaussians import Gaussians
from ...space.reach import FreeSpace
from .gravity import floor_level
from .probes import Probe, nearness

_STUDIED = 24  # of the seen cameras
CLOSEST = 0.4  # how near to things a candidate may look, as a share of how near the seen views do
# How far above and below the seen cameras a pose may be, in scene depths.
_STRETCH_IN_ORBIT, _STRETCH = 0.2, 0.05
_OVERLAP = 0.3  # of a view shows space that was seen, or its photograph could not be posed
_WITHIN = 1.0  # scene depths from the seen cameras: farther off, the model's depth is a guess


class Orbit(NamedTuple):
    """Poses stand round a focus, and look at it."""

    focus: Tensor
    distances: Tensor  # [n], to draw from
    reach: float  # the least share of its distance that a pose must see towards the focus
    radius: float = math.inf  # of a target: a pose must also see as far as that


class Habits(NamedTuple):
    """Tensors are in float64 on the CPU, and heights are along `frame[2]`, which is up."""

    kind: str  # for people: "an object", "a room" and so on
    frame: Tensor
    probe: Probe
    free: FreeSpace | None  # None where nothing but the probe limits a pose
    path: Tensor  # [n, 3]: where cameras have stood, or must have
    floor: float
    heights: tuple[float, float]
    orbit: Orbit | None  # None if poses look about from within
    rises: tuple[float, float]  # the range of elevations, in radians: of eyes, or else of gazes
    room: float  # the depth within which things count as in the way
    within: float = math.inf  # of the path
    cover: float = 0.0  # the share of a view that must show the model
    overlap: float = 0.0  # and the share that must show it in space that has been seen
    aims: Tensor | None = None  # [n, 3]: what to look at from within, if not any way


def study(gaussians: Gaussians, like: Cameras, free: FreeSpace, corners: Tensor | None) -> Habits:
    """From the seen cameras, and the `corners` [2, 3] of a target if there is one."""
    probe = Probe(gaussians, free.model, free.depth, like.centers)
    path, up, some = like.centers, free.frame[2], like[:: len(like) // _STUDIED + 1]
    centers, gazes, depths = some.centers, some.viewmats[:, 2, :3], probe.depths(some)
    shown = depths.where(depths.isfinite(), math.nan).flatten(1).nanmedian(1).values
    shown = shown.nan_to_num(free.depth)
    room = CLOSEST * float(torch.minimum(nearness(depths), shown).median())
    focus = _focus_of(centers, gazes, shown, free.is_lone) if corners is None else corners.mean(0)

    lowest, highest = map(float, (path @ up).aminmax())
    level = float(free.origin @ up)
    floor = level + floor_level(free.surface, highest - level, is_lone=free.is_lone)
    stretch = free.depth * (_STRETCH if focus is None else _STRETCH_IN_ORBIT)
    stretch = math.inf if free.is_lone and focus is not None else stretch
    heights = (max(lowest - stretch, min(lowest, floor + free.clearance)), highest + stretch)
    if free.is_lone and lowest < floor:  # it has been photographed from below
        heights = (lowest - stretch, heights[1])

    if focus is None:
        low, high = map(float, (gazes @ up).clamp(-1, 1).asin().aminmax())
        rises = (max(low - 0.2, -1.4), min(high + 0.2, 1.4))
        shared = (free.frame, probe, free, path, floor, heights)
        return Habits("a place", *shared, None, rises, room, _WITHIN * free.depth, overlap=_OVERLAP)
    distances = (centers - focus).norm(dim=1).clamp(min=room)
    reach = min(0.7 * float((shown / distances).median()), 0.7)
    if free.is_lone:
        low, high = map(float, ((centers - focus) @ up / distances).clamp(-1, 1).asin().aminmax())
        rises = (max(low - 0.1, -1.45), min(max(high + 0.25, 1.0), 1.45))
        kind, orbit = "an object", Orbit(focus, distances, reach)
    else:
        kind, rises = "a subject in its surroundings", (-1.3, 1.3)
        orbit = Orbit(focus, distances, reach) if corners is None else round_box(corners, room)
    return Habits(kind, free.frame, probe, free, path, floor, heights, orbit, rises, room)


def round_box(corners: Tensor, room: float) -> Orbit:
    """From where it fills a view, to where it is a third as wide."""
    radius = float((corners[1] - corners[0]).norm()) / 2
    nearest = max(1.5 * radius, radius + 1.5 * room)
    return Orbit(corners.mean(0), nearest * corners.new_tensor([1, 2.5]), 0.0, radius)


def _focus_of(centers: Tensor, gazes: Tensor, shown: Tensor, is_lone: bool) -> Tensor | None:
    """What the cameras stand round, or None if they look about. `shown` are their depths."""
    # The point nearest to all optical axes, and where those leave it open, to what they show.
    across = torch.eye(3).to(gazes) - gazes[:, :, None] * gazes[:, None]
    hit = (centers + shown[:, None] * gazes).median(0).values
    pull = (across @ centers[:, :, None]).mean(0)[:, 0] + 1e-3 * hit
    focus: Tensor = torch.linalg.solve(across.mean(0) + 1e-3 * torch.eye(3).to(gazes), pull)
    miss = (torch.nn.functional.normalize(focus - centers) - gazes).norm(dim=1).median()
    converge = miss < min(0.45, 0.5 * float((gazes - gazes.mean(0)).norm(dim=1).median()))
    # Parallel axes meet nowhere, but with empty space in view they still look at an object.
    return focus if converge or (miss < 0.45 and is_lone) else None
