"""Rooms, a textured mesh that moves by itself, and a robot whose RGB-D camera is ray-cast."""

import math
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from poptimal_cuda.moving import Action, FloorMap

from .. import meshes
from . import objects
from .objects import CAMERA_HEIGHT
from .sensor import Sensor, spoiled

# The floor's size, and obstacles as (x0, y0, x1, y1), in metres.
ROOMS = {
    "studio": ((8.0, 7.0), [(2.4, 4.2, 3.0, 4.8), (6.2, 0.0, 8.0, 1.0)]),
    "hall": ((10.0, 8.0), [(3.0, 2.6, 3.6, 3.2), (6.4, 4.8, 7.0, 5.4)]),
    "office": (
        (9.0, 7.0),
        [(0, 0, 2.0, 1.0), (4.2, 0, 4.4, 2.4), (3.0, 4.6, 4.6, 5.2), (7.8, 4, 9, 7)],
    ),
    "corridor": ((12.0, 3.0), [(3.6, 0.0, 4.6, 0.6), (8.0, 2.4, 9.0, 3.0)]),
}
MOTIONS = ("bouncing", "curved", "shuttle", "stop-and-go")
CELL = 0.1  # metres
SPEED, TURN = 0.05, math.radians(10)  # of the object, in a step
_LIGHT = np.array([0.08, 0.04, 0.12])  # fixed in the room, so a surface's shade changes as it turns
_SHADES = 200 * (0.85 + meshes.block([0, 0, 0], [1, 1, 1]).face_normals @ _LIGHT)  # by face
_STRANGER = meshes.World([meshes.block([-0.2, -0.15, 0], [0.2, 0.15, 1.3])])


class Episode(NamedTuple):
    room: str
    mesh: str
    motion: str
    seed: int


@cache
def room_of(name: str) -> tuple[FloorMap, meshes.World]:
    (width, length), obstacles = ROOMS[name]
    occupied = np.zeros((round(width / CELL), round(length / CELL)), bool)
    for x0, y0, x1, y1 in np.round(np.array(obstacles) / CELL).astype(int):
        occupied[x0:x1, y0:y1] = True
    blocks = [meshes.block([x0, y0, 0], [x1, y1, 2]) for x0, y0, x1, y1 in obstacles]
    walls = meshes.block([0, 0, -0.001], [width, length, 2.6])
    return FloorMap(occupied, CELL), meshes.World([walls, *blocks])


def way(angle: float) -> np.ndarray:
    return np.array([math.cos(angle), math.sin(angle)])


def pose_of(place: np.ndarray, angle: float) -> np.ndarray:
    (x, y), (cos, sin) = place, way(angle)
    return np.array([[cos, -sin, 0, x], [sin, cos, 0, y], [0, 0, 1, 0], [0, 0, 0, 1]])


def wander(
    floor: FloorMap, place: np.ndarray, radius: float, motion: str, random: np.random.Generator
) -> Iterator[np.ndarray]:
    """The object's poses. It takes no notice of the robot, so every method meets the same ones."""
    heading, front = random.uniform(0, 2 * np.pi, 2)  # `front` is its side that leads
    sign, curve, running = 1, 0.0, random.integers(40, 80)
    while True:
        yield pose_of(place, heading + front)
        if motion == "stop-and-go" and (running := running - 1) <= 0:
            yield from [pose_of(place, heading + front)] * random.integers(20, 40)
            running = random.integers(40, 80)
        if motion == "curved" and not curve:
            curve = random.choice([-1, 1]) * math.radians(random.uniform(0.7, 2))
        if floor.clearance(ahead := place + sign * SPEED * way(heading)) > radius:
            place, heading = ahead, heading + curve
        elif motion == "shuttle":
            sign = -sign
        else:
            turns = random.permutation(np.arange(-18, 18))
            ends = np.array([place + 0.4 * way(heading + count * TURN) for count in turns])
            count, curve = turns[floor.is_clear(place, ends, radius).argmax()], 0.0
            for _ in range(abs(count)):
                heading += np.sign(count) * TURN
                yield pose_of(place, heading + front)


