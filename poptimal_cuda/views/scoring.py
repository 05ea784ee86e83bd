"""How much each candidate view would add to what has been seen."""

from typing import Any

import torch
from torch import Tensor

from ..criteria.custom import CriterionLike
from ..engine.ranks import Ranks
from ..raster.hessians import Hessian
from ..scene.cameras import Cameras
from ..scene.gaussians import Gaussians
from ..scene.settings import RenderSettings
from ..space.space_map import SpaceMap
from ..util.checks import as_floats, as_tensor, check_rows
from ..util.progress import Progress
from .scorer import start_scorer


def as_costs(costs: Tensor | None, count: int) -> Tensor:
    """[C] in float64, on the CPU."""
    if costs is None:
        return torch.ones(count, dtype=torch.float64, device="cpu")
    checked = as_floats("costs", as_tensor("costs", costs).detach().cpu().double(), count)
    check_rows("costs", checked, (checked > 1e-100) & checked.isfinite(), "be finite and above 0")
    return checked


def score_views(
    gaussians: Gaussians,
    candidates: Cameras,
    seen: Hessian,
    *,
    criterion: CriterionLike = "D",
    regularization: float | None = None,
    targets: Cameras | None = None,
    space: SpaceMap | None = None,
    weights: Tensor | None = None,
    costs: Tensor | None = None,
    pixel_weights: Tensor | None = None,
    settings: RenderSettings | None = None,
    max_memory: int | None = None,
    progress: Progress | None = None,
    group: Any = None,
) -> Tensor:
    """The gain of each candidate by itself: [C] in float64, never negative, and higher is better.

    Args:
        gaussians: The scene, whose device picks the back end.
        candidates: The views to score. Their Hessians are never stored.
        seen: The history, from `hessian`. It sets the structure, the parameters, the settings and
            the depth weight.
        criterion: "T" (p = 1), "A" (-1), "D" (0), "E" (infinity) or any p, for the gain
            (l / 2) log(U_p before / U_p after) over l parameters. For D that is the expected
            information in nats. "I" is T with each parameter weighted by how much it shows in the
            target views. "fisherrf" gives tr(H_view Sigma). For your own, give a function of the
            history's and a view's blocks, or a `BlockCriterion`.
        regularization: lambda in Sigma = (H + lambda I)^-1. It is 1e-6 by default, and 0 for I,
            which has a prior of its own.
        targets: For I: the views that should render well. By default they are the candidates, so
            give the same targets to calls whose gains are to be compared. Other criteria's gains
            never depend on the other candidates, which is why D is the default here.
        weights: [N], a mask or numbers from 0 up: how much each Gaussian counts in U_p. All of
            them still hide one another.
        costs: [C], above 0. The result is then the gain for each unit of cost.
        settings: If given, they must be the history's.

    The other arguments are those of `hessian`.

    >>> score_views(gaussians, cameras[4:], hessian(gaussians, cameras[:4])).argmax()
    """
    ranks = Ranks(group)
    with ranks.together():
        scorer = start_scorer(
            gaussians,
            candidates,
            seen,
            criterion,
            ranks,
            regularization=regularization,
            targets=targets,
            space=space,
            weights=weights,
            pixel_weights=pixel_weights,
            settings=settings,
            max_memory=max_memory,
            progress=progress,
        )
        prices = None if costs is None else as_costs(costs, len(candidates))
    scorer.criterion.prepare(ranks)
    with ranks.together():
        mine = ranks.share(len(candidates))
        scorer.total = len(mine)
        gains = scorer.gains(mine)
    gains = ranks.gather(gains, len(candidates))
    return gains if prices is None else gains / prices.to(gains.device)
