"""P-optimality: the gain (l / 2) log(U_p before / U_p after), for l parameters.

U_p is the power mean of the eigenvalues of Sigma = (H + lambda I)^-1.
"""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from ..engine.steps import Step
from .base import Criterion


def log_power_mean(logs: Tensor, power: float, weights: Tensor | None = None) -> Tensor:
    """The log of the power mean of exp(logs) along the last axis, for any power."""
    shares = None
    if weights is not None:
        logs, shares = (
            logs[weights > 0],
            weights[weights > 0] / weights.sum(dtype=torch.float64)[None],
        )

    def mean(values: Tensor) -> Tensor:
        return values.mean(-1) if shares is None else values @ shares

    if power == 0:
        return mean(logs)
    extreme = logs.amax(-1) if power > 0 else logs.amin(-1)
    if math.isinf(power):
        return extreme
    return extreme + mean(torch.expm1(power * (logs - extreme[..., None]))).log1p() / power


class POptimality(Criterion):
    """Any power, from the eigenvalues of each touched Gaussian's new block, a chunk at a time."""

    name = "p"
    power: float
    logs: Tensor  # [N, D]: the log of each variance
    levels: Tensor  # [N]: log U_p of each Gaussian

    def __init__(self, power: float) -> None:
        self.power = power

    def why_no_gain(self) -> str:
        if math.isfinite(self.power):
            return super().why_no_gain()
        name, end = ("E", "largest") if self.power > 0 else ("-inf", "smallest")
        return (
            f"criterion {name} follows only the {end} variance, which stays as it is unless a "
            "view bears on that very parameter. Use D or T"
        )

    @property
    def reserve(self) -> int:
        return max(min(self.pipeline.budget // 8, self.pipeline.room), self.structure.least_scratch)

    def factorize(self, rows: Tensor | None = None) -> None:
        values = self.history.values
        if rows is None:
            self.logs = self.structure.allocate(
                "the spectrum", len(values), self.structure.size, torch.float64, values.device
            )
            self.levels = self.logs.new_empty(len(values))
        for chunk in self._chunks(rows):
            self.logs[chunk] = logs = self._log_variances(values[chunk])
            self.levels[chunk] = log_power_mean(logs, self.power)
        self.level = log_power_mean(self.levels, self.power, self.weights)

    def _log_variances(self, values: Tensor) -> Tensor:
        return -(self.structure.eigenvalues(values) + self.regularization).log()

    def _updates(self, view: Step) -> Iterator[tuple[slice, Tensor, Tensor, Tensor]]:
        """For each chunk: its weights, the Gaussians that are touched, and their log variances."""
        values = self.history.values
        for run in self.structure.chunks(len(values), self.reserve):
            added = torch.zeros_like(values[run])
            view.add_to(added, self.columns, self.structure.name, run.start)
            weights = (
                self.levels.new_ones(len(added)) if self.weights is None else self.weights[run]
            )
            touched = ((added.amax(1) > 0) & (weights > 0)).nonzero()[:, 0]
            logs = self._log_variances(values[run][touched].double() + added[touched])
            yield run, weights, touched, torch.minimum(logs, self.logs[run][touched])

    def _log_ratio(self, view: Step) -> Tensor:
        """log(U_p before / U_p after)."""
        power, levels = self.power, self.levels.clone()
        change = torch.zeros_like(self.level)  # in the mean of variance^p, relative to what it was
        for run, weights, touched, after in self._updates(view):
            levels[run][touched] = log_power_mean(after, power)
            if math.isfinite(power):
                before = self.logs[run][touched]
                shares = weights[touched, None] * torch.exp(power * (before - self.level))
                change += (shares * torch.expm1(power * (after - before))).sum() / (
                    2 * self.half_count
                )
            elif power > 0 and ((levels[run] >= self.level) & (weights > 0)).any():
                return change  # a largest variance is still there
        coarse = self.level - log_power_mean(levels, power, self.weights)
        if math.isinf(power):
            return coarse * (coarse > 1e-12)  # less is the rounding of an eigenvalue
        # One view barely moves a mean of millions of terms, so a small change is summed by itself.
        return torch.where(change.abs() < 0.5, -change.log1p() / power, coarse)

    def measure(self, step: Step, out: Tensor) -> None:
        for view, index in enumerate(step.batch.indices):
            out[index] = self.half_count * self._log_ratio(step.part(view, view + 1)).abs()


class EOptimality(POptimality):
    """The fall in the largest variance."""

    name = "E"
    power = math.inf

    def __init__(self) -> None:
        super().__init__(math.inf)