class Simulator:
    def __init__(self, episode: Episode, sensor: Sensor) -> None:
        (self.floor, self._room), self.shape = room_of(episode.room), objects.shape_of(episode.mesh)
        self.sensor, self.time, self._seed, size = sensor, 0, episode.seed, sensor.size
        self.K = np.array(
            [[size / 2, 0, size / 2], [0, size / 2, size / 2], [0, 0, 1]]
        )  # 90 degrees
        across = (np.arange(size) + 0.5) / (size / 2) - 1
        self._rays = np.stack([*np.meshgrid(across, across), np.ones((size, size))], axis=-1)
        random = np.random.default_rng(episode.seed)
        while True:
            start, self.heading = (
                random.uniform(0, ROOMS[episode.room][0]),
                random.uniform(0, 2 * np.pi),
            )
            self.place = start - 1.5 * way(self.heading)
            has_room = self.floor.clearance(start) > self.shape.radius + 0.3
            if has_room and self.floor.is_clear(self.place, start, 0.3):
                break
        self._poses = wander(self.floor, start, self.shape.radius, episode.motion, random)
        self.object_pose, self._random = next(self._poses), np.random.default_rng([episode.seed, 1])

    @property
    def camera_pose(self) -> np.ndarray:
        forward = np.array([[0, 0, 1, 0], [-1, 0, 0, 0], [0, -1, 0, CAMERA_HEIGHT], [0, 0, 0, 1]])
        return pose_of(self.place, self.heading) @ forward

    @property
    def fault(self) -> str | None:
        """What is wrong with the mask now."""
        return self.sensor.fault(self._seed, self.time)

    def _window(self, local: np.ndarray) -> tuple[slice, slice]:
        """The pixels in and round the object's box, for a camera at `local` in its frame."""
        size, corners = self.sensor.size, (self.shape.corners - local[:3, 3]) @ local[:3, :3]
        if corners[:, 2].max() <= 0:
            return np.s_[:0, :0]
        pixels = (corners[:, :2] / np.maximum(corners[:, 2:], 1e-3) + 1) * size / 2
        ends = [pixels.min(0) - size / 24, pixels.max(0) + size / 24]
        (x0, y0), (x1, y1) = np.clip(ends, 0, size).astype(int)
        return np.s_[y0:y1, x0:x1]

    def observe(self, whole: bool = False) -> tuple[np.ndarray, ...]:
        """rgb, depth, mask and the camera's pose.

        To save time, depth is missing far from the object, unless `whole` or the mask is wrong.
        """
        camera, size = self.camera_pose, self.sensor.size
        rgb, depth = np.zeros((size, size, 3), np.uint8), np.zeros((size, size), np.float32)
        mask, local = np.zeros((size, size), bool), np.linalg.inv(self.object_pose) @ camera
        fault, window = self.fault, self._window(local)
        drawn = np.s_[:, :] if whole or fault else window
        if not depth[drawn].size:
            return rgb, depth, mask, camera
        room = self._room.cast(camera[:3, 3], self._rays[drawn] @ camera[:3, :3].T)
        depth[drawn] = room.lengths
        rgb[drawn] = (_SHADES[room.faces] - 50 * (room.meshes > 0))[..., None]
        if depth[window].size:
            hits = self.shape.world.cast(local[:3, 3], self._rays[window] @ local[:3, :3].T)
            mask[window] = met = (hits.meshes == 0) & (hits.lengths < depth[window])
            hits = meshes.Hits(*(part[met] for part in hits))
            shades = 0.85 + self.shape.normals[hits.faces] @ (_LIGHT @ self.object_pose[:3, :3])
            depth[window][met] = hits.lengths
            rgb[window][met] = self.shape.colors(hits) * shades[:, None]
        if fault == "stranger":  # who stands to one side for this frame alone
            aside = self.heading + self._random.choice([-0.55, 0.55])
            local = np.linalg.inv(pose_of(self.place + 1.3 * way(aside), 0)) @ camera
            hits = _STRANGER.cast(local[:3, 3], self._rays @ local[:3, :3].T)
            mask = (hits.meshes == 0) & (hits.lengths < depth)
            depth[mask], rgb[mask] = hits.lengths[mask], (90, 70, 60)
        elif fault:
            mask = spoiled(mask, fault, self._random)
        self.sensor.blur(depth[drawn], mask[drawn], self._random)
        return rgb, depth, mask, camera

    def act(self, action: Action) -> None:
        """A move into an obstacle or the object does nothing, and the object pushes the robot."""
        robot, self.object_pose, self.time = self.floor.robot, next(self._poses), self.time + 1
        center, reach = self.object_pose[:2, 3], self.shape.radius + robot.radius
        self.heading += math.radians(robot.turn) * {Action.LEFT: 1, Action.RIGHT: -1}.get(action, 0)
        sign = {Action.FORWARD: 1, Action.BACKWARD: -1}.get(action, 0)
        goal, gap = (
            self.place + sign * robot.stride * way(self.heading),
            math.dist(self.place, center),
        )
        if self.floor.is_free(goal) and math.dist(goal, center) > min(reach, gap):
            self.place = goal
        elif gap < reach and self.floor.is_free(
            pushed := center + (self.place - center) * reach / gap
        ):
            self.place = pushed
