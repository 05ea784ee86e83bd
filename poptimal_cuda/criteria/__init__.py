"""What a view is worth. Each criterion is one class in one file, behind `Criterion`."""

import math

from ..util.argument_types import CriterionInFile
from ..util.checks import as_number
from .a_optimality import AOptimality
from .base import Criterion
from .custom import BlockCriterion, CriterionLike
from .custom_runner import Custom
from .d_optimality import DOptimality
from .explore import Explore
from .fisherrf_score import FisherRFScore
from .i_optimality import IOptimality
from .p_optimality import EOptimality, POptimality
from .t_optimality import TOptimality

# T, A, D and E have POp-GS's names. Statistics books swap T and A.
NAMED: tuple[type[Criterion], ...] = (
    Explore,
    IOptimality,
    TOptimality,
    AOptimality,
    DOptimality,
    EOptimality,
    FisherRFScore,
)
DEFAULT = Explore.name


def make_criterion(criterion: CriterionLike) -> Criterion:
    """From a name, from the power p of U_p, or from a user's function or `BlockCriterion`."""
    if isinstance(criterion, CriterionInFile):
        return Custom(criterion.definition)
    if isinstance(criterion, BlockCriterion) or callable(criterion):
        return Custom(criterion)
    if isinstance(criterion, str):
        for kind in NAMED:
            if kind.name == criterion:
                return kind()
        names = ", ".join(kind.name for kind in NAMED)
        raise ValueError(f"criterion must be {names} or a number p, got {criterion!r}")
    power = as_number("criterion", criterion, -math.inf, math.inf)
    # Float64 cannot tell such powers from their limits.
    power = 0.0 if abs(power) < 1e-100 else power * math.inf if abs(power) > 1e100 else power
    return next((kind() for kind in NAMED if kind.power == power), POptimality(power))
