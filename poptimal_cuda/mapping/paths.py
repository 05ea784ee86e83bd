"""Shortest paths over a grid of free cells, in two dimensions or three."""

import math
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import dijkstra

from .rgbd import Array

MOVES = np.array([(1, 0), (1, 1), (0, 1), (-1, 1), (-1, 0), (-1, -1), (0, -1), (1, -1)])
HEADINGS = np.arange(8) * np.pi / 4
_MOVES_3D = np.vstack([np.pad(MOVES, ((0, 0), (0, 1))), (0, 0, 1), (0, 0, -1)])


def wrapped(angles: Array | float) -> Array:
    return (np.asarray(angles) + np.pi) % (2 * np.pi) - np.pi


class Lattice:
    """A move goes to a neighbouring cell, and a diagonal one cuts no corner.

    A move between layers is straight up or down, and `straightened` makes a slope of it. All 26
    neighbours would more than double the work of a search.

    Args:
        free: [X, Y] or [X, Y, Z]: where the robot's center may be. All outside it is blocked.
        cell_size: One for all axes, or one for each.
        corner: Where cell 0 starts.
        turning: The length that a turn of one radian costs as much as. Above 0, which needs two
            dimensions, the robot has one of eight headings, and moves only ahead.
    """

    def __init__(
        self, free: Array, cell_size: Array | float, corner: Array, turning: float = 0.0
    ) -> None:
        self.cell_size, self.turning = np.broadcast_to(cell_size, free.ndim), turning
        # With a blocked border, which every place outside falls in.
        self._free, self._corner = np.pad(free, 1), np.asarray(corner) - cell_size
        self._cells = np.flatnonzero(self._free)
        self._rows = np.full(self._free.size, -1, np.int32)
        self._rows[self._cells] = np.arange(len(self._cells))

    @cached_property
    def places(self) -> Array:
        """[n, 2 or 3]: the centers of the free cells."""
        index = np.stack(np.unravel_index(self._cells, self._free.shape)).T
        return self._corner + (index + 0.5) * self.cell_size

    def rows(self, places: Array) -> Array:
        """For [..., 2 or 3]: the row of each one's cell in `places`, or -1 if it is not free."""
        places, flat = np.asarray(places), 0
        for axis, size in enumerate(self._free.shape):
            along = (places[..., axis] - self._corner[axis]) / self.cell_size[axis]
            flat = flat * size + np.clip(along, 0, size - 1).astype(int)
        return np.asarray(self._rows[flat])

    def is_free(self, places: Array) -> Array:
        return self.rows(places) >= 0

    def is_clear(self, starts: Array, ends: Array) -> Array:
        """Whether each line is in free cells, at every half cell."""
        along = points_along(starts, ends, self.cell_size.min() / 2, 4 * sum(self._free.shape))
        return np.asarray(self.is_free(along).all(-1))

    def straightened(self, path: Array) -> Array:
        """[K, 2 or 3] without the points that a clear line can skip."""
        kept = [0]
        while (first := kept[-1] + 1) < len(path):
            is_clear = self.is_clear(path[first - 1], path[first : first + 64])
            kept.append(first + int(np.flatnonzero(is_clear).max(initial=0)))
        return path[kept]

    @cached_property
    def edges(self) -> tuple[Array, Array]:
        """[nodes, k] each: where each edge leads, which is back if it is blocked, and its cost."""
        moves = MOVES if self._free.ndim == 2 else _MOVES_3D
        if self._free.shape[2:] == (3,):  # one layer, between its borders
            moves = moves[moves[:, 2] == 0]
        strides, own = np.array(self._free.strides), np.arange(len(self._cells), dtype=np.int32)
        onward: dict[tuple[int, ...], Array] = {}
        for move in sorted(map(tuple, moves.tolist()), key=np.count_nonzero):
            rows = self._rows[self._cells + np.dot(move, strides)]
            for axis in np.flatnonzero(move):  # so must the moves be that it is made of
                if any(part := (*move[:axis], 0, *move[axis + 1 :])):
                    rows[onward[part] < 0] = -1
            onward[move] = rows
        ends = np.stack([onward[tuple(move)] for move in moves.tolist()], axis=1)
        ends = np.where(ends < 0, own[:, None], ends)
        lengths = np.broadcast_to(np.linalg.norm(moves * self.cell_size, axis=1), ends.shape)
        if not self.turning:
            return ends, lengths
        nodes = 8 * own[:, None] + (headings := np.arange(8, dtype=np.int32))
        ends = np.stack([8 * ends + headings, np.roll(nodes, -1, 1), np.roll(nodes, 1, 1)], -1)
        costs = np.full(ends.shape, self.turning * np.pi / 4)
        costs[..., 0] = lengths
        return ends.reshape(-1, 3), costs.reshape(-1, 3)

    def roadmap(self, rows: Array) -> sparse.csr_matrix:
        """A small graph over those rows of `places`, with no headings.

        Each cell goes to the nearest of them, and two are joined where their cells touch.
        """
        ends, costs = self.edges
        lengths, _, sources = dijkstra(
            _graph(ends, costs), indices=rows, return_predecessors=True, min_only=True
        )
        numbers = np.full(len(ends) + 1, -1)
        numbers[rows] = np.arange(len(rows))
        owners = numbers[sources[:-1].clip(-1)]
        cells, moves = np.nonzero(owners[:, None] < owners[ends])
        across = ends[cells, moves]
        shortest = np.full((len(rows),) * 2, math.inf)
        totals = lengths[cells] + costs[cells, moves] + lengths[across]
        np.minimum.at(shortest, (owners[cells], owners[across]), totals)
        return sparse.csr_matrix(np.nan_to_num(np.minimum(shortest, shortest.T), posinf=0))

    def search(
        self,
        place: Array,
        heading: float = 0.0,
        *,
        avoid: tuple[Array, float] | None = None,
        limit: float = math.inf,
        snap: float = 0.0,
    ) -> "Routes":
        """Dijkstra's search from one pose, as far as the cost `limit`.

        Args:
            avoid: A ball that is not entered, as its center and radius. From inside it, no move
                goes deeper.
            snap: If the place is not free, the search starts from the nearest cell within this.
        """
        (ends, costs), first = self.edges, int(self.rows(place))
        count, each = len(ends), 8 if self.turning else 1
        if first < 0:
            gaps = np.linalg.norm(self.places - place, axis=1)
            if gaps.min(initial=math.inf) > snap:
                return Routes(self, np.full(count + 1, math.inf), np.empty(0, int))
            first = int(gaps.argmin())
        if avoid is not None:
            near = np.linalg.norm(self.places - avoid[0], axis=1)
            costs = np.where((near < min(avoid[1], near[first]))[ends // each], math.inf, costs)
        # One more node stands for the start, and leads to each heading of its cell.
        turns = self.turning * np.abs(wrapped(HEADINGS[:each] - heading)) + 1e-12
        graph = _graph(ends, costs, each * first + np.arange(each), turns)
        return Routes(self, *dijkstra(graph, indices=count, return_predecessors=True, limit=limit))


class Routes:
    """The cheapest way from one pose to every other. Costs are lengths, turns included."""

    def __init__(self, lattice: Lattice, costs: Array, predecessors: Array) -> None:
        self.lattice, self._costs, self._predecessors = lattice, costs, predecessors
        self._each = 8 if lattice.turning else 1

    def _arrivals(self, places: Array, headings: Array | float | None) -> tuple[Array, Array]:
        """[..., 8 or 1] each: the nodes of a place's cell, and the cost by way of each."""
        rows = self.lattice.rows(places)[..., None]
        nodes = self._each * rows + np.arange(self._each)
        costs = np.where(rows < 0, math.inf, self._costs[nodes.clip(0)])
        if headings is not None and self.lattice.turning:
            turns = np.abs(wrapped(np.asarray(headings)[..., None] - HEADINGS))
            costs = costs + self.lattice.turning * turns
        return nodes, costs

    def cost_to(self, places: Array, headings: Array | float | None = None) -> Array:
        """For [..., 2 or 3]. It is infinite where there is no way."""
        return self._arrivals(places, headings)[1].min(-1)

    def path_to(self, place: Array, heading: float | None = None) -> Array:
        """[K, 2 or 3]: the centers of the cells on the way, or none if there is no way."""
        nodes, costs = self._arrivals(place, heading)
        node, visited = nodes[costs.argmin()], []
        while costs.min() < math.inf and node != len(self._costs) - 1:
            visited.append(node // self._each)
            node = self._predecessors[node]
        return self.lattice.places[list(dict.fromkeys(reversed(visited)))]


def _graph(ends: Array, costs: Array, firsts: Any = (), first_costs: Any = ()) -> sparse.csr_matrix:
    """From `Lattice.edges`, and one more node that leads to `firsts`."""
    targets = np.append(ends, np.array(firsts, np.int32))
    offsets = np.append(np.arange(0, ends.size + 1, ends.shape[1]), len(targets)).astype(np.int32)
    parts = (np.append(costs, first_costs), targets, offsets)
    return sparse.csr_matrix(parts, shape=(len(ends) + 1,) * 2)


def points_along(starts: Array, ends: Array, step: float, most: int) -> Array:
    """[..., n, D] on lines [..., D], at most `step` apart unless that takes over `most` of them."""
    starts, offsets = np.asarray(starts), np.asarray(ends) - starts
    counts = np.minimum(np.ceil(np.linalg.norm(offsets, axis=-1, keepdims=True) / step) + 1, most)
    shares = np.minimum(np.arange(counts.max(initial=1) + 1) / counts, 1)
    return starts[..., None, :] + shares[..., None] * offsets[..., None, :]
