"""Carries plans out: it follows the way to a goal, looks round at stops, and asks for the next."""

import math
from dataclasses import dataclass, field

import numpy as np

from ..mapping.paths import points_along
from ..mapping.rgbd import Array
from .motion import aim_of, angle_between, path_through
from .planner import MARGIN, SNAP, Planner

_ARRIVED, _AIMED = 0.08, math.radians(8)  # near enough to a waypoint in metres, and to an aim
_AHEAD = 2.5  # metres of the way that each frame checks


@dataclass
class Course:
    """What is left of the plan."""

    waypoints: list[list[float]] = field(default_factory=list)
    aims: list[list[float]] = field(default_factory=list)  # to turn to first, at `stop`
    looked: list[list[float]] = field(default_factory=list)  # the aims done there
    stop: list[float] | None = None  # where it last looked round


class Pilot:
    """`pitch` is the camera's while it travels, in degrees."""

    def __init__(self, planner: Planner, pitch: float) -> None:
        self.planner, self.pitch, self.course = planner, pitch, Course()

    def path(self, pose: Array) -> Array:
        aims, waypoints = np.array(self.course.aims), np.array(self.course.waypoints)
        return path_through(pose, aims, waypoints, self.planner.robot, math.radians(self.pitch))

    def advance(self, pose: Array, previous: Array, is_blank: bool) -> None:
        """Brings the course up to date for a robot that has come from the place `previous`."""
        course, planner, place, aim = self.course, self.planner, pose[:3, 3], aim_of(pose)
        from_stop = math.inf if course.stop is None else math.dist(place, course.stop)
        if from_stop > SNAP:
            course.aims, course.looked = [], []
        while course.aims and angle_between(aim, np.array(course.aims[0])) < _AIMED:
            reached = course.aims.pop(0)
            course.looked += [] if is_blank else [reached]
        if course.aims:
            return
        if course.looked:
            planner.note_looks(place, np.array(course.looked))
        has_looked, course.looked = bool(course.looked), []

        while course.waypoints and _gap(np.array(course.waypoints[0]), previous, place) < _ARRIVED:
            reached = course.waypoints.pop(0)
            if not course.waypoints:
                planner.note_arrival(np.array(reached))
                from_stop = math.inf
        if course.waypoints and not self._is_clear(place):
            course.waypoints = []
        if from_stop > (planner.tuning.review if course.waypoints else SNAP):
            course.stop, course.aims = place.tolist(), planner.looks(place, aim).tolist()
            if course.aims:
                return
            has_looked = True
        if course.waypoints and has_looked and not planner.keeps(np.array(course.waypoints[-1])):
            course.waypoints = []
        if not course.waypoints:
            if goal := planner.goal(place):
                course.waypoints = goal.waypoints.tolist()
            else:
                course.stop = None  # if it is asked again, it looks again

    def _is_clear(self, place: Array) -> bool:
        """With a smaller margin than it was planned with, so that noise does not undo a plan."""
        corners = np.vstack([place, self.course.waypoints])
        points = points_along(corners[:-1], corners[1:], 0.05, 1000).reshape(-1, 3)
        gone = np.linalg.norm(np.diff(points, axis=0, prepend=[place]), axis=1).cumsum()
        points, gone = points[gone < _AHEAD], gone[gone < _AHEAD]
        middle = np.append((points.min(0) + points.max(0))[:2] / 2, place[2])
        reach = np.abs(points - middle).max() + self.planner.robot.radius + 0.4
        around, altitudes = self.planner.surroundings(middle, reach), points[:, 2]
        is_free = around.lattice(0.7 * MARGIN, altitudes.min(), altitudes.max()).is_free(points)
        # It may be on its way out from too near an obstacle.
        first = int(is_free.argmax())
        return bool(is_free[first:].all() and gone[first] <= SNAP)


def _gap(point: Array, start: Array, end: Array) -> float:
    """From a point to a line, since a robot may pass a waypoint between two frames."""
    move = end - start
    share = np.clip((point - start) @ move / (move @ move + 1e-12), 0, 1)
    return math.dist(point, start + share * move)
