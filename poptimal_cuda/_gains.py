"""From a view's moments to its gain, (l / 2) log(U_p before / U_p after), for l parameters.

D, T, A and FisherRF's score come from the score kernel. Other powers need eigenvalues.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from ._pipeline import Pipeline, Step
from ._structures import Diagonal
from .criteria import FISHERRF, as_power, log_power_mean
from .hessians import Hessian


class Gain(ABC):
    """A criterion, prepared for a history."""

    def __init__(self, pipeline: Pipeline, seen: Hessian, regularization: float) -> None:
        self.pipeline = pipeline
        self.seen = seen
        self.structure = seen._structure
        self.regularization = regularization
        self.half_count = len(seen) * self.structure.size / 2  # l / 2
        self.stride = self.structure.stride  # of the moments that it reads
        self.reserve = 0  # bytes of the budget that it uses while it reads them

    @abstractmethod
    def refresh(self, rows: Tensor | None = None) -> None:
        """Prepares the Gaussians at the indices `rows`, whose history has changed, or all."""

    @abstractmethod
    def measure(self, step: Step, out: Tensor) -> None:
        """Writes a number for each of the step's views."""

    def finish(self, measured: Tensor, indices: Sequence[int]) -> Tensor:
        """The gains of the cameras at `indices`."""
        return measured

    def _chunks(self, rows: Tensor | None) -> Iterator[slice | Tensor]:
        count = len(self.seen) if rows is None else len(rows)
        for run in self.structure.chunks(count, self.pipeline.budget, self.seen.device):
            yield run if rows is None else rows[run]


class _PriorGain(Gain):
    """The kernel's change, against the history's covariance."""

    change: str
    prior: Tensor  # [N, prior width]
    traces: Tensor  # [N]: tr(Sigma)

    def refresh(self, rows: Tensor | None = None) -> None:
        values = self.seen._values
        if rows is None:
            unseen, trace = self._prior(values.new_zeros(1, self.structure.width), slice(1))
            size = len(values) * unseen.numel() * unseen.element_size()
            self.structure.check_fits("the history's factor", size, values.device)
            self.prior = unseen.new_empty(len(values), unseen.shape[1])
            self.traces = trace.repeat(len(values))
            if self.structure.name == "block":  # where it pays to factor only what was seen
                self.prior[:] = unseen
                rows = values.amax(1).nonzero()[:, 0]
        for chunk in self._chunks(rows):
            self.prior[chunk], self.traces[chunk] = self._prior(values[chunk], chunk)

    def _prior(self, values: Tensor, rows: slice | Tensor) -> tuple[Tensor, Tensor]:
        quats = self.pipeline.scene.quats[rows]
        return self.structure.prior(values, quats, self.regularization, self.change)

    def measure(self, step: Step, out: Tensor) -> None:
        step.score(self.structure, self.change, self.prior, out)


class _FisherRFGain(_PriorGain):
    change = "linear"


class _DGain(_PriorGain):
    change = "log_det"

    def finish(self, measured: Tensor, indices: Sequence[int]) -> Tensor:
        return measured / 2


class _TGain(_PriorGain):
    change = "trace_fall"

    def finish(self, measured: Tensor, indices: Sequence[int]) -> Tensor:
        share = measured / self.traces.sum()
        gains = -self.half_count * torch.log1p(-share)
        # Where a view takes nearly all of the trace away, float32 cannot tell what is left.
        if unsure := (share > 0.99).nonzero()[:, 0].tolist():
            exact = _SpectrumGain(self.pipeline, self.seen, self.regularization, 1.0)
            exact.refresh()
            chosen = [indices[i] for i in unsure]
            for step in self.pipeline.moments(exact.stride, chosen, exact.reserve):
                out = gains.new_empty(step.views.stop - step.views.start)
                exact.measure(step, out)
                gains[unsure[step.views]] = out
        return gains


