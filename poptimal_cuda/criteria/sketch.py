"""A quick estimate of what criterion I measures, from a sample of the Gaussians in small images.

Each sampled Gaussian grows to hide what those left out would have hidden, and counts for them in
the sum. It keeps its real history. A view's information is taken relative to the mean view's, and
that ratio changes little with the growth or with the size of the image.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ..engine.memory import MB
from ..engine.parameters import Parameters
from ..engine.pipeline import Pipeline
from ..engine.structures import Diagonal
from ..scene.cameras import Cameras
from ..scene.thinning import grown, weighted_sample
from .base import Context, Criterion
from .i_optimality import IOptimality

_GAUSSIANS = 4096
_SIDE = 80  # pixels, of a square with the small images' area
_FEWEST_VIEWS = 24  # the contenders and the prior would take most of a smaller pool anyway
_PIXELS_PER_GAUSSIAN = 4  # that cost as much as it does
_LEAST_SAVING = 8  # an exact score must cost this many estimates


def is_worth_sketching(criterion: Criterion) -> bool:
    if not (criterion.is_screened and isinstance(criterion, IOptimality)):
        return False
    pipeline = criterion.pipeline
    if len(pipeline.sizes) < _FEWEST_VIEWS or "sh_rest" in criterion.counted:
        return False
    work = pipeline.count + _usual_side(pipeline) ** 2 / _PIXELS_PER_GAUSSIAN
    least = _LEAST_SAVING * (_GAUSSIANS + _SIDE**2 / _PIXELS_PER_GAUSSIAN)
    return pipeline.count > _GAUSSIANS and work > least


def _usual_side(pipeline: Pipeline) -> float:
    return math.sqrt(np.median(np.prod(pipeline.sizes, axis=1)))


class Sketch:
    """Of a criterion that has been prepared. It takes `budget` bytes of that one's."""

    def __init__(self, criterion: Criterion) -> None:
        assert isinstance(criterion, IOptimality)
        assert criterion.problem.context is not None
        context = criterion.problem.context
        self.criterion, exact = criterion, criterion.pipeline
        self.budget = min(max(exact.budget // 4, 2 * MB), 16 * MB + len(exact.sizes) * MB // 3)
        self._sample(context)
        own = criterion.structure.parameters
        self.structure = Diagonal(
            Parameters.parse(criterion.counted, 0), criterion.structure.depth_weight
        )
        self.kept = slice(0, own.span(criterion.counted[-1]).stop)  # sh_rest comes last
        self.step = max(1, round(_usual_side(exact) / _SIDE))  # pixels in a small one's side
        settings = context.gaussians.fitted(context.settings)
        self.settings = replace(settings, antialiased=True, inria_rules=False)
        weights = exact.pixels.weights
        self.pipeline = self._pipeline(
            context.candidates, None if weights is None else weights[:, :: self.step, :: self.step]
        )
        self.pipeline.keep_moments(self.structure.layout)

        self.real_scales = criterion.scales[self.rows, self.kept]
        # The share of the real prior that is not the regularization.
        informed = (1 - criterion.regularization * self.real_scales.square()).clamp_(min=0)
        prior = criterion.PRIOR_VIEWS * self._mean_information(context)
        is_idle = (prior < 1e-30) | (self.real_scales == 0)
        self.scales = (informed / prior).sqrt_().masked_fill_(is_idle, 0)

    def _sample(self, context: Context) -> None:
        gaussians, weights = context.gaussians, self.criterion.areas.double()
        eyes = context.candidates.centers.detach()
        self.rows, chances = weighted_sample(gaussians, eyes, weights, _GAUSSIANS)
        self.weights = (weights[self.rows] / chances).float()
        model = grown(gaussians.detach()[self.rows], chances)
        self.model = model.replace(sh=model.sh[:, :1])

    def _pipeline(self, cameras: Cameras, weights: Tensor | None = None) -> Pipeline:
        scene, small = self.model.prepared(), cameras.scaled(1 / self.step)
        raster = self.settings.raster(self.structure.depth_weight)
        return Pipeline(scene, small.packed(scene.origin), raster, self.budget, weights)

    def _mean_information(self, context: Context) -> Tensor:
        """Over the views of the real prior. A few seen ones speak for what those miss."""
        views, seen = list(self.criterion.prior_views), context.seen
        if context.targets is None:
            extra = seen[:: max(1, 4 * len(seen) // len(views))]
            sources = [(self.pipeline, views), (self._pipeline(extra), list(range(len(extra))))]
        else:
            sources = [(self._pipeline(context.targets), views)]
        totals = self.structure.zeros(len(self.rows), self.pipeline.device)
        for pipeline, indices in sources:
            for step in pipeline.moments(self.structure.layout, indices):
                step.add_to(totals, self.structure.parameters.columns, "diagonal")
        return totals / sum(len(indices) for _, indices in sources)

    def factorize(self) -> None:
        """Catches up with the real history."""
        history = self.criterion.history
        entries = history.structure.diagonal(history.values[self.rows])[:, self.kept].float()
        variances = (entries * self.real_scales * self.real_scales).add_(1).reciprocal_()
        self.factor = torch.cat([variances, self.scales], dim=1)

    def measure(self, indices: Sequence[int]) -> Tensor:
        """On the CPU."""
        out = self.factor.new_empty(len(self.pipeline.sizes), dtype=torch.float64)
        columns = self.structure.parameters.columns
        for step in self.pipeline.moments(self.structure.layout, indices):
            step.score(columns, "diagonal", self.criterion.change, self.factor, self.weights, out)
        return out.cpu()[list(indices)]
