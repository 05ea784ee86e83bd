"""FisherRF's score, tr(H_view Sigma), on the exact Hessian."""

from .factored import FactoredCriterion


class FisherRFScore(FactoredCriterion):
    name = "fisherrf"
    change = "linear"
    diminishing = True
