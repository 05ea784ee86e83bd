"""The rows of the benchmark. All of them perceive alike, and differ only in how they move."""

import numpy as np

from poptimal_cuda.moving import Action, ActiveMapper, Costs, NoPlan, Plan, Policy, synchronize


class RandomWalk(ActiveMapper):
    """Runs and turns of random lengths, whatever the object does."""

    _queued: tuple[Action, ...] = ()

    def _act(self, stance, frame) -> Action:
        if not self._queued or (self._queued[0] is Action.FORWARD and not stance.can_move(1)):
            turn = self._random.choice([Action.LEFT, Action.RIGHT])
            turns, strides = self._random.integers(1, 13, 2)
            self._queued = (turn,) * turns + (Action.FORWARD,) * strides
        action, self._queued = self._queued[0], self._queued[1:]
        return action


class RandomInformative(ActiveMapper):
    """Goes to one of the best fifth of the views, where it is now: it does not synchronise."""

    def _plan(self, motion, frame) -> Plan | NoPlan:
        now = motion.pose @ self._middle
        candidates, gains = self._gains(frame, now[2, 3])
        lots = self._random.random(len(gains)) * (gains >= np.quantile(gains, 0.8))
        still = np.tile(now, (self.policy.horizon + 1, 1, 1))
        options = {"costs": Costs(sync=0, time=0), "object_radius": self._radius}
        return synchronize(lots, candidates, still, frame.pose, self.floor, **options)


METHODS = {
    "random walk": (RandomWalk, Policy()),
    "random informative": (RandomInformative, Policy.paparazzo()),
    "tracking only": (ActiveMapper, Policy(horizon=0)),
    "Paparazzo": (ActiveMapper, Policy.paparazzo()),
    "ours": (ActiveMapper, Policy()),
}
