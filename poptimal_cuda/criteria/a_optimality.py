"""A-optimality: the rise in the mean information. It needs only traces, whatever the structure."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ..engine.steps import Step
from .base import Criterion


class AOptimality(Criterion):
    name = "A"
    power = -1.0
    traces: Tensor  # [N]: tr(H)

    def factorize(self, rows: Tensor | None = None) -> None:
        values = self.history.values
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
