"""How uncertain a history leaves the scene."""

import torch
from torch import Tensor

from ..engine.memory import budget_for, step_bytes
from ..raster.hessians import Hessian
from ..util.checks import check_type
from . import make_criterion
from .base import as_gaussian_weights
from .p_optimality import log_power_mean


def uncertainty(
    seen: Hessian,
    *,
    criterion: str | float = "D",
    per_gaussian: bool = False,
    regularization: float | None = None,
    weights: Tensor | None = None,
    max_memory: int | None = None,
) -> Tensor:
    """U_p of a history, as a float64 scalar, or [N] for each Gaussian's own block.

    It is a variance: 1 / regularization for what no view has seen, and lower is better. The
    arguments are those of `score_views`, but "I" and "fisherrf" score only views.

    >>> uncertainty(seen, criterion="T", per_gaussian=True).argmax()  # the least known Gaussian
    """
    check_type("seen", seen, Hessian)
    chosen = make_criterion(criterion)
    if (power := chosen.power) is None:
        raise ValueError(
            f"criterion must be T, A, D, E or a number p: {criterion} scores only views"
        )
    regularization = chosen.regularization_for(regularization)
    structure = seen.information.structure
    weights = as_gaussian_weights(weights, len(seen), seen.device)
    levels = torch.empty(len(seen), dtype=torch.float64, device=seen.device)
    for run in structure.chunks(
        len(seen), step_bytes(budget_for(max_memory, seen.device), seen.device)
    ):
        information = structure.eigenvalues(seen.information.values[run]) + regularization
        levels[run] = log_power_mean(-information.log(), power)
    if per_gaussian:
        return levels.exp()
    if not len(seen):
        raise ValueError("seen must hold at least one Gaussian to have an uncertainty, got none")
    return log_power_mean(levels, power, weights).exp()
