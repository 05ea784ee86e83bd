"""I-optimality: T, with each parameter in units of what the target views tell about it."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ..engine.parameters import Parameters
from ..engine.ranks import Ranks
from ..engine.structures import Diagonal
from .factored import FactoredCriterion


class IOptimality(FactoredCriterion):
    name = "I"
    default_regularization = 0.0  # it has a prior of its own, which has no units
    change = "scaled_fall"
    takes_targets = True
    needs_traces = True

    # Both were chosen by experiment: docs/results.md.
    PRIOR_VIEWS = 0.5  # the prior is worth this many average views
    AREA_POWER = 0.25  # a Gaussian counts as this power of the pixels that it covers
    scales: Tensor  # [N, D]: the prior's standard deviations; 0 for what does not count

    def prepare(self, ranks: Ranks) -> None:
        own, pipeline = self.structure.parameters, self.targets or self.pipeline
        # sh_rest would outnumber all else by three to one, and tells little that sh_dc does not.
        counted = [group for group in own.groups if group != "sh_rest"] or ["sh_rest"]
        summed = Parameters.parse([*counted, "sh_dc"], own.sh_degree)
        with ranks.together():
            totals = Diagonal(summed).zeros(len(self.history), pipeline.device)
            self.scales = Diagonal(own).zeros(len(self.history), pipeline.device)
            if self.targets is None:
                pipeline.keep_moments(self.structure.layout)
            for step in pipeline.moments(self.structure.layout, ranks.share(len(pipeline.sizes))):
                step.add_to(totals, summed.columns, "diagonal")
        mean = ranks.sum(totals).div_(max(1, len(pipeline.sizes)))
        for group in counted:
            prior = self.PRIOR_VIEWS * mean[:, summed.span(group)] + self.regularization
            self.scales[:, own.span(group)] = prior.rsqrt().masked_fill_(prior < 1e-30, 0)
        areas = mean[:, summed.span("sh_dc")].sum(1).pow_(self.AREA_POWER)
        self.weights = areas if self.weights is None else areas * self.weights

    def finish(self, measured: Tensor, indices: Sequence[int]) -> Tensor:
        share = measured / self._total(self.traces).clamp(min=1e-300)
        return -self.half_count * torch.log1p(-share.clamp(max=1 - 1e-6))
