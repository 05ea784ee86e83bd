"""The rows of the benchmark. All of them perceive alike, and differ only in how they move."""

from functools import partial

import numpy as np

from poptimal_cuda.moving import (
    Action,
    ActiveMapper,
    Confidence,
    Costs,
    NoPlan,
    Plan,
    Policy,
    synchronize,
)


class RandomWalk(ActiveMapper):
    """Runs and turns of random lengths, whatever the object does."""

    _queued: tuple[Action, ...] = ()

    def _act(self, stance, camera) -> Action:
        if not self._queued or (self._queued[0] is Action.FORWARD and not stance.can_move(1)):
            turn = self._random.choice([Action.LEFT, Action.RIGHT])
            turns, strides = self._random.integers(1, 13, 2)
            self._queued = (turn,) * turns + (Action.FORWARD,) * strides
        action, self._queued = self._queued[0], self._queued[1:]
        return action


class RandomInformative(ActiveMapper):
    """Goes to one of the best fifth of the views, where it is now: it does not synchronise."""

    def _plan(self, stance, track, camera) -> Plan | NoPlan:
        appraiser, lens = self._appraise(track, camera)
        candidates, gains = appraiser.candidates(lens), appraiser.gains(lens).ravel()
        lots = self._random.random(len(gains)) * (gains >= np.quantile(gains, 0.8))
        still = np.tile(track.filter.pose @ track.model.centering, (self.policy.horizon + 1, 1, 1))
        options = {"costs": Costs(sync=0, time=0), "object_radius": track.model.radius}
        return synchronize(lots, candidates, still, camera, self.floor, **options)


def _mapper(**policy) -> partial[ActiveMapper]:
    return partial(ActiveMapper, policy=Policy(**policy))


COMPARED = {
    "random walk": RandomWalk,
    "random informative": partial(RandomInformative, policy=Policy.paparazzo()),
    "tracking only": _mapper(horizon=0),
    "Paparazzo": partial(ActiveMapper, policy=Policy.paparazzo()),
    "ours": ActiveMapper,
}
ADDITIONS = {  # ours, with one of its parts put back to the paper's
    "without unseen space": _mapper(criterion="fisherrf"),
    "without passes": _mapper(passes=False),
    "without foreseeing bounces": _mapper(foresee_bounces=False),
    "with the paper's limits on NIS": _mapper(confidence=Confidence.paparazzo()),
}
METHODS = COMPARED | ADDITIONS
