"""The RGB-D mapper: frames are fused into surfels, and what they see through is carved away.

A surface has one surfel in each column of a grid, where the columns run along the axis nearest its
normal. Noise moves a reading along its column and so adds nothing, and the two sides of a thin wall
stay apart.
"""

import copy
import math
from typing import Any

import numpy as np
import torch

from ..raster.fitting import gauss_newton
from ..scene.cameras import Cameras
from ..scene.gaussians import SH_DC, Gaussians
from .rgbd import Array, Points, RgbdFrame, dot, rotated
from .surfels import Surfels, thinned

_BLOCK = 32  # spacings: the side of the cubes that surfels are kept in
_SIGMAS = 3  # within which a reading belongs to a surfel
_MEMORY = 20  # of the best readings, that a surfel is averaged over
_MOST_SUPPORT, _MISS = 8, 3  # a frame that sees through a surfel undoes three that confirmed it
_LARGEST = 3  # spacings: the size of a surfel that only coarse pixels have shown
_SAMPLING = 7  # one surfel in this many judges a pose
_LEVELS = 8  # to a spacing, along a column


class SurfelMap:
    """A frame costs what lies in its frustum, however large the map is.

    Args:
        spacing: Between surfels, in the units of the depths.
    """

    def __init__(self, spacing: float) -> None:
        self.spacing = spacing
        self._blocks: dict[tuple[int, ...], Array] = {}  # no table changes once it is in here
        self._surfels: Surfels | None = None

    def __len__(self) -> int:
        return sum(table.shape[1] for table in self._blocks.values())

    @property
    def surfels(self) -> Surfels:
        """All of them, to be read. Their order changes with each frame."""
        if self._surfels is None:
            self._surfels = Surfels.join([self._blocks[key] for key in sorted(self._blocks)])
        return self._surfels

    def gaussians(self) -> Gaussians:
        return self.surfels.gaussians()

    def copy(self) -> "SurfelMap":
        twin = copy.copy(self)
        vars(twin).update(_blocks=dict(self._blocks))
        return twin

    @classmethod
    def of(cls, surfels: Surfels, spacing: float) -> "SurfelMap":
        """From surfels that were saved, moved or picked out of another."""
        made = cls(spacing)
        made.insert(surfels)
        return made

    def insert(self, surfels: Surfels) -> None:
        """Files them as they are, beside those that are here."""
        cells = np.floor(surfels.positions / (_BLOCK * self.spacing)).astype(np.int64)
        order = np.lexsort(cells.T)
        firsts = np.flatnonzero(np.diff(cells[order], axis=0).any(1)) + 1
        for rows in np.split(order, firsts) if len(order) else ():
            key, table = tuple(cells[rows[0]].tolist()), surfels[rows].table
            had = self._blocks.get(key)
            self._blocks[key] = table if had is None else np.concatenate([had, table], axis=1)
        self._surfels = None

    def in_view(self, frame: RgbdFrame, camera_pose: Array) -> Surfels:
        """A copy of those in and round a frame's frustum."""
        return Surfels.join([self._blocks[key] for key in self._keys(frame, camera_pose)])

    def around(self, low: Array, high: Array) -> tuple[Array, Array, Array]:
        """Of those in and round a box: positions [3, n], the z of each normal, and weights.

        Copying is most of the cost, so the other fields are left out.
        """
        side, cells = _BLOCK * self.spacing, self._cells()
        is_near = (
            ((cells + 1) * side > low - self.spacing) & (cells * side < high + self.spacing)
        ).all(1)
        parts = [Surfels(self._blocks[tuple(key)]) for key in cells[is_near].tolist()]
        parts.append(Surfels.join([]))
        return (
            np.concatenate([part.positions.T for part in parts], axis=1),
            np.concatenate([part.normals[:, 2] for part in parts]),
            np.concatenate([part.weights for part in parts]),
        )

    def contradiction(self, frame: RgbdFrame, camera_pose: Array) -> float:
        """The share that a frame sees through, of the surfels that it confirms or sees through.

        It is NaN if there are too few of them to tell.
        """
        keys = self._keys(frame, camera_pose)
        some = Surfels.join([self._blocks[key][:, ::_SAMPLING] for key in keys])
        local = to_camera(camera_pose, some.positions)
        rows, columns, is_inside = frame.project(local)
        margins = 2 * self.spacing + (0.03 + _SIGMAS * frame.noise) * local[:, 2]
        is_inside &= dot(some.normals, camera_pose[:3, 3] - some.positions) > 0.2 * local[:, 2]
        through = (is_inside & frame.sees_through(local, margins)).sum()
        close = (is_inside & (np.abs(frame.depth[rows, columns] - local[:, 2]) < margins)).sum()
        return float(through / (through + close)) if through + close >= 12 else math.nan

    def add(self, frame: RgbdFrame, camera_pose: Array) -> None:
        """`camera_pose` [4, 4] takes the camera's coordinates to the map's."""
        if not frame.farthest:
            return
        keys = self._keys(frame, camera_pose)
        around = Surfels.join([self._blocks[key] for key in keys])
        local = to_camera(camera_pose, around.positions)
        near = np.flatnonzero(frame.may_show(local, 3 * self.spacing))
        surfels = around[near]
        self._update(surfels, frame, camera_pose)
        grid = _Columns(surfels.positions, surfels.normals, self.spacing)
        surfels.support[grid.repeats(surfels.weights, 0.75 * self.spacing)] = 0
        new = self._new_surfels(frame, camera_pose, surfels[surfels.support > 0])
        around.table[:, near] = surfels.table
        self._store(keys, around)
        self.insert(new)

    def refine_colors(
        self, frame: RgbdFrame, camera_pose: Array, device: torch.device | str = "cpu"
    ) -> None:
        """A damped Gauss-Newton step that brings the render nearer the frame's usable pixels."""
        keys = self._keys(frame, camera_pose)
        if not len(around := Surfels.join([self._blocks[key] for key in keys])):
            return
        matrices = (torch.from_numpy(m)[None] for m in (np.linalg.inv(camera_pose), frame.K))
        found = gauss_newton(
            around.gaussians().to(device),
            Cameras(next(matrices), next(matrices), *frame.depth.shape[::-1]),
            torch.from_numpy(frame.colors(slice(None), slice(None)))[None],
            parameters="sh_dc",
            pixel_weights=torch.from_numpy(frame.usable),
        )
        # Neighbours overlap, and each would take the whole step if the diagonal stood alone.
        curvature = found.hessian.diagonal()
        step = found.gradient / (6 * curvature + curvature.mean() + 1e-12)
        around.tints = np.clip(around.tints - SH_DC * step.cpu().numpy(), -0.15, 0.15)
        self._store(keys, around)

    def _cells(self) -> Array:
        return np.array(list(self._blocks), np.int64).reshape(-1, 3)

    def _keys(self, frame: RgbdFrame, camera_pose: Array) -> list[tuple[int, ...]]:
        side, cells = _BLOCK * self.spacing, self._cells()
        shown = frame.may_show(to_camera(camera_pose, (cells + 0.5) * side), side)
        return sorted(map(tuple, cells[shown].tolist()))

    def _store(self, keys: list[tuple[int, ...]], surfels: Surfels) -> None:
        """Puts back those blocks' surfels, less those that have no support."""
        first, is_kept = 0, surfels.support > 0
        for key in keys:
            run = slice(first, first := first + self._blocks[key].shape[1])
            table = surfels.table[:, run]
            self._blocks[key] = table.copy() if is_kept[run].all() else table[:, is_kept[run]]
        self._surfels = None

    def _update(self, surfels: Surfels, frame: RgbdFrame, pose: Array) -> None:
        """Averages each surfel with its pixel, or takes support from it if it is seen through."""
        spacing, local = self.spacing, to_camera(pose, surfels.positions)
        rows, columns, is_inside = frame.project(local)
        facing = dot(surfels.normals, pose[:3, 3] - surfels.positions)
        facing /= np.sqrt(dot(local, local)) + 1e-12
        pixel, slant = local[:, 2] / frame.focal, np.maximum(np.abs(facing), 0.1)
        margins = (spacing + _SIGMAS * np.sqrt(surfels.variances)) / slant
        # Rays can pass on both sides of what is edge on, or finer than the pixels.
        is_plain = (slant > 0.2) & (pixel < 2 * surfels.sizes)
        surfels.support -= _MISS * (is_plain & frame.sees_through(local, margins))

        slack = margins + pixel / slant + _SIGMAS * frame.noise * local[:, 2]
        is_close = np.abs(frame.depth[rows, columns] - local[:, 2]) < slack
        some = np.flatnonzero(is_inside & is_close & (facing > 0) & frame.usable[rows, columns])
        old, read = surfels[some], self._readings(frame.points(rows[some], columns[some]), pose)
        heights = dot(read.positions - old.positions, read.normals)
        gate = 0.5 * read.sizes + _SIGMAS * np.sqrt(read.variances + old.variances)
        agrees = (np.abs(heights) < gate) & (dot(read.normals, old.normals) > 0.3)
        agrees &= read.weights > 0

        shares = agrees * read.weights / (old.weights + read.weights)
        old.table[3:9] += shares * (read.table[3:9] - old.table[3:9])  # normals and colors
        old.normals /= np.sqrt(dot(old.normals, old.normals))[:, None]
        old.positions += (shares * heights)[:, None] * old.normals
        old.variances = (1 - shares) ** 2 * old.variances + shares**2 * read.variances
        most = _MEMORY * reading_weights(0.0, spacing)
        old.weights = np.minimum(old.weights + agrees * read.weights, most)
        old.sizes = np.where(agrees, np.minimum(old.sizes, read.sizes), old.sizes)
        old.support = np.minimum(old.support + agrees, _MOST_SUPPORT)
        surfels.table[:, some] = old.table

    def _readings(self, points: Points, pose: Array) -> Surfels:
        """A surfel for each point, with no weight if it lies on no surface."""
        read, spacing = Surfels(np.zeros((Surfels.WIDTH, len(points.sigmas)))), self.spacing
        read.positions, read.normals, read.colors = points.moved(pose)[:3]
        cosines = np.maximum(points.cosines, 0.1)
        read.sizes = (points.footprints / np.sqrt(cosines)).clip(spacing, _LARGEST * spacing)
        read.variances = (points.sigmas * np.maximum(cosines, 0.5)) ** 2
        weights = reading_weights(points.footprints / cosines, spacing, read.variances)
        read.weights = weights * (points.cosines > 0)
        read.support = 1
        return read

    def _new_surfels(self, frame: RgbdFrame, pose: Array, known: Surfels) -> Surfels:
        spacing, (rows, columns) = self.spacing, np.nonzero(frame.usable)
        picked = thinned(rotated(pose, frame.positions(rows, columns)) + pose[:3, 3], spacing)
        new = self._readings(frame.points(rows[picked], columns[picked]), pose)
        grid = _Columns(new.positions, new.normals, spacing)
        gaps = spacing + _SIGMAS * np.sqrt(2 * new.variances)
        is_new = (new.weights > 0) & ~grid.is_taken(known, gaps)
        new, gaps = new[is_new], gaps[is_new]
        grid = _Columns(new.positions, new.normals, spacing)
        new.positions = grid.centered()
        return new[~grid.repeats(new.weights, gaps)]


