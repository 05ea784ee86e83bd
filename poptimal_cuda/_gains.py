"""From a view's moments to its gain, (l / 2) log(U_p before / U_p after), for l parameters.

D, T, A, I and FisherRF's score come from the score kernel. Other powers need eigenvalues.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property

import torch
from torch import Tensor

from ._backend import prior_width
from ._distributed import Team
from ._parameters import Parameters
from ._pipeline import Pipeline
from ._steps import Step
from ._structures import Diagonal
from .criteria import (
    FISHERRF,
    INTEGRATED,
    as_gaussian_weights,
    as_power,
    as_regularization,
    log_power_mean,
)
from .hessians import Hessian


class Gain(ABC):
    """A criterion, prepared for a history on the pipeline's device."""

    # Whether a view's gain provably never rises as the history grows.
    diminishing = False

    def __init__(
        self, pipeline: Pipeline, seen: Hessian, regularization: float, weights: Tensor | None
    ) -> None:
        self.pipeline = pipeline
        self.seen = seen
        self.structure = seen._structure
        self.columns = self.structure.parameters.columns
        self.regularization = regularization
        self.weights = weights  # [N]
        count = len(seen) if weights is None else weights.sum(dtype=torch.float64).item()
        self.half_count = count * self.structure.size / 2  # l / 2

    @property
    def reserve(self) -> int:
        """Bytes of the budget that `measure` uses."""
        return 0

    def study(self, team: Team, targets: Pipeline | None = None) -> None:  # noqa: B027
        """Looks at the views that matter, by default the pipeline's. It comes before all else."""

    @abstractmethod
    def refresh(self, rows: Tensor | None = None) -> None:
        """Prepares the Gaussians at the indices `rows`, whose history has changed, or all."""

    @abstractmethod
    def measure(self, step: Step, out: Tensor) -> None:
        """Writes a number for each of the step's views, at its index in `out` [C]."""

    def finish(self, measured: Tensor, indices: Sequence[int]) -> Tensor:
        """From those numbers to the gains of the cameras at `indices`."""
        return measured

    def _chunks(self, rows: Tensor | None) -> Iterator[slice | Tensor]:
        count = len(self.seen) if rows is None else len(rows)
        for run in self.structure.chunks(count, self.pipeline.room):
            yield run if rows is None else rows[run]

    def _total(self, values: Tensor) -> Tensor:
        """The weighted sum of [N]."""
        return (values if self.weights is None else values * self.weights).sum()


class LinearGain(Gain):
    """The kernel's change against the history's covariance. As it stands, FisherRF's score."""

    change = "linear"
    diminishing = True
    prior: Tensor  # [N, prior width]
    traces: Tensor | None = None  # [N]: tr(Sigma), for those that need it

    def refresh(self, rows: Tensor | None = None) -> None:
        if rows is None:
            width = prior_width(self.columns, self.structure.name, self.change)
            self.prior = self.structure.allocate(
                "the factor", len(self.seen), width, torch.float32, self.pipeline.device
            )
        self._factor(rows)

    def _factor(self, rows: Tensor | None) -> None:
        self.pipeline.engine.factor(
            self.columns,
            self.structure.name,
            self.change,
            self.regularization,
            self.seen._values,
            self.pipeline.scene.quats,
            rows,
            self.prior,
            self.traces,
        )

    def measure(self, step: Step, out: Tensor) -> None:
        step.score(self.columns, self.structure.name, self.change, self.prior, self.weights, out)


class _DGain(LinearGain):
    change = "log_det"

    def finish(self, measured: Tensor, indices: Sequence[int]) -> Tensor:
        return measured.mul_(0.5)


class _TraceGain(LinearGain):
    change = "trace_fall"
    diminishing = False
    traces: Tensor

    def refresh(self, rows: Tensor | None = None) -> None:
        if rows is None:
            self.traces = self.seen._values.new_empty(len(self.seen), dtype=torch.float64)
        super().refresh(rows)


class _TGain(_TraceGain):
    def finish(self, measured: Tensor, indices: Sequence[int]) -> Tensor:
        share = measured / self._total(self.traces)
        gains = -self.half_count * torch.log1p(-share)
        # Where a view takes nearly all of the trace away, float32 cannot tell what is left.
        if unsure := (share > 0.99).nonzero()[:, 0].tolist():
            exact = _SpectrumGain(self.pipeline, self.seen, self.regularization, self.weights, 1.0)
            exact.refresh()
            chosen, out = [indices[i] for i in unsure], gains.new_empty(len(self.pipeline.table))
            for step in self.pipeline.moments(self.structure.layout, chosen, exact.reserve):
                exact.measure(step, out)
            gains[unsure] = out[chosen]
        return gains


