"""A robot that maps a building by itself."""

from .explorer import Explorer, Plan
from .robots import Drone, GroundRobot
from .simulation import Simulation

__all__ = ["Drone", "Explorer", "GroundRobot", "Plan", "Simulation"]
