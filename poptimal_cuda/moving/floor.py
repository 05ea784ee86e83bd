"""Where a robot can stand, and how many steps it needs to get there."""

import enum
import math
from dataclasses import dataclass

import numpy as np
import torch
from scipy import ndimage

from ..mapping.paths import Lattice, Routes, points_along, wrapped
from ..util.checks import as_number, as_tensor, check_type
from .se3 import Array, as_array

_MAX_CELLS = 1_000_000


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
        free, turning = (
            self._clearance > self.robot.radius,
            self.robot.stride / math.radians(self.robot.turn),
        )
        self._lattice = Lattice(free, self.cell_size, self._corner, turning)

    def cells(self, places: Array) -> Array:
        """Flat indices, for places [..., 2]."""
        x, y = (
            np.clip((places[..., axis] - self._corner[axis]) / self.cell_size, 0, size - 1).astype(
                int
            )
            for axis, size in enumerate(self.occupied.shape)
        )
        return x * self.occupied.shape[1] + y

    def centers(self, cells: Array | np.intp) -> Array:
        index = np.stack(np.divmod(cells, self.occupied.shape[1]), axis=-1)
        return self._corner + (index + 0.5) * self.cell_size

    def clearance(self, places: Array) -> Array:
        """From the cell of each place [..., 2] to the nearest obstacle."""
        return self._clearance.flat[self.cells(np.asarray(places))]

    def is_free(self, places: Array) -> Array:
        """Whether the robot can stand at each place [..., 2]."""
        return self._lattice.is_free(places)

    def is_clear(self, starts: Array, ends: Array, margin: float = 0.0) -> Array:
        """Whether each line keeps more than `margin` from all obstacles, at every half cell."""
        longest = 4 * sum(self.occupied.shape)  # a longer line leaves the map
        along = points_along(starts, ends, self.cell_size / 2, longest)
        return np.asarray((self.clearance(along) > margin).all(-1))

    def routes(
        self,
        place: Array,
        heading: float,
        avoid: tuple[Array, float] | None = None,
        steps: float = math.inf,
    ) -> Routes:
        """The quickest ways from one pose, for up to `steps`. A cost is the steps times the stride.

        `avoid` is a disc, as its center and radius, that is not entered.
        """
        # A robot that has grazed an obstacle starts from the nearest cell that is free.
        snap, limit = self.robot.radius + self.cell_size, steps * self.robot.stride
        return self._lattice.search(place, heading, avoid=avoid, limit=limit, snap=snap)
