"""Gaussians fused from RGB-D frames: one disc for each patch of surface that has been seen."""

import numpy as np
import torch
from numpy.typing import NDArray

import poptimal_cuda as po
from poptimal_cuda.mapping.surfels import discs

from .world import PATCH, Frame

SETTINGS = po.RenderSettings(near=0.1, antialiased=True)


class Fusion:
    """Rows are only ever appended."""

    def __init__(self) -> None:
        self._rows: dict[int, int] = {}  # by patch
        self._sums = np.zeros((0, 10))  # of points, normals, colors and ones, over the pixels

    @property
    def patches(self) -> NDArray[np.int64]:
        return np.fromiter(self._rows, np.int64)

    def add(self, frame: Frame) -> None:
        keys, members = np.unique(frame.patches(), return_inverse=True)
        rows = [self._rows.setdefault(key, len(self._rows)) for key in keys.tolist()]
        parts = [frame.points, frame.normals, frame.color, np.ones_like(frame.color[..., :1])]
        values = np.concatenate(parts, axis=-1)[np.isfinite(frame.depth)]
        self._sums = np.concatenate([self._sums, np.zeros((len(self._rows) - len(self._sums), 10))])
        self._sums[rows] += np.stack([np.bincount(members, column) for column in values.T], axis=1)

    def gaussians(self) -> po.Gaussians:
        points, normals, colors = np.split(self._sums[:, :9] / self._sums[:, 9:], 3, axis=1)
        normals /= np.linalg.norm(normals, axis=1, keepdims=True)
        return discs(points, normals, colors, 0.6 * PATCH).replace(settings=SETTINGS)


def psnr(model: po.Gaussians, cameras: po.Cameras, photos: torch.Tensor) -> float:
    """The mean over the views."""
    errors = (po.render(model, cameras).color.clamp(0, 1) - photos).square().mean((1, 2, 3))
    return float(-10 * errors.log10().mean())