class _IGain(_TraceGain):
    """T, with each parameter in units of what the target views tell about it on average."""

    # Both were chosen by experiment: docs/results.md.
    PRIOR_VIEWS = 0.5  # the prior is worth this many average views
    AREA_POWER = 0.25  # a Gaussian counts as this power of the pixels that it covers
    scales: Tensor  # [N, D]: the prior's standard deviations; 0 for what does not count

    def study(self, team: Team, targets: Pipeline | None = None) -> None:
        own, pipeline = self.structure.parameters, targets or self.pipeline
        self.change = "trace_fall" if self.structure.name == "block" else "scaled_fall"
        # sh_rest would outnumber all else by three to one, and tells little that sh_dc does not.
        counted = [group for group in own.groups if group != "sh_rest"] or ["sh_rest"]
        summed = Parameters.parse([*counted, "sh_dc"], own.sh_degree)
        with team.together():
            totals = Diagonal(summed).zeros(len(self.seen), pipeline.device)
            self.scales = Diagonal(own).zeros(len(self.seen), pipeline.device)
            if targets is None:
                pipeline.keep_moments(self.structure.layout)
            for step in pipeline.moments(self.structure.layout, team.share(len(pipeline.sizes))):
                step.add_to(totals, summed.columns, "diagonal")
        mean = team.sum(totals).div_(max(1, len(pipeline.sizes)))
        for group in counted:
            prior = self.PRIOR_VIEWS * mean[:, summed.span(group)] + self.regularization
            self.scales[:, own.span(group)] = prior.rsqrt().masked_fill_(prior < 1e-30, 0)
        areas = mean[:, summed.span("sh_dc")].sum(1).pow_(self.AREA_POWER)
        self.weights = areas if self.weights is None else areas * self.weights

    def _factor(self, rows: Tensor | None) -> None:
        name, size = self.structure.name, self.structure.size
        for chunk in self._chunks(rows):
            scales, prior, traces = self.scales[chunk], self.prior[chunk], self.traces[chunk]
            values = self.structure.scaled(self.seen._values[chunk], scales)
            quats = self.pipeline.scene.quats[chunk]
            self.pipeline.engine.factor(
                self.columns, name, self.change, 1.0, values, quats, None, prior, traces
            )
            if name == "block":
                prior *= scales[:, self._rows_of_factor]
            else:
                prior[:, -size:] = scales
            if rows is not None:  # then those were copies
                self.prior[chunk], self.traces[chunk] = prior, traces

    @cached_property
    def _rows_of_factor(self) -> Tensor:
        """The parameter of each entry in a block's row of the prior: csrc/math/prior.h."""
        size, geometry = self.structure.size, self.structure.parameters.geometry
        firsts = [j if j < geometry else j - (j - geometry) % 3 for j in range(size)]
        rows = [row for first in firsts + [0] * size for row in range(first, size)]
        return torch.tensor(rows, device=self.pipeline.device)

    def finish(self, measured: Tensor, indices: Sequence[int]) -> Tensor:
        share = measured / self._total(self.traces).clamp(min=1e-300)
        return -self.half_count * torch.log1p(-share.clamp(max=1 - 1e-6))


class _AGain(Gain):
    """A needs only traces, whatever the structure."""

    traces: Tensor  # [N]: tr(H)

    def refresh(self, rows: Tensor | None = None) -> None:
        values = self.seen._values
        if rows is None:
            self.traces = values.new_empty(len(values), dtype=torch.float64)
            self.ones = values.new_ones(1, self.structure.size, dtype=torch.float32)
        for chunk in self._chunks(rows):
            self.traces[chunk] = self.structure.diagonal(values[chunk]).sum(1, dtype=torch.float64)

    def measure(self, step: Step, out: Tensor) -> None:
        step.score(self.columns, "diagonal", "linear", self.ones, self.weights, out)

    def finish(self, measured: Tensor, indices: Sequence[int]) -> Tensor:
        before = self._total(self.traces) + 2 * self.half_count * self.regularization
        return self.half_count * torch.log1p(measured / before)


class _SpectrumGain(Gain):
    """Any power, from the eigenvalues of each touched Gaussian's new block, a chunk at a time."""

    logs: Tensor  # [N, D]: the log of each variance
    levels: Tensor  # [N]: log U_p of each Gaussian

    def __init__(
        self,
        pipeline: Pipeline,
        seen: Hessian,
        regularization: float,
        weights: Tensor | None,
        power: float,
    ) -> None:
        super().__init__(pipeline, seen, regularization, weights)
        self.power = power

    @property
    def reserve(self) -> int:
        return max(min(self.pipeline.budget // 8, self.pipeline.room), self.structure.least_scratch)

    def refresh(self, rows: Tensor | None = None) -> None:
        values = self.seen._values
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
        values = self.seen._values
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


def make_gain(
    criterion: str | float,
    pipeline: Pipeline,
    seen: Hessian,
    regularization: float | None,
    weights: Tensor | None,
) -> Gain:
    arguments = (
        pipeline,
        seen,
        as_regularization(regularization, criterion),
        as_gaussian_weights(weights, seen),
    )
    if isinstance(criterion, str) and criterion == FISHERRF:
        return LinearGain(*arguments)
    if isinstance(criterion, str) and criterion == INTEGRATED:
        return _IGain(*arguments)
    power = as_power(criterion)
    if power == 0:
        return _DGain(*arguments)
    if power == 1:
        return _TGain(*arguments)
    if power == -1:
        return _AGain(*arguments)
    return _SpectrumGain(*arguments, power)
