"""Closing the loop: once the object has been seen from all round, the drift is taken out.

Each keyframe is aligned with a few others on their own, without the model that has drifted. The
corrections are small, so the pose graph of those measurements is a linear least-squares problem.
"""

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from ..mapping.surfels import Surfels
from . import se3
from .alignment import align, match
from .model import Keyframe, Model
from .se3 import Array

_HOPS = (1, 3)  # from each keyframe to those that it is aligned with, in order round the object
_GATES = (7, 4, 3, 2, 1.5, 1.5)  # spacings
_PRIOR = np.diag(np.repeat([0.05, 0.1], 3) ** -2.0)  # of each correction
_LEAST = 1.25  # spacings: fusion averages a smaller drift away by itself
_EXPLAINED = 0.6  # the share of the disagreement that drift must account for; the rest is noise


def drift_of(model: Model) -> dict[int, Array] | None:
    """By side, the twist that puts a keyframe's surface right. None if it is right already."""
    sides = sorted(model.keyframes)
    keyframes, count = [model.keyframes[side] for side in sides], len(sides)
    normal, right = np.kron(np.eye(count), _PRIOR), np.zeros(6 * count)
    disagreement = 0.0
    for first, keyframe in enumerate(keyframes):
        surfels = _surfels_of(keyframe)
        for second in ((first + hop) % count for hop in _HOPS):
            if edge := _edge(surfels, keyframes[second], model):
                twist, information = edge  # says that x[first] - x[second] is that twist
                jacobian = np.kron(np.eye(count)[first] - np.eye(count)[second], np.eye(6))
                normal += jacobian.T @ information @ jacobian
                right += jacobian.T @ information @ twist
                disagreement += twist @ information @ twist
    twists = cho_solve(cho_factor(normal), right)
    is_drift, twists = twists @ right > _EXPLAINED * disagreement, twists.reshape(count, 6)
    moves = np.stack([se3.exp(twist) for twist in twists])
    largest = se3.separation(moves, np.eye(4), model.middle, model.radius / 2).max()
    if is_drift and largest > _LEAST * model.spacing:
        return dict(zip(sides, twists, strict=True))
    return None


def _surfels_of(keyframe: Keyframe) -> Surfels:
    points = keyframe.frame.sample(400).moved(np.linalg.inv(keyframe.pose))
    surfels = Surfels(np.zeros((Surfels.WIDTH, len(points.sigmas))))
    surfels.positions, surfels.normals, surfels.colors = points[:3]
    surfels.variances = points.sigmas**2
    return surfels[points.cosines > 0]


def _edge(surfels: Surfels, other: Keyframe, model: Model) -> tuple[Array, Array] | None:
    """The twist that lays the surfels on another keyframe, and its information, if they overlap."""
    found = align(other.frame, surfels, other.pose[None], _GATES, model.spacing, model.height)
    matched = match(other.frame, surfels, found.poses, model.spacing, model.spacing)
    if matched.is_near.sum() < 100 or other.frame.contradicted(matched.at)[0] > 0.05:
        return None
    return se3.log(np.linalg.inv(other.pose) @ found.poses[0]), found.information[0]
