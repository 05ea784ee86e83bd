"""P-optimality: the gain (l / 2) log(U_p before / U_p after), for l parameters.

U_p is the power mean of the eigenvalues of Sigma = (H + lambda I)^-1.
"""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from ..engine.steps import Step
from .base import Criterion
from .custom import BlockCriterion, Chunk, HistoryChunk
from .custom_runner import Custom


def log_power_mean(logs: Tensor, power: float, weights: Tensor | None = None) -> Tensor:
    """The log of the power mean of exp(logs) along the last axis, for any power."""
    shares = None
    if weights is not None:
        counted = (weights > 0).nonzero()[:, 0]
        logs = logs.index_select(-1, counted)
        shares = weights[counted] / weights.sum(dtype=torch.float64)[None]

    def mean(values: Tensor) -> Tensor:
        return values.mean(-1) if shares is None else values @ shares

    if power == 0:
        return mean(logs)
    extreme = logs.amax(-1) if power > 0 else logs.amin(-1)
    if math.isinf(power):
        return extreme
    return extreme + mean(torch.expm1(power * (logs - extreme[..., None]))).log1p() / power


class PowerMean(BlockCriterion):
    """Any power. A Gaussian's gain is the fall in the log of its own U_p."""

    def __init__(self, power: float) -> None:
        self.power = power

    def summarize(self, chunk: HistoryChunk) -> Tensor:
        """[n, 1 + D]: log U_p, then the log of each variance."""
        logs = -chunk.eigenvalues.log()
        return torch.cat([log_power_mean(logs, self.power)[:, None], logs], dim=1)

    def gains(self, chunk: Chunk) -> Tensor:
        level, before = chunk.summary[:, 0], chunk.summary[:, 1:]
        return self._fall(level, before, (before + chunk.eigenvalues_after.log()).clamp_(min=0))

    def total(self, gains: Tensor, summary: Tensor | None, weights: Tensor | None) -> Tensor:
        assert summary is not None
        levels = summary[:, 0]
        fall = self._fall(log_power_mean(levels, self.power, weights), levels, gains, weights)
        # Less than this is the rounding of an eigenvalue.
        fall = fall * (fall > 1e-12) if math.isinf(self.power) else fall.abs()
        count = len(levels) if weights is None else weights.sum(dtype=torch.float64)
        return count * (summary.shape[1] - 1) / 2 * fall

    def changes(self, level: Tensor, logs: Tensor, falls: Tensor) -> Tensor:
        """In each variance^p, as a share of the mean of those, whose log is p times `level`."""
        return (self.power * (logs - level[..., None])).exp() * torch.expm1(-self.power * falls)

    def _fall(
        self, level: Tensor, logs: Tensor, falls: Tensor, weights: Tensor | None = None
    ) -> Tensor:
        """Of `level`, the log power mean of `logs`, when those go down by `falls`."""
        if self.power == 0:
            return log_power_mean(falls, 0, weights)
        coarse = level - log_power_mean(logs - falls, self.power, weights)
        if math.isinf(self.power):
            return coarse
        # One view barely moves a mean of millions of terms, so a small change is summed by itself.
        change = log_power_mean(self.changes(level, logs, falls), 0, weights)
        return torch.where(change.abs() < 0.5, -change.log1p() / self.power, coarse)


class POptimality(Custom):
    name = "p"
    power: float
    rule: PowerMean

    def __init__(self, power: float) -> None:
        super().__init__(PowerMean(power))
        self.power, self.label = power, self.name

    def why_no_gain(self) -> str:
        if math.isfinite(self.power):
            return Criterion.why_no_gain(self)
        name, end = ("E", "largest") if self.power > 0 else ("-inf", "smallest")
        return (
            f"criterion {name} follows only the {end} variance, which stays as it is unless a "
            "view bears on that very parameter. Use D or T"
        )

    def gaussian_gains(self, step: Step) -> Tensor:
        """In proportion to each Gaussian's part in the change of U_p."""
        gains = self._own_gains(step)
        if self.power != 0:
            assert self.summaries is not None
            levels = self.summaries[:, 0]
            level = log_power_mean(levels, self.power, self.weights)
            gains = self.rule.changes(level, levels, gains).abs()
        return gains if self.weights is None else (gains * self.weights).nan_to_num_(0)


class EOptimality(POptimality):
    """The fall in the largest variance."""

    name = "E"
    power = math.inf

    def __init__(self) -> None:
        super().__init__(math.inf)

    def _pairs(self, step: Step, places: Tensor) -> Iterator[tuple[Tensor, Chunk]]:
        """Stops once each view has left a largest variance as it is, which is nearly at once."""
        assert self.summaries is not None
        levels = self.summaries[:, 0]
        is_largest = levels >= log_power_mean(levels, math.inf, self.weights)
        if self.weights is not None:
            is_largest &= self.weights > 0
        stuck = levels.new_zeros(len(step))
        for views, chunk in super()._pairs(step, places):
            yield views, chunk
            stays = is_largest[chunk.rows] & (self.rule.gains(chunk) == 0)
            if stuck.index_add_(0, views, stays.double()).all():
                return
