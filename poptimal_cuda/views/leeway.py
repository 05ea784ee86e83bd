"""The poses that a camera may take near its start, as five numbers of about -1 to 1."""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..scene.cameras import Cameras
from ..scene.poses import Point, rigid, upright_frame

Array: TypeAlias = NDArray[Any]
Allowed = Callable[[Tensor], Tensor]
"""Whether a camera may stand at each of the points [n, 3]."""

_UNIT_TURN = 0.8  # fields of view
_CHECK_EVERY, _MOST_CHECKS = 0.03, 256  # scene depths along a move, and points on it


class Leeway:
    """Three numbers move the camera while it keeps looking at one spot, and two turn it from there.

    Sideways moves would otherwise lose a lone object, and a search could only creep round it. A
    camera turns about `up` and about its horizon, so its roll never changes.
    """

    def __init__(
        self,
        cameras: Cameras,
        *,
        up: Point,
        depth: float,
        radius: float,
        turn: float,
        pitch: tuple[float, float],
        fixed_height: bool,
        allowed: Allowed | None,
        clear: Allowed | None = None,
    ) -> None:
        """`turn` and `pitch` are in radians. `depth` is how far off that spot is.

        A camera that starts where it is `clear` but not `allowed` need only stay clear.
        """
        self.cameras = cameras = Cameras.join([cameras])
        self.depth, self.radius, self.turn, self.pitch = depth, radius, turn, pitch
        self.allowed, self.frame = allowed, upright_frame(up).numpy()
        self.clear = clear
        moves, tilts = radius > 0, turn > 0 and pitch[0] < pitch[1]
        self.is_free = np.array([moves, moves, moves and not fixed_height, turn > 0, tilts])

        # A turn by its own field of view would show a camera a wholly different scene.
        fields = 2 * np.arctan(cameras.sizes[:, 0] / 2 / cameras.Ks[:, 0, 0].numpy())
        self.units = np.minimum(turn, _UNIT_TURN * fields)

        to_world = np.linalg.inv(cameras.viewmats.numpy())
        self.centers, axes = to_world[:, :3, 3], self.frame @ to_world[:, :3, :3]
        right, self.forward = axes[:, :, 0], axes[:, :, 2]
        # A camera that looks straight down heads where the top of its image is.
        self.yaws, self.pitches = _angles(self.forward + 1e-9 * np.cross([0, 0, 1], right))
        self.rolls = _gimbals(self.yaws, self.pitches).swapaxes(1, 2) @ axes

    def limited(self, rows: Array, points: Array) -> Array:
        """`points` [n, 5] of the cameras at `rows`, each drawn back to where it may be."""
        points = np.where(self.is_free, points, 0)
        points[:, :3] /= np.linalg.norm(points[:, :3], axis=1, keepdims=True).clip(min=1)
        if self.allowed is not None and self.radius > 0:
            points[:, :3] *= self._free_share(rows, points, self.allowed)[:, None]
        most = self.turn / self.units[rows, None].clip(min=1e-9)
        points[:, 3:] = points[:, 3:].clip(-most, most)
        return points

    def _free_share(self, rows: Array, points: Array, allowed: Allowed) -> Array:
        """How much of each move can be made. A camera that starts outside may come in."""
        count = min(math.ceil(self.radius / (_CHECK_EVERY * self.depth)), _MOST_CHECKS)
        shares = np.arange(count + 1) / count
        moves = self.radius * points[:, None, :3] @ self.frame
        way = torch.from_numpy(self.centers[rows, None] + shares[:, None] * moves).flatten(0, 1)
        answer = torch.as_tensor(allowed(way))
        if answer.shape != way.shape[:1] or answer.dtype != torch.bool:
            came = f"{list(answer.shape)} of {answer.dtype}"
            raise ValueError(f"allowed must give a mask [n] for points [n, 3], got {came}")
        is_allowed = answer.cpu().numpy().reshape(len(rows), -1)
        if self.clear is not None:
            is_clear = self.clear(way).cpu().numpy().reshape(len(rows), -1)
            is_allowed = np.where(is_clear[:, :1] & ~is_allowed[:, :1], is_clear, is_allowed)
        has_left = np.logical_or.accumulate(
            np.logical_or.accumulate(is_allowed, axis=1) & ~is_allowed, axis=1
        )
        farthest: Array = (shares * (is_allowed & ~has_left)).max(1)
        return farthest

    def poses(self, rows: Array, points: Array) -> Cameras:
        """For `points` that have been limited. Zeros give the start, within the pitch's limits."""
        offsets, turns = self.radius * points[:, :3], self.units[rows, None] * points[:, 3:]
        yaws, pitches = self.yaws[rows], self.pitches[rows]
        aim = _gimbals(-yaws, 0 * yaws) @ (self.depth * self.forward[rows] - offsets)[:, :, None]
        ahead, aside, above = aim[:, :, 0].T
        swing = np.arctan2(aside, np.maximum(ahead, 0.1 * self.depth)) + turns[:, 0]
        tilt = np.arctan2(above, ahead) - pitches + turns[:, 1]
        swing, tilt = (angle.clip(-self.turn, self.turn) for angle in (swing, tilt))
        axes = _gimbals(yaws + swing, (pitches + tilt).clip(*self.pitch)) @ self.rolls[rows]
        to_world = rigid(self.frame.T @ axes, self.centers[rows] + offsets @ self.frame)
        viewmats = torch.from_numpy(np.linalg.inv(to_world))
        return self.cameras[rows.tolist()].replace(viewmats=viewmats)


def _angles(directions: Array) -> tuple[Array, Array]:
    x, y, z = directions.T
    return np.arctan2(y, x), np.arctan2(z, np.hypot(x, y))


def _gimbals(yaws: Array, pitches: Array) -> Array:
    """[n, 3, 3]: the rotations that take x to those angles, and keep y level."""
    a, b, c, d = np.cos(yaws), np.sin(yaws), np.cos(pitches), np.sin(pitches)
    return np.array([[a * c, -b, -a * d], [b * c, a, -b * d], [d, 0 * d, c]]).transpose(2, 0, 1)
