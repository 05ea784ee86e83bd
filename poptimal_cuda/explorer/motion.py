"""Camera poses from places and aims. An aim is a yaw about z and a pitch up, in radians."""

import math

import numpy as np

from ..mapping.paths import wrapped
from ..mapping.rgbd import Array
from ..scene.poses import rigid
from .robots import Robot


def poses_at(places: Array, aims: Array) -> Array:
    """[..., 4, 4], camera to world, for [..., 3] and [..., 2]."""
    yaw, pitch = np.moveaxis(np.asarray(aims), -1, 0)
    right = np.stack([np.sin(yaw), -np.cos(yaw), 0 * yaw], -1)
    ahead = np.stack([np.cos(yaw) * np.cos(pitch), np.sin(yaw) * np.cos(pitch), np.sin(pitch)], -1)
    return rigid(np.stack([right, np.cross(ahead, right), ahead], -1), places)


def aim_of(pose: Array) -> Array:
    x, y, z = pose[:3, 2]
    return np.array([math.atan2(y, x), math.atan2(z, math.hypot(x, y))])


def angle_between(aims: Array, others: Array) -> Array:
    """The larger of the turn and the tilt, since a robot does both at once."""
    return np.abs(wrapped(np.subtract(aims, others))).max(-1)


def path_through(pose: Array, aims: Array, waypoints: Array, robot: Robot, pitch: float) -> Array:
    """[K, 4, 4] after `pose`: it turns to each of `aims`, and then goes to each of `waypoints`.

    It travels with the camera facing ahead at `pitch`.
    """
    states, most = [np.append(pose[:3, 3], aim_of(pose))], math.radians(robot.turn)

    def extend(change: Array, steps: float) -> None:
        count = max(1, math.ceil(steps - 1e-6))
        states.extend(states[-1] + np.outer(np.arange(1, count + 1) / count, change))

    def turn_to(aim: Array) -> None:
        change = wrapped(aim - states[-1][3:])
        extend(np.append(np.zeros(3), change), np.abs(change).max() / most)

    for aim in aims:
        turn_to(aim)
    for waypoint in waypoints:
        x, y, _ = offset = waypoint - states[-1][:3]
        turn_to(np.array([math.atan2(y, x) if math.hypot(x, y) > 0.01 else states[-1][3], pitch]))
        turned = len(states) - 1
        extend(np.append(offset, [0, 0]), math.hypot(*offset) / robot.stride)
        del states[turned]  # the last of the turn goes with the first of the move
    path = np.reshape(states[1:], (-1, 5))
    return poses_at(path[:, :3], path[:, 3:])
