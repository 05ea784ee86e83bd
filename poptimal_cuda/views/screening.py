"""Estimates for every candidate, with an error bar that is learnt from those scored in full."""

import math
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..criteria.sketch import Sketch

Indices: TypeAlias = NDArray[np.intp]
Numbers: TypeAlias = NDArray[np.float64]

# The error is that of log(exact / estimate), about its mean in the round.
_USUAL_ERROR, _USUAL_WEIGHT = 0.12, 3  # what is assumed at first, and as how many observations
_DEVIATIONS = 2.0
_CONTROL_RANKS = np.array([6, 3, 2])  # a sixth of the way down, and so on
_FLOOR = 0.03  # of the round's highest estimate is added to each, as a sample can miss a view


class Screen:
    def __init__(self, sketch: Sketch) -> None:
        self.sketch = sketch
        self.estimates = np.zeros(len(sketch.pipeline.sizes))
        self.bias = 0.0
        self._squares, self._observations = _USUAL_WEIGHT * _USUAL_ERROR**2, _USUAL_WEIGHT
        self._residuals: list[float] = []

    def start_round(self) -> None:
        self.sketch.factorize()
        self._squares, self._observations = self._pooled()
        self._residuals, self._floor = [], 1e-300

    def estimate(self, indices: Indices) -> None:
        self.estimates[indices] = self.sketch.measure(indices.tolist()).numpy()
        if not self._residuals:
            self._floor = max(self._floor, _FLOOR * self.estimates[indices].max())

    def controls(self, ranked: Indices) -> Indices:
        """To be scored once, beside the best. The errors of those alone all lean one way."""
        is_first = self._observations == _USUAL_WEIGHT and not self._residuals
        return ranked[len(ranked) // _CONTROL_RANKS] if is_first else ranked[:0]

    def observe(self, indices: Indices, measured: Numbers) -> None:
        expected = self.estimates[indices] + self._floor
        logs = np.log(measured + self._floor * math.exp(self.bias)) - np.log(expected)
        self._residuals += logs.clip(-10, 10).tolist()
        self.bias = float(np.mean(self._residuals))

    def _pooled(self) -> tuple[float, int]:
        squares = sum((residual - self.bias) ** 2 for residual in self._residuals)
        return self._squares + squares, self._observations + max(0, len(self._residuals) - 1)

    @property
    def error(self) -> float:
        squares, observations = self._pooled()
        return math.sqrt(squares / observations)

    def likely(self, indices: Indices) -> Numbers:
        return self.estimates[indices] * math.exp(self.bias)

    def at_most(self, indices: Indices) -> Numbers:
        highest = math.exp(self.bias + _DEVIATIONS * self.error)
        return (self.estimates[indices] + self._floor) * highest

    @property
    def has_seen_enough(self) -> bool:
        """In a dense pool hundreds could win, but by so little that the best few will do."""
        doubt = max(1.0, self.error / _USUAL_ERROR)
        return len(self._residuals) >= doubt * math.log2(len(self.estimates))