class _AGain(Gain):
    """A needs only traces, whatever the structure."""

    def __init__(self, pipeline: Pipeline, seen: Hessian, regularization: float) -> None:
        super().__init__(pipeline, seen, regularization)
        self.diagonal = Diagonal(self.structure.parameters)
        self.stride = self.diagonal.stride
        self.ones = torch.ones(1, self.diagonal.size, dtype=torch.float32, device=seen.device)

    def refresh(self, rows: Tensor | None = None) -> None:
        diagonals = (self.structure.diagonal(self.seen._values[run]) for run in self._chunks(None))
        self.trace = torch.stack(
            [diagonal.sum(dtype=torch.float64) for diagonal in diagonals]
        ).sum()

    def measure(self, step: Step, out: Tensor) -> None:
        step.score(self.diagonal, "linear", self.ones, out)

    def finish(self, measured: Tensor, indices: Sequence[int]) -> Tensor:
        before = self.trace + 2 * self.half_count * self.regularization
        return self.half_count * torch.log1p(measured / before)


class _SpectrumGain(Gain):
    """Any power, from the eigenvalues of each touched Gaussian's new block, a chunk at a time."""

    logs: Tensor  # [N, D]: the log of each variance
    levels: Tensor  # [N]: log U_p of each Gaussian

    def __init__(
        self, pipeline: Pipeline, seen: Hessian, regularization: float, power: float
    ) -> None:
        super().__init__(pipeline, seen, regularization)
        self.power = power
        self.reserve = max(pipeline.budget // 8, self.structure.least_scratch)

    def refresh(self, rows: Tensor | None = None) -> None:
        values = self.seen._values
        if rows is None:
            shape = (len(values), self.structure.size)
            self.structure.check_fits("the history's spectrum", 8 * math.prod(shape), values.device)
            self.logs = values.new_empty(shape, dtype=torch.float64)
            self.levels = self.logs.new_empty(len(values))
        for chunk in self._chunks(rows):
            self.logs[chunk] = logs = self._log_variances(values[chunk])
            self.levels[chunk] = log_power_mean(logs, self.power)
        self.level = log_power_mean(self.levels, self.power)

    def _log_variances(self, values: Tensor) -> Tensor:
        return -(self.structure.eigenvalues(values) + self.regularization).log()

    def _updates(self, view: Step) -> Iterator[tuple[slice, Tensor, Tensor]]:
        """For each chunk: which of its Gaussians the view touches, and their new log variances."""
        values = self.seen._values
        for run in self.structure.chunks(len(values), self.reserve, values.device):
            added = torch.zeros_like(values[run])
            view.add_to(added, self.structure, run.start)
            touched = added.amax(1).nonzero()[:, 0]
            logs = self._log_variances(values[run][touched].double() + added[touched])
            yield run, touched, torch.minimum(logs, self.logs[run][touched])

    def _log_ratio(self, view: Step) -> Tensor:
        """log(U_p before / U_p after)."""
        power, levels = self.power, self.levels.clone()
        change = torch.zeros_like(self.level)  # in the mean of variance^p, relative to what it was
        for run, touched, after in self._updates(view):
            levels[run][touched] = log_power_mean(after, power)
            if math.isfinite(power):
                before = self.logs[run][touched]
                shares = torch.exp(power * (before - self.level)) / (2 * self.half_count)
                change += (shares * torch.expm1(power * (after - before))).sum()
            elif power > 0 and levels[run].max() >= self.level:
                return change  # a largest variance is still there
        coarse = self.level - log_power_mean(levels, power)
        if math.isinf(power):
            return coarse * (coarse > 1e-12)  # less is the rounding of an eigenvalue
        # One view barely moves a mean of millions of terms, so a small change is summed by itself.
        return torch.where(change.abs() < 0.5, -change.log1p() / power, coarse)

    def measure(self, step: Step, out: Tensor) -> None:
        for index in range(len(out)):
            out[index] = self.half_count * self._log_ratio(step.view(index)).abs()


def make_gain(
    criterion: str | float, pipeline: Pipeline, seen: Hessian, regularization: float
) -> Gain:
    if isinstance(criterion, str) and criterion == FISHERRF:
        return _FisherRFGain(pipeline, seen, regularization)
    power = as_power(criterion)
    if power == 0:
        return _DGain(pipeline, seen, regularization)
    if power == 1:
        return _TGain(pipeline, seen, regularization)
    if power == -1:
        return _AGain(pipeline, seen, regularization)
    return _SpectrumGain(pipeline, seen, regularization, power)
