"""Greedy selection of views."""

import math
import warnings
from typing import NamedTuple

import torch
from torch import Tensor

from ._checks import as_integer
from .cameras import Cameras
from .criteria import DEFAULT_REGULARIZATION, FISHERRF, as_power
from .gaussians import Gaussians
from .hessians import Hessian
from .scoring import Progress, Scorer
from .settings import RenderSettings

# Gains this close are a tie. On a GPU the order of the atomics moves equal gains by about 1e-7.
_TIE = 1e-6


class Selection(NamedTuple):
    """Picks in order, on the Gaussians' device."""

    indices: Tensor
    """[count] in int64, into the candidates."""
    gains: Tensor
    """[count] in float64: each pick's gain, given the picks before it."""


def select_views(
    gaussians: Gaussians,
    candidates: Cameras,
    seen: Hessian,
    *,
    count: int = 1,
    criterion: str | float = "D",
    regularization: float = DEFAULT_REGULARIZATION,
    settings: RenderSettings | None = None,
    max_memory: int | None = None,
    progress: Progress | None = None,
) -> Selection:
    """Picks `count` different candidates, adding each to a copy of `seen` before the next.

    Ties go to the lowest index. The other arguments are those of `score_views`.

    Raises:
        ValueError: If no candidate has any gain.

    >>> best = select_views(gaussians, candidates, seen, count=3)
    >>> candidates[best.indices].names
    """
    scorer = Scorer(
        gaussians, candidates, seen, criterion, regularization, settings, max_memory, progress
    )
    count = as_integer("count", count, 0, math.inf)
    if count > len(candidates):
        raise ValueError(f"count must be at most the {len(candidates)} candidates, got {count}")
    remaining = list(range(len(candidates)))
    total = sum(len(candidates) - done for done in range(count))
    picks: list[int] = []
    picked_gains: list[float] = []
    while len(picks) < count:
        if picks:
            scorer.add(picks[-1])
        gains = scorer.gains(remaining, total).tolist()
        best = max(gains)
        if best <= 0 and not picks:
            raise ValueError(f"no candidate has any gain: {_likely_cause(scorer, criterion)}")
        place = next(i for i, gain in enumerate(gains) if gain >= best * (1 - _TIE))
        picks.append(remaining.pop(place))
        picked_gains.append(gains[place])
    if useless := picked_gains.count(0):
        message = (
            f"{useless} of the {count} picks have no gain, and are only the lowest indices left"
        )
        warnings.warn(message, stacklevel=2)
    return Selection(
        torch.tensor(picks, dtype=torch.int64, device=gaussians.device),
        torch.tensor(picked_gains, dtype=torch.float64, device=gaussians.device),
    )


def _likely_cause(scorer: Scorer, criterion: str | float) -> str:
    if not len(scorer.gain.seen):
        return "the scene has no Gaussians"
    if not any(step.batch.first_slots[-1] for step in scorer.pipeline.steps(stride=0)):
        return (
            "none of them sees a Gaussian. The cameras and the scene may be in different "
            "coordinate frames, or the poses in another convention"
        )
    if criterion != FISHERRF and math.isinf(power := as_power(criterion)):
        which = "largest variance, which stays" if power > 0 else "smallest variance, which stays"
        return (
            f"criterion {criterion} follows only the {which} as it is unless a view bears on that "
            "very parameter. Use D or T"
        )
    return "what they see does not depend on the chosen parameters"
