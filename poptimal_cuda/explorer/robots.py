"""The robots that can explore. Lengths are in metres, angles in degrees, and z is up."""

from dataclasses import dataclass
from typing import NamedTuple

from ..util.checks import as_number

_LAYER = 0.3  # between the altitudes that a drone plans on


class Body(NamedTuple):
    """An upright cylinder round the camera, which must be clear wherever the camera is planned."""

    radius: float
    below: float
    above: float
    layer: float | None  # between altitudes; None if it stays at its first
    floor: float | None  # how far under the camera there must be ground


@dataclass(frozen=True, kw_only=True)
class _Robot:
    radius: float = 0.2
    start_radius: float = 0.6
    stride: float = 0.5
    turn: float = 60.0
    turn_cost: float = 0.3

    def __post_init__(self) -> None:
        as_number("radius", self.radius, 0.01, 2)
        as_number("start_radius", self.start_radius, 0, 10)
        as_number("stride", self.stride, 0.01, 1)
        as_number("turn", self.turn, 1, 90)
        as_number("turn_cost", self.turn_cost, 0, 100)


@dataclass(frozen=True, kw_only=True)
class GroundRobot(_Robot):
    """It drives on one level floor and turns on the spot. Its camera keeps its first pitch.

    Attributes:
        camera_height: Over the floor.
        height: Of its top over the floor. By default, 0.1 over the camera.
        step: The highest thing that it can drive over, and the deepest.
        radius: Round the camera, in which all of the robot lies.
        start_radius: What the camera cannot see within this of the start is taken to be empty.
        stride: The longest move between two poses of a path.
        turn: The largest turn between two poses of a path.
        turn_cost: The metres of travel that a turn of one radian is as bad as.
    """

    camera_height: float
    height: float | None = None
    step: float = 0.06

    def __post_init__(self) -> None:
        super().__post_init__()
        as_number("camera_height", self.camera_height, 0.1, 5)
        as_number("step", self.step, 0.01, self.camera_height)
        if self.height is not None:
            as_number("height", self.height, self.camera_height, 10)

    @property
    def body(self) -> Body:
        above = 0.1 if self.height is None else self.height - self.camera_height
        return Body(self.radius, self.camera_height - self.step, above, None, self.camera_height)

    def pitches(self, first: float) -> list[float]:
        return [first]


@dataclass(frozen=True, kw_only=True)
class Drone(_Robot):
    """It starts in a hover. The attributes that it shares with `GroundRobot` mean the same.

    Attributes:
        tilt: How far its camera can pitch up or down. With 0 the camera keeps its first pitch.
    """

    tilt: float = 30.0

    def __post_init__(self) -> None:
        super().__post_init__()
        as_number("tilt", self.tilt, 0, 60)

    @property
    def body(self) -> Body:
        half = self.radius + _LAYER / 2  # a path may be anywhere in its layer
        return Body(self.radius, half, half, _LAYER, None)

    def pitches(self, first: float) -> list[float]:
        return [0.0, -self.tilt, self.tilt] if self.tilt else [first]


Robot = GroundRobot | Drone
