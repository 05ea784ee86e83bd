"""Active mapping of an object that moves by itself, after Paparazzo (CVPR 2026).

Lengths are in metres and times in steps. The world's z is up, and a pose is a 4 x 4 matrix from a
body's frame to the world.

>>> mapper = ActiveMapper(floor, K)
>>> action = mapper.step(rgb, depth, mask, camera_pose)
"""

from .filtering import Confidence, PoseFilter
from .floor import Action, FloorMap, Robot
from .mapper import ActiveMapper
from .passes import Pass
from .planning import Costs, NoPlan, Plan, plan_view, ring_views, synchronize
from .policy import Policy

__all__ = [
    "Action",
    "ActiveMapper",
    "Confidence",
    "Costs",
    "FloorMap",
    "NoPlan",
    "Pass",
    "Plan",
    "Policy",
    "PoseFilter",
    "Robot",
    "plan_view",
    "ring_views",
    "synchronize",
]
