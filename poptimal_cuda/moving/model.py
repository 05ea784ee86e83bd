"""The object's Gaussians, in its own frame: flat discs, added and refined frame by frame."""

from typing import Any

import numpy as np
import torch
from scipy.spatial import KDTree

from ..raster.fitting import gauss_newton
from ..scene.cameras import Cameras
from ..scene.gaussians import SH_DC, Gaussians
from .frames import Frame
from .se3 import Array, transform

_MEMORY = 20  # measurements that a Gaussian's position and color are averaged over


def thinned(positions: Array, spacing: float) -> Array:
    """The first row in each cube of that side."""
    cells = np.floor(positions / spacing).astype(np.int64) & (1 << 21) - 1
    return np.unique(cells @ [1 << 42, 1 << 21, 1], return_index=True)[1]


def discs(positions: Array, normals: Array, colors: Array, radius: float) -> Gaussians:
    x, y, z = (normals * np.where(normals[:, 2:] < 0, -1, 1)).T
    quats = np.stack([1 + z, -y, x, 0 * z], axis=-1)  # the shortest turn from z to the normal
    scales = np.broadcast_to([radius, radius, radius / 4], positions.shape)
    parts = (positions, scales, quats, np.full(len(z), 0.95), colors)
    tensors: list[Any] = [torch.tensor(part, dtype=torch.float32) for part in parts]
    return Gaussians.from_activated(*tensors)


class Model:
    """Each array has a row for each Gaussian. No two of them are much nearer than `spacing`."""

    def __init__(self, spacing: float, device: torch.device) -> None:
        self.spacing, self.device = spacing, device
        self.positions, self.normals, self.colors = np.empty((3, 0, 3))
        self.tints = np.empty((0, 3))  # what blending needs on top of the colors as measured
        self.counts = np.empty(0)
        self.tree = KDTree(self.positions)
        self.views: dict[tuple[int, ...], Array] = {}  # camera poses, one for each bin

    def __len__(self) -> int:
        return len(self.positions)

    @property
    def bounds(self) -> tuple[Array, Array]:
        return self.tree.mins, self.tree.maxes

    def gaussians(self) -> Gaussians:
        colors = self.colors + self.tints
        return discs(self.positions, self.normals, colors, 0.7 * self.spacing).to(self.device)

    def coarse(self, spacing: float, lined: bool) -> Gaussians:
        """For scoring. If `lined`, the second half lies just under the surface.

        A Hessian knows only the Gaussians that exist. The lining shows through where the surface is
        still open, so it stands for what has not been seen.
        """
        rows = thinned(self.positions, spacing)
        positions, normals, colors = self.positions[rows], self.normals[rows], self.colors[rows]
        if lined:
            positions = np.concatenate([positions, positions - spacing * normals])
            normals, colors = np.tile(normals, (2, 1)), np.concatenate([colors, 0 * colors + 0.5])
        return discs(positions, normals, colors, 0.7 * spacing).to(self.device)

    def add(self, frame: Frame, pose: Array, has_new_surface: bool) -> None:
        """For the object at `pose`. It skips a frame with nothing new from a known side."""
        inverse = np.linalg.inv(pose)
        x, y, z = (camera := inverse @ frame.pose)[:3, 3]
        key = tuple(
            round(number)
            for number in (
                np.arctan2(y, x) * 5,
                np.arctan2(z, np.hypot(x, y)) * 2,
                np.log2(np.hypot(x, y) + 0.1) * 2,
            )
        )
        if key in self.views and not has_new_surface:
            return
        self._fuse(frame, inverse)
        if key not in self.views:
            self.views[key] = camera
            self._refine(frame, camera)

    def _fuse(self, frame: Frame, inverse: Array) -> None:
        points = frame.points(thinned(transform(inverse, frame.positions), self.spacing))
        positions, normals = (
            transform(inverse, points.positions),
            points.normals @ inverse[:3, :3].T,
        )
        gaps, nearest = self.tree.query(positions, distance_upper_bound=2 * self.spacing)
        matched = np.flatnonzero(gaps < np.inf)
        rows, is_new = nearest[matched], gaps == np.inf
        offsets, facing = positions[matched] - self.positions[rows], self.normals[rows]
        heights = (offsets * facing).sum(1, keepdims=True)
        # Noise lies along the normal, so only a gap along the surface is new surface.
        is_beside = np.linalg.norm(offsets - heights * facing, axis=1) > self.spacing
        is_alike = (normals[matched] * facing).sum(1) > 0.5
        is_new[matched] = is_beside | (~is_alike & (gaps[matched] > self.spacing))
        same = ~is_beside & is_alike
        rows, matched = rows[same], matched[same]
        self.counts[rows] = np.minimum(self.counts[rows] + 1, _MEMORY)
        share = 1 / self.counts[rows, None]
        self.positions = self.positions.copy()  # the tree holds the old one
        self.positions[rows] += share * (heights * facing)[same]
        self.colors[rows] += share * (points.colors[matched] - self.colors[rows])
        blended = self.normals[rows] + share * (normals[matched] - self.normals[rows])
        self.normals[rows] = blended / np.linalg.norm(blended, axis=1, keepdims=True)

        new = (positions, normals, points.colors, 0 * positions, np.ones(len(points)))
        old = (self.positions, self.normals, self.colors, self.tints, self.counts)
        self.positions, self.normals, self.colors, self.tints, self.counts = (
            np.concatenate([had, got[is_new]]) for had, got in zip(old, new, strict=True)
        )
        self.tree = KDTree(self.positions, balanced_tree=False, compact_nodes=False)

    def _refine(self, frame: Frame, camera_pose: Array) -> None:
        """A damped Gauss-Newton step on the colors, over the pixels that were fused."""
        rows, columns = frame.window
        photo, K = frame.colors(frame.window), frame.K.copy()
        K[:2, 2] -= columns.start, rows.start
        fused = np.zeros(photo.shape[:2], np.float32)
        fused[tuple(frame.pixels - [[rows.start], [columns.start]])] = 1
        viewmats = torch.from_numpy(np.linalg.inv(camera_pose))[None]
        found = gauss_newton(
            self.gaussians(),
            Cameras(viewmats, torch.from_numpy(K)[None], photo.shape[1], photo.shape[0]),
            torch.from_numpy(np.nan_to_num(photo))[None],
            parameters="sh_dc",
            pixel_weights=torch.from_numpy(fused),
        )
        # Neighbours overlap, and each would take the whole step if the diagonal stood alone.
        curvature = found.hessian.diagonal()
        step = found.gradient / (6 * curvature + curvature.mean() + 1e-12)
        self.tints = np.clip(self.tints - SH_DC * step.cpu().numpy(), -0.15, 0.15)
