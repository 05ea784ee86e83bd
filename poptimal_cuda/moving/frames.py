"""An RGB-D frame, cut down to the object, whose mask is not taken on trust."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import ndimage
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from ..mapping.rgbd import Points, RgbdFrame
from ..mapping.surfels import thinned
from .floor import FloorMap
from .se3 import Array, transform

_SAMPLES = 700  # of the mask's pixels, from which the object is found
_POINTS = 120  # that stand for the object when a fit is judged
_LINK = 25  # spacings: points that are nearer belong to one thing
_MARGIN = 30  # spacings round the object that are kept, to show where it ends
_AROUND = np.arange(-1, 2)[:, None]


class NoObject(Exception):
    """A frame shows none. The message says why."""


class Projection(NamedTuple):
    """Where points [..., 3] fall in a frame. Each field is [...]."""

    u: Array  # pixels
    v: Array
    z: Array
    rows: Array  # of the nearest pixel
    columns: Array
    is_inside: Array


class Frame:
    """The largest thing under a mask, less the floor and the map's obstacles.

    Args:
        pose: [4, 4], from the camera to the world.
        noise: As for `RgbdFrame`.

    Attributes:
        rgbd: The window round the object. Its usable pixels are the object's.
        body: [h, w]: the pixels whose depth puts them on the object, whatever the mask says.
        clear: [h, w]: the camera z up to which a pixel's ray is known to be empty.
        pixel: The side of one of `rgbd` on the object.
        center: [3]: the mean of the object's points, in the world.
    """

    def __init__(
        self,
        rgb: Array,
        depth: Array,
        mask: Array,
        K: Array,
        pose: Array,
        floor: FloorMap,
        spacing: float,
        noise: float = 0.0,
    ) -> None:
        self.pose, self._floor, self._spacing = pose, floor, spacing
        pixels, places = self._find(depth, mask, K)
        pixel = float(np.median(depth[tuple(pixels)])) / K[0, 0]
        step, margin = max(1, int(1.25 * spacing / pixel)), _MARGIN * spacing / pixel
        top, left = np.maximum(pixels.min(1) - margin, 0).astype(int)
        bottom, right = (pixels.max(1) + margin + 1).astype(int)
        window, lens = np.s_[top:bottom:step, left:right:step], K.copy()
        lens[:2, 2] += (step - 1) / 2 - np.array([left, top])
        lens[:2] /= step
        self.pixel = step * pixel
        readings = np.where(depth[window] < np.inf, depth[window], 0)  # some sensors' "no reading"
        self.rgbd = rgbd = RgbdFrame(
            rgb[window].copy(), readings, lens, spacing=spacing, mask=mask[window], noise=noise
        )
        # Depth that is missing under the mask could be anything. Outside it, nothing is in the way.
        self.clear = np.where(np.isnan(rgbd.depth), np.where(mask[window], 0, np.inf), rgbd.depth)

        ranges = depth[tuple(pixels)]
        reach = _LINK * spacing
        near = np.nonzero(
            (self.clear > max(ranges.min() - reach, 0)) & (self.clear < ranges.max() + reach)
        )
        found = transform(pose, rgbd.positions(*near))
        is_body = self._stands_free(found, 2 * rgbd.noise)
        for along, low, high in zip(found.T, places.min(0), places.max(0), strict=True):
            is_body &= (along > low - reach / 2) & (along < high + reach / 2)
        self.body = np.zeros(self.clear.shape, bool)
        self.body[near] = is_body
        rgbd.usable &= self.body
        if not (is_used := rgbd.usable[near]).any():
            raise NoObject("the mask lies on the floor or on obstacles of the floor map")
        self._count, self.center = int(is_used.sum()), found[is_used].mean(0)

    def __len__(self) -> int:
        return self._count

    def _find(self, depth: Array, mask: Array, K: Array) -> tuple[Array, Array]:
        """Some of the object's pixels [2, n], and their places in the world [n, 3]."""
        if not len(flat := np.flatnonzero(mask)):
            raise NoObject("the mask is empty")
        pixels = np.array(np.unravel_index(flat[spread(len(flat), _SAMPLES)], mask.shape))
        z = depth[tuple(pixels)]
        if not (is_valid := (z > 0) & (z < np.inf)).any():
            raise NoObject("there is no depth under the mask")
        (rows, columns), z = (pixels := pixels[:, is_valid]), z[is_valid]
        rays = np.stack([columns + 0.5, rows + 0.5, np.ones(len(z))], axis=1) @ np.linalg.inv(K).T
        places = transform(self.pose, rays * z[:, None])
        if not len(free := np.flatnonzero(self._stands_free(places, 0.03))):
            raise NoObject("the mask lies on the floor or on obstacles of the floor map")
        link = _LINK * self._spacing
        knots = places[free][thinned(places[free], link / 2)]
        things = np.ones(len(knots), int)
        if len(knots) > 1 and (merges := linkage(knots))[-1, 2] > link:
            things = fcluster(merges, link, "distance")
        things = things[cdist(places[free], knots, "sqeuclidean").argmin(1)]
        chosen = free[things == np.bincount(things).argmax()]
        return pixels[:, chosen], places[chosen]

    def _stands_free(self, places: Array, doubt: float) -> Array:
        """Whether each of [n, 3] is off the floor and the walls, for that relative depth error."""
        floor, eye = self._floor, self.pose[:3, 3]
        lowest = floor.height + 0.75 * self._spacing
        is_free = places[:, 2] + doubt * (places[:, 2] - eye[2]) > lowest
        above = np.flatnonzero(is_free)
        level = places.T[:2].take(above, 1)  # [2, m]
        rays = level - eye[:2, None]
        ways = rays / (np.sqrt(rays[0] ** 2 + rays[1] ** 2) + 1e-9)
        slack = doubt * rays + self._spacing * ways
        # Only an obstacle's face counts, so an object that leaves the map is still scanned.
        met = np.flatnonzero(floor.clearance((level + slack).T) == 0)
        before = level[:, met] - slack[:, met] - floor.cell_size * ways[:, met]
        is_free[above[met]] = floor.clearance(before.T) == 0
        return is_free

    def sample(self, count: int) -> Points:
        """Of the object, in the world."""
        rows, columns = np.nonzero(self.rgbd.usable)
        some = spread(len(rows), count)
        return self.rgbd.points(rows[some], columns[some]).moved(self.pose)

    @cached_property
    def points(self) -> Points:
        return self.sample(_POINTS)

    def project(self, local: Array) -> Projection:
        """For points [..., 3] in the camera's coordinates."""
        (height, width), K = self.clear.shape, self.rgbd.K
        z = np.maximum(local[..., 2], 1e-6)
        u, v = (local[..., i] / z * K[i, i] + K[i, 2] for i in (0, 1))
        columns, rows = (
            np.minimum(np.maximum(u, 0), width - 1),
            np.minimum(np.maximum(v, 0), height - 1),
        )
        is_inside = (np.abs(u - columns) < 1) & (np.abs(v - rows) < 1)
        return Projection(u, v, z, rows.astype(int), columns.astype(int), is_inside)

    def spans(self, places: Array) -> float:
        """The share of places [n, 3] in the world that are between the window's left and right."""
        u = self.project(transform(np.linalg.inv(self.pose), places)).u
        return float(((u > 0) & (u < len(self.body.T))).mean())

    def sees_through(self, at: Projection) -> Array:
        """Whether all 3 x 3 pixels round each point show that its place is empty."""
        beyond = at.z * (1 + 3 * self.rgbd.noise) + 3 * self._spacing
        through = at.is_inside & (self.clear[at.rows, at.columns] > beyond)
        some, (height, width) = np.nonzero(through), self.clear.shape
        rows = (at.rows[some] + _AROUND).clip(0, height - 1)[:, None]
        around = self.clear[rows, (at.columns[some] + _AROUND).clip(0, width - 1)]
        through[some] = (around > beyond[some]).all((0, 1))
        return through

    def contradicted(self, at: Projection) -> Array:
        """[P]: of points [P, n], the share of those in view that it sees through."""
        return self.sees_through(at).sum(1) / np.maximum(at.is_inside.sum(1), 0.2 * at.z.shape[1])

    @cached_property
    def outline(self) -> KDTree:
        """The centers (u, v) of the body's outermost pixels."""
        rows, columns = np.nonzero(self.body & ~ndimage.binary_erosion(self.body))
        return KDTree(np.stack([columns, rows], axis=1) + 0.5, balanced_tree=False)

    @cached_property
    def shades(self) -> Array:
        """[3, h, w]: the brightness, and its slopes along u and v where the surface goes on."""
        shades: Array = np.zeros((3, *self.body.shape), np.float16)
        z = self.rgbd.depth
        shade = self.rgbd.colors(slice(None), slice(None)) @ np.full(3, 1 / 3, np.float32)
        z, step = np.where(self.body, z, np.nan), 6 / self.rgbd.focal + 4 * self.rgbd.noise
        shades[0] = shade
        for slope, values, depths in ((shades[1].T, shade.T, z.T), (shades[2], shade, z)):
            goes_on = np.abs(depths[2:] - depths[:-2]) < step * depths[1:-1]
            slope[1:-1] = goes_on * (values[2:] - values[:-2]) / 2
        return shades


def spread(total: int, count: int) -> Array:
    """Up to `count` of that many rows, of which any first few are spread too.

    They go by the golden ratio, which does not line up with an image's rows.
    """
    lots = np.arange(min(count, total)) * 0.6180339887 % 1
    return lots.argsort() if total <= count else (lots * total).astype(int)
