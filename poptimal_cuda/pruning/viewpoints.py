"""The views that a smaller model is fitted at, and others that it is checked at."""

import math
import warnings
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..scene.cameras import Cameras
from ..scene.gaussians import Gaussians
from ..scene.poses import rigid_tensors
from ..scene.spacing import farthest_points, pose_features
from ..util.rotations import matrices_of
from ..views.proposals import covering_views
from ..views.proposals.probes import panoramas

BATCHES = 64  # that the views for fitting are split into
_PLACE = 0.5  # if a view has less of the scene in frame, it looks about from within
_CHECKS = 32  # views, or twice as many in a place
_SIGHTINGS = 0.8  # of the average Gaussian in a batch
_BATCH_SIZES = (2, 24)
_PLACES_EACH = 10  # that are generated for each panorama to be chosen from
_SAMPLE = 2048  # of the means, for what the cameras have in frame
_SHIFTS = (0.05, 0.25)  # of a pose, in units of the depth of the near things that it shows
_GRID = 10  # cells each way
_FACE = 1024  # pixels each way, of a panorama's face
_MOST_ZOOM = 2.0
_TURN = 0.08  # of a pose, as a share of its field of view


class Viewpoints(NamedTuple):
    fit: Cameras
    check: Cameras
    batch_size: int
    framed: float  # the share of the Gaussians that a view has in frame
    filled: float  # the share of a view that they fill, roughly

    @property
    def is_place(self) -> bool:
        return self.framed < _PLACE


