"""Rooms, a textured mesh that moves by itself, and a robot whose RGB-D camera is ray-cast."""

import math
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np
import trimesh
from PIL import Image
from scipy import ndimage
from scipy.spatial import KDTree

from poptimal_cuda.moving import Action, FloorMap

from .. import meshes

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
CAMERA_HEIGHT, OBJECT_SIZE, CELL = 0.9, 0.8, 0.1  # metres
SPEED, TURN = 0.05, math.radians(10)  # of the object, in a step
_SHADES = 190 + meshes.block([0, 0, 0], [1, 1, 1]).face_normals @ [15, 6, 35]  # by a block's face


class Episode(NamedTuple):
    room: str
    mesh: str
    motion: str
    seed: int


class Shape:
    """A mesh, ready to be cast and compared with."""

    def __init__(self, mesh: trimesh.Trimesh) -> None:
        self.mesh, self.world = mesh, meshes.World([mesh])
        self.radius = float(np.linalg.norm(mesh.vertices[:, :2], axis=1).max())
        self.corners = trimesh.bounds.corners(mesh.bounds)
        self.uvs = np.array(mesh.visual.uv[mesh.faces])
        # About one texel to a pixel, in place of a mipmap.
        texture = mesh.visual.material.image.convert("RGB")
        self.texture = np.asarray(texture.resize((192, 192), Image.Resampling.BOX), float)
        self.surface, faces = trimesh.sample.sample_surface(mesh, 4000, seed=0)
        self.normals = mesh.face_normals[faces]

    def colors(self, hits: meshes.Hits) -> np.ndarray:
        shares = np.stack([1 - hits.u - hits.v, hits.u, hits.v], axis=-1)
        u, v = 192 * (shares[:, None] @ self.uvs[hits.faces])[:, 0].T
        at = [191.5 - v, u - 0.5]
        channels = [
            ndimage.map_coordinates(c, at, order=1, mode="nearest")
            for c in self.texture.transpose(2, 0, 1)
        ]
        return np.stack(channels, axis=-1)

    def visible_share(self) -> float:
        """Of the surface: what is within 1 cm of a point that the robot could ever see."""
        seen = np.zeros(len(self.surface), bool)
        for angle in np.arange(36) * TURN:
            for distance in (0.9, 1.5, 3):
                eye = np.array(
                    [distance * math.cos(angle), distance * math.sin(angle), CAMERA_HEIGHT]
                )
                seen |= self.world.cast(eye, self.surface - eye).lengths > 0.999
        return float((KDTree(self.surface[seen]).query(self.surface)[0] < 0.01).mean())


@cache
def shapes() -> dict[str, Shape]:
    return {name: Shape(mesh) for name, mesh in meshes.load_objects(OBJECT_SIZE).items()}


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
    """`noise` is the depth's standard deviation at 1 m. With it, masks are a pixel off too."""

    def __init__(self, episode: Episode, size: int, noise: float = 0.0) -> None:
        (self.floor, self._room), self.shape = room_of(episode.room), shapes()[episode.mesh]
        self.K = np.array(
            [[size / 2, 0, size / 2], [0, size / 2, size / 2], [0, 0, 1]]
        )  # 90 degrees
        across = (np.arange(size) + 0.5) / (size / 2) - 1
        self._rays = np.stack([*np.meshgrid(across, across), np.ones((size, size))], axis=-1)
        random, self._noise = np.random.default_rng(episode.seed), noise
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

    def observe(self, whole: bool = False) -> tuple[np.ndarray, ...]:
        """rgb, depth, mask and the camera's pose. Unless `whole`, only round the object."""
        camera, size = self.camera_pose, len(self._rays)
        rgb, depth = np.zeros((size, size, 3), np.uint8), np.zeros((size, size), np.float32)
        mask, local = np.zeros((size, size), bool), np.linalg.inv(self.object_pose) @ camera
        corners = (self.shape.corners - local[:3, 3]) @ local[:3, :3]
        pixels = (corners[:, :2] / np.maximum(corners[:, 2:], 1e-3) + 1) * size / 2
        (x0, y0), (x1, y1) = np.clip([pixels.min(0) - 2, pixels.max(0) + 3], 0, size).astype(int)
        if corners[:, 2].max() > 0 and x1 > x0 and y1 > y0:
            hits = self.shape.world.cast(local[:3, 3], self._rays[y0:y1, x0:x1] @ local[:3, :3].T)
            mask[y0:y1, x0:x1] = met = hits.meshes == 0
            depth[y0:y1, x0:x1] = hits.lengths
            rgb[y0:y1, x0:x1][met] = self.shape.colors(meshes.Hits(*(part[met] for part in hits)))
        wanted = (
            np.ones_like(mask)
            if whole
            else ndimage.binary_dilation(mask)
            if self._noise
            else mask.copy()
        )
        if wanted.any():
            room = self._room.cast(camera[:3, 3], self._rays[wanted] @ camera[:3, :3].T)
            in_front = ~mask[wanted] | (room.lengths < depth[wanted])
            at = tuple(axis[in_front] for axis in np.nonzero(wanted))
            mask[at], depth[at] = False, room.lengths[in_front]
            rgb[at] = (_SHADES[room.faces] - 50 * (room.meshes > 0))[in_front, None]
        if self._noise:
            depth[wanted] += self._noise * depth[wanted] * self._random.normal(size=wanted.sum())
            mask = self._random.choice([ndimage.binary_dilation, ndimage.binary_erosion])(mask)
        return rgb, depth, mask, camera

    def act(self, action: Action) -> None:
        """A move into an obstacle or the object does nothing, and the object pushes the robot."""
        robot, self.object_pose = self.floor.robot, next(self._poses)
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
