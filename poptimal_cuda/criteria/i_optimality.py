"""I-optimality: T, with each parameter in units of what the target views tell about it."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ..engine.parameters import Parameters
from ..engine.pipeline import Pipeline
from ..engine.ranks import Ranks
from ..engine.structures import Diagonal
from .base import Problem
from .factored import FactoredCriterion


class IOptimality(FactoredCriterion):
    name = "I"
    default_regularization = 0.0  # it has a prior of its own, which has no units
    change = "scaled_fall"
    takes_targets = True
    needs_traces = True

    # Both were chosen by experiment: docs/criteria.md.
    PRIOR_VIEWS = 0.5  # the prior is worth this many average views
    AREA_POWER = 0.25  # a Gaussian counts as this power of the pixels that it covers
    scales: Tensor  # [N, scaled.size]: the prior's standard deviations; 0 for what does not count
    coverage: Tensor  # [N]: in proportion to the pixels that each covers in an average view
    areas: Tensor  # [N]: how much each counts, with the caller's weights
    prior_views: Sequence[int]  # among the targets

    def bind(self, problem: Problem) -> None:
        super().bind(problem)
        # With a fixed prior, a diagonal's trace falls by less and less. A block's need not.
        self.shrinking = self.structure.name == "diagonal"
        # sh_rest would outnumber all else by three to one, and tells little that sh_dc does not.
        groups = self.structure.parameters.groups
        self.counted = [group for group in groups if group != "sh_rest"] or ["sh_rest"]
        if self.structure.name == "diagonal":  # it comes last, so the kernels can stop before it
            self.scaled = Parameters.parse(self.counted, self.structure.parameters.sh_degree)
        else:
            self.scaled = self.structure.parameters
        self.columns = self.scaled.columns

    def prepare(self, ranks: Ranks) -> None:
        own, counted = self.scaled, self.counted
        summed = Parameters.parse([*counted, "sh_dc"], own.sh_degree)
        with ranks.together():
            self.scales = Diagonal(own).zeros(len(self.history), self.pipeline.device)
        mean = self._mean_information(ranks, summed)
        for group in counted:
            prior = self.PRIOR_VIEWS * mean[:, summed.span(group)] + self.regularization
            self.scales[:, own.span(group)] = prior.rsqrt().masked_fill_(prior < 1e-30, 0)
        self.coverage = mean[:, summed.span("sh_dc")].sum(1)
        areas = self.coverage.pow(self.AREA_POWER)
        self.weights = self.areas = areas if self.weights is None else areas * self.weights

    def _target_views(self) -> tuple[Pipeline, Sequence[int]]:
        pipeline = self.targets or self.pipeline
        return pipeline, range(len(pipeline.sizes))

    def _mean_information(self, ranks: Ranks, summed: Parameters) -> Tensor:
        """[N, summed.size]: the diagonal of the target views' mean Hessian."""
        with ranks.together():
            pipeline, views = self._target_views()
            self.prior_views = views
            totals = Diagonal(summed).zeros(len(self.history), pipeline.device)
            if pipeline is self.pipeline:
                pipeline.keep_moments(self.structure.layout, once=True)
            # A rank takes the views that it will score, whose moments it then has.
            mine = [view for view in views if view % ranks.size == ranks.rank]
            for step in pipeline.moments(self.structure.layout, mine):
                step.add_to(totals, summed.columns, "diagonal")
        return ranks.sum(totals).div_(max(1, len(views)))

    def finish(self, measured: Tensor, indices: Sequence[int]) -> Tensor:
        share = measured / self.trace
        return -self.half_count * torch.log1p(-share.clamp(max=1 - 1e-6))
