"""The object's pose in a frame: where to start aligning from, and which result to believe."""

import math
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from ..mapping.surfels import Surfels
from ..scene.poses import rigid
from .alignment import Alignment, align, match
from .frames import Frame
from .model import Model
from .se3 import Array, separation, transform, turned

_FINE = (3, 2, 1.5, 1.5)  # the gate of each step, in spacings
_WIDE = (14, 10, 7, 5, 3, 2)
_MANY, _FEW = 700, 180  # surfels, to refine a pose and to search for one
_MOST_CONTRADICTED, _MOST_COLOR_ERROR = 0.05, 0.14
_RECENT = 3  # steps, within which the object is still near its last pose
_FASTEST = 0.3  # metres in a step, of any part of the object
_FASTEST_TURN = 0.2  # radians in a step
_HOPELESS = 100  # failures in a row, after which a model is seldom tried
_CORRELATION = 20  # surfels that err as one


class Fit(NamedTuple):
    pose: Array
    covariance: Array  # [6, 6], of a twist in the object's frame
    overlap: float  # the share of the frame's object that the model has


class Verdict(NamedTuple):
    """Each is [P]."""

    overlap: Array
    contradicted: Array  # the share of one side that the other has seen through
    color_error: Array

    @property
    def score(self) -> Array:
        return self.overlap * (1 - self.color_error / 0.25) - 4 * self.contradicted

    def passes(self, least_overlap: Array | float, slack: float = 1) -> Array:
        is_sound = self.contradicted < slack * _MOST_CONTRADICTED
        return is_sound & (self.overlap > least_overlap) & (self.color_error < _MOST_COLOR_ERROR)


class Registrar:
    """A wrong pose would spoil the model, so an unexpected one needs more evidence."""

    def __init__(self, model: Model) -> None:
        self._model, self._failures, self._overlap = model, 0, 1.0

    def fit(self, frame: Frame, predicted: Array, last: Array, age: int) -> Fit | None:
        """`last` is the pose that was registered `age` steps ago."""
        # A model that never fits, such as one of a passer-by, must not slow every step.
        is_due = self._failures < _HOPELESS or self._failures % 15 == 0
        found = self._fit(frame, predicted, last, age) if is_due else None
        self._failures = 0 if found else self._failures + 1
        self._overlap = found.overlap if found else self._overlap
        return found

    def _fit(self, frame: Frame, predicted: Array, last: Array, age: int) -> Fit | None:
        model, is_recent = self._model, age <= _RECENT
        many, few = model.sample(_MANY), model.sample(_FEW)
        if is_recent:
            found = self._align(frame, many, predicted[None], _FINE)
            verdict = self._judge(frame, many, found.poses, both_ways=False)
            is_settled = found.moved < 0.3 * model.spacing
            if is_settled and verdict.passes(max(0.5, self._overlap - 0.15), 0.4)[0]:
                return _chosen(found, verdict, 0)

        guesses = [predicted]
        if is_recent:  # it may have stopped, or begun to turn
            guesses += [model.spun(last, angle * age) for angle in (-0.2, 0, 0.2)]
        starts = np.concatenate(
            [self._align(frame, few, np.stack(guesses), _WIDE).poses, [predicted]]
        )
        found = self._align(frame, many, starts, _FINE)
        verdict = self._judge(frame, many, found.poses)
        surprise = separation(found.poses, predicted, model.middle, model.radius)
        is_foreseen = surprise < 0.02 + min(0.002 * age, 0.08)
        passes = verdict.passes(0.1) & is_foreseen
        if is_recent:
            passes |= verdict.passes(0.3, 1.5) & (surprise < _FASTEST * age)
        if passes.any():
            return _chosen(found, verdict, np.where(passes, verdict.score - surprise, -9).argmax())
        if self._failures > 2 and self._failures % 3:  # one frame is much like the next
            return None
        return self._relocalize(frame, found.poses[[verdict.score.argmax()]], last, age)

    def _relocalize(self, frame: Frame, near: Array, last: Array, age: int) -> Fit | None:
        """From anywhere on the floor. A side that looks like another is not enough."""
        model = self._model
        many, few = model.sample(_MANY), model.sample(_FEW)
        starts = _proposals(model, frame, last)
        rough = match(frame, few, starts, 5 * model.spacing, model.spacing)
        scores = (rough.is_near * rough.cosines).mean(1) - frame.contradicted(rough.at) / 2
        starts = self._distinct(starts[np.argsort(-scores)], 0.15, 8)
        starts = self._align(frame, few, starts, _WIDE[1:]).poses
        starts = starts[np.argsort(-self._judge(frame, few, starts).score)]
        # Many things look the same after half a turn, so that is always among the rivals.
        opposite = self._align(frame, few, model.spun(starts[:1], math.pi), _WIDE).poses
        starts = np.concatenate([self._distinct(starts, 0.1, 2), opposite, near])
        found = self._align(frame, many, starts, _FINE)
        verdict = self._judge(frame, many, found.poses)
        turns = np.arccos((found.poses[:, :3, 0] @ last[:3, 0]).clip(-1, 1))
        scores = np.where(turns < 0.6 + _FASTEST_TURN * age, verdict.score, -9)
        best = scores.argmax()
        is_other = separation(found.poses, found.poses[best], model.middle, model.radius) > 0.1
        is_clear = (scores[is_other] < scores[best] - 0.15).all()
        # Where all that shows is known, the wrong one of two alike poses does no harm.
        if scores[best] > 0 and verdict.passes(0.45 if is_clear else 0.9, 0.4)[best]:
            return _chosen(found, verdict, best)
        return None

    def _distinct(self, poses: Array, gap: float, count: int) -> Array:
        """The first few that are that far from each other."""
        kept: list[Array] = []
        while len(poses) and len(kept) < count:
            kept.append(poses[0])
            poses = poses[separation(poses, poses[0], self._model.middle, self._model.radius) > gap]
        return np.stack(kept)

    def _align(
        self, frame: Frame, surfels: Surfels, poses: Array, gates: tuple[float, ...]
    ) -> Alignment:
        return align(frame, surfels, poses, gates, self._model.spacing, self._model.height)

    def _judge(
        self, frame: Frame, surfels: Surfels, poses: Array, both_ways: bool = True
    ) -> Verdict:
        """With `both_ways`, the keyframes are also asked whether they saw through this frame."""
        model, inverses = self._model, np.linalg.inv(poses)
        found = match(frame, surfels, poses, model.spacing, model.spacing)
        colors = frame.rgbd.colors(found.at.rows, found.at.columns)
        errors = np.abs(colors - surfels.colors).mean(-1)
        contradicted = frame.contradicted(found.at)
        places = transform(inverses, frame.points.positions)
        eyes = (inverses @ frame.pose)[:, :3, 3]
        if both_ways:
            # Noise moves a point along its ray, so all of that stretch must have been empty.
            rays = places - eyes[:, None]
            doubt = rays * (2 * frame.points.sigmas / np.linalg.norm(rays, axis=-1))[..., None]
            through = model.sees_through(np.stack([places - doubt, places, places + doubt])).all(1)
            contradicted = np.maximum(contradicted, through.mean(-1).max(0))
        return Verdict(
            model.overlap(places, eyes, 2 * float(frame.points.sigmas.mean())),
            contradicted,
            (errors * found.is_near).sum(1) / np.maximum(found.is_near.sum(1), 1),
        )


