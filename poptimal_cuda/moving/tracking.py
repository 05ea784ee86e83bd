"""Perception: each frame is registered to a model of the object, and then fused into it.

A frame that fits no model starts another. So a wrong first mask is soon outgrown, and a side that
shares nothing with what is known is still scanned, and joined to it once a frame fits both.
"""

import math

import numpy as np
import torch

from ..scene.poses import rigid
from .filtering import JUMP, Confidence, PoseFilter
from .frames import Frame
from .loops import drift_of
from .model import Model
from .registration import Fit, Registrar
from .se3 import Array, transform, turned

_LEAST_POINTS = 40  # of a frame, to register it
_FIRST_POINTS = 150  # to add it to a model
_LEAST_SHOWN = 0.6  # of a model: a frame that shows less may have slid along it
_PROVEN = 3  # frames, before which a model may be no more than a wrong mask
_MOST_TRACKS = 3
_MOST_CONFLICT = 0.04  # the share of one model that another may have seen through, to join them


class Track:
    """A model and its motion. Its frame is upright, at the first centroid, along the widest spread.

    Attributes:
        frames: How many have been registered.
        age: The steps since the last of them.
    """

    def __init__(
        self, frame: Frame, spacing: float, device: torch.device, confidence: Confidence
    ) -> None:
        x, y = np.linalg.eigh(np.cov(frame.points.positions[:, :2].T))[1][:, -1]
        self._last = rigid(turned(math.atan2(y, x)), frame.center)
        self.model = Model(frame, self._last, spacing, device)
        self.filter = PoseFilter(self._last, confidence=confidence)
        self._registrar, self.frames, self.age = Registrar(self.model), 1, 0
        self._is_closed = False

    @property
    def middle(self) -> Array:
        """[3]: where the filter puts the model's middle, in the world."""
        return (self.filter.pose @ self.model.centering)[:3, 3]

    def fit(self, frame: Frame) -> Fit | None:
        return self._registrar.fit(frame, self.filter.pose, self._last, self.age)

    def take(self, frame: Frame, fit: Fit) -> None:
        # A pose that surprises the filter adds nothing until the next one bears it out.
        is_expected = self.filter.update(fit.pose, fit.covariance) < JUMP
        shown = frame.spans(transform(fit.pose, self.model.sample(100).positions))
        if is_expected and len(frame) >= _FIRST_POINTS and shown > _LEAST_SHOWN:
            self.model.add(frame, fit.pose)
        if not self._is_closed and self.model.is_surrounded:
            self._is_closed = True
            if twists := drift_of(self.model):
                self.model.correct(twists)
        self._last, self.frames, self.age = fit.pose, self.frames + 1, 0


class Tracker:
    """`tracks` is in order of the frames that each has, so the first is the one to show."""

    def __init__(self, spacing: float, device: torch.device, confidence: Confidence) -> None:
        self._options = spacing, device, confidence
        self.tracks: list[Track] = []

    @property
    def active(self) -> Track | None:
        """The one to steer by: the last to be seen, of those that are proven."""
        proven = [track for track in self.tracks if track.frames >= _PROVEN] or self.tracks
        return min(proven, key=lambda track: track.age, default=None)

    def coast(self) -> None:
        """A step without a frame."""
        for track in self.tracks:
            track.filter.predict()
            track.age += 1

    def update(self, frame: Frame) -> str | None:
        """A step with one. If it does not give the first track's pose, says why."""
        self.coast()
        if len(frame) < (_LEAST_POINTS if self.tracks else _FIRST_POINTS):
            return "too little of the object shows"
        fits = [(track, fit) for track in self.tracks if (fit := track.fit(frame))]
        if fits:
            track, fit = self._join(fits)
            track.take(frame, fit)
            self.tracks = [t for t in self.tracks if t.frames >= _PROVEN or t is track]
        elif len(frame) >= _FIRST_POINTS and frame.points.cosines.mean() > 0.1:
            self.tracks[_MOST_TRACKS - 1 :] = [Track(frame, *self._options)]
        self.tracks.sort(key=lambda track: -track.frames)
        is_registered = self.tracks and not self.tracks[0].age
        return None if is_registered else "the object does not fit the model"

    def _join(self, fits: list[tuple[Track, Fit]]) -> tuple[Track, Fit]:
        """Makes one of the tracks that a frame fits, as far as they agree."""
        (kept, fit), *others = fits
        for other, its in others:
            if other.frames < _PROVEN:
                continue
            offset = np.linalg.inv(its.pose) @ fit.pose
            if _conflict(kept.model, other.model, offset) < _MOST_CONFLICT:
                kept.model.absorb(other.model, offset)
                kept.frames += other.frames
                self.tracks.remove(other)
            elif other.age < kept.age:
                kept, fit = other, its
        return kept, fit


def _conflict(model: Model, other: Model, offset: Array) -> float:
    pairs = (other, model, offset), (model, other, np.linalg.inv(offset))
    return max(
        judge.sees_through(transform(move, judged.sample(500).positions)).mean(1).max()
        for judge, judged, move in pairs
    )
