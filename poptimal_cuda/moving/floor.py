"""Where a robot can stand, and how many steps it needs to get there."""

import enum
import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from scipy import ndimage, sparse
from scipy.sparse.csgraph import dijkstra

from ..util.checks import as_number, as_tensor, check_type
from .se3 import Array, as_array, wrapped

_MAX_CELLS = 1_000_000
MOVES = np.array([(1, 0), (1, 1), (0, 1), (-1, 1), (-1, 0), (-1, -1), (0, -1), (1, -1)])
HEADINGS = np.arange(8) * np.pi / 4


class Action(enum.Enum):
    WAIT = "wait"
    FORWARD = "forward"
    BACKWARD = "backward"
    LEFT = "left"
    RIGHT = "right"


@dataclass(frozen=True)
class Robot:
    """A disc with a camera that looks ahead. In one step it moves `stride`, turns or waits."""

    radius: float = 0.2
    stride: float = 0.15
    turn: float = 10.0  # degrees

    def __post_init__(self) -> None:
        as_number("radius", self.radius, 0, 1e3)
        as_number("stride", self.stride, 1e-6, 1e3)
        as_number("turn", self.turn, 1e-3, 90)

    def turning_steps(self, angles: Array | float) -> Array:
        return np.abs(wrapped(angles)) / math.radians(self.turn)


class FloorMap:
    """Obstacles, which block both the way and the view. All outside the grid is one.

    Args:
        occupied: [X, Y]. Cell (i, j) starts at `origin` + (i, j) `cell_size`.
        height: The floor's z.
    """

    def __init__(
        self,
        occupied: Array,
        cell_size: float,
        origin: tuple[float, float] = (0.0, 0.0),
        *,
        height: float = 0.0,
        robot: Robot | None = None,
    ) -> None:
        grid = as_tensor("occupied", occupied)
        if grid.ndim != 2 or not 0 < grid.numel() <= _MAX_CELLS:
            raise ValueError(
                f"occupied must be [X, Y] with 1 to {_MAX_CELLS:,} cells, got {list(grid.shape)}"
            )
        self.cell_size = as_number("cell_size", cell_size, 1e-6, 1e3)
        self.height, self.robot = as_number("height", height, -1e9, 1e9), robot or Robot()
        check_type("robot", self.robot, Robot)
        start = [as_number("origin", x, -1e9, 1e9) for x in as_array("origin", origin, 2)]
        # With a border of obstacles, which every place outside falls in.
        self._corner = np.array(start) - self.cell_size
        self.occupied = np.pad(grid.to("cpu", torch.bool).numpy(), 1, constant_values=True)
        gaps = ndimage.distance_transform_edt(~self.occupied, self.cell_size)
        self._clearance = np.maximum(gaps - self.cell_size / 2, 0)
        self._free = (self._clearance > self.robot.radius) & ~self.occupied

    def cells(self, places: Array) -> Array:
        """Flat indices, for places [..., 2]."""
        x, y = (
            np.clip((places[..., axis] - self._corner[axis]) / self.cell_size, 0, size - 1).astype(
                int
            )
            for axis, size in enumerate(self._free.shape)
        )
        return x * self._free.shape[1] + y

    def centers(self, cells: Array) -> Array:
        index = np.stack(np.divmod(cells, self._free.shape[1]), axis=-1)
        return self._corner + (index + 0.5) * self.cell_size

    def clearance(self, places: Array) -> Array:
        """From the cell of each place [..., 2] to the nearest obstacle."""
        return self._clearance.flat[self.cells(np.asarray(places))]

    def is_free(self, places: Array) -> Array:
        """Whether the robot can stand at each place [..., 2]."""
        return self._free.flat[self.cells(np.asarray(places))]

    def is_clear(self, starts: Array, ends: Array, margin: float = 0.0) -> Array:
        """Whether each line keeps more than `margin` from all obstacles, at every half cell."""
        starts, offsets = np.asarray(starts), np.asarray(ends) - starts
        counts = np.ceil(2 * np.linalg.norm(offsets, axis=-1, keepdims=True) / self.cell_size) + 1
        counts = np.minimum(counts, 4 * sum(self._free.shape))  # a longer line leaves the map
        shares = np.minimum(np.arange(counts.max(initial=1) + 1) / counts, 1)
        along = starts[..., None, :] + shares[..., None] * offsets[..., None, :]
        return np.asarray((self.clearance(along) > margin).all(-1))

    @cached_property
    def lattice(self) -> tuple[Array, Array, Array]:
        """The free cells; and for each (free cell, heading), [3] nodes ahead, left and right, with
        the steps that each takes.
        """
        cells, width = np.flatnonzero(self._free), self._free.shape[1]
        free, own = self._free.ravel(), np.arange(8 * len(cells)).reshape(-1, 8)
        along_x, along_y = cells[:, None] + MOVES[:, 0] * width, cells[:, None] + MOVES[:, 1]
        ahead = along_x + MOVES[:, 1]
        is_open = free[ahead] & free[along_x] & free[along_y]  # it cuts no corner
        onward = np.where(is_open, 8 * np.searchsorted(cells, ahead) + np.arange(8), own)
        nodes = np.stack([onward, np.roll(own, -1, 1), np.roll(own, 1, 1)], axis=-1)
        steps = np.full(nodes.shape, 45 / self.robot.turn)
        steps[..., 0] = np.linalg.norm(MOVES, axis=1) * self.cell_size / self.robot.stride
        return cells, nodes.reshape(-1, 3).astype(np.int32), steps.reshape(-1, 3)