def _chosen(found: Alignment, verdict: Verdict, row: int | np.intp) -> Fit:
    covariance = _CORRELATION * np.linalg.inv(found.information[row])
    return Fit(found.poses[row], covariance, float(verdict.overlap[row]))


def _proposals(model: Model, frame: Frame, last: Array) -> Array:
    """The object stays on the floor, so one match on a steep surface fixes its turn and its place.

    Points are matched by what that leaves the same: their height, their slope and their color.
    """
    points, surfels = frame.points, model.sample(_MANY)
    positions, normals = transform(last, surfels.positions), surfels.normals @ last[:3, :3].T

    def described(places: Array, ways: Array, colors: Array) -> Array:
        return np.column_stack([places[:, 2] / (15 * model.spacing), 0.3 * ways[:, 2], colors])

    steep = (np.abs(points.normals[:, 2]) + (points.cosines == 0)).argsort()[:40]
    wanted = described(points.positions, points.normals, points.colors)[steep]
    theirs = cdist(wanted, described(positions, normals, surfels.colors)).argsort()[:, :3]
    ours, theirs = steep.repeat(theirs.shape[1]), theirs.ravel()
    angles = [np.arctan2(*ways.T[1::-1]) for ways in (points.normals[ours], normals[theirs])]
    turns = turned(angles[0] - angles[1])
    shifts = points.positions[ours] - (turns @ positions[theirs, :, None])[..., 0]
    # On thin parts normals are poor, so each turn is also tried with the centroids together.
    spins = turned(np.arange(24) * math.tau / 24)
    together = frame.center - spins @ positions.mean(0)
    turns, shifts = np.concatenate([turns, spins]), np.concatenate([shifts, together])
    return rigid(turns, shifts * [1, 1, 0]) @ last
