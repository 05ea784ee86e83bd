"""An RGB-D frame in its camera's own coordinates: smoothed depth, its noise, and normals."""

import math
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray

from ..util.checks import as_tensor

Array: TypeAlias = NDArray[Any]

_MOST_SMOOTHING = 3  # pixels each way
_GRAZING = 0.1  # the cosine under which a slope is taken for the jump at an edge
_MEDIAN_BEND = 0.6745 * math.sqrt(6)  # of second differences of unit noise


def as_images(rgb: object, depth: object) -> tuple[Array, Array]:
    """Checks a caller's colors [H, W, 3], in bytes or from 0 to 1, and depths [H, W]."""
    colors, z = as_tensor("rgb", rgb).detach().cpu(), as_tensor("depth", depth).detach().cpu()
    kind = str(getattr(depth, "dtype", z.dtype))  # whole numbers are millimetres, most likely
    if z.ndim != 2 or "float" not in kind or not z.numel():
        raise ValueError(
            f"depth must be floats [H, W] in metres, got {kind} of shape {list(z.shape)}"
        )
    if colors.shape != (*z.shape, 3):
        raise ValueError(f"rgb must have shape {[*z.shape, 3]}, got {list(colors.shape)}")
    if colors.dtype != torch.uint8:
        low, high = (colors := colors.float()).aminmax()
        if not 0 <= low <= high <= 1.001:
            raise ValueError(f"rgb must be in bytes or from 0 to 1, got {low:g} to {high:g}")
    return colors.numpy(), z.float().numpy()


def dot(a: Array, b: Array) -> Array:
    """Of [n, 3]. Summing over so short an axis is several times as slow."""
    return a[:, 0] * b[:, 0] + a[:, 1] * b[:, 1] + a[:, 2] * b[:, 2]


def rotated(pose: Array, vectors: Array) -> Array:
    """[n, 3], with each coordinate contiguous."""
    return (pose[:3, :3] @ vectors.T).T


class Points(NamedTuple):
    positions: Array  # [n, 3]
    normals: Array  # [n, 3], towards the camera
    colors: Array  # [n, 3], from 0 to 1
    sigmas: Array  # [n]: the standard deviation of each position along its ray
    footprints: Array  # [n]: the side of a pixel at that depth
    cosines: Array  # [n]: between the normal and the ray; 0 where no surface could be fitted

    def moved(self, pose: Array) -> "Points":
        return self._replace(
            positions=rotated(pose, self.positions) + pose[:3, 3],
            normals=rotated(pose, self.normals),
        )


