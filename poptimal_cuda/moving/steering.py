"""From where the robot should be to its next action."""

import math
from typing import NamedTuple

import numpy as np

from ..mapping.paths import wrapped
from .floor import Action, FloorMap
from .se3 import Array


class Stance(NamedTuple):
    """The robot on its floor."""

    floor: FloorMap
    place: Array  # [2]
    heading: float

    def distance(self, goal: Array) -> float:
        return math.dist(goal[:2], self.place)

    def bearing(self, goal: Array) -> float:
        return math.atan2(goal[1] - self.place[1], goal[0] - self.place[0])

    def can_move(self, sign: int) -> bool:
        way = np.array([math.cos(self.heading), math.sin(self.heading)])
        return bool(self.floor.is_free(self.place + sign * self.floor.robot.stride * way))

    def face(self, goal: Array, slack: float = 0.6) -> Action:
        """A turn, unless the goal is within `slack` turns of straight ahead."""
        angle = wrapped(self.bearing(goal) - self.heading)
        if self.floor.robot.turning_steps(angle) <= slack:
            return Action.WAIT
        return Action.LEFT if angle > 0 else Action.RIGHT

    def follow(self, path: Array) -> Action:
        """Heads for the farthest point of the path that it can reach in a line, for up to 1.5 m."""
        gaps = np.linalg.norm(path - self.place, axis=1)
        ahead = path[gaps.argmin() + 1 :][: math.ceil(1.5 / self.floor.cell_size)]
        if not len(ahead):
            ahead = path[-1:]
        clear = self.floor.is_clear(self.place, ahead, self.floor.robot.radius)
        goal = ahead[max(0, np.cumprod(clear).sum() - 1)]
        if (turn := self.face(goal, 1.2)) is not Action.WAIT:
            return turn
        if self.can_move(1):
            return Action.FORWARD
        # Its headings are coarse, so beside a wall it may have to aim a little wide.
        left = self._replace(heading=self.heading + math.radians(self.floor.robot.turn))
        return Action.LEFT if left.can_move(1) else Action.RIGHT

    def path_near(self, goal: Array, distance: float) -> Array | None:
        """To the nearest place at about that distance from the goal, with a clear view of it."""
        angles = np.tile(np.arange(24) * np.pi / 12, 2)
        ways = np.stack([np.cos(angles), np.sin(angles)], axis=-1)
        places = goal[:2] - ways * distance * np.repeat([1, 0.6], 24)[:, None]
        routes = self.floor.routes(self.place, self.heading)
        steps = np.where(
            self.floor.is_clear(places, goal[:2]), routes.cost_to(places, angles), np.inf
        )
        best = steps.argmin()
        return routes.path_to(places[best], angles[best]) if steps[best] < np.inf else None


class Chase:
    """Keeps a moving target ahead and at a distance, and goes round what is in the way."""

    def __init__(self) -> None:
        self._detour: Array | None = None

    def _go_on(self, stance: Stance, is_needed: bool) -> Action | None:
        if is_needed and self._detour is not None and stance.distance(self._detour[-1]) > 0.3:
            return stance.follow(self._detour)
        self._detour = None
        return None

    def act(self, stance: Stance, target: Array, wanted: float) -> Action:
        distance = stance.distance(target)
        if action := self._go_on(stance, distance > 1.3 * wanted):
            return action
        if (turn := stance.face(target, 1.2)) is not Action.WAIT:
            return turn
        if distance > 1.15 * wanted and stance.can_move(1):
            return Action.FORWARD
        if distance < 0.9 * wanted and stance.can_move(-1):
            return Action.BACKWARD
        if distance > 1.6 * wanted:
            self._detour = stance.path_near(target, wanted)
        return stance.face(target)

    def look_for(self, stance: Stance, target: Array, wanted: float) -> Action | None:
        """For a target that is out of sight. None once its place is in sight, or out of reach."""
        if stance.floor.is_clear(stance.place, target[:2]):
            turn = stance.face(target, 2)
            return None if turn is Action.WAIT else turn
        if self._detour is None:
            self._detour = stance.path_near(target, wanted)
        return self._go_on(stance, True)


class Search:
    """Turns once round, walks to another place, and so on. `lead` is the place to try first."""

    def __init__(self, random: np.random.Generator, lead: Array | None) -> None:
        self._random, self._lead = random, lead
        self._path: Array | None = None
        self._turn, self._turned, self._walked = Action.LEFT, 0.0, 0

    def act(self, stance: Stance) -> Action:
        floor = stance.floor
        if self._lead is not None and not self._turned:
            is_right = stance.face(self._lead) is Action.RIGHT
            self._turn = Action.RIGHT if is_right else Action.LEFT
        if self._turned < 290:  # the field of view covers the rest
            self._turned += floor.robot.turn
            return self._turn
        if self._path is None:
            goal, self._lead, self._walked = self._lead, None, 0
            if goal is None:
                goal = floor.centers(self._random.choice(np.flatnonzero(~floor.occupied)))
            self._path = stance.path_near(goal, 2 * floor.robot.radius)
        path, self._walked = self._path, self._walked + 1
        if path is None or self._walked > 50 + 3 * len(path) or stance.distance(path[-1]) < 0.3:
            self._path, self._turned = None, 0.0
            return self._turn
        return stance.follow(path)
