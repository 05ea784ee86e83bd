"""One robot in one room, which takes the first pose of each plan."""

import dataclasses
import math

import numpy as np

from poptimal_cuda.explorer.explorer import Explorer
from poptimal_cuda.explorer.planner import Panorama, Planner

from ..rooms.world import RANGE
from .baselines import ActiveGS, NearestFrontier
from .course import Course, lens

PLANNERS = {"explorer": Planner, "frontier": NearestFrontier, "ActiveGS": ActiveGS}


class _Contender(Explorer):
    def make_planner(self, panorama: Panorama) -> Planner:
        (kind, settings, seed), ours = self.rule, super().make_planner(panorama)
        self.planner = planner = kind(ours.atlas, ours.robot, panorama, ours.fence, ours.worth)
        shared = {key: value for key, value in settings.items() if not hasattr(kind, key)}
        planner.tuning = dataclasses.replace(planner.tuning, **shared)
        vars(planner).update({key: settings[key] for key in settings.keys() - shared})
        if isinstance(planner, ActiveGS):
            planner.prepare(self.bounds, seed)
        return planner


class Trial:
    """`method` is a planner's name, and then any settings, as in frontier:size=2:standoff=3."""

    colored = True

    def __init__(
        self, course: Course, seed: int, method: str, spacing: float, noise: float = 0
    ) -> None:
        name, *pairs = method.split(":")
        settings = {key: float(value) for key, value in (pair.split("=") for pair in pairs)}

        self.explorer = _Contender(
            lens(course.width), course.robot, max_range=RANGE, spacing=spacing, bounds=course.bounds
        )
        self.explorer.rule = PLANNERS[name], settings, seed
        self.course, self.noise, self.random = course, noise, np.random.default_rng(seed)
        self.poses = [course.start(seed)]
        self.metres, self.is_covered = 0.0, np.zeros(len(course.surface), bool)

    @property
    def coverage(self) -> float:
        return float(self.is_covered.mean())

    def step(self) -> bool:
        """False once the robot has stopped."""
        pose, surface = self.poses[-1], self.course.surface
        frame = self.course.capture(pose, colored=self.colored)
        rows = np.searchsorted(surface, patches := np.unique(frame.patches())) % len(surface)
        self.is_covered[rows[surface[rows] == patches]] = True
        depth = frame.depth
        if self.noise:
            depth = depth * self.random.normal(1, self.noise, depth.shape).astype("f4")
        self.plan = self.explorer.step(frame.color.clip(0, 1), depth, pose)
        if isinstance(self.explorer.planner, ActiveGS):
            self.explorer.planner.observe(frame, pose)
        if self.plan.done:
            return False
        self.poses.append(self.plan.path[0] if len(self.plan.path) else pose)
        self.metres += math.dist(pose[:3, 3], self.poses[-1][:3, 3])
        return True