def choose_viewpoints(gaussians: Gaussians, cameras: Cameras | None, seed: int) -> Viewpoints:
    """Near the capture's cameras, or without them wherever a visitor could look from."""
    means = gaussians.means[:: len(gaussians) // _SAMPLE + 1].cpu().double()
    wanted = BATCHES * _BATCH_SIZES[0] + _CHECKS
    seeds = _generated(gaussians, wanted, seed) if cameras is None else Cameras.join([cameras])
    points = _project(means, seeds)
    shares = points[:, 2].isfinite().double().mean(1)
    if not shares.any():
        raise ValueError(
            "none of the cameras sees a Gaussian. They and the scene may be in different "
            "coordinate frames, or the poses in another convention"
        )
    framed = float(shares[shares > 0].mean())
    batch_size = int(np.clip(round(_SIGHTINGS / framed), *_BATCH_SIZES))
    is_place = framed < _PLACE
    fitted, checked = BATCHES * batch_size, _CHECKS * (2 if is_place else 1)
    random = torch.Generator().manual_seed(seed)

    if cameras is None and len(seeds) == wanted and is_place:
        seeds = _generated(gaussians, _PLACES_EACH * fitted // 6 + checked, seed)
        points = _project(means, seeds)
    if cameras is not None or len(seeds) < wanted:  # or too few poses are clear
        sees = points[:, 2].isfinite().any(1)
        fit, check = (_near(seeds[sees], points[sees, 2], n, random) for n in (fitted, checked))
    else:
        is_outside = points[:, 2].isfinite().double().mean(1) > _PLACE
        seeds = _filling_the_frame(seeds, points, is_outside)
        check, fit, is_outside = seeds[:checked], seeds[checked:], is_outside[checked:]
        if is_place:
            outside = fit[is_outside][: fitted // 4]
            fit = outside + _panoramas(fit[~is_outside], fitted - len(outside), random)
            fit = fit[torch.randperm(len(fit), generator=random, device="cpu")]
    return Viewpoints(fit, check, batch_size, framed, _filled(means, check))


def _panoramas(cameras: Cameras, count: int, random: torch.Generator) -> Cameras:
    """About `count` views: the faces of randomly turned cubes, at some of these cameras' places.

    The places are as far apart as can be. Views drawn at random would leave small rooms, and some
    walls of large ones, unseen.
    """
    eyes = cameras.centers[farthest_points(cameras.centers, count // 6)]
    quats = torch.randn(len(eyes), 4, generator=random, dtype=torch.float64, device="cpu")
    frames = torch.from_numpy(matrices_of(quats.numpy()))
    faces = Cameras.join(panoramas(eye[None], up) for eye, up in zip(eyes, frames, strict=True))
    return faces.resized(np.full((len(faces), 2), _FACE))


def _generated(gaussians: Gaussians, count: int, seed: int) -> Cameras:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "only .* poses are clear")  # the rest are made from those
        return covering_views(gaussians, count, seed)


def _project(means: Tensor, cameras: Cameras) -> Tensor:
    """[C, 3, n]: x and y from 0 to 1, and the camera z. All are NaN for what is out of frame."""
    lenses = cameras.Ks @ cameras.viewmats[:, :3]
    lenses[:, :2] /= torch.from_numpy(cameras.sizes)[:, :, None]
    parts = []
    for some in lenses.split(256):
        points = (some[:, :, :3] @ means.T + some[:, :, 3:]).float()
        points[:, :2] /= points[:, 2:]
        is_inside = (points > 0).all(1) & (points[:, :2] < 1).all(1)
        parts.append(points.where(is_inside[:, None], math.nan))
    return torch.cat(parts)


def _filled(means: Tensor, cameras: Cameras) -> float:
    """The share of a coarse grid's cells that hold a mean, in the fuller views."""
    x, y, _ = (_GRID * _project(means, cameras)).floor().unbind(1)
    cells = (y * _GRID + x).nan_to_num(_GRID**2).long()
    is_held = torch.zeros(len(cameras), _GRID**2 + 1, device="cpu").scatter_(1, cells, 1)
    return max(float(is_held[:, :-1].mean(1).quantile(0.75)), 0.1)


def _filling_the_frame(cameras: Cameras, points: Tensor, is_outside: Tensor) -> Cameras:
    """Zoomed in on an object, as a visitor would be. Empty borders would flatter the PSNR."""
    ends = points[:, :2].double().nanquantile(cameras.Ks.new_tensor([0.002, 0.998]), dim=2)
    low, high = ends[0].where(is_outside[:, None], 0), ends[1].where(is_outside[:, None], 1)
    turns = _turns_to(_fields_of_view(cameras) * ((low + high) / 2 - 0.5))
    Ks = cameras.Ks.clone()
    Ks[:, [0, 1], [0, 1]] *= (0.9 / (high - low).amax(1, keepdim=True)).clamp(1, _MOST_ZOOM)
    moves = rigid_tensors(turns, torch.zeros_like(turns[:, 0]))
    return cameras.replace(viewmats=moves @ cameras.viewmats, Ks=Ks)


def _near(cameras: Cameras, depths: Tensor, count: int, random: torch.Generator) -> Cameras:
    """Poses a step aside from these, which still face what these show. None is one of them."""

    def normal(width: int) -> Tensor:
        draws = torch.randn(count, width, generator=random, dtype=torch.float64, device="cpu")
        return draws.clamp(-2, 2)

    features = pose_features(cameras, float(depths.nanmedian()))
    spread = torch.tensor(farthest_points(features, count), device="cpu")
    # In this order any run of them is spread out too, and a long video counts as its places do.
    rows = spread[torch.arange(count, device="cpu") % len(spread)]
    near, middle = depths[rows].double().nanquantile(features.new_tensor([0.1, 0.5]), dim=1)
    chosen, centers = cameras[rows], cameras.centers
    gaps = torch.cdist(centers[rows], centers)
    gaps = gaps.where(gaps > 1e-3 * near[:, None], math.inf).amin(1)
    shifts = normal(3) * (gaps / 3).clamp(_SHIFTS[0] * near, _SHIFTS[1] * near)[:, None]

    aims = middle[:, None] * _TURN * _fields_of_view(chosen) * normal(2)  # in the camera's frame
    turns = _turns_to((aims - shifts[:, :2]) / (middle - shifts[:, 2])[:, None])
    moves = rigid_tensors(turns, -(turns @ shifts[:, :, None])[:, :, 0])
    return chosen.replace(viewmats=moves @ chosen.viewmats)


def _fields_of_view(cameras: Cameras) -> Tensor:
    """[C, 2]: the width and the height of the frame at a camera z of 1."""
    return torch.from_numpy(cameras.sizes) / cameras.Ks[:, [0, 1], [0, 1]]


def _turns_to(tangents: Tensor) -> Tensor:
    """[C, 3, 3]: the shortest rotations that bring the rays at x / z and y / z [C, 2] to z."""
    x, y = tangents.unbind(1)
    quats = torch.stack([1 + (1 + x * x + y * y).sqrt(), y, -x, torch.zeros_like(x)], dim=1)
    return torch.from_numpy(matrices_of(quats.numpy()))