class Field:
    """The fewest steps from one pose to each cell and heading, turns included.

    `avoid` is a disc, as its center and radius, that is not entered.
    """

    def __init__(
        self,
        floor: FloorMap,
        place: Array,
        heading: float,
        avoid: tuple[Array, float] | None = None,
        limit: float = math.inf,
    ) -> None:
        self._floor, (self._cells, nodes, steps) = floor, floor.lattice
        count, centers = len(nodes), floor.centers(self._cells)
        self._steps = np.full(count + 1, math.inf)
        gaps = np.linalg.norm(centers - place, axis=1)
        # A robot that has grazed an obstacle starts from the nearest cell that is free.
        if gaps.min(initial=math.inf) > floor.robot.radius + floor.cell_size:
            return
        first = int(gaps.argmin())
        if avoid is not None:
            near = np.linalg.norm(centers - avoid[0], axis=1)
            steps = steps.copy()
            steps[(near < min(avoid[1], near[first]))[nodes[:, 0] // 8], 0] = math.inf
        weights = np.append(steps, floor.robot.turning_steps(HEADINGS - heading) + 1e-12)
        ends = np.append(nodes, 8 * first + np.arange(8, dtype=np.int32))
        starts = np.append(np.arange(0, 3 * count + 1, 3, dtype=np.int32), np.int32(len(ends)))
        graph = sparse.csr_matrix((weights, ends, starts), shape=(count + 1, count + 1))
        self._steps, self._before = dijkstra(
            graph, indices=count, return_predecessors=True, limit=limit
        )

    def _arrivals(self, places: Array, headings: Array | float) -> tuple[Array, Array]:
        """[..., 8] each: the nodes of a place's cell, and the steps by way of each."""
        floor = self._floor
        first = 8 * np.searchsorted(self._cells, floor.cells(places))
        nodes = np.where(floor.is_free(places), first, 0)[..., None] + np.arange(8)
        steps = self._steps[np.minimum(nodes, len(self._steps) - 1)]
        steps = steps + floor.robot.turning_steps(np.asarray(headings)[..., None] - HEADINGS)
        return nodes, np.where(floor.is_free(places)[..., None], steps, math.inf)

    def steps_to(self, places: Array, headings: Array | float) -> Array:
        """Infinite where there is no way."""
        return self._arrivals(places, headings)[1].min(-1)

    def path_to(self, place: Array, heading: float) -> Array:
        """[K, 2]: the centers of the cells on the way to a place that can be reached."""
        nodes, steps = self._arrivals(place, heading)
        node, visited = nodes[steps.argmin()], []
        while node != len(self._steps) - 1:
            visited.append(node // 8)
            node = self._before[node]
        return self._floor.centers(self._cells[list(dict.fromkeys(reversed(visited)))])
