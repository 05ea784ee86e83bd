"""Which way to drive past a moving object, judged by all that the camera sees on the way.

A pass is a turn, a straight drive forward or backward, and then a turn to the object. A few hundred
are played out against the object's forecast. Places on the floor are complex numbers, x + iy.
"""

import math
from typing import NamedTuple

import numpy as np

from ..mapping.paths import wrapped
from .floor import Action
from .planning import NoPlan
from .se3 import Array
from .steering import Stance

_TURNS = np.radians(np.arange(-120, 121, 10))
_DRIVES = np.array([-1.8, -1.2, -0.75, -0.3, 0, 0.3, 0.6, 0.9, 1.35, 1.8, 2.4, 3.0, 3.75])  # metres
_EVERY = 3  # steps between the frames that are played out
_PATIENCE = 50  # steps over which a gain's worth falls to 1 / e, since the forecast may fail
# These are shares of all that there is to gain.
_BLIND = 0.0033  # the cost of a step without the object in sight
_BOUNCE = 0.25  # the worth of watching it while it meets an obstacle, and may turn
_BEHIND = 0.05  # the cost of falling behind to twice the distance that is wanted


class Pass(NamedTuple):
    heading: float
    """Of the robot while it drives, in radians from the world's x axis."""
    path: Array
    """[2, 2]: where the drive starts and ends."""
    direction: int
    """1 for forward, -1 for backward, or 0 to stand and watch."""
    steps: int
    """Until the robot faces the object again."""

    def act(self, stance: Stance) -> Action | None:
        """None once the drive is over."""
        way = np.array([math.cos(self.heading), math.sin(self.heading)])
        if self.direction * (self.path[1] - stance.place) @ way < stance.floor.robot.stride / 2:
            return None
        if (turn := stance.face(stance.place + way)) is not Action.WAIT:
            return turn
        if not stance.can_move(self.direction):
            return None
        return Action.FORWARD if self.direction > 0 else Action.BACKWARD


def best_pass(
    gains: Array, radii: Array, future: Array, stance: Stance, radius: float, fov: float, steps: int
) -> Pass | NoPlan:
    """As judged over `steps`, of which the drive takes two thirds at most.

    Args:
        gains: [R, A], of views on rings of `radii` [R], the first of each on the object's x axis.
        future: [T, 4, 4]: the object now and after each step. It ends early at an obstacle.
        radius: The object's.
        fov: Horizontal, in radians.
    """
    floor, robot, turn = stance.floor, stance.floor.robot, math.radians(stance.floor.robot.turn)
    counts = (np.unique(np.round(x)) for x in (_TURNS / turn, _DRIVES / robot.stride))
    turns, strides = (grid.reshape(-1, 1) for grid in np.meshgrid(*counts))
    times, aims = np.arange(1, max(steps, _EVERY) + 1), stance.heading + turn * turns
    driven = np.sign(strides) * np.clip(times - np.abs(turns), 0, np.abs(strides)) * robot.stride
    places = complex(*stance.place) + driven * np.exp(1j * aims)  # [passes, T]
    poses = future[np.minimum(times, len(future) - 1)]
    offsets, ends = poses[:, 0, 3] + 1j * poses[:, 1, 3] - places, np.abs(turns) + np.abs(strides)
    room = min(radius + robot.radius + 0.1, stance.distance(future[0, :2, 3]) - 0.01)
    is_safe = floor.is_free(_pairs(places)) & ((np.abs(offsets) > room) | (times > ends + 12))
    is_pass = (ends == 0) | ((strides != 0) & (ends < 2 * steps / 3))
    if not len(rows := np.flatnonzero(is_safe.all(1) & is_pass[:, 0])):
        return NoPlan("no straight drive keeps clear of the obstacles and the object")

    played = np.s_[_EVERY - 1 :: _EVERY]
    places, offsets, poses, times = (
        places[rows, played],
        offsets[rows, played],
        poses[played],
        times[played],
    )
    turns, strides, aims, ends = turns[rows], strides[rows], aims[rows], ends[rows]
    headings = stance.heading + turn * np.sign(turns) * np.minimum(times, np.abs(turns))
    askew = np.abs(wrapped(np.angle(offsets) - headings)) - turn * np.maximum(times - ends, 0)
    distances = np.abs(offsets) + 1e-9
    half = np.arcsin(np.minimum(radius / distances, 1))  # of the angle that the object spans
    in_frame = np.clip((fov / 2 + half - np.maximum(askew, 0)) / (2 * half), 0, 1)
    shown = np.clip((in_frame - 0.5) / 0.4, 0, 1) * (distances > room)  # less is not fused
    lit = np.nonzero(shown)
    sight = places[lit] + offsets[lit] * np.linspace(0.1, 0.7, 7)[:, None]
    shown[lit] *= (floor.clearance(_pairs(sight)) > floor.cell_size / 2 + 1e-6).all(0)
    if not shown.any():
        return NoPlan("no straight drive gives a view of the object")

    discounts = np.exp(-times / _PATIENCE)
    worth = shown * discounts * np.minimum(1.2 * radii[-1] / distances, 1) ** 2
    is_foreseen = times < len(future)
    eyes = -offsets / (poses[:, 0, 0] + 1j * poses[:, 1, 0])  # in the object's frame
    values = _joint_gains(gains, radii, eyes[:, is_foreseen], worth[:, is_foreseen])
    by_ring = gains.mean(1) / max(gains.mean(1).max(), 1e-30)  # a turning object shows a whole ring
    if len(watched := np.flatnonzero(~is_foreseen)[:4]):
        values += _BOUNCE * (worth * np.interp(distances, radii, by_ring))[:, watched].mean(1)
    values -= _BLIND * _EVERY * (1 - shown) @ discounts
    later = np.minimum((ends + 15) // _EVERY, len(times) - 1).astype(int)
    wanted = max(np.median(radii), radii[by_ring.argmax()])
    values -= _BEHIND * np.maximum(np.take_along_axis(distances, later, 1)[:, 0] / wanted - 1, 0)

    best = values.argmax()
    again = times[(times >= ends[best]) & (askew[best] < 2 * turn)].min(initial=times[-1])
    path = np.stack([stance.place, _pairs(places[best, -1])])
    return Pass(float(aims[best, 0]), path, int(np.sign(strides[best, 0])), int(again))


def _joint_gains(gains: Array, radii: Array, eyes: Array, worth: Array) -> Array:
    """[passes]: the share of all gain that the views from `eyes` [passes, T] collect.

    Nearby views show the same surface. So a view's gain is spread over the sides that it faces, and
    each side counts once, for the view that does most for it.
    """
    count = gains.shape[1]
    angles = math.tau * np.arange(count) / count
    lobes = np.maximum(np.cos(angles[:, None] - angles) - 0.3, 0)
    by_side = gains[:, :, None] * lobes  # [R, A, sides]
    by_side = (by_side / max(by_side.max((0, 1)).sum(), 1e-30)).astype(np.float32)
    rings = np.searchsorted(np.sqrt(radii[1:] * radii[:-1]), np.abs(eyes))
    views = np.round(np.angle(eyes) / math.tau * count).astype(int) % count
    found = by_side[rings.T, views.T] * worth.T[..., None].astype(np.float32)
    return found.max(0, initial=0).sum(1, dtype=float)


def _pairs(places: Array) -> Array:
    return np.stack([places.real, places.imag], axis=-1)
