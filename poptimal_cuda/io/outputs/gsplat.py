"""The output of gsplat's simple_trainer.

It trains in a frame that it does not save, so that is worked out again from the COLMAP model.
"""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from ...scene.cameras import Cameras
from ...scene.gaussians import Gaussians
from ...scene.poses import rigid
from ...scene.settings import RenderSettings
from ...util.files import naming
from ...util.rotations import shortest_turn
from .. import checkpoints, colmap
from ..images import find_image, image_size
from ..lenses import Distortion, Pinhole, inscribed, not_a_pinhole
from ..limits import MAX_SETTINGS, read_text
from ..listing import Array, Listing, with_pinholes
from ..photographs import pinholes_of
from ..splats import load_gaussians
from .config import Config, find_capture, latest
from .scene import Scene, undistorted

_HALF_TURNS = np.array([[1, 1, 1, 1], [1, -1, -1, 1], [-1, 1, -1, 1], [-1, -1, 1, 1]])


def read(folder: Path, model: Path | None, data: Path | None) -> Scene:
    config = Config(folder / ("cfg.yml" if (folder / "cfg.yml").exists() else "cfg.json"))
    with naming(config.path):
        _refuse_other_kinds(config)
        settings = _settings(config)
    places = ["ckpts/ckpt_*_rank0.pt", "ckpts/ckpt_*.pt", "ply/point_cloud_*.ply"]
    model = model or latest(folder, *places[:: 1 if checkpoints.can_be_read() else -1])
    capture = find_capture(folder, config.get("data_dir"), data)
    if not (sparse := colmap.find(capture)):
        raise ValueError(
            f"{capture} has no COLMAP model: give the capture's place, as data= or --data"
        )
    listing, gaussians = colmap.read(sparse), load_gaussians(model)
    gaussians.settings, taken, to_model = settings, listing.photographed(), np.eye(4)
    if config.flag("normalize_world_space", "true"):
        made = normalized(listing.cameras[taken], colmap.read_points(sparse), gaussians)
        if made is None:
            raise ValueError(f"{sparse} has too few points or cameras to fix gsplat's frame")
        to_model = made
    pinholes = _reduced(listing, capture, config.number("data_factor", 1))
    pinholes = undistorted(pinholes, listing.distortions, _undistort)
    cameras = with_pinholes(listing.cameras.transformed(to_model), pinholes)
    listing.photographs = [
        photograph._replace(distortion=_as_gsplat_takes(photograph.distortion))
        for photograph in listing.photographs
    ]
    every = config.number("test_every", 8)
    seen = [index for place, index in enumerate(taken) if place % every]
    scene = Scene(gaussians, cameras, seen, "gsplat", model, listing, to_model)
    scene.files, scene.undistort = [config.path, *checkpoints.ranks_of(model)], _undistort
    return scene


def _refuse_other_kinds(config: Config) -> None:
    if config.get("model_type").startswith("2dgs"):
        raise ValueError("it is from gsplat's 2DGS trainer, so it holds 2D Gaussians, not 3D ones")
    if (lens := config.get("camera_model", "pinhole")).lower() != "pinhole":
        raise not_a_pinhole(lens)
    if config.flag("app_opt", "false"):
        raise ValueError("the colors come from an appearance network (app_opt), not from SH")
    if (kind := config.get("data_type", "colmap")) != "colmap":
        raise ValueError(f"its data_type is {kind}, and only COLMAP captures can be read")


def _settings(config: Config) -> RenderSettings:
    is_antialiased = config.flag("antialiased", "false")
    settings = RenderSettings.gsplat(antialiased=is_antialiased, eps2d=config.number("eps2d", 0.3))
    # gsplat lowered its cap on alpha within days of gaining this option.
    max_alpha = 0.99 if "load_exposure" in config.content else settings.max_alpha
    near = max(1e-9, float(config.get("near_plane", str(settings.near))))
    return replace(settings, near=near, max_alpha=max_alpha)


