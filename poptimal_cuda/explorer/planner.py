"""Where to look and where to go, by the area of surface that nobody has seen."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.csgraph import dijkstra

from ..mapping.paths import wrapped
from ..mapping.rgbd import Array
from ..mapping.surfels import thinned
from ..scene.poses import fibonacci_directions
from ..space.grid import voxel_keys
from .atlas import Atlas
from .gain import expected_gain
from .motion import angle_between, poses_at
from .robots import Robot
from .surroundings import Sight, Surroundings
from .tours import best_tour

MARGIN = 0.1  # metres between the robot and obstacles, when it plans
SNAP = 0.35  # metres: how far from where it may plan it can be, and still get back
RAYS, _YAWS = 450, 12  # over the whole sphere; and aims round the circle
_TARGET = 0.8  # metres: finds in one cube of this side are taken to be the same
_LEAST_TURN = 1.0  # radians that a look costs, or each sliver would get its own
_WINDOW = 8.0  # metres each way that are searched, unless they hold nothing worth the trip
WHOLE = 60.0  # metres each way that are searched at most
_SLIGHT = 0.1  # square metres
_BATCH = 48  # places that are judged again for one plan, unless they give no tour


@dataclass(frozen=True)
class Tuning:
    rate: float = 1.0  # square metres that a metre should bring, while any does
    spacing: float = 0.9  # metres between the places that are judged
    detail: float = 0.25  # of a surface, that a first rough look at it misses
    beyond: float = 2.5  # times what a ray finds in unknown space: more is found from in there
    path: float = 1.3  # metres that unknown space lets a ray go, on average
    stop: float = 2.0  # radians of turning at a stop
    review: float = 1.3  # metres between two looks round on the way
    keep: float = 0.5  # of its gain, that a goal must still have


@dataclass
class Memory:
    """What the planner keeps between steps. Places and targets are known by `keys_of`."""

    rate: float = 1e9  # that the last tour was found at
    promised: float = 0.0  # the goal's gain when it was chosen
    tour: list[int] = field(default_factory=list)  # the last one, which the next grows from
    visited: set[int] = field(default_factory=set)  # goals, which are never goals again
    gains: dict[int, float] = field(default_factory=dict)  # that places had when last judged
    failures: dict[int, int] = field(default_factory=dict)  # of looks to resolve each target

    def pack(self) -> dict[str, Any]:
        pairs = {name: sorted(getattr(self, name).items()) for name in ("gains", "failures")}
        return vars(self) | pairs | {"visited": sorted(self.visited)}

    @classmethod
    def unpack(cls, about: dict[str, Any]) -> "Memory":
        tables: dict[str, Any] = {name: dict(about[name]) for name in ("gains", "failures")}
        tables["visited"] = set(about["visited"])
        return cls(**about | tables)


class Goal(NamedTuple):
    waypoints: Array  # [n, 3]
    gain: float


def keys_of(places: Array, size: float) -> Array:
    return voxel_keys(torch.from_numpy(np.floor(places / size + 0.25).astype(np.int64))).numpy()


class Panorama:
    """Rays all round a place, and which of them each aim of the camera takes in."""

    def __init__(self, K: Array, size: tuple[int, int], pitches: list[float]) -> None:
        self.K, self.size, self.focal = K, size, math.sqrt(K[0, 0] * K[1, 1])
        yaws = np.arange(_YAWS) * 2 * np.pi / _YAWS
        self.aims = np.array([(yaw, math.radians(pitch)) for pitch in pitches for yaw in yaws])
        self.directions = fibonacci_directions(RAYS).numpy()
        self.directions = self.directions[self.framed(self.aims).any(0)]
        self.members = self.framed(self.aims)

    def framed(self, aims: Array) -> Array:
        """[n, rays], for aims [n, 2]."""
        pixels = self.directions @ poses_at(np.zeros(3), aims)[:, :3, :3] @ self.K.T
        return ((pixels[..., :2] > 0) & (pixels[..., :2] < pixels[..., 2:] * self.size)).all(-1)


class Planner:
    def __init__(
        self, atlas: Atlas, robot: Robot, panorama: Panorama, fence: Array | None, worth: float
    ) -> None:
        self.atlas, self.robot, self.panorama, self.fence = atlas, robot, panorama, fence
        self.worth, self.tuning, self.memory = worth, Tuning(), Memory()

    def surroundings(self, place: Array, reach: float) -> Surroundings:
        return Surroundings(self.atlas, self.robot.body, place, reach, self.fence)

    def sight(self, around: Surroundings, places: Array) -> Sight:
        return around.look(places, self.panorama.directions, self.atlas.max_range)

    def finds(self, around: Surroundings, places: Array) -> tuple[Array, Array, Array, Array]:
        """For each ray that should find something: its place, its number, the area and a target."""
        sight, spacing = self.sight(around, places), self.atlas.surface.spacing
        areas = expected_gain(
            sight,
            spacing * self.panorama.focal,
            self.tuning.path,
            self.tuning.detail,
            self.tuning.beyond,
        )
        rows, rays = np.nonzero(areas > 0.03)
        free, areas = sight.free[rows, rays], areas[rows, rays]
        targets = self.targets(places[rows] + free[:, None] * self.panorama.directions[rays])
        return rows, rays, areas * self.trust(targets) * (4 * np.pi / RAYS), targets

    def targets(self, points: Array) -> Array:
        return keys_of(points, _TARGET)

    def trust(self, targets: Array) -> Array:
        distinct, members = np.unique(targets, return_inverse=True)
        failures = [self.memory.failures.get(key, 0) for key in distinct.tolist()]
        return (0.5 ** np.array(failures))[members]

    def near(self, place: Array) -> Surroundings:
        return self.surroundings(place, self.atlas.max_range)

    def looks(self, place: Array, aim: Array) -> Array:
        """[n, 2]: the aims that pay for the turning here, in order."""
        _, rays, areas, _ = self.finds(self.near(place), place[None])
        aims, members, chosen = self.panorama.aims, self.panorama.members[:, rays], [aim]
        rate = min(self.memory.rate, self.tuning.rate)
        while True:
            turns = angle_between(aims[:, None], np.array(chosen)).min(1).clip(_LEAST_TURN)
            profits = members @ areas - rate * self.robot.turn_cost * turns
            if profits[best := profits.argmax()] < _SLIGHT:
                return sweep(np.reshape(chosen[1:], (-1, 2)), aim)
            chosen.append(aims[best])
            areas = areas * ~members[best]

    def note_looks(self, place: Array, aims: Array) -> None:
        """What they should have shown and did not, such as a window, is worth less from now on."""
        _, rays, areas, targets = self.finds(self.near(place), place[None])
        distinct, members = np.unique(targets, return_inverse=True)
        left = np.bincount(members, areas * self.panorama.framed(aims).any(0)[rays])
        for key in distinct[left > 5 * _SLIGHT].tolist():
            self.memory.failures[key] = self.memory.failures.get(key, 0) + 1

    def note_arrival(self, goal: Array) -> None:
        self.memory.visited.add(int(keys_of(goal, self.atlas.voxel_size)))

    def can_move(self, place: Array) -> bool:
        """Whether any way leads beyond what is only taken to be empty round a start."""
        reach = self.robot.start_radius
        return bool(
            (np.linalg.norm(Prospects(self, place, reach).reachable - place, axis=1) > reach).any()
        )

    def keeps(self, goal: Array) -> bool:
        """A goal stands until much of its gain has gone, so that the robot does not dither."""
        gain = self.finds(self.near(goal), goal[None])[2].sum()
        return bool(gain > self.tuning.keep * self.memory.promised)

    def goal(self, place: Array) -> Goal | None:
        """The first stop of the best tour, at the highest rate at which there is one.

        The rate halves until it reaches `worth`. All of the map is searched only before it falls.
        """
        memory, near = self.memory, Prospects(self, place, _WINDOW)
        whole = cache(lambda: Prospects(self, place, WHOLE))
        halvings = math.ceil(math.log2(max(self.tuning.rate / self.worth, 1)))
        for rate in [*(self.tuning.rate / 2**n for n in range(halvings)), self.worth]:
            found = near.first_stop(rate)
            if found is None and rate <= memory.rate and not near.is_whole:
                found = whole().first_stop(rate)
            if found is not None:
                memory.rate, memory.promised = rate, found.gain
                return found
        if not memory.gains:
            return None
        memory.gains = {}  # a door may have opened since
        found = Prospects(self, place, WHOLE).first_stop(self.worth)
        memory.promised = found.gain if found else 0.0
        return found


class Prospects:
    """The places that can be reached within `reach` each way, and what each would find."""

    def __init__(self, planner: Planner, place: Array, reach: float) -> None:
        # What lies outside the surroundings would pass for unknown, so no ray may get there.
        around = planner.surroundings(place, reach + planner.atlas.max_range)
        self.planner, self.around, self.lattice = planner, around, around.lattice(MARGIN)
        self.routes, memory = self.lattice.search(around.place, snap=SNAP), planner.memory
        costs = self.routes.cost_to(self.lattice.places)
        self.reachable = self.lattice.places[costs < math.inf]
        is_near = around.is_whole | (np.abs(self.lattice.places - place) < reach).all(1)
        rows, self.is_whole = (
            np.flatnonzero((costs < math.inf) & (costs > SNAP) & is_near),
            around.is_whole,
        )
        rows = rows[thinned(self.lattice.places[rows], planner.tuning.spacing)]
        # The robot's own cell comes first.
        self.rows = np.append(costs.argmin(), rows) if len(rows) else rows
        self.places, self.costs = self.lattice.places[self.rows], costs[self.rows]
        self.keys = keys_of(self.places, around.voxel_size)
        is_open = [key not in memory.visited for key in self.keys.tolist()]
        self.open = np.flatnonzero(np.array(is_open, bool) & (self.costs > SNAP))
        self._unjudged = self.open
        self._finds: list[tuple[Array, Array, Array]] = []  # places, targets and areas

    def _judge(self, least: float) -> bool:
        """Casts rays from new places, the last tour and the likeliest others, if any is left.

        Gains fall as the map grows, so the last gain of a place is about the most that it can have,
        and one that had under `least` is left out.
        """
        memory, keys = self.planner.memory, self.keys[self._unjudged]
        before = np.array([memory.gains.get(key, math.inf) for key in keys.tolist()])
        hopes = np.where(np.isin(keys, memory.tour), math.inf, before)
        order = np.argsort(-hopes / (self.costs[self._unjudged] + 2), kind="stable")
        order = order[before[order] >= least][: np.isinf(hopes).sum() + _BATCH]
        if not len(some := self._unjudged[order]):
            return False
        self._unjudged = np.delete(self._unjudged, order)
        rows, _, areas, targets = self.planner.finds(self.around, self.places[some])
        totals = np.bincount(rows, areas, len(some))
        memory.gains.update(zip(self.keys[some].tolist(), totals.tolist(), strict=True))
        self._finds.append((some[rows], targets, areas))
        return True

    def _gains(self) -> sparse.csr_matrix:
        """[places, targets], in square metres, for the places that have been judged."""
        rows, targets, areas = map(np.concatenate, zip(*self._finds, strict=True))
        distinct, columns = np.unique(targets, return_inverse=True)
        return sparse.csr_matrix((areas, (rows, columns)), (len(self.places), len(distinct)))

    @cached_property
    def distances(self) -> Callable[[int], Array]:
        roadmap = self.lattice.roadmap(self.rows)
        return cache(lambda row: dijkstra(roadmap, indices=row))

    def way_to(self, place: Array, gain: float) -> Goal:
        path = self.lattice.straightened(self.routes.path_to(place))
        start = self.around.place
        is_direct = len(path) > 1 and self.lattice.is_clear(start, path[1])
        return Goal(path[1:] if is_direct else path, gain)

    def first_stop(self, rate: float) -> Goal | None:
        stop_cost = self.planner.tuning.stop * self.planner.robot.turn_cost
        memory, rows = self.planner.memory, {int(self.keys[row]): int(row) for row in self.open}
        before = [rows[key] for key in memory.tour if key in rows]
        least = max(rate * stop_cost, _SLIGHT)
        self._judge(least)
        while self._finds:
            gains = self._gains()
            if gains.nnz and (tour := best_tour(gains, self.distances, rate, stop_cost, before)):
                memory.tour = self.keys[tour].tolist()
                return self.way_to(self.places[tour[0]], float(gains[tour[0]].sum()))
            if not self._judge(least):
                break
        return None


def sweep(aims: Array, start: Array) -> Array:
    """The aims [n, 2] in the order of one turn from `start`, whichever way is shorter."""
    turns = wrapped(aims[:, 0] - start[0])
    angles = min((np.mod(sign * turns + 1e-3, 2 * np.pi) for sign in (1, -1)), key=_largest)
    return aims[np.argsort(angles, kind="stable")]


def _largest(angles: Array) -> float:
    return float(angles.max(initial=0))
