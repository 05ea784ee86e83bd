"""Surfels, which are oriented discs of surface, and the flat Gaussians that draw them."""

from typing import Any

import numpy as np
import torch

from ..scene.gaussians import Gaussians
from .rgbd import Array

_RADIUS = 0.7  # a Gaussian's standard deviation, in sizes of its surfel


class _Field:
    def __init__(self, index: int | slice) -> None:
        self._index = index

    def __get__(self, surfels: "Surfels", _: type | None = None) -> Array:
        return surfels.table[self._index].T

    def __set__(self, surfels: "Surfels", values: Array | float) -> None:
        surfels.table[self._index].T[...] = values


class Surfels:
    """Each attribute is a view of `table` [WIDTH, n], with a row for each surfel."""

    WIDTH = 16
    positions, normals, colors = (_Field(slice(first, first + 3)) for first in (0, 3, 6))
    tints = _Field(slice(9, 12))  # what blending needs on top of the colors as measured
    sizes = _Field(12)  # the side of the patch that each stands for
    weights = _Field(13)  # of all the readings that went into each
    variances = _Field(14)  # of each position along its normal, from the sensor's noise
    support = _Field(15)  # frames that confirmed each, less those that saw through it

    def __init__(self, table: Array) -> None:
        self.table = table

    @classmethod
    def join(cls, tables: list[Array]) -> "Surfels":
        return cls(np.concatenate([np.empty((cls.WIDTH, 0)), *tables], axis=1))

    def __len__(self) -> int:
        return self.table.shape[1]

    def __getitem__(self, rows: Array) -> "Surfels":
        """A copy, for indices or a mask."""
        return Surfels(self.table.take(np.flatnonzero(rows) if rows.dtype == bool else rows, 1))

    def gaussians(self) -> Gaussians:
        # On a slope, one surfel to each column of the grid has more to cover.
        sizes = self.sizes / np.sqrt(np.abs(self.normals).max(1))
        return discs(self.positions, self.normals, self.colors + self.tints, _RADIUS * sizes)


def discs(positions: Array, normals: Array, colors: Array, radius: Array | float) -> Gaussians:
    x, y, z = (normals * np.where(normals[:, 2:] < 0, -1, 1)).T
    quats = np.stack([1 + z, -y, x, 0 * z], axis=-1)  # the shortest turn from z to the normal
    scales = np.outer(np.broadcast_to(radius, z.shape), [1, 1, 0.25])
    parts = (positions, scales, quats, np.full(len(z), 0.95), colors)
    tensors: list[Any] = [torch.from_numpy(np.array(part, np.float32, order="C")) for part in parts]
    return Gaussians.from_activated(*tensors)


def thinned(positions: Array, spacing: float) -> Array:
    """The row nearest the middle of each cube of that side, for up to 2^24 rows [n, 3].

    Cubes that are a multiple of 2,048 apart count as one.
    """
    scaled = positions.T / spacing
    cells = np.floor(scaled)
    x, y, z = cells.astype(np.int64) & 2047
    ranks = (80 * np.square(scaled - cells - 0.5).sum(0)).astype(np.int64)
    # One plain sort of packed numbers is several times as fast as a sort that gives indices.
    packed = np.sort(x << 52 | y << 41 | z << 30 | ranks << 24 | np.arange(len(x)))
    return packed[np.diff(packed >> 30, prepend=-1) > 0] & (1 << 24) - 1
