"""The output of gsplat's simple_trainer.

It trains in a frame that it does not save, so that is worked out again from the COLMAP model.
"""

from pathlib import Path

import numpy as np
import torch

from ...scene.cameras import Cameras
from ...scene.gaussians import Gaussians
from ...scene.poses import rigid
from ...scene.settings import RenderSettings
from ...util.files import naming
from ...util.rotations import matrices_of
from .. import checkpoints, colmap
from ..lenses import not_a_pinhole
from ..listing import Array
from ..splats import load_gaussians
from .scene import Config, Scene, find_capture, latest

_HALF_TURNS = np.array([[1, 1, 1, 1], [1, -1, -1, 1], [-1, 1, -1, 1], [-1, -1, 1, 1]])


def read(folder: Path, model: Path | None, data: Path | None) -> Scene:
    config = Config(folder / "cfg.yml")
    with naming(config.path):
        if (lens := config.get("camera_model", "pinhole")) != "pinhole":
            raise not_a_pinhole(lens)
        if config.flag("app_opt", "false"):
            raise ValueError("the colors come from an appearance network (app_opt), not from SH")
    places = ["ckpts/ckpt_*_rank0.pt", "ply/point_cloud_*.ply"]
    model = model or latest(folder, *places[:: 1 if checkpoints.can_be_read() else -1])
    capture = find_capture(folder, config.get("data_dir"), data)
    if not (sparse := colmap.find(capture)):
        raise ValueError(
            f"{capture} has no COLMAP model: give the capture's place, as data= or --data"
        )
    listing, gaussians = colmap.read(sparse), load_gaussians(model)
    gaussians.settings = RenderSettings.gsplat(antialiased=config.flag("antialiased", "false"))
    to_model = np.eye(4)
    if config.flag("normalize_world_space", "true"):
        points = colmap.read_points(sparse)
        if len(points) < 3 or len(listing.cameras) < 2 or not np.isfinite(points).all():
            raise ValueError(f"{sparse} has too few points or cameras to fix gsplat's frame")
        to_model = _level(listing.cameras)
        to_model = _principal_frame(_apply(to_model, points), gaussians) @ to_model
    cameras = listing.cameras.transformed(to_model).scaled(1 / config.number("data_factor", 1))
    every = config.number("test_every", 8)
    seen = [index for index in range(len(cameras)) if index % every]
    files = [config.path, *checkpoints.ranks_of(model)]
    return Scene(gaussians, cameras, seen, "gsplat", model, listing, to_model, files)


def _apply(transform: Array, points: Array) -> Array:
    return points @ transform[:3, :3].T + transform[:3, 3]


def _level(cameras: Cameras) -> Array:
    """Turns the cameras' mean down to y, centers their focus, and makes its median distance 1."""
    axes, centers = cameras.viewmats.numpy()[:, :3, :3], cameras.centers.numpy()
    down = axes[:, 1].mean(0) / np.linalg.norm(axes[:, 1].mean(0))
    shortest = np.array([[1 + down[1], *np.cross(down, [0, 1, 0])]])
    turn = matrices_of(shortest if shortest.any() else np.array([[0.0, 0, 0, 1]]))[0]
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
