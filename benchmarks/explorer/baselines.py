"""Other rules for the next goal. They share the explorer's maps, path search and safety."""

import math

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from poptimal_cuda.explorer.planner import RAYS, SNAP, WHOLE, Goal, Planner, Prospects, keys_of

from ..rooms.world import RANGE, Frame

Array = NDArray[np.float64]


class NearestFrontier(Planner):
    """Goes to the nearest place that has enough of the frontier in sight.

    Attributes:
        size: The square metres of frontier that are enough. It halves when no place has that.
        standoff: How near they must be.
    """

    size, standoff = 0.5, 3.0

    def _frontier(self, around, places: Array) -> Array:
        sight = self.sight(around, places)
        ends = places[:, None] + sight.free[..., None] * self.panorama.directions
        rows, rays = np.nonzero((sight.unknown > 0.15) & (sight.free < self.standoff))
        areas = sight.free[rows, rays] ** 2 * self.trust(self.targets(ends[rows, rays]))
        return np.bincount(rows, areas * 4 * np.pi / RAYS, len(places))

    def keeps(self, goal: Array) -> bool:
        return self._frontier(self.near(goal), goal[None])[0] > self.memory.promised / 2

    def goal(self, place: Array) -> Goal | None:
        prospects = Prospects(self, place, WHOLE)
        rows, sizes = prospects.open[prospects.costs[prospects.open].argsort()], np.empty(0)
        while len(sizes) < len(rows) and sizes.max(initial=0) < self.size:  # the nearest first
            some = prospects.places[rows[len(sizes) :][:32]]
            sizes = np.append(sizes, self._frontier(prospects.around, some))
        if sizes.max(initial=0) < 0.05:
            return None
        enough = self.size / 2 ** max(0, math.ceil(math.log2(self.size / sizes.max())))
        self.memory.promised = enough
        return prospects.way_to(prospects.places[rows[(sizes >= enough).argmax()]], enough)


