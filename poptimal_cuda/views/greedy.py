"""Greedy selection, with moments cached and, where that changes no pick, gains found lazily."""

import math
from collections.abc import Iterator

import torch

from ..engine.backend import MAX_BATCH_VIEWS
from ..engine.ranks import Ranks
from ..util.checks import as_integer
from .scorer import Scorer

# Gains this close are a tie. On a GPU the order of the atomics moves equal gains by about 1e-7.
_TIE = 1e-6
# An old gain bounds the present one in exact arithmetic. This covers float32's part in both.
_SLACK = {"diagonal": 1e-4, "block2": 1e-2, "block": 1e-2}


def as_count(count: int, candidates: int) -> int:
    count = as_integer("count", count, 0, math.inf)
    if count > candidates:
        raise ValueError(f"count must be at most the {candidates} candidates, got {count}")
    return count


def greedy(
    scorer: Scorer, count: int, costs: list[float], ranks: Ranks
) -> Iterator[tuple[int, float]]:
    """The index and the gain of each pick: the highest gain for its cost, then the lowest index."""
    if count > 1:
        scorer.pipeline.keep_moments(scorer.criterion.structure.layout)
    bounds = dict.fromkeys(ranks.share(len(costs)), math.inf)  # on the gains of this rank's cameras
    rounds = [max(0, len(bounds) - done // ranks.size) for done in range(count)]
    scorer.total = sum(rounds)
    pick = None
    for done in range(count):
        gains = torch.full((len(costs),), -math.inf, dtype=torch.float64, device="cpu")
        with ranks.together():
            if pick is not None:
                scorer.add(pick)
            fresh = _score_contenders(scorer, bounds, costs)
            gains[list(fresh)] = gains.new_tensor(list(fresh.values()))
            if scorer.done != (finished := sum(rounds[: done + 1])):
                scorer.advance(finished)
        if scorer.criterion.diminishing:
            bounds.update(fresh)
        gains = ranks.maximum(gains)
        worths = gains / gains.new_tensor(costs)
        best = float(worths.max())
        pick = int((worths >= best - _TIE * abs(best)).nonzero()[0])
        bounds.pop(pick, None)
        yield pick, float(gains[pick])


def _score_contenders(
    scorer: Scorer, bounds: dict[int, float], costs: list[float]
) -> dict[int, float]:
    """The gains of all cameras whose bound does not rule them out, most promising first."""
    waiting = sorted(bounds, key=lambda index: -bounds[index] / costs[index])
    fresh: dict[int, float] = {}
    best, width = 0.0, MAX_BATCH_VIEWS if scorer.pipeline.device.type == "cuda" else 2
    margin = 1 + _SLACK[scorer.criterion.structure.name]
    while waiting := [i for i in waiting if bounds[i] / costs[i] * margin >= best]:
        taken = len(waiting) if bounds[waiting[0]] == math.inf else width
        chosen, waiting = sorted(waiting[:taken]), waiting[taken:]
        fresh.update(zip(chosen, scorer.gains(chosen).tolist(), strict=True))
        best = max(best, *(fresh[index] / costs[index] for index in chosen))
        width += (width + 2) // 4
    return fresh
