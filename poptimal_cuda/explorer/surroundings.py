"""A dense copy of a box of the maps: where the robot fits, and what rays from there would meet."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch

from ..engine.backend import KEY_BITS
from ..mapping.paths import Lattice
from ..mapping.rgbd import Array
from ..space.grid import CELLS, KEY_RANGE, OCCUPIED, SIDE, STATE, voxel_keys
from ..space.kernels import Bricks
from ..space.queries import cast_rays
from .atlas import Atlas
from .robots import Body

_TALLEST = 8.0  # metres up and down
_LEAST = 0.05  # metres between the robot and obstacles, where it has been before
_TRAIL = 0.25  # metres above or below the camera that count as there
_LEVELS = 8  # of a byte, to a unit of weight
_FINE = 3  # cells each way in a voxel, on which obstacles are grown by the robot's radius


class Sight(NamedTuple):
    """[places, rays] each."""

    free: Array  # the length up to the first voxel that is unknown or solid
    unknown: Array  # the length that is unknown, from there on
    length: Array  # up to a surface, or to the end of the range
    is_stopped: Array  # whether it ends on a surface, a floor or a ceiling
    weights: Array  # of the readings that the surface there has had; 0 if it has had none


class Surroundings:
    """The box round `place` that reaches `reach` each way, cut to what has been seen.

    Args:
        fence: [2, 3]: the corners that the camera must stay between.
    """

    def __init__(
        self, atlas: Atlas, body: Body, place: Array, reach: float, fence: Array | None = None
    ) -> None:
        space = atlas.space
        assert space.voxels is not None
        self.atlas, self.body, self.place, self.fence = atlas, body, place, fence
        self.voxel_size, origin = atlas.voxel_size, space.origin.numpy()
        bricks, side = space.voxels.bricks(), SIDE * self.voxel_size
        cells = (bricks.keys.numpy()[:, None] >> KEY_BITS * np.array([2, 1, 0])) % (2 * KEY_RANGE)
        cells, own = cells - KEY_RANGE, np.floor((place - origin) / side).astype(int)
        gaps = np.abs((cells + 0.5) * side + origin - place) - side / 2
        is_near = (gaps < [reach, reach, min(reach, _TALLEST)]).all(1)
        self.is_whole, cells = bool((gaps[:, :2] < reach).all()), cells[is_near]
        # A brick of unknown space all round stops rays, and keeps the robot inside.
        first, last = np.vstack([cells, own]).min(0) - 1, np.vstack([cells, own]).max(0) + 1
        self.corner, self._counts = origin + first * side, last + 1 - first
        states = np.zeros((*self._counts, CELLS), np.int8)
        states[tuple((cells - first).T)] = bricks.states.numpy()[bricks.rows.numpy()[is_near]]
        self.states = _dense(states & STATE)

        positions, ups, weights = atlas.surface.around(
            self.corner + side / 2, self.corner + (self._counts - 0.5) * side
        )
        scaled = (positions - self.corner[:, None]) / self.voxel_size
        inside = ((scaled >= 0) & (scaled < SIDE * self._counts[:, None])).all(0)
        self._points, self._ups = scaled.compress(inside, 1), ups[inside]
        self._weights = weights[inside]

    def _level(self, z: float) -> float:
        """In voxels from the corner."""
        return float(z - self.corner[2]) / self.voxel_size

    @cached_property
    def altitudes(self) -> Array:
        """A ground robot's own. A drone's are whole layers from its first."""
        if (layer := self.body.layer) is None:
            return self.place[2:]
        seen = self.corner[2] + np.flatnonzero(self.states.any((0, 1))) * self.voxel_size
        start = self.atlas.starts[0][2]
        every = (np.append(seen, self.place[2]) - start) / layer
        low, high = round(every.min()), round(every.max())
        return start + layer * np.arange(low, high + 1)

    def lattice(self, margin: float, low: float = -math.inf, high: float = math.inf) -> Lattice:
        """Where all of the robot is in space that was seen, and `margin` from every obstacle.

        Only the layers that hold altitudes from `low` to `high` are worked out.
        """
        size, count = self.voxel_size, self.states.shape[:2]
        x, y = (self.corner[i] + (np.arange(count[i]) + 0.5) * size for i in (0, 1))
        free = np.zeros((*count, len(self.altitudes)), bool)
        for index, z in enumerate(self.altitudes):
            if max(low - z, z - high) < 0.51 * (self.body.layer or math.inf):
                free[..., index] = self._free_at(z, x, y, margin)
        layer = self.body.layer or 1.0
        if self.fence is not None:
            for axis, along in enumerate(
                (x, y) if self.body.layer is None else (x, y, self.altitudes)
            ):
                slack = (layer if axis == 2 else size) / 2
                is_out = (along < self.fence[0, axis] + slack) | (
                    along > self.fence[1, axis] - slack
                )
                np.moveaxis(free, axis, 0)[is_out] = False
        corner = np.append(self.corner[:2], self.altitudes[0] - layer / 2)
        return Lattice(free, np.array([size, size, layer]), corner)

    def _free_at(self, z: float, x: Array, y: Array, margin: float) -> Array:
        """[X, Y], for a camera at that altitude."""
        body, size = self.body, self.voxel_size
        low, high = self._level(z - body.below), self._level(z + body.above)
        # The voxel that a floor may lie in need not have been crossed by a ray.
        levels = np.s_[max(0, math.ceil(low) if body.floor else round(low)) : max(1, round(high))]
        is_known = self.states[:, :, levels].all(2)
        for *start, altitude, radius in self.atlas.starts:
            if abs(altitude - z) < (body.layer or math.inf) / 2:
                is_known |= np.hypot(x[:, None] - start[0], y - start[1]) < radius
        if not is_known.any():
            return is_known

        slack = margin / size
        heights = self._points[2]
        is_level = (heights > low - (0 if body.floor else slack)) & (heights < high + slack)
        bumps = (np.reshape(self.atlas.bumps, (-1, 3)) - self.corner) / size
        bumps = bumps[
            bool(body.floor) | (bumps[:, 2] > low - slack) & (bumps[:, 2] < high + slack), :2
        ]
        bumps = bumps[((bumps >= 0) & (bumps < is_known.shape)).all(1)]
        blocked = np.zeros((_FINE * len(x), _FINE * len(y)), bool)
        blocked[tuple((_FINE * self._points[:2].compress(is_level, 1)).astype(int))] = True
        blocked[tuple((_FINE * bumps.T).astype(int))] = True
        if body.floor:  # where rays went under the floor, and found none, there is a drop
            bottom = 2 * self._level(z - body.floor) - low
            under = self.states[:, :, max(0, math.floor(bottom) - 1)]
            is_drop, is_floor = under > 0, (heights < low) & (heights > bottom)
            is_drop[tuple(self._points[:2].compress(is_floor, 1).astype(int))] = False
            blocked[1::_FINE, 1::_FINE] |= is_drop
        is_near = _dilated(blocked, _FINE * (body.radius + margin) / size, _FINE)
        # A gap can look narrower once it is better seen, and the way back must stay open.
        trail = self._trail[np.abs(self._trail[:, 2] + 0.5 - self._level(z)) * size < _TRAIL]
        if len(trail):
            is_trodden = np.zeros_like(is_known)
            is_trodden[tuple(trail[:, :2].T)] = True
            is_too_near = _dilated(blocked, _FINE * (body.radius + _LEAST) / size, _FINE)
            is_near &= is_too_near | ~_dilated(is_trodden, 1.5, 1)
        return ~(is_near | _dilated(~is_known, body.radius / size, 1))

    @cached_property
    def _trail(self) -> Array:
        cells = np.array(list(self.atlas.trail), int).reshape(-1, 3)
        cells -= np.round(self.corner / self.voxel_size).astype(int)
        return cells[((cells >= 0) & (cells < self.states.shape)).all(1)]

    @cached_property
    def _maps(self) -> tuple[Bricks, Bricks, Array]:
        """A map whose unknown space stops rays, one whose does not, and the surfels' weights."""
        levels = np.zeros(self.states.shape, np.uint8)
        levels[tuple(self._points.astype(int))] = np.ceil(_LEVELS * self._weights).clip(1, 255)
        is_solid = levels > 0
        # A surface is taken to go on for a voxel into the unknown, which closes its small holes.
        grown = is_solid.ravel().copy()
        for step in map(int, is_solid.strides):
            grown[step:] |= grown[:-step]
            grown[:-step] |= grown[step:]
        is_open = ((self.states > 0) & ~is_solid).view(np.int8)
        lenient = is_open + (1 - is_open) * OCCUPIED * grown.view(np.int8).reshape(is_open.shape)
        keys = voxel_keys(torch.from_numpy(np.indices(self._counts).reshape(3, -1).T))
        rows = torch.arange(len(keys), device="cpu")
        first, second = (
            Bricks(keys, rows, torch.from_numpy(_bricked(states)), self.voxel_size)
            for states in (OCCUPIED - is_open, lenient)
        )
        return first, second, _bricked(levels).ravel()

    def look(self, places: Array, directions: Array, max_range: float) -> Sight:
        """From each of [n, 3], along each of the unit vectors [rays, 3].

        The lowest surface so far is taken for a floor, and the highest that faces down for a
        ceiling. Otherwise each small hole in them would seem to open onto a hall.
        """
        starts, (up, rises) = places - self.corner, (self._ups, directions[:, 2])
        floor = self._points[2][up > 0.8].min(initial=math.inf) * self.voxel_size
        ceiling = self._points[2][up < -0.8].max(initial=-math.inf) * self.voxel_size
        gaps = np.where(rises > 0, ceiling, floor) - starts[:, 2:]
        to_plane = (gaps + np.sign(rises) * self.voxel_size) / np.where(rises == 0, 1e-9, rises)
        spans = np.where(gaps * rises > 0, np.minimum(to_plane, max_range), max_range)

        def cast(bricks: Bricks, origins: Array, ends: Array) -> tuple[Array, Array]:
            shares, hits = cast_rays(bricks, torch.from_numpy(origins), torch.from_numpy(ends))
            return shares.numpy(), hits.numpy()

        (strict, lenient, levels), ends = (
            self._maps,
            starts[:, None] + spans[..., None] * directions,
        )
        shares, hits = cast(strict, starts, ends)
        free = spans * shares[..., 0]
        unknown, length = np.zeros_like(free), free.copy()
        on = np.nonzero((hits >= 0) & (levels[hits] == 0))
        entries = starts[on[0]] + free[on][:, None] * directions[on[1]]
        shares, onward = cast(lenient, entries, ends[on][:, None])
        lengths = (spans - free)[on][:, None] * shares[:, 0]
        unknown[on], length[on], hits[on] = (
            lengths[:, 1] + 1e-6,
            free[on] + lengths.sum(1),
            onward[:, 0],
        )
        weights = levels[hits] * (hits >= 0) / _LEVELS
        return Sight(free, unknown, length, (hits >= 0) | (spans < max_range), weights)


