"""D-optimality: the expected information in nats, which is half the rise in log det H."""

from collections.abc import Sequence

from torch import Tensor

from .factored import FactoredCriterion


class DOptimality(FactoredCriterion):
    name = "D"
    power = 0.0
    change = "log_det"
    diminishing = True

    def finish(self, measured: Tensor, indices: Sequence[int]) -> Tensor:
        return measured.mul_(0.5)
