"""The default: find surface that nobody has seen, then refine what is known.

A view's gain is the share of the scene's error that it should remove. Surface that has not been
seen has all of its error, so the gain is

    new area / known area + sqrt(information x framing x gap).

`information` is the share that criterion I measures and `framing` the share that `Framing` does.
`gap` is the distance to the nearest pose that has been taken, in scene depths. Those three misjudge
different scenes, so their product is steadier than any one of them.
"""

import copy
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ..engine.parameters import Parameters
from ..engine.pipeline import Pipeline
from ..engine.ranks import Ranks
from ..scene.cameras import Cameras
from ..scene.spacing import representatives
from ..space.outlook import Outlook
from .base import Problem
from .i_optimality import IOptimality

_FEWEST_VIEWS, _MOST_VIEWS = 12, 96  # that the prior is averaged over
_COVERED = 0.9  # of the targets' surface, which those views should see
_HISTORY_SHARE = 0.2  # of the prior
_LEAST_MEMORY = 32 << 20  # bytes: enough for any view of the coarse model
_FLOOR = 0.01  # of each of the two shares stands in for the other, so that neither can veto


class Explore(IOptimality):
    name = "explore"
    needs_cameras = True
    is_screened = True
    new_space: list[float]

    def bind(self, problem: Problem) -> None:
        super().bind(problem)
        assert problem.context is not None
        self.context = problem.context
        self.diminishing = self.shrinking  # as the outlook's terms never rise either
        self.new_space = [0.0] * len(self.pipeline.sizes)

    def prepare(self, ranks: Ranks) -> None:
        context, weights = self.context, self.weights
        with ranks.together():
            self.outlook = Outlook(
                context.gaussians,
                context.candidates,
                context.seen,
                context.targets,
                context.settings,
                context.space,
                self.pipeline.pixels.weights,
                max(self.pipeline.budget, _LEAST_MEMORY),
            )
        super().prepare(ranks)
        with ranks.together():
            if weights is not None and weights.min() < weights.max():
                self.outlook.focus(weights, self.coverage)
            own = self.structure.parameters
            columns = torch.cat([self.scales[:, own.span(group)] for group in self.counted], dim=1)
            factorable = columns.sign_().sum(1)  # each has a prior variance of 1
            self.prior_trace = max(float(self._total(factorable.double())), 1e-300)

    @property
    def _has_history_share(self) -> bool:
        return self.context.targets is None and len(self.context.seen) > 0

    def _target_views(self) -> tuple[Pipeline, Sequence[int]]:
        """A spread sample, which is as small as will show nearly all that the targets do."""
        outlook, count = self.outlook, _FEWEST_VIEWS
        most = min(_MOST_VIEWS, len(outlook.targets) // (8 if self._has_history_share else 4))
        rows = representatives(outlook.target_poses, count)
        while count < most and outlook.share_seen_by(rows) < _COVERED:
            rows = representatives(outlook.target_poses, count := min(2 * count, most))
        return self.targets or self.pipeline, sorted(outlook.targets[row] for row in rows)

    def _mean_information(self, ranks: Ranks, summed: Parameters) -> Tensor:
        """The history is a sample of views too, and speaks for what the few others miss."""
        mean, own = super()._mean_information(ranks, summed), self.structure.parameters
        if self._has_history_share:
            seen = len(self.context.seen)
            mean *= 1 - _HISTORY_SHARE
            for run in self._chunks(None):
                diagonal = self.structure.diagonal(self.history.values[run])
                for group in set(summed.groups) & set(own.groups):
                    part = mean[run, summed.span(group)]
                    part.add_(diagonal[:, own.span(group)], alpha=_HISTORY_SHARE / seen)
        return mean

    def finish(self, measured: Tensor, indices: Sequence[int]) -> Tensor:
        information = measured.cpu().numpy() / self.prior_trace
        new, framing, gap = self.outlook.judge(indices)
        product = (information + _FLOOR * framing) * (framing + _FLOOR * information) * gap
        gains = new + np.sqrt(product)
        for index, share in zip(indices, (new / gains.clip(min=1e-300)).tolist(), strict=True):
            self.new_space[index] = share
        return torch.from_numpy(gains).to(measured.device)

    def with_candidates(self, pipeline: Pipeline, cameras: Cameras) -> "Explore":
        twin = copy.copy(self)
        twin.pipeline, twin.new_space = pipeline, [0.0] * len(cameras)
        twin.outlook = copy.copy(self.outlook)
        twin.outlook.consider(cameras, pipeline.pixels.weights)
        return twin

    def note_pick(self, index: int) -> None:
        self.outlook.take(index)
