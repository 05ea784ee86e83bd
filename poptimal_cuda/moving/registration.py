"""The object's pose, from a frame and the model: point-to-plane ICP, and then with color too."""

from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation

from ..scene.poses import rigid
from .frames import Frame, Points
from .model import Model
from .se3 import Array, transform, turned

_COLOR = 0.03  # metres that weigh as much as a whole step of color
_LEAST_OVERLAP, _MOST_COLOR_ERROR, _MOST_CONTRADICTED = 0.3, 0.13, 0.05
_FINE = (2.5, 1.5, 1.5)  # the reach of each step's matches, in spacings
_WIDE = (12, 9, 6, 4, 3)


class Fit(NamedTuple):
    pose: Array
    overlap: float  # the share of the frame that the model has


class Registrar:
    """A wrong pose would spoil the model, so a fit must be about as good as those before it."""

    def __init__(self, model: Model) -> None:
        self._model, self._failures, self._fits = model, 0, 0
        self._usual_error = _MOST_COLOR_ERROR

    def fit(self, frame: Frame, predicted: Array, last: Array) -> Fit | None:
        found = self._fit(frame, predicted, last)
        self._failures = 0 if found else self._failures + 1
        return found

    def _fit(self, frame: Frame, predicted: Array, last: Array) -> Fit | None:
        model, points = self._model, frame.sample(300)
        near, moved = _align(model, points, predicted[None], _FINE)
        if moved < 0.15 * model.spacing:
            # A fit that stays where it was foreseen needs little overlap to be believed.
            is_foreseen = np.abs(near - predicted).max() < 1.5 * model.spacing
            if fit := self._judge(
                frame, points, near, 1.25, 0.1 if is_foreseen else _LEAST_OVERLAP
            ):
                return fit
        if self._failures > 3 and self._failures % 3:  # one frame is much like the next
            return None
        few = frame.sample(90)
        for propose in (_nearby, _anywhere):
            poses = np.concatenate([propose(model, few, predicted, last), near])
            poses = _align(model, points, poses, _FINE)[0]
            if fit := self._judge(frame, points, poses, 1.5, _LEAST_OVERLAP):
                return fit
        return None

    def _judge(
        self, frame: Frame, points: Points, poses: Array, slack: float, least_overlap: float
    ) -> Fit | None:
        overlap, error, score = _agreement(self._model, points, poses)
        # The limit eases as failures go on, in case the light has changed.
        limit = (slack + 0.01 * self._failures) * self._usual_error + 0.005
        passes = (overlap > least_overlap) & (error < min(limit, _MOST_COLOR_ERROR))
        some = self._model.positions[:: len(self._model) // 250 + 1]
        passes &= frame.contradicted(transform(poses, some)) < _MOST_CONTRADICTED
        if not passes.any():
            return None
        best, self._fits = np.where(passes, score, -1).argmax(), self._fits + 1
        self._usual_error += (error[best] - self._usual_error) / min(self._fits, 20)
        return Fit(poses[best], float(overlap[best]))


def _nearby(model: Model, points: Points, predicted: Array, last: Array) -> Array:
    """A flat face leaves a pose free to slide, and its colors have many minima: tries along it."""
    poses = _align(model, points, np.stack([predicted, last]), _WIDE)[0]
    x, y, _ = np.linalg.eigh(points.normals.T @ points.normals)[1][:, -1]
    along = 2 * model.spacing * np.array([-y, x, 0]) / (np.hypot(x, y) + 1e-9)
    shifts = rigid(np.tile(np.eye(3), (7, 1, 1)), np.outer(np.arange(-3, 4), along))
    starts = (shifts[:, None] @ poses).reshape(-1, 4, 4)
    return _best(model, points, _align(model, points, starts, (2.5, *_FINE))[0], 2)


def _anywhere(model: Model, points: Points, predicted: Array, last: Array) -> Array:
    """The object stays on the floor, so one match on a steep surface fixes its turn and its place.

    Points are matched by what that leaves the same: their height, their slope and their color.
    """
    some = np.s_[:: len(model) // 3000 + 1]
    positions, normals = (
        transform(last, model.positions[some]),
        model.normals[some] @ last[:3, :3].T,
    )

    def described(places: Array, ways: Array, colors: Array) -> Array:
        return np.column_stack([places[:, 2] / (15 * model.spacing), 0.3 * ways[:, 2], colors])

    steep = np.abs(points.normals[:, 2]).argsort()[: 2 * len(points) // 3]
    wanted = described(points.positions, points.normals, points.colors)[steep]
    theirs = cdist(wanted, described(positions, normals, model.colors[some])).argpartition(2)[:, :3]
    ours, theirs = steep.repeat(3), theirs.ravel()
    angles = [
        np.arctan2(ways[:, 1], ways[:, 0]) for ways in (points.normals[ours], normals[theirs])
    ]
    turns = turned(angles[0] - angles[1])
    shifts = (points.positions[ours] - (turns @ positions[theirs, :, None])[..., 0]) * [1, 1, 0]
    starts = _best(model, points, rigid(turns, shifts) @ last, 8)
    return _best(model, points, _align(model, points, starts, (2.5, *_FINE))[0], 2)


def _best(model: Model, points: Points, poses: Array, count: int) -> Array:
    return poses[np.argsort(-_agreement(model, points, poses)[2])[:count]]


def _match(model: Model, points: Points, poses: Array, gate: float) -> tuple[Array, Array]:
    """[P, n] each: the nearest Gaussian, and whether it is within `gate` and faces the same way."""
    gaps, rows = model.tree.query(
        transform(np.linalg.inv(poses), points.positions), distance_upper_bound=gate, eps=0.3
    )
    rows = np.minimum(rows, len(model) - 1)
    facing = (points.normals @ poses[:, :3, :3] * model.normals[rows]).sum(-1)
    return rows, (gaps < gate) & (facing > 0.5)


def _residuals(model: Model, points: Points, poses: Array, rows: Array) -> tuple[Array, Array]:
    """[P, n, 3] each: from the points to their Gaussians, and the difference in color there."""
    offsets = transform(poses, model.positions[rows]) - points.positions
    colors = points.colors + (points.slopes @ offsets[..., None])[..., 0] - model.colors[rows]
    return offsets, colors


def _align(
    model: Model, points: Points, poses: Array, gates: tuple[float, ...]
) -> tuple[Array, float]:
    """Poses [P, 4, 4] after a step for each gate, in spacings; and how far the last step went."""
    center = points.positions.mean(0)
    arms = points.positions[:, None] - center

    def jacobian(directions: Array) -> Array:
        return np.concatenate([directions, np.cross(arms, directions)], -1).reshape(-1, 6)

    normals = points.normals[:, None]
    # Far off, the pull of point to point brings the outlines together. Near, color takes over.
    axes = np.broadcast_to(0.3 * np.eye(3), points.slopes.shape)
    jacobians = [jacobian(np.concatenate([normals, d], 1)) for d in (axes, _COLOR * points.slopes)]
    for gate in gates:
        is_near, reach = gate < 3, gate * model.spacing
        rows, matched = _match(model, points, poses, reach)
        offsets, colors = _residuals(model, points, poses, rows)
        heights = (offsets * points.normals).sum(-1, keepdims=True)
        errors = np.concatenate([heights, _COLOR * colors if is_near else 0.3 * offsets], -1)
        weights = matched[..., None] / (1 + (errors / (reach / 4)) ** 2)
        weighted = weights.reshape(len(poses), 1, -1) * jacobians[is_near].T
        normal = weighted @ jacobians[is_near] + 1e-2 * np.eye(6)
        steps = -np.linalg.solve(normal, weighted @ errors.reshape(len(poses), -1, 1))[..., 0]
        turns = Rotation.from_rotvec(steps[:, 3:]).as_matrix()
        poses = rigid(turns, center + steps[:, :3] - turns @ center) @ poses
        moved = float(np.abs(steps * [1, 1, 1, 0.3, 0.3, 0.3]).max())
        if is_near and moved < 0.08 * model.spacing:
            break
    return poses, moved


def _agreement(model: Model, points: Points, poses: Array) -> tuple[Array, Array, Array]:
    """[P] each: the overlap, its mean error in color, and a score that joins the two."""
    rows, matched = _match(model, points, poses, 1.5 * model.spacing)
    errors = np.abs(points.colors - model.colors[rows]).mean(-1)
    overlap, error = matched.mean(1), (errors * matched).sum(1) / np.maximum(1, matched.sum(1))
    return overlap, error, overlap / (error + 0.02) ** 2