class RgbdFrame:
    """The cost goes with the pixels, so crop the images to what matters and shift `K`.

    Args:
        depth: [H, W]: camera z. Infinity says that nothing is in range, and 0 or NaN is no reading.
        spacing: The size of the detail that is wanted. Noise is smoothed to well under it.
        mask: [H, W]: the pixels that may add surface. All of them can carve.
        noise: The least standard deviation of a depth, as a share of it. More is assumed if the
            image shows more.
        max_range: A reading that is farther along its ray counts as infinity.

    Attributes:
        depth: Smoothed, with NaN for no reading.
        noise: As given or as found, before smoothing.
        usable: [H, W]: the mask's pixels that have a finite depth.
        farthest: The greatest finite depth, or 0.
    """

    def __init__(
        self,
        rgb: Array,
        depth: Array,
        K: Array,
        *,
        spacing: float,
        mask: Array | None = None,
        noise: float = 0.0,
        max_range: float = math.inf,
    ) -> None:
        self.rgb, self.K, self.focal = rgb, K, math.sqrt(K[0, 0] * K[1, 1])
        height, width = depth.shape
        self._x = (np.arange(width) + 0.5 - K[0, 2]) / K[0, 0]
        self._y = (np.arange(height) + 0.5 - K[1, 2]) / K[1, 1]
        is_far = depth > max_range / np.sqrt(1 + self._x**2 + self._y[:, None] ** 2)
        is_far |= depth == math.inf
        valid = (depth > 1e-12) & ~is_far
        self.usable = valid if mask is None else valid & mask
        # On a plane, inverse depth is linear in the pixel's coordinates.
        inverse = 1 / np.where(valid, depth, np.nan).astype(np.float32)
        self.noise = max(noise, _noise_of(inverse))

        some = depth[self.usable][::7]
        typical = float(np.median(some)) if len(some) else spacing
        per_spacing = spacing * self.focal / typical  # pixels
        wanted = math.ceil(2.5 * self.noise * typical / spacing - 0.5)
        radius = min(wanted, math.ceil(1.5 * per_spacing), _MOST_SMOOTHING)
        inverse, self._counts = _smoothed(inverse, radius, self.noise)
        self.depth = np.where(is_far, np.float32(math.inf), 1 / inverse)
        self.farthest = float(np.max(self.depth, where=valid, initial=0))
        # Slopes are taken over enough pixels that noise tilts a normal by about 0.2 radians.
        noisy = 3.5 * self.noise * self.focal / (2 * radius + 1)
        self.baseline = min(max(1, round(per_spacing / 2), math.ceil(noisy)), 8)
        self._inverse = np.pad(inverse, self.baseline, constant_values=np.nan)

    def positions(self, rows: Array, columns: Array) -> Array:
        """[n, 3], behind usable pixels."""
        z = self.depth[rows, columns]
        return np.stack([self._x[columns] * z, self._y[rows] * z, z]).T

    def colors(self, rows: Array | slice, columns: Array | slice) -> Array:
        return self.rgb[rows, columns] / np.float32(255 if self.rgb.dtype == np.uint8 else 1)

    def points(self, rows: Array, columns: Array) -> Points:
        """Behind usable pixels."""
        positions, reach, stride = self.positions(rows, columns), self.baseline, len(self._x)
        z, stride = positions[:, 2], stride + 2 * reach
        shares = self.noise / np.sqrt(self._counts[rows, columns])
        flat = (rows + reach) * stride + columns + reach
        (x, is_thin), (y, is_low) = (
            _slope(self._inverse.ravel(), flat, reach * step, focal / reach, shares)
            for step, focal in ((1, self.K[0, 0]), (stride, self.K[1, 1]))
        )
        normals = np.stack([-x, -y, x * self._x[columns] + y * self._y[rows] - 1]).T
        lengths, ranges = np.sqrt(dot(normals, normals)), np.sqrt(dot(positions, positions))
        cosines = z / (lengths * ranges)
        cosines[(cosines < _GRAZING) | (is_thin & is_low)] = 0
        normals /= lengths[:, None]
        colors = self.colors(rows, columns)
        return Points(positions, normals, colors, shares * ranges, z / self.focal, cosines)

    def project(self, places: Array) -> tuple[Array, Array, Array]:
        """For [n, 3]: the nearest row and column, and whether each is in the image."""
        z, (height, width) = np.maximum(places[:, 2], 1e-9), self.depth.shape
        u, v = (places[:, i] / z * self.K[i, i] + self.K[i, 2] for i in (0, 1))
        is_inside = (u >= 0) & (u < width) & (v >= 0) & (v < height) & (places[:, 2] > 0)
        return v.clip(0, height - 1).astype(int), u.clip(0, width - 1).astype(int), is_inside

    def may_show(self, places: Array, radius: float) -> Array:
        """Whether a ball round each of [n, 3] may reach into the frustum."""
        x, y, z = places.T
        shown = (z > -radius) & (z < self.farthest + radius)
        for across, tangents in ((x, self._x), (y, self._y)):
            for sign, edge in (
                (-1, tangents[0] - 1 / self.focal),
                (1, tangents[-1] + 1 / self.focal),
            ):
                shown &= sign * (across - edge * z) < radius * math.hypot(1, edge)
        return shown

    def sees_through(self, places: Array, margins: Array | float) -> Array:
        """Whether all 3 x 3 pixels round each of [n, 3] saw over its margin beyond it.

        Infinity counts as the farthest reading, since the sensor's range may not be known.
        """
        rows, columns, is_inside = self.project(places)
        beyond = places[:, 2] * (1 + 3 * self.noise) + margins
        through = is_inside & (self.depth[rows, columns] > beyond) & (self.farthest > beyond)
        some, steps = np.flatnonzero(through), np.arange(-1, 2)[:, None]
        around = self.depth[
            (rows[some] + steps).clip(0, len(self._y) - 1)[:, None],
            (columns[some] + steps).clip(0, len(self._x) - 1),
        ]
        through[some] = (around > beyond[some]).all((0, 1))
        return through


def _noise_of(inverse: Array) -> float:
    """From the median second difference, which planes and a few edges leave alone."""
    rows = inverse[:: len(inverse) // 32 + 1]
    bends = np.abs((rows[:, 2:] + rows[:, :-2]) / rows[:, 1:-1] - 2)
    bends = bends[bends >= 0]
    return float(np.median(bends)) / _MEDIAN_BEND if len(bends) else 0.0


def _smoothed(inverse: Array, radius: int, noise: float) -> tuple[Array, Array]:
    """Also how many pixels went into each.

    Pixels join in opposite pairs, and only if their mean agrees with the middle. So a plane stays
    where it is at any slope, and an edge stays sharp.
    """
    counts = np.ones_like(inverse)
    for _ in range(2 if radius > 0 else 0):  # down, and then across
        twice, sums, added = 2 * inverse, inverse.copy("K"), np.ones_like(inverse)
        limit = np.float32(3.5 * noise) * twice
        for step in range(1, radius + 1):
            pairs, middle = inverse[2 * step :] + inverse[: -2 * step], np.s_[step:-step]
            agrees = np.abs(pairs - twice[middle]) < limit[middle]
            sums[middle] += np.where(agrees, pairs, 0)
            added[middle] += 2 * agrees
        inverse, counts = (sums / added).T, (counts * added).T
    return inverse, counts


def _slope(
    inverse: Array, flat: Array, step: int, scale: float, noise: Array
) -> tuple[Array, Array]:
    """Of inverse depth along one axis, as a tangent; and whether both neighbours are elsewhere."""
    own = inverse[flat]
    after, before = (
        (inverse[flat + step] / own - 1) * scale,
        (1 - inverse[flat - step] / own) * scale,
    )
    is_smooth = np.abs(after - before) < 0.5 + 8 * scale * noise
    gentler = np.where((np.abs(after) < np.abs(before)) | np.isnan(before), after, before)
    # A leg of a table stands out from both sides. A pixel in the air at an edge lies between them.
    is_alone = ~is_smooth & ~(np.abs(gentler) < 1 / _GRAZING) & ~(after * before > 0)
    return np.where(is_smooth, (after + before) / 2, np.where(is_alone, 0, gentler)), is_alone
