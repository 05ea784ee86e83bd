"""P-optimality: U_p, the power mean of the eigenvalues of Sigma = (H + lambda I)^-1."""

import math

import torch
from torch import Tensor

from ._checks import as_number, as_weights, check_type
from ._memory import budget_for, step_bytes
from .hessians import Hessian

DEFAULT_REGULARIZATION = 1e-6
FISHERRF, INTEGRATED = "fisherrf", "I"
# These are no power mean of a history's variances, so they have no `uncertainty`.
FOR_VIEWS_ONLY = (FISHERRF, INTEGRATED)

# POp-GS's names. Statistics books swap T and A.
_POWER_FROM_NAME = {"T": 1.0, "A": -1.0, "D": 0.0, "E": math.inf}


def as_power(criterion: str | float) -> float:
    if not isinstance(criterion, str):
        power = as_number("criterion", criterion, -math.inf, math.inf)
        # Float64 cannot tell such powers from their limits.
        return 0.0 if abs(power) < 1e-100 else power * math.inf if abs(power) > 1e100 else power
    if criterion not in _POWER_FROM_NAME:
        raise ValueError(
            f"criterion must be I, T, A, D, E, {FISHERRF} or a number p, got {criterion!r}"
        )
    return _POWER_FROM_NAME[criterion]


def as_regularization(regularization: float | None, criterion: str | float = "D") -> float:
    """I has a prior of its own, which has no units, and needs none besides."""
    if regularization is None:
        return 0.0 if criterion == INTEGRATED else DEFAULT_REGULARIZATION
    return as_number("regularization", regularization, 1e-15, 1e15)


def as_gaussian_weights(weights: Tensor | None, seen: Hessian) -> Tensor | None:
    if weights is None:
        return None
    checked = as_weights("weights", weights, seen.device, len(seen)).contiguous()
    if len(seen) and not checked.any():
        raise ValueError(
            "weights must be above 0 for some Gaussian, got only zeros (an empty box?)"
        )
    return checked


def log_power_mean(logs: Tensor, power: float, weights: Tensor | None = None) -> Tensor:
    """The log of the power mean of exp(logs) along the last axis, for any power."""
    shares = None
    if weights is not None:
        logs, shares = (
            logs[weights > 0],
            weights[weights > 0] / weights.sum(dtype=torch.float64)[None],
        )

    def mean(values: Tensor) -> Tensor:
        return values.mean(-1) if shares is None else values @ shares

    if power == 0:
        return mean(logs)
    extreme = logs.amax(-1) if power > 0 else logs.amin(-1)
    if math.isinf(power):
        return extreme
    return extreme + mean(torch.expm1(power * (logs - extreme[..., None]))).log1p() / power


def uncertainty(
    seen: Hessian,
    *,
    criterion: str | float = "D",
    per_gaussian: bool = False,
    regularization: float | None = DEFAULT_REGULARIZATION,
    weights: Tensor | None = None,
    max_memory: int | None = None,
) -> Tensor:
    """U_p of a history, as a float64 scalar, or [N] for each Gaussian's own block.

    It is a variance: 1 / regularization for what no view has seen, and lower is better. The
    arguments are those of `score_views`, but "I" and "fisherrf" score only views.

    >>> uncertainty(seen, criterion="T", per_gaussian=True).argmax()  # the least known Gaussian
    """
    check_type("seen", seen, Hessian)
    if isinstance(criterion, str) and criterion in FOR_VIEWS_ONLY:
        raise ValueError(
            f"criterion must be T, A, D, E or a number p: {criterion} scores only views"
        )
    power, regularization = as_power(criterion), as_regularization(regularization)
    structure, weights = seen._structure, as_gaussian_weights(weights, seen)
    levels = torch.empty(len(seen), dtype=torch.float64, device=seen.device)
    for run in structure.chunks(
        len(seen), step_bytes(budget_for(max_memory, seen.device), seen.device)
    ):
        information = structure.eigenvalues(seen._values[run]) + regularization
        levels[run] = log_power_mean(-information.log(), power)
    if per_gaussian:
        return levels.exp()
    if not len(seen):
        raise ValueError("seen must hold at least one Gaussian to have an uncertainty, got none")
    return log_power_mean(levels, power, weights).exp()
