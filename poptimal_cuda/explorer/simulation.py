"""A building of blocks and an RGB-D camera in it, to try the explorer without a robot."""

import math

import numpy as np

from ..mapping.rgbd import Array
from . import layouts
from .motion import poses_at
from .robots import GroundRobot, Robot

_CORNERS = np.array(list(np.ndindex(2, 2, 2)), bool)
_HOVER = 1.2  # metres
_FLOOR, _PLASTER = (0.74, 0.6, 0.44), (0.98, 0.98, 0.96)  # under a wash of each block's own paint


class Simulation:
    """The first of `blocks` is the hollow shell, and the others are solid.

    Args:
        blocks: [n, 6]: low and high corners. By default, the generated flat with that seed.
        width: Of a frame, which is 4 to 3 and 80 degrees across.
        noise: The standard deviation of a depth, as a share of it.

    >>> flat = Simulation(seed=0)
    >>> rgb, depth = flat.capture(flat.start(Drone()))
    """

    def __init__(
        self,
        blocks: list[layouts.Block] | None = None,
        *,
        seed: int = 0,
        width: int = 160,
        noise: float = 0.0,
    ) -> None:
        self.blocks = np.array(layouts.flat(seed) if blocks is None else blocks, float)
        self.noise, self._random = noise, np.random.default_rng(seed)
        focal, height = width / 2 / math.tan(math.radians(40)), width * 3 // 4
        self.K = np.array([[focal, 0, width / 2], [0, focal, height / 2], [0, 0, 1]])
        rows, columns = np.indices((height, width)) + 0.5
        self._rays = np.stack([columns, rows, 0 * rows + 1], -1) @ np.linalg.inv(self.K).T

    def clearance(self, places: Array, robot: Robot) -> Array:
        """For the camera's places [..., 3]: how far to the side of it the nearest obstacle is."""
        body, places = robot.body, np.asarray(places)[..., None, :]
        below, above = (body.below, body.above) if body.floor else (body.radius, body.radius)
        low, high, z = self.blocks[:, :3], self.blocks[:, 3:], places[..., 2]
        outside = np.maximum(low - places, places - high)[..., :2]
        gaps = np.linalg.norm(outside.clip(0), axis=-1)
        gaps[(z + above < low[:, 2]) | (z - below > high[:, 2])] = math.inf
        is_between = (z - below > low[0, 2]) & (z + above < high[0, 2])
        gaps[..., 0] = -outside[..., 0, :].max(-1) * is_between[..., 0]
        return gaps.min(-1)

    def start(self, robot: Robot) -> Array:
        """[4, 4]: a level pose, at the roomiest of a few random places."""
        places = self._random.uniform(self.blocks[0, :3], self.blocks[0, 3:], (100, 3))
        places[:, 2] = robot.camera_height if isinstance(robot, GroundRobot) else _HOVER
        return poses_at(places[self.clearance(places, robot).argmax()], np.zeros(2))

    def capture(self, pose: Array) -> tuple[Array, Array]:
        """Colors [H, W, 3] in bytes, and depths [H, W]."""
        rays, eye = self._rays @ pose[:3, :3].T, pose[:3, 3]
        inverse = 1 / np.where(np.abs(rays) < 1e-9, 1e-9, rays).transpose(2, 0, 1).astype("f4")
        low, high = (
            (self.blocks.reshape(-1, 2, 3, 1, 1) - eye[:, None, None]).astype("f4").swapaxes(0, 1)
        )
        depth = np.maximum(low[0] * inverse, high[0] * inverse).min(0)
        shown = np.zeros(depth.shape, int)
        for index, window in self._windows(pose):
            first, second = low[index] * inverse[window], high[index] * inverse[window]
            entry, pixels = np.minimum(first, second).max(0), window[1:]
            is_hit = (entry > 0) & (
                entry < np.minimum(np.maximum(first, second).min(0), depth[pixels])
            )
            depth[pixels][is_hit], shown[pixels][is_hit] = entry[is_hit], index
        points = eye + rays * depth[..., None]
        faces = np.abs(self.blocks[shown] - np.tile(points, 2)).argmin(-1)
        normals = np.eye(3)[faces % 3] * -np.sign(rays)
        is_building = (self.blocks[shown, 5] >= self.blocks[0, 5])[..., None]
        grounds = np.where(is_building & (normals[..., 2:] > 0), _FLOOR, _PLASTER)
        colors = grounds + np.where(is_building, 0.15, 0.8) * (
            layouts.paint(shown, points) - grounds
        )
        colors = layouts.shaded(colors, normals)
        noisy = depth * self._random.normal(1, self.noise, depth.shape) if self.noise else depth
        return (255 * colors).round().astype(np.uint8), noisy.astype(np.float32)

    def _windows(self, pose: Array) -> list[tuple[int, tuple[slice, slice, slice]]]:
        """Each solid block that may be in view, with the pixels that it may cover."""
        corners = np.where(_CORNERS, self.blocks[1:, None, 3:], self.blocks[1:, None, :3])
        pixels = (corners - pose[:3, 3]) @ pose[:3, :3] @ self.K.T
        z, size = pixels[..., 2:], self._rays.shape[1::-1]
        is_out = (pixels[..., :2] < 0).all(1) | (pixels[..., :2] > z * size).all(1)
        is_cut = (z < 0.01).any(1)
        spots = pixels[..., :2] / z.clip(0.01)
        firsts = np.where(is_cut, 0, spots.min(1)).clip(0, size).astype(int).tolist()
        lasts = np.where(is_cut, size, spots.max(1) + 1).clip(0, size).astype(int).tolist()
        return [
            (i + 1, np.s_[:, firsts[i][1] : lasts[i][1], firsts[i][0] : lasts[i][0]])
            for i in np.flatnonzero(~is_out.any(1) & (z > 0).any((1, 2))).tolist()
        ]
