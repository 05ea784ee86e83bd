"""Gaussians fused from RGB-D frames: one disc for each patch of surface that has been seen."""

import numpy as np
import torch

import poptimal_cuda as po
from poptimal_cuda.mapping.surfels import discs

from .world import PATCH, Frame

SETTINGS = po.RenderSettings(near=0.1, antialiased=True)


class Fusion:
    """Rows are only ever appended."""

    def __init__(self) -> None:
        self.patches = np.empty(0, np.int64)
        self._sums = np.empty((0, 10))  # of points, normals, colors and ones, over the pixels

    def add(self, frame: Frame) -> None:
        keys, in_range = frame.patches(), np.isfinite(frame.depth)
        self.patches = np.concatenate([self.patches, np.setdiff1d(keys, self.patches)])
        order = self.patches.argsort()
        values = np.concatenate([frame.points, frame.normals, frame.color], axis=-1)[in_range]
        self._sums = np.pad(self._sums, ((0, len(self.patches) - len(self._sums)), (0, 0)))
        rows = order[np.searchsorted(self.patches, keys, sorter=order)]
        np.add.at(self._sums, rows, np.column_stack([values, np.ones(len(values))]))

    def gaussians(self) -> po.Gaussians:
        points, normals, colors = np.split(self._sums[:, :9] / self._sums[:, 9:], 3, axis=1)
        normals /= np.linalg.norm(normals, axis=1, keepdims=True)
        return discs(points, normals, colors, 0.6 * PATCH).replace(settings=SETTINGS)


def psnr(model: po.Gaussians, cameras: po.Cameras, photos: torch.Tensor) -> float:
    """The mean over the views."""
    errors = (po.render(model, cameras).color.clamp(0, 1) - photos).square().mean((1, 2, 3))
    return float(-10 * errors.log10().mean())
