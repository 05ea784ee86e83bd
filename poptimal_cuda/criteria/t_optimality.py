"""T-optimality: the fall in the mean variance."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from .base import Problem
from .factored import FactoredCriterion
from .p_optimality import POptimality

_SURE = 0.99  # where a view takes more of the trace away, float32 cannot tell what is left


class TOptimality(FactoredCriterion):
    name = "T"
    power = 1.0
    change = "trace_fall"
    needs_traces = True

    def bind(self, problem: Problem) -> None:
        super().bind(problem)
        # A diagonal's trace falls by less and less. A block's need not.
        self.shrinking = self.structure.name == "diagonal"

    def ceilings(self, measured: Tensor, indices: Sequence[int]) -> Tensor:
        share = measured / self.trace
        return (-self.half_count * torch.log1p(-share)).masked_fill_(share > _SURE, math.inf)

    def finish(self, measured: Tensor, indices: Sequence[int]) -> Tensor:
        share = measured / self.trace
        gains = -self.half_count * torch.log1p(-share)
        if unsure := (share > _SURE).nonzero()[:, 0].tolist():
            exact = POptimality(1.0)
            exact.bind(Problem(self.pipeline, self.history, self.regularization, self.weights))
            exact.factorize()
            chosen, out = (
                [indices[i] for i in unsure],
                self.traces.new_empty(len(self.pipeline.table)),
            )
            for step in self.pipeline.moments(self.structure.layout, chosen, exact.reserve):
                exact.measure(step, out)
            gains[unsure] = out[chosen].to(gains.device)
        return gains