class ActiveGS(Planner):
    """The rule of ActiveGS (Jin et al., 2025), after its released planner.

    Of 100 candidates, up to 30 face the nearest frontier or doubtful voxels, and the rest are at
    random within `radius`. A candidate's utility is 1000 times the share of all voxels that it sees
    and that are unknown, plus its mean doubt weighted by depth. The goal has the highest share of
    all utility, less `factor` times its share of all path lengths.

    Confidence is kept for each voxel here, and not for each Gaussian. A voxel is offered only once,
    or those that cannot be resolved would take all 30 places for ever.

    Attributes:
        glance: Whether it also looks round as the explorer does. The original does not.
    """

    factor, radius, glance = 0.5, 1.5, 1
    _VOXEL = 0.2

    def prepare(self, box: Array, seed: int) -> None:
        self._box, self._random = box, np.random.default_rng(seed)
        shape = np.ceil((box[1] - box[0]) / self._VOXEL).astype(int)
        self._views = np.zeros((*shape, 8))  # a count, a score, directions and normals
        self._offered, self._aim = set(), None

    def _cells(self, points: Array) -> tuple[NDArray[np.int64], ...]:
        cells = ((points - self._box[0]) / self._VOXEL).astype(int)
        return tuple(np.moveaxis(cells.clip(0, np.array(self._views.shape[:3]) - 1), -1, 0))

    def observe(self, frame: Frame, pose: Array) -> None:
        is_hit = np.isfinite(frame.depth)
        points, normals = frame.points[is_hit][::3], frame.normals[is_hit][::3]
        lengths = np.linalg.norm(ways := pose[:3, 3] - points, axis=1, keepdims=True)
        scores = (1 - lengths / RANGE) * (ways / lengths * normals).sum(1, keepdims=True)
        self._views[self._cells(points)] += np.hstack([lengths**0, scores, ways / lengths, normals])

    def _confidence(self, views: Array) -> Array:
        agreement = np.linalg.norm(views[..., 2:5], axis=-1) / views[..., 0].clip(1)
        return np.minimum(np.exp(1 - agreement) * views[..., 1], 1)

    def _regions(self, around) -> tuple[Array, Array]:
        """The middles of the voxels of interest, and the way that each should be seen from."""
        x, y, z = (size // 2 for size in around.states.shape)
        states = around.states.reshape(x, 2, y, 2, z, 2)
        states = np.maximum.reduce([states[:, i, :, j, :, k] for i, j, k in np.ndindex(2, 2, 2)])
        is_free = states == 1
        cells = np.argwhere(is_free & ndimage.binary_dilation(states == 0))
        steps = np.argwhere(np.ones((3, 3, 3))) - 1
        ways = is_free[tuple(np.moveaxis(cells[:, None] + steps, -1, 0))] @ steps
        seen = np.argwhere(self._views[..., 0] > 0)
        seen = seen[self._confidence(self._views[tuple(seen.T)]) < 0.3]
        middles = [
            around.corner + (cells + 0.5) * self._VOXEL,
            self._box[0] + (seen + 0.5) * self._VOXEL,
        ]
        ways = np.vstack([ways, self._views[tuple(seen.T)][:, 5:]])
        return np.vstack(middles), ways / np.linalg.norm(ways, axis=1, keepdims=True).clip(1e-9)

    def _candidates(self, prospects: Prospects, places: Array) -> tuple[Array, Array]:
        """Their places and their yaws and pitches."""
        random, here, found = self._random, prospects.around.place, []
        middles, ways = self._regions(prospects.around)
        keys = keys_of(middles, 2 * self._VOXEL)
        for row in np.linalg.norm(middles - here, axis=1).argsort():
            if len(found) >= 30:
                break
            if keys[row] in self._offered:
                continue
            self._offered.add(keys[row])
            offsets = middles[row] - places
            lengths = np.sqrt(np.einsum("ij,ij->i", offsets, offsets))
            fits = np.flatnonzero(
                (lengths > 0.3) & (lengths < 2) & (offsets @ ways[row] < -0.5 * lengths)
            )
            found += [(*places[i], *offsets[i]) for i in random.permutation(fits)[:5]]
        gaps = np.linalg.norm(places - here, axis=1)
        near = random.choice(places[gaps <= max(self.radius, gaps.min())], 100 - len(found))
        found = np.vstack(
            [np.reshape(found, (-1, 6)), np.hstack([near, random.normal(size=near.shape)])]
        )
        x, y, z = found[:, 3:].T
        pitches = self.panorama.aims[:, 1]
        pitch = np.arctan2(z, np.hypot(x, y)).clip(pitches.min(), pitches.max())
        return found[:, :3], np.column_stack([np.arctan2(y, x), pitch])

    def goal(self, place: Array) -> Goal | None:
        prospects = Prospects(self, place, WHOLE)
        places = prospects.reachable[prospects.routes.cost_to(prospects.reachable) > SNAP]
        if not len(places):
            return None
        places, aims = self._candidates(prospects, places)
        sight, rays = self.sight(prospects.around, places), self.panorama.directions
        framed = self.panorama.framed(aims)
        rows, columns = np.nonzero(framed)
        free, unknown, length, is_stopped, _ = (part[framed] for part in sight)
        exits = ((self._box[:, None] - places[rows]) / (rays[columns] + 1e-12)).max(0).min(1)
        volumes = (np.minimum(free + unknown, exits) ** 3 - free**3).clip(0) * 4 * np.pi / RAYS / 3
        ends = places[rows] + (length + 0.05)[:, None] * rays[columns]
        doubts = (1 - self._confidence(self._views[self._cells(ends)])) * length / RANGE
        doubts = np.where(is_stopped, doubts, 0.5 * (unknown > 0))
        unexplored = np.bincount(rows, volumes) / np.prod(self._box[1] - self._box[0])
        utilities = 1000 * unexplored + np.bincount(rows, doubts) / framed.sum(1)
        lengths = prospects.routes.cost_to(places)
        best = (
            utilities / (utilities.sum() + 1e-12) - self.factor * lengths / lengths.sum()
        ).argmax()
        self._aim = places[best], aims[best]
        return prospects.way_to(places[best], utilities[best])

    def keeps(self, goal: Array) -> bool:
        return True

    def looks(self, place: Array, aim: Array) -> Array:
        aims = super().looks(place, aim) if self.glance else np.empty((0, 2))
        if self._aim is not None and math.dist(place, self._aim[0]) < 0.1:
            aims, self._aim = np.vstack([aims, self._aim[1]]), None
        return (
            aims if len(aims) or self.glance or self.memory.visited else super().looks(place, aim)
        )
