"""The truth that a run is judged by: where a robot fits, and what it could see from there."""

from functools import cache

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import ndimage

import poptimal_cuda as po
from poptimal_cuda.explorer.motion import poses_at
from poptimal_cuda.explorer.planner import MARGIN
from poptimal_cuda.explorer.robots import Drone, GroundRobot, Robot
from poptimal_cuda.mapping.paths import points_along

from ..rooms.world import Frame, room_of

ROBOTS = {"ground": GroundRobot(camera_height=0.5), "drone": Drone()}
STEP = 0.1  # metres between the places that are tried
_DRONE_ALTITUDES = (1.2, 0.6, 1.8)
_POSES = 6  # for each square metre, that define what can be seen


def lens(width: int) -> NDArray[np.float64]:
    """80 degrees across, and 4 to 3."""
    eye = torch.ones(1, 3)
    return po.Cameras.look_at(eye, width=width, height=width * 3 // 4, fov=80).Ks[0].numpy()


def cameras_at(poses: NDArray[np.float64], width: int) -> po.Cameras:
    Ks = np.broadcast_to(_lens(width), (len(poses), 3, 3))
    return po.Cameras(np.linalg.inv(poses), Ks, width, width * 3 // 4)


_lens = cache(lens)


class Course:
    """`case` is a room and a robot, such as flat7/ground.

    Attributes:
        places: [n, 3]: where the robot can get to, with the planners' margin and half a voxel.
        surface: The patches that it could see from them.
    """

    def __init__(self, case: str, width: int) -> None:
        self.name, kind = case.split("/")
        self.robot, self.width = ROBOTS[kind], width
        room = room_of(self.name)
        low, high = room.places.min(0) - 0.5, room.places.max(0) + 0.5
        self.bounds = np.array([[*low[:2], room.bounds[0, 2]], [*high[:2], room.bounds[1, 2]]])
        axes = [np.arange(a + STEP, b - STEP / 2, STEP) for a, b in self.bounds.T[:2]]
        heights = _DRONE_ALTITUDES if kind == "drone" else [self.robot.camera_height]
        grid = np.stack(np.meshgrid(*axes, sorted(heights), indexing="ij"), axis=-1)
        is_clear = ~touches(
            self.name, self.robot, grid.reshape(-1, 3), self.robot.radius + 1.5 * MARGIN
        )
        labels, _ = ndimage.label(is_clear := is_clear.reshape(grid.shape[:3]))
        self.places = grid[labels == np.bincount(labels[is_clear]).argmax()]
        self.area = len(np.unique(self.places[:, :2], axis=0)) * STEP**2
        self._starts = self.places[self.places[:, 2] == heights[0]]

        poses = self._poses(round(_POSES * self.area * len(heights)), np.random.default_rng(0))
        found = [np.unique(self.capture(pose, colored=False).patches()) for pose in poses]
        self.surface = np.unique(np.concatenate(found))
        poses = self._poses(48, np.random.default_rng(1))
        photos = np.stack([self.capture(pose).color for pose in poses])
        self.tests = cameras_at(poses, width), torch.from_numpy(photos)

    def _poses(self, count: int, random: np.random.Generator) -> NDArray[np.float64]:
        pitches = np.radians(random.choice(self.robot.pitches(0), count))
        aims = np.column_stack([random.uniform(0, 2 * np.pi, count), pitches])
        return poses_at(random.choice(self.places, count), aims)

    def capture(self, pose: NDArray[np.float64], *, colored: bool = True) -> Frame:
        return room_of(self.name).capture(cameras_at(pose[None], self.width), colored=colored)

    def start(self, seed: int) -> NDArray[np.float64]:
        """A pose with as much room round it as the robot is told that it has."""
        random = np.random.default_rng(seed)
        places = random.choice(self._starts, 200)
        place = places[touches(self.name, self.robot, places, self.robot.start_radius).argmin()]
        return poses_at(place, np.array([random.uniform(0, 2 * np.pi), 0]))


course_of = cache(Course)


def gaps(room: str, points: NDArray[np.float32]) -> NDArray[np.float32]:
    """From each to the meshes, or a little over: the shortest of 26 rays."""
    rays = np.delete(np.array(list(np.ndindex(3, 3, 3))) - 1.0, 13, axis=0)
    rays = np.tile(rays / np.linalg.norm(rays, axis=1, keepdims=True), (len(points), 1))
    # From a centimetre back, so that a point on a face still finds it.
    starts = np.repeat(points, 26, axis=0) - 0.01 * rays
    lengths = room_of(room).world.cast(starts, rays).lengths
    return np.where(lengths > 0, np.abs(lengths - 0.01), np.inf).reshape(-1, 26).min(1)


def touches(
    room: str, robot: Robot, places: NDArray[np.float64], radius: float
) -> NDArray[np.bool_]:
    """Whether the meshes cut the robot's upright cylinder at each place, by rays through it."""
    body = robot.body
    below, above = (body.below, body.above) if body.floor else (body.radius, body.radius)
    angles = np.arange(24) * np.pi / 12
    ring = radius * np.column_stack([np.cos(angles), np.sin(angles), 0 * angles])
    level = (ring[:12] + np.linspace([0, 0, -below], [0, 0, above], 6)[:, None]).reshape(-1, 3)
    upright = np.concatenate([ring, ring[::2] / 2]) - [0, 0, below]
    starts = np.concatenate([level, upright])
    rays = np.concatenate([level * [-2, -2, 0], 0 * upright + [0, 0, below + above]])
    found = []
    for some in np.array_split(places, len(places) // 2000 + 1):
        origins = (some[:, None] + starts).reshape(-1, 3)
        lengths = room_of(room).world.cast(origins, np.tile(rays, (len(some), 1))).lengths
        found.append(((lengths > 0) & (lengths <= 1)).reshape(len(some), -1).any(1))
    return np.concatenate(found)


def collisions(room: str, robot: Robot, poses: list[NDArray[np.float64]]) -> int:
    """The moves during which the robot touched something."""
    places = np.array(poses)[:, :3, 3]
    moves = np.flatnonzero(np.diff(places, axis=0).any(1))
    points = points_along(places[moves], places[moves + 1], 0.05, 100)
    found = touches(room, robot, points.reshape(-1, 3), robot.radius)
    return int(found.reshape(points.shape[:2]).any(1).sum())


def shares_within(room: str, gaussians: po.Gaussians) -> list[float]:
    """The percentages of 2,000 of them that are within 5 cm and 20 cm of the meshes."""
    found = gaps(room, gaussians.means.numpy()[:: len(gaussians) // 2000 + 1])
    return [round(100 * float((found <= limit).mean()), 1) for limit in (0.05, 0.2)]
