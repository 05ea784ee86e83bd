"""All that the explorer knows of the world: the surface, and the space that it has seen through."""

import math

import numpy as np
import torch

from ..mapping.fusion import SurfelMap
from ..mapping.paths import points_along
from ..mapping.rgbd import Array, RgbdFrame
from ..space.depth import DepthViews
from ..space.raymap import RayMap
from ..space.space_map import SpaceMap

_MOST_RAYS = 96  # each way, that carve
_MOST_WAITING = 8  # frames


class Atlas:
    """Obstacles come from `surface`, since a voxel that is only partly full often counts as free.

    Attributes:
        starts: x, y, z and a radius round them that is empty, wherever the robot was put down.
        bumps: x, y and z of obstacles that the camera missed.
        trail: The voxels that the camera has passed through, counted from the world's origin.
    """

    def __init__(self, surface: SurfelMap, space: SpaceMap) -> None:
        assert space.voxel_size is not None
        self.surface, self._space = surface, space
        self.voxel_size, self.max_range = space.voxel_size, space.reach
        self.starts: list[list[float]] = []
        self.bumps: list[list[float]] = []
        self.trail: set[tuple[int, ...]] = set()
        self._waiting: list[tuple[Array, ...]] = []

    @property
    def space(self) -> SpaceMap:
        """Frames are carved into it when it is needed, as several cost little more than one."""
        if self._waiting:
            parts = (np.array(part, np.float32) for part in zip(*self._waiting, strict=True))
            self._space.carve(DepthViews(*map(torch.from_numpy, parts)))
            self._waiting = []
        return self._space

    def note_move(self, start: Array, end: Array) -> None:
        cells = np.floor(points_along(start, end, self.voxel_size / 2, 1000) / self.voxel_size)
        self.trail.update(map(tuple, cells.astype(int).tolist()))

    def add(self, frame: RgbdFrame, pose: Array) -> None:
        space = self.space if len(self._waiting) >= _MOST_WAITING else self._space
        if space.voxels is None:  # on whole voxels, so that each holds whole columns of surfels
            space.origin = torch.from_numpy(
                np.round(pose[:3, 3] / self.voxel_size) * self.voxel_size
            )
            space.voxels = RayMap(self.voxel_size, device="cpu")
        height, width = frame.depth.shape
        step = math.ceil(max(width, height) / _MOST_RAYS)
        depth = frame.depth[step // 2 :: step, step // 2 :: step]
        spans = step * np.array(depth.shape[::-1])
        shift = (
            step // 2 + 0.5 - step / 2
        )  # of the pixel that is kept, from the middle of its square
        lens = np.append(frame.K.diagonal()[:2] / spans, (frame.K[:2, 2] - shift) / spans)
        self._waiting.append(
            (pose[:3, :3].T.copy(), pose[:3, 3] - space.origin.numpy(), lens, depth)
        )
        self.surface.add(frame, pose)
