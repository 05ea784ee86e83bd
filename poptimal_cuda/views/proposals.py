"""Candidate views for those who have none."""

import math
import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..raster.rendering import render
from ..scene.cameras import Cameras
from ..scene.gaussians import Gaussians
from ..scene.poses import Point, upright_frame
from ..scene.settings import RenderSettings
from ..scene.upright import up_of
from ..util.checks import as_floats, as_integer, check_type
from ..util.rotations import matrices_of

MAX_COUNT = 100_000
_PROBE = 16  # pixels each way in the renders that look for obstacles
_STUDIED = 24  # of the seen cameras
_TRIES = 12  # for each pose asked for
_CLOSEST = 0.4  # how near to things a candidate may be, as a share of how near the seen views are


class _Habits(NamedTuple):
    """How the scene has been looked at."""

    focus: Tensor | None  # that the cameras stand round; None if they look about from within
    distances: Tensor  # [n]: of the cameras from that
    rises: tuple[float, float]  # the range of elevations, in radians: of eyes, or else of gazes
    room: float  # the depth within which things count as in the way
    reach: float  # the least share of its distance that a candidate must see towards the focus


def propose_views(
    gaussians: Gaussians,
    like: Cameras | None = None,
    *,
    count: int = 100,
    box: Sequence[Point] | None = None,
    up: Point | None = None,
    seed: int = 0,
) -> Cameras:
    """Makes `count` upright poses that are clear of the geometry, spread as evenly as may be.

    If the cameras `like` stand round something, so do these, at their distances and on all sides.
    If they look about from within a room, these stand within sight of them and face any way. The
    lens and the up direction are theirs too. Without them, poses cover a sphere round the scene.

    Args:
        box: Two corners of a target to stand round instead.
        up: In place of the cameras'. With neither, it is -y.

    >>> candidates = propose_views(scene.gaussians, scene.cameras, count=200)
    """
    check_type("gaussians", gaussians, Gaussians)
    like = Cameras.join([] if like is None else [like])
    count = as_integer("count", count, 1, MAX_COUNT)
    if not len(gaussians):
        raise ValueError("gaussians must hold something to look at, got none")
    gaussians.prepared().check()
    corners = None if box is None else as_floats("box", box, 2, 3).cpu().double()
    frame = upright_frame(up_of(like) if up is None else up)
    studied = like[:: len(like) // _STUDIED + 1]
    with torch.no_grad():
        habits = (
            _study(gaussians, studied, corners, frame[2])
            if len(like)
            else _guess(gaussians, corners)
        )
        source = torch.quasirandom.SobolEngine(
            5, scramble=True, seed=as_integer("seed", seed, 0, 2**53)
        )
        found, tried = Cameras.join([]), 0
        while len(found) < count and tried < _TRIES * count + 64:
            draws = source.draw(max(count - len(found), count // 4, 8), dtype=torch.float64).cpu()
            tried += len(draws)
            cameras = _with_lens(_draw(gaussians, like, habits, frame, draws), like)
            found += cameras[_is_clear(gaussians, cameras, habits)]
    if not len(found):
        raise ValueError(
            "no pose is both clear of the geometry and in sight of it: give candidates"
        )
    if len(found) < count:
        warnings.warn(f"only {len(found)} of {count} poses are clear of the geometry", stacklevel=2)
    found = found[:count]
    found.names = [f"new_{index:04d}" for index in range(len(found))]
    return found


def core_of(gaussians: Gaussians) -> tuple[Tensor, float]:
    """The center and the radius of the scene, without its sky and its strays."""
    step = len(gaussians) // 100_000 + 1
    means = gaussians.means.detach()[::step].cpu().double()
    center = means.quantile(means.new_tensor([0.2, 0.8]), dim=0).mean(0)
    half, most = (means - center).norm(dim=1).quantile(means.new_tensor([0.5, 0.99])).tolist()
    size = float(gaussians.log_scales.detach()[::step].amax(1).median().exp())
    return center, max(min(most, 2.5 * half) + 2 * size, 1e-6)


def _depths(gaussians: Gaussians, cameras: Cameras, scale: float, side: int = _PROBE) -> Tensor:
    """[C, side, side]: the mean depth of what each pixel shows, or infinity for nothing much."""
    small = cameras.resized(np.full((len(cameras), 2), side))
    _, depth, alpha = render(
        gaussians, small, settings=RenderSettings(near=max(1e-3 * scale, 1e-9))
    )
    return torch.where(alpha > 0.2, depth / alpha, math.inf).cpu().double()


def _nearness(depths: Tensor) -> Tensor:
    """[C]: the depth within which the nearest tenth of each view lies."""
    return depths.flatten(1).kthvalue(_PROBE**2 // 10, dim=1).values


def _ahead(depths: Tensor) -> Tensor:
    """[C]: the depth in the middle of each view."""
    middle = slice(_PROBE // 2 - 2, _PROBE // 2 + 2)
    return depths[:, middle, middle].flatten(1).median(1).values


def _guess(gaussians: Gaussians, corners: Tensor | None) -> _Habits:
    center, radius = core_of(gaussians)
    if corners is not None:
        center, radius = corners.mean(0), float((corners[1] - corners[0]).norm()) / 2 or radius
    distance = 2.4 * radius  # at which it fills a view of 50 degrees
    return _Habits(center, center.new_tensor([distance]), (-1.45, 1.45), 0.2 * distance, 0.3)


def _study(gaussians: Gaussians, like: Cameras, corners: Tensor | None, up: Tensor) -> _Habits:
    centers, gazes = like.centers, like.viewmats[:, 2, :3]
    depths = _depths(gaussians, like, core_of(gaussians)[1])
    shown = torch.where(depths.isfinite(), depths, math.nan).flatten(1).nanmedian(1).values
    if shown.isnan().all():
        raise ValueError(
            "none of the seen cameras sees a Gaussian. They and the scene may be in different "
            "coordinate frames"
        )
    shown = shown.nan_to_num(float(shown.nanmedian()))
    room = _CLOSEST * float(torch.minimum(_nearness(depths), shown).median())

    # The point nearest to all optical axes, and where those leave it open, to what they show.
    across = torch.eye(3).to(gazes) - gazes[:, :, None] * gazes[:, None]
    hit = (centers + shown[:, None] * gazes).median(0).values
    pull = (across @ centers[:, :, None]).mean(0)[:, 0] + 1e-3 * hit
    focus = torch.linalg.solve(across.mean(0) + 1e-3 * torch.eye(3).to(gazes), pull)
    offsets = centers - (focus if corners is None else corners.mean(0))
    distances = offsets.norm(dim=1).clamp(min=room)
    # Parallel axes meet nowhere, but with empty space in view they still look at an object.
    miss = (-offsets / distances[:, None] - gazes).norm(dim=1).median()
    converge = miss < 0.5 * (gazes - gazes.mean(0)).norm(dim=1).median()
    if corners is None and not (converge or (miss < 0.45 and depths.isinf().double().mean() > 0.2)):
        low, high = (gazes @ up).clamp(-1, 1).asin().aminmax()
        return _Habits(
            None, shown, (max(float(low) - 0.2, -1.4), min(float(high) + 0.2, 1.4)), room, 0
        )
    low, high = (offsets @ up / distances).clamp(-1, 1).asin().aminmax()
    rises = (max(float(low) - 0.1, -1.45), min(max(float(high) + 0.25, 1.0), 1.45))
    reach = min(0.7 * float((shown / distances).median()), 0.7)
    return _Habits(centers[0] - offsets[0], distances, rises, room, reach)


def _draw(
    gaussians: Gaussians, like: Cameras, habits: _Habits, frame: Tensor, draws: Tensor
) -> Cameras:
    """A pose for each row of numbers from 0 to 1."""

    def directions(turns: Tensor, heights: Tensor) -> Tensor:
        level, angles = (1 - heights**2).sqrt(), 2 * math.pi * turns
        return torch.stack([level * angles.cos(), level * angles.sin(), heights], dim=1) @ frame

    low, high = map(math.sin, habits.rises)
    ways = directions(draws[:, 0], low + (high - low) * draws[:, 1])
    if habits.focus is not None:
        distances = habits.distances.quantile(0.1 + 0.8 * draws[:, 2])
        return Cameras.look_at(habits.focus + distances[:, None] * ways, habits.focus, up=frame[2])
    # A level step from a seen camera, at most halfway to whatever is in the way.
    starts = like.centers[(draws[:, 2] * len(like)).long()]
    steps = directions(draws[:, 3], torch.zeros_like(draws[:, 3]))
    rays = Cameras.look_at(starts, starts + steps, up=frame[2], fov=30)
    free = (
        _depths(gaussians, rays, habits.room, 4)
        .flatten(1)
        .amin(1)
        .clamp(max=float(habits.distances.median()))
    )
    eyes = starts + (0.5 * draws[:, 4] * free)[:, None] * steps
    return Cameras.look_at(eyes, eyes + ways, up=frame[2])


def _with_lens(cameras: Cameras, like: Cameras) -> Cameras:
    """That of the seen camera with the median field of view."""
    if not len(like):
        return cameras
    model = like[int((like.Ks[:, 0, 0] / torch.from_numpy(like.sizes[:, 0])).median(0).indices)]
    width, height = model.sizes[0].tolist()
    return cameras.replace(Ks=model.Ks.repeat(len(cameras), 1, 1), width=width, height=height)


def _is_clear(gaussians: Gaussians, cameras: Cameras, habits: _Habits) -> Tensor:
    """[C]: whether each is outside all solid Gaussians, and sees something that is not too near."""
    depths = _depths(gaussians, cameras, habits.room)
    clear = (_nearness(depths) > habits.room) & depths.isfinite().flatten(1).any(1)
    if habits.focus is not None:
        clear &= _ahead(depths) > habits.reach * (cameras.centers - habits.focus).norm(dim=1)
    # A render misses a Gaussian that is round the camera with its mean behind.
    solid = gaussians.logit_opacities > 0
    means, quats = gaussians.means[solid], gaussians.quats[solid]
    radii = 2 * gaussians.log_scales[solid].float().exp() + 0.2 * habits.room
    longest, eyes = radii.amax(1), cameras.centers.to(means)
    for index in clear.nonzero()[:, 0].tolist():
        offsets = eyes[index] - means
        near = (offsets.norm(dim=1) < longest).nonzero()[:, 0]
        axes = torch.from_numpy(matrices_of(quats[near].cpu().double().numpy()))
        local = (offsets[near, None].cpu().double() @ axes)[:, 0] / radii[near].cpu()
        clear[index] = not (local.norm(dim=1) < 1).any()
    return clear
