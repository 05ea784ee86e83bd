"""A history that grows along a path and can be wound back, and its gain since the start."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..criteria.base import Criterion
from ..criteria.custom import HistoryChunk
from ..criteria.factored import FactoredCriterion
from ..criteria.i_optimality import IOptimality
from ..criteria.p_optimality import PowerMean
from ..engine.information import Information
from ..engine.steps import Step

_MOST_SPARSE = 0.4  # of the Gaussians. Past that, picking rows out costs more than it saves


class Mark(NamedTuple):
    in_view: NDArray[np.int32] | None
    rows: Tensor | None
    values: Tensor


class Trail:
    """On a CPU it works only on the Gaussians that the path has had in view.

    A GPU would have to be waited for to learn which those are, so there it takes all.
    """

    def __init__(self, start: Information) -> None:
        self.start, self.history = start, start.copy()
        self._in_view = np.zeros(len(start) // 32 + 1, np.int32) if start.values.is_cpu else None

    def note(self, step: Step) -> None:
        """That these views are about to join the history."""
        if self._in_view is not None:
            masks = step.batch.masks.numpy()
            for row in step.batch.rows:
                self._in_view[: masks.shape[1]] |= masks[row, :, 0]

    def rows(self) -> Tensor | None:
        """Those that may differ from the start, or None for all."""
        if self._in_view is None:
            return None
        bits = np.unpackbits(self._in_view.view(np.uint8), bitorder="little").view(bool)
        if np.count_nonzero(bits) > _MOST_SPARSE * len(self.start):
            return None
        return torch.from_numpy(bits.nonzero()[0])

    def mark(self) -> Mark:
        in_view, rows = None if self._in_view is None else self._in_view.copy(), self.rows()
        if rows is None:
            return Mark(in_view, None, self.history.copy().values)
        return Mark(in_view, rows, self.history.values.index_select(0, rows))

    def rewind(self, mark: Mark) -> None:
        values, start = self.history.values, self.start.values
        if mark.rows is None:
            values.copy_(mark.values)
        else:
            if (rows := self.rows()) is None:
                values.copy_(start)
            else:
                values.index_copy_(0, rows, start.index_select(0, rows))
            values.index_copy_(0, mark.rows, mark.values)
        self._in_view = None if mark.in_view is None else mark.in_view.copy()


def has_joint_gain(criterion: Criterion) -> bool:
    """Whether its gains are falls in one measure of the history, so that they telescope."""
    return criterion.power is not None or type(criterion) is IOptimality


def joint_gain(criterion: Criterion, trail: Trail) -> Callable[[], Tensor]:
    """A function that gives the trail's gain so far. It takes the prepared criterion over."""
    if criterion.power == 0 and criterion.structure.name == "diagonal":
        return lambda: 0.5 * _rise_in_log_det(criterion, trail)
    if isinstance(criterion, FactoredCriterion) and criterion.needs_traces:
        return _fall_in_trace(criterion, trail)
    return _fall_in_power_mean(criterion, trail)


def _rise_in_log_det(criterion: Criterion, trail: Trail) -> Tensor:
    total = trail.start.values.new_zeros((), dtype=torch.float64)
    for pick in _chunks(criterion, trail):
        after = pick(trail.history.values) + criterion.regularization
        rises = after.div_(pick(trail.start.values) + criterion.regularization).log_().sum(1)
        if criterion.weights is not None:
            rises *= pick(criterion.weights)
        total += rises.sum(dtype=torch.float64)
    return total


def _chunks(criterion: Criterion, trail: Trail) -> Iterator[Callable[[Tensor], Tensor]]:
    """For each chunk of the trail's rows, a function that takes them from any tensor."""
    rows = trail.rows()
    count = len(trail.start if rows is None else rows)
    for run in criterion.structure.chunks(count, criterion.pipeline.room):
        yield lambda every, run=run: (  # type: ignore[misc]
            every[run] if rows is None else every.index_select(0, rows[run])
        )


def _fall_in_trace(criterion: FactoredCriterion, trail: Trail) -> Callable[[], Tensor]:
    criterion.history = trail.history
    criterion.factorize()
    before = criterion.traces.clone()
    weights = torch.ones_like(before) if criterion.weights is None else criterion.weights.double()
    every = torch.arange(len(before), device=before.device)  # None would allocate a new factor

    def gain() -> Tensor:
        after, rows = criterion.traces.copy_(before), trail.rows()
        criterion.factorize(every if rows is None else rows)
        fall, left = (before - after) @ weights, after @ weights
        return criterion.half_count * torch.log1p(fall / left.clamp(min=1e-300))

    return gain


def _fall_in_power_mean(criterion: Criterion, trail: Trail) -> Callable[[], Tensor]:
    assert criterion.power is not None
    rule, count = PowerMean(criterion.power), len(trail.start)

    def levels(rows: Tensor) -> Tensor:
        """log U_p of each."""
        runs = criterion.structure.chunks(len(rows), criterion.pipeline.room)
        chunks = (HistoryChunk(rows[run], trail.history, criterion.regularization) for run in runs)
        return torch.cat([rule.summarize(chunk)[:, 0].clone() for chunk in chunks])

    every = torch.arange(count, device=trail.start.values.device)
    before = levels(every)

    def gain() -> Tensor:
        falls, rows = torch.zeros_like(before), trail.rows()
        if len(rows := every if rows is None else rows):
            falls[rows] = (before[rows] - levels(rows)).clamp_(min=0)
        summary = before[:, None].expand(count, 1 + criterion.structure.size)
        return rule.total(falls[None], summary, criterion.weights)[0]

    return gain
