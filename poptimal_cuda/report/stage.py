"""The scene and its cameras, as stage.js draws them."""

import base64
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..scene.cameras import Cameras
from ..scene.gaussians import SH_DC
from ..scene.poses import upright_frame
from ..util.colors import as_bytes
from ..views.selection import Choice
from .findings import Subject

_POINTS = 40_000  # Gaussians
_CAMERAS = 3_000  # of each kind


def encoded(data: bytes) -> str:
    return base64.b64encode(data).decode()


def corner_rays(cameras: Cameras) -> Tensor:
    """[C, 4, 3] in the world, of unit length: through the corners of each image, in turn."""
    cameras = Cameras.join([cameras])
    corners = np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) * cameras.sizes[:, None]
    rays = torch.from_numpy(np.insert(corners, 2, 1, axis=2)).double() @ cameras.Ks.inverse().mT
    return torch.nn.functional.normalize(rays, dim=2) @ cameras.viewmats[:, :3, :3]


def stage_data(subject: Subject, choice: Choice) -> dict[str, Any]:
    """z is up, and most cameras are within 1 of the origin."""
    sight, frame = subject.sight, upright_frame(subject.up)
    every = subject.seen + subject.candidates
    eyes, means, colors = every.centers, *_sample(subject)
    if sight.is_lone:
        center = means.median(0).values
    else:  # its ceiling would hide all else
        is_low = means @ frame[2] < (eyes @ frame[2]).max() + 0.1 * sight.depth
        means, colors = means[is_low], colors[is_low]
        center = (eyes @ frame.T).quantile(eyes.new_tensor([0.02, 0.98]), dim=0).mean(0) @ frame
    radius = max(float((eyes - center).norm(dim=1).quantile(0.9)), sight.depth)

    def placed(points: Tensor) -> Tensor:
        return (points - center) @ frame.T / radius

    def frusta(cameras: Cameras, places: Sequence[int]) -> list[dict[str, Any]]:
        chosen = Cameras.join([cameras[list(places)]])
        spots = placed(chosen.centers).round(decimals=4).tolist()
        rays = (corner_rays(chosen) @ frame.T).round(decimals=3).tolist()
        rows = zip(chosen.names, spots, rays, strict=True)
        return [{"name": name, "eye": eye, "rays": four} for name, eye, four in rows]

    def packed(values: Tensor) -> str:
        return encoded((values.float() if values.is_floating_point() else values).numpy().tobytes())

    picked = {place: rank for rank, place in enumerate(choice.indices, start=1)}
    count, seen = len(subject.candidates), subject.seen
    shown = sorted({*range(0, count, count // _CAMERAS + 1), *picked})
    candidates = frusta(subject.candidates, shown)
    for camera, place in zip(candidates, shown, strict=True):
        camera |= {"gain": choice.first_gains[place], "pick": picked.get(place, 0)}
    tiles, side = sight.unseen_ground(frame)
    is_unseen = ~sight.has_seen(means) if len(seen) else torch.zeros_like(means[:, 0])
    return {
        "isPlace": not sight.is_lone,
        "points": packed(placed(means)),
        "colors": packed(as_bytes(colors)),
        "isUnseen": packed(is_unseen.byte()),
        "tiles": packed(placed(tiles)),
        "tileSide": side / radius,
        "seen": frusta(seen, range(0, len(seen), len(seen) // _CAMERAS + 1)),
        "candidates": candidates,
    }


def _sample(subject: Subject) -> tuple[Tensor, Tensor]:
    """Means and colors, in proportion to opacity: the first to ring of exponential clocks."""
    g = subject.gaussians.detach()
    chances = g.logit_opacities.float().sigmoid().cpu() + 1e-6
    waits = torch.empty_like(chances).exponential_(generator=torch.Generator().manual_seed(0))
    rows = (chances / waits).topk(min(_POINTS, len(g))).indices
    rows = rows[chances[rows] >= min(0.1, float(chances.median()))]
    return g.means[rows].cpu().double(), g.sh[rows, 0].cpu().float() * SH_DC + 0.5
