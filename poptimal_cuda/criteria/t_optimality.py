"""T-optimality: the fall in the mean variance."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .base import Problem
from .factored import FactoredCriterion
from .p_optimality import POptimality


class TOptimality(FactoredCriterion):
    name = "T"
    power = 1.0
    change = "trace_fall"
    needs_traces = True

    def finish(self, measured: Tensor, indices: Sequence[int]) -> Tensor:
        share = measured / self._total(self.traces)
        gains = -self.half_count * torch.log1p(-share)
        # Where a view takes nearly all of the trace away, float32 cannot tell what is left.
        if unsure := (share > 0.99).nonzero()[:, 0].tolist():
            exact = POptimality(1.0)
            exact.bind(Problem(self.pipeline, self.history, self.regularization, self.weights))
            exact.factorize()
            chosen, out = [indices[i] for i in unsure], gains.new_empty(len(self.pipeline.table))
            for step in self.pipeline.moments(self.structure.layout, chosen, exact.reserve):
                exact.measure(step, out)
            gains[unsure] = out[chosen]
        return gains
