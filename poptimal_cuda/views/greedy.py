"""Greedy selection. A candidate is scored in full only while a bound says that it could win."""

import math
from collections.abc import Iterator

import numpy as np
import torch

from ..engine.backend import MAX_BATCH_VIEWS
from ..engine.ranks import Ranks
from ..util.checks import as_integer
from .scorer import Scorer
from .screening import Indices, Numbers, Screen

# Gains this close are a tie. On a GPU the order of the atomics moves equal gains by about 1e-7.
_TIE = 1e-6
# An old gain bounds the present one in exact arithmetic. This covers float32's part in both.
_SLACK = {"diagonal": 1e-4, "block2": 1e-2, "block": 1e-2}
_SCREENED_WIDTH = 4  # on every device, so that each scores the same contenders
_TIGHTENED_WIDTH = 128


def as_count(count: int, candidates: int) -> int:
    count = as_integer("count", count, 0, math.inf)
    if count > candidates:
        raise ValueError(f"count must be at most the {candidates} candidates, got {count}")
    return count


class Greedy:
    """Each pick has the highest gain for its cost, then the lowest index.

    Three bounds keep a candidate from being scored, each dearer and tighter than the last: its
    old gain, its old measurement under the criterion's present terms, and the screen's estimate.
    Only the third can be wrong.

    Attributes:
        first_gains: [C], once there is a pick: each gain before it, or the screen's estimate.
    """

    def __init__(
        self, scorer: Scorer, costs: list[float], ranks: Ranks, screen: Screen | None = None
    ) -> None:
        self.scorer, self.criterion = scorer, scorer.criterion
        self.costs, self.ranks, self.screen = np.array(costs), ranks, screen
        self.left = np.array(ranks.share(len(costs)), np.intp)  # this rank's, and not yet picked
        self.bounds, self.measured = np.full((2, len(costs)), math.inf)
        self.margin = 1 + _SLACK[self.criterion.structure.name]

    def picks(self, count: int) -> Iterator[tuple[int, float]]:
        """The index and the gain of each."""
        scorer, ranks = self.scorer, self.ranks
        rounds = [max(0, len(self.left) - done // ranks.size) for done in range(count)]
        scorer.total = sum(rounds)
        pick = None
        for done in range(count):
            with ranks.together():
                if pick is not None:
                    scorer.add(pick)
                own = self._score_contenders()
                if scorer.done != (finished := sum(rounds[: done + 1])):
                    scorer.advance(finished)
            gains = ranks.maximum(torch.from_numpy(own))
            if not done:
                self.first_gains = ranks.maximum(torch.from_numpy(self._completed(own)))
            worths = gains.numpy() / self.costs
            pick = int(np.argmax(worths >= worths.max() - _TIE * abs(worths.max())))
            self.left = self.left[self.left != pick]
            yield pick, float(gains[pick])

    def _score_contenders(self) -> Numbers:
        """[C]: the gains of those that no bound rules out, and -inf for the others."""
        criterion, screen = self.criterion, self.screen
        if not criterion.diminishing:
            self.bounds[:] = math.inf
        if screen is not None:
            screen.start_round()
        gains = np.full(len(self.costs), -math.inf)
        is_loose = np.full(len(gains), screen is not None) | np.isfinite(self.measured)
        on_gpu = self.scorer.pipeline.device.type == "cuda"
        width = _SCREENED_WIDTH if screen else MAX_BATCH_VIEWS if on_gpu else 2
        waiting, best, span = self.left, 0.0, _TIGHTENED_WIDTH
        while len(order := self._ranked(waiting, best)):
            is_blind = self.bounds[order[0]] == math.inf
            chosen = np.sort(order if is_blind else order[:width])
            if is_loose[chosen].any():
                loose = np.sort(order[is_loose[order]][: None if is_blind else span])
                self._tighten(loose, estimate=True)
                is_loose[loose], span = False, 2 * span
                continue
            if screen is not None:
                chosen = np.array(sorted({*chosen, *screen.controls(order)}))
            gains[chosen] = self.bounds[chosen] = self._score(chosen)
            waiting = waiting[gains[waiting] == -math.inf]
            best = max(best, (gains[chosen] / self.costs[chosen]).max())
            width += (width + 2) // 4
            if screen is not None:
                self._tighten(waiting[~is_loose[waiting]], estimate=False)
                if screen.has_seen_enough and best > 0:
                    break
        return gains

    def _ranked(self, indices: Indices, best: float) -> Indices:
        """Those that could beat `best`, the most promising first."""
        worths = self.bounds[indices] / self.costs[indices]
        order = np.argsort(-worths, kind="stable")
        contenders: Indices = indices[order[worths[order] * self.margin >= best]]
        return contenders

    def _score(self, indices: Indices) -> Numbers:
        measured = self.scorer.measure(chosen := indices.tolist())
        if self.criterion.shrinking or self.screen is not None:
            measured = measured.cpu()
            if self.criterion.shrinking:
                self.measured[indices] = measured.numpy() * self.margin
            if self.screen is not None:
                self.screen.observe(indices, measured.numpy())
        return np.array(self.scorer.finish(measured, chosen).tolist())

    def _tighten(self, indices: Indices, *, estimate: bool) -> None:
        measured = self.measured[indices]
        if self.screen is not None:
            if estimate:
                self.screen.estimate(indices)
            measured = np.minimum(measured, self.screen.at_most(indices))
        self.bounds[indices] = self._gains_for(measured, indices)

    def _gains_for(self, measured: Numbers, indices: Indices) -> Numbers:
        if not len(indices):
            return measured
        self.scorer.catch_up()
        return self.criterion.ceilings(torch.from_numpy(measured), indices.tolist()).numpy()

    def _completed(self, gains: Numbers) -> Numbers:
        gains, skipped = gains.copy(), self.left[gains[self.left] == -math.inf]
        if self.screen is not None:
            gains[skipped] = self._gains_for(self.screen.likely(skipped), skipped)
        return gains