def _reduced(listing: Listing, capture: Path, factor: float) -> list[Pinhole]:
    """It divides the lenses by the factor, and then stretches all as the first image asks."""
    pinholes = pinholes_of(listing.cameras)
    if not pinholes:
        return []
    full, first = np.array(pinholes[0][4:]), listing.frames[0]["file_path"]
    extra, is_suffixed = capture / "ext_metadata.json", factor > 1
    if extra.is_file():
        with naming(extra):
            is_suffixed &= not json.loads(read_text(extra, MAX_SETTINGS)).get("no_factor_suffix")
    folder = capture / (f"images_{factor:g}" if is_suffixed else "images")
    file = find_image(folder / first) or find_image((folder / first).with_suffix(""))
    if file and (factor <= 1 or file.suffix.lower() != ".jpg"):
        actual = np.array(image_size(file))
    else:  # it reduces JPEGs anew, from the originals
        original = find_image(listing.images[0])
        actual = np.round((np.array(image_size(original)) if original else full) / factor)
    stretch = actual / np.maximum(1, full // factor)
    return [
        lens.scaled(*stretch / factor, *np.floor_divide(lens[4:], factor) * stretch + 1e-6)
        for lens in pinholes
    ]


def _as_gsplat_takes(distortion: Distortion | None) -> Distortion | None:
    """It applies a fisheye's polynomial to the radius, where COLMAP applies it to the angle."""
    return distortion and distortion._replace(model="OPENCV")


def _undistort(camera: Pinhole, distortion: Distortion) -> Pinhole:
    if not distortion.is_fisheye:
        return inscribed(camera, distortion)
    # It keeps the focal length, and cuts off the rows and columns that have no pixel to show.
    size, ends = np.array(camera[4:]), []
    for axis in (0, 1):
        lines = [np.arange(size[axis]), np.linspace(0, size[1 - axis] - 1, 33)]
        pixels = np.stack(np.meshgrid(*lines)[:: 1 - 2 * axis], axis=-1)
        rays = distortion._replace(model="OPENCV").apply((pixels - camera[2:4]) / camera[:2])
        places = rays * camera[:2] + size // 2
        (kept,) = ((places > 0) & (places < size - 1)).all(-1).any(0).nonzero()
        ends.append((kept[0], kept[-1] + 1) if len(kept) else (0, size[axis]))
    (left, right), (top, bottom) = ends
    return Pinhole(*camera[:2], camera.cx - left, camera.cy - top, right - left, bottom - top)


def normalized(cameras: Cameras, points: Array, gaussians: Gaussians) -> Array | None:
    """From COLMAP's frame to the one that it trains in. None if there is too little to fix it."""
    if len(points) < 3 or len(cameras) < 2 or not np.isfinite(points).all():
        return None
    level = _level(cameras)
    return _principal_frame(_apply(level, points), gaussians) @ level


def _apply(transform: Array, points: Array) -> Array:
    return points @ transform[:3, :3].T + transform[:3, 3]


def _level(cameras: Cameras) -> Array:
    """Turns the cameras' mean down to y, centers their focus, and makes its median distance 1."""
    axes, centers = cameras.viewmats.numpy()[:, :3, :3], cameras.centers.numpy()
    turn = shortest_turn(axes[:, 1].mean(0), np.array([0.0, 1, 0]))
    centers, forwards = centers @ turn.T, axes[:, 2] @ turn.T
    focus = np.median(centers - (centers * forwards).sum(1, keepdims=True) * forwards, axis=0)
    scale = 1 / np.median(np.linalg.norm(centers - focus, axis=1))
    return rigid(scale * turn[None], -scale * focus[None])[0]


def _principal_frame(points: Array, gaussians: Gaussians) -> Array:
    """Puts the points' median at the origin, and their principal axes on x, y and z.

    The signs of those axes depend on gsplat's version and on its LAPACK. So the usual ones give
    way to others under which the points lie clearly nearer to the Gaussians.
    """
    middle = np.median(points, axis=0)
    axes = np.linalg.eigh(np.cov(points.T))[1].T[::-1].copy()
    axes[0] *= np.sign(np.linalg.det(axes))
    frame = rigid(axes[None], -(axes @ middle)[None])[0]
    heights = _apply(frame, points)[:, 2]
    frame *= _HALF_TURNS[int(np.median(heights) > heights.mean())][:, None]
    if not len(gaussians):
        return frame
    frames = _HALF_TURNS[:, :, None] * frame
    means = gaussians.means[:: len(gaussians) // 20_000 + 1].double()
    samples = (torch.from_numpy(_apply(f, points[:: len(points) // 500 + 1])) for f in frames)
    gaps = np.array([torch.cdist(sample, means).amin(1).quantile(0.75) for sample in samples])
    return frames[(gaps * [0.7, 1, 1, 1]).argmin()]