def reading_weights(pixels: Any, spacing: float, variances: Any = 0.0) -> Any:
    """For readings whose pixels are that long on the surface: about 1 if as long as `spacing`."""
    return 1 / ((16 * variances + pixels**2) / spacing**2 + 0.16)


def to_camera(pose: Array, places: Array) -> Array:
    return rotated(pose.T, places - pose[:3, 3])


class _Columns:
    """Where points [n, 3] with those normals fall in the grid's columns."""

    def __init__(self, positions: Array, normals: Array, spacing: float) -> None:
        self._positions, self._normals, self._spacing = positions, normals, spacing
        x, y, z = np.abs(normals.T)
        self._axes = np.where((x >= y) & (x >= z), 0, np.where(y >= z, 1, 2))
        self._keys = np.empty(len(x), np.int64)
        for axis in range(3):
            rows = np.flatnonzero(self._axes == axis)
            self._keys[rows] = self._keys_along(axis, positions, normals, rows)

    def _keys_along(self, axis: int, positions: Array, normals: Array, rows: Array) -> Array:
        """The side that is faced, the column, and last the level at which the plane crosses it."""
        u, v, level = (positions[:, (axis + i) % 3][rows] / self._spacing for i in (1, 2, 3))
        du, dv, up = (normals[:, (axis + i) % 3][rows] for i in (1, 2, 3))
        level += ((u - (u := np.floor(u)) - 0.5) * du + (v - (v := np.floor(v)) - 0.5) * dv) / up
        side = 2 * axis + (up > 0)
        column = (u.astype(np.int64) & 0xFFFF) << 16 | v.astype(np.int64) & 0xFFFF
        return side << 60 | column << 28 | (_LEVELS * level + 2**27).astype(np.int64) & 2**28 - 1

    def _levels(self, gaps: Array | float) -> Array:
        return np.round(np.asarray(gaps) * (_LEVELS / self._spacing)).astype(np.int64)

    def centered(self) -> Array:
        """Each point, slid along its plane to the middle of its column."""
        own = np.arange(len(self._axes)), self._axes
        shifts = (np.floor(self._positions / self._spacing) + 0.5) * self._spacing - self._positions
        shifts[own] = 0
        shifts[own] = -dot(shifts, self._normals) / self._normals[own]
        return self._positions + shifts

    def is_taken(self, known: Surfels, gaps: Array) -> Array:
        """Whether a known surfel that faces roughly the same way is within each one's gap."""
        parts = [
            self._keys_along(axis, known.positions, known.normals, np.flatnonzero(is_facing))
            for axis, is_facing in enumerate(np.abs(known.normals.T) > 0.45)
        ]
        keys, levels = np.sort(np.concatenate([*parts, [2**63 - 1]])), self._levels(gaps)
        return keys[np.searchsorted(keys, self._keys - levels)] <= self._keys + levels

    def repeats(self, weights: Array, gaps: Array | float) -> Array:
        """All but the weightiest of each run of points that are within their gaps in a column."""
        order, found = self._keys.argsort(), np.zeros(len(weights), bool)
        levels = np.broadcast_to(self._levels(gaps), order.shape)[order]
        follows = np.diff(self._keys[order], prepend=-(2**40)) <= levels
        in_run = follows | np.roll(follows, -1)
        rows, runs = order[in_run], np.cumsum(~follows[in_run])
        found[rows[np.lexsort((rows, -weights[rows], runs))]] = follows[in_run]
        return found
