"""What the criteria share that the score kernel evaluates against a factor of the covariance."""

from typing import ClassVar

import torch
from torch import Tensor

from ..engine.backend import factor_width
from ..engine.steps import Step
from .base import Criterion


class FactoredCriterion(Criterion):
    change: str  # which sum the kernel forms: Change in csrc/math/hessian/factor.h
    needs_traces: ClassVar[bool] = False
    factor: Tensor  # [N, factor width]: of Sigma = (H + lambda I)^-1
    traces: Tensor  # [N]: tr(Sigma), if they are needed
    trace: float  # their weighted sum
    scales: Tensor | None = None  # [N, columns]: for "scaled_fall", which factorizes S H S + I

    def factorize(self, rows: Tensor | None = None) -> None:
        if rows is None:
            count, device = len(self.history), self.pipeline.device
            width = factor_width(self.columns, self.structure.name, self.change)
            self.factor = self.structure.allocate("the factor", count, width, torch.float32, device)
            if self.needs_traces:
                self.traces = torch.empty(count, dtype=torch.float64, device=device)
        self._fill_factor(rows)
        if self.needs_traces:
            self.trace = max(float(self._total(self.traces)), 1e-300)

    def _fill_factor(self, rows: Tensor | None) -> None:
        self.pipeline.engine.factorize(
            self.columns,
            self.structure.name,
            self.change,
            self.regularization if self.scales is None else 1.0,
            self.history.values,
            self.pipeline.scene.quats,
            rows,
            self.factor,
            self.traces if self.needs_traces else None,
            self.scales,
        )

    def measure(self, step: Step, out: Tensor) -> None:
        step.score(self.columns, self.structure.name, self.change, self.factor, self.weights, out)