def _dense(bricks: Array) -> Array:
    """From bytes [A, B, C, CELLS] to [8 A, 8 B, 8 C]. A run of eight moves as one word."""
    a, b, c, _ = bricks.shape
    words = bricks.view(np.int64).reshape(a, b, c, SIDE, SIDE).transpose(0, 3, 1, 4, 2)
    return words.copy().view(bricks.dtype).reshape(SIDE * a, SIDE * b, SIDE * c)


def _bricked(dense: Array) -> Array:
    """The other way, to [A B C, CELLS]."""
    a, b, c = (size // SIDE for size in dense.shape)
    words = dense.view(np.int64).reshape(a, SIDE, b, SIDE, c).transpose(0, 2, 4, 1, 3)
    return words.copy().view(dense.dtype).reshape(-1, CELLS)


def _dilated(marks: Array, radius: float, step: int) -> Array:
    """By a disc, at the middle of each square of `step` cells.

    The disc is taken row by row, which is some twenty times as fast as scipy's dilation.
    """
    reach, (count, width) = math.floor(radius + 1e-6), marks.shape
    padded, found = np.pad(marks, reach), np.zeros((count // step, width // step), bool)
    run, half, first = np.zeros((count // step, padded.shape[1]), bool), -1, reach + step // 2
    for across in range(reach, -1, -1):
        while math.hypot(across, half + 1) <= radius + 1e-6:
            half += 1
            for shift in (half, -half):
                run |= padded[first + shift :: step][: len(run)]
        for shift in (across, -across):
            found |= run[:, first + shift :: step][:, : found.shape[1]]
    return found
