"""An RGB-D frame, cut down to the object."""

from dataclasses import dataclass

import numpy as np

from .se3 import Array, transform

_FLOOR_GAP = 0.012  # metres: what is lower is the floor, let in by a loose mask
_LARGEST = 1.0  # metres from the median depth: what is farther is the background
_STEEPEST = 6.0  # a surface's step between pixels, over their size: more is an edge


@dataclass
class Points:
    """In the world."""

    positions: Array  # [n, 3]
    normals: Array  # [n, 3], towards the camera
    colors: Array  # [n, 3]
    slopes: Array  # [n, 3, 3]: each channel's gradient along the surface

    def __len__(self) -> int:
        return len(self.positions)


class Frame:
    """`rgb` [H, W, 3] is in bytes or from 0 to 1. `spacing` is the scale of normals and slopes."""

    def __init__(
        self,
        rgb: Array,
        depth: Array,
        mask: Array,
        K: Array,
        pose: Array,
        floor: float,
        spacing: float,
    ) -> None:
        self.rgb, self.depth, self.mask, self.K, self.pose = rgb, depth, mask, K, pose
        self.pixels = np.empty((2, 0), int)  # [2, n]: rows and columns that lie on smooth surface
        rows, columns = (np.flatnonzero(mask.any(axis)) for axis in (1, 0))
        if not len(rows):
            return
        self.window = np.s_[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
        z = depth[self.window]
        valid = mask[self.window] & (z > 0) & (z < np.inf)
        if not valid.any():
            return
        middle = float(np.median(z[valid]))
        pixel = middle / K[0, 0]
        self._reach = r = max(1, round(spacing / pixel))
        z = np.pad(
            np.where(valid & (np.abs(z - middle) < _LARGEST), z, np.nan), r, constant_values=np.nan
        )
        own, smooth = z[r:-r, r:-r], valid
        for beside in (z[: -2 * r, r:-r], z[2 * r :, r:-r], z[r:-r, : -2 * r], z[r:-r, 2 * r :]):
            smooth = smooth & (np.abs(beside - own) < _STEEPEST * r * pixel)
        thinning = max(1, r // 2)
        pixels = thinning * np.array(np.nonzero(smooth[::thinning, ::thinning]))
        pixels += [[rows[0]], [columns[0]]]
        self.positions = self._positions(pixels)
        is_above = self.positions[:, 2] > floor + _FLOOR_GAP
        self.pixels, self.positions = pixels[:, is_above], self.positions[is_above]

    def __len__(self) -> int:
        return self.pixels.shape[1]

    def _positions(self, pixels: Array) -> Array:
        (fx, _, cx), (_, fy, cy), _ = self.K
        row, column = pixels
        z = self.depth[row, column].astype(float)
        local = np.stack([(column + 0.5 - cx) / fx * z, (row + 0.5 - cy) / fy * z, z], axis=-1)
        return transform(self.pose, local)

    def colors(self, index: tuple[Array | slice, ...]) -> Array:
        return self.rgb[index] / (255.0 if self.rgb.dtype == np.uint8 else 1.0)

    def points(self, chosen: Array) -> Points:
        pixels, r = self.pixels[:, chosen], self._reach
        ends = [(pixels + step, pixels - step) for step in ([[r], [0]], [[0], [r]])]
        down, right = (self._positions(a) - self._positions(b) for a, b in ends)
        lower, later = (self.colors(tuple(a)) - self.colors(tuple(b)) for a, b in ends)
        normals = np.cross(down, right)
        areas = np.linalg.norm(normals, axis=1, keepdims=True)
        normals /= areas
        slopes = lower[..., None] * (np.cross(right, normals) / areas)[:, None]
        slopes += later[..., None] * (np.cross(normals, down) / areas)[:, None]
        return Points(self.positions[chosen], normals, self.colors(tuple(pixels)), slopes)

    def sample(self, count: int) -> Points:
        """Spread by the golden ratio, which does not line up with the image's rows."""
        shares = np.arange(min(count, len(self))) * 0.6180339887 % 1
        return self.points((shares * len(self)).astype(int))

    def contradicted(self, places: Array) -> Array:
        """Of the places [..., n, 3] that are in view, the share that the frame sees through."""
        local = transform(np.linalg.inv(self.pose), places)
        z = np.maximum(local[..., 2], 1e-6)
        column, row = (np.floor(local[..., i] / z * self.K[i, i] + self.K[i, 2]) for i in (0, 1))
        height, width = self.mask.shape
        in_view = (column >= 0) & (column < width) & (row >= 0) & (row < height)
        index = tuple(np.where(in_view, at, 0).astype(int) for at in (row, column))
        # Depth that is missing under the mask could be anything. Outside it, nothing is in the way.
        around = np.add.outer([-1, 0, 1], np.zeros(index[0].shape, int)) * self._reach
        rows = np.clip(index[0] + around, 0, height - 1)[:, None]
        columns = np.clip(index[1] + around, 0, width - 1)[None]
        depths = self.depth[rows, columns]
        explained = np.where(depths > 0, depths < z + 0.04, self.mask[rows, columns]).any((0, 1))
        return (in_view & ~explained).sum(-1) / np.maximum(1, in_view.sum(-1))
