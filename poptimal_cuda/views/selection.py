"""Choosing views: the next ones, keyframes, and those that could be dropped."""

import warnings
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..criteria import DEFAULT, make_criterion
from ..criteria.base import Criterion, Problem, as_gaussian_weights
from ..criteria.custom import CriterionLike
from ..criteria.i_optimality import IOptimality
from ..criteria.sketch import Sketch, is_worth_sketching
from ..engine.information import Information
from ..engine.ranks import Ranks
from ..raster.accumulation import hessian, start_hessian
from ..raster.hessians import Hessian
from ..scene.cameras import Cameras
from ..scene.gaussians import Gaussians
from ..scene.settings import RenderSettings
from ..space.space_map import SpaceMap
from ..util.checks import check_type
from ..util.progress import Progress, check_progress
from .greedy import Greedy, as_count
from .localization import lost_views
from .scorer import Scorer, start_scorer
from .scoring import as_costs
from .screening import Screen


class Selection(NamedTuple):
    """Picks in order, on the Gaussians' device."""

    indices: Tensor
    """[count] in int64, into the candidates."""
    gains: Tensor
    """[count] in float64: each pick's gain, given the picks before it."""


class Choice(NamedTuple):
    """A selection with what the commands and the report say of it, all on the host."""

    indices: list[int]
    gains: list[float]
    new_space: list[float] | None  # the share of each pick's gain that is unseen space
    first_gains: list[float]  # [C]: each candidate's by itself, estimated if it was screened out
    lost: dict[int, str]  # why `max_pose_error` ruled each of these out. Their first gains are 0


def select_views(
    gaussians: Gaussians,
    candidates: Cameras,
    seen: Hessian,
    *,
    count: int = 1,
    criterion: CriterionLike = DEFAULT,
    screening: bool = True,
    max_pose_error: float | None = None,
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
) -> Selection:
    """Picks `count` different candidates, adding each to a copy of `seen` before the next.

    Ties go to the lowest index. With `costs` it picks by gain for each unit of cost, and still
    reports plain gains. The other arguments are those of `score_views`, but the criterion is
    "explore" unless one is given.

    For that criterion on a large job, every candidate is first estimated from a sample of the
    Gaussians, and only those that could win are scored in full. The gains returned are exact, and
    the sample is always the same. With `screening=False` the picks are exactly the greedy ones.

    With `max_pose_error`, in the scene's units, it passes over views in which a camera could not
    find its position that well, such as those of a blank wall. `pose_errors` gives the reasons.

    Raises:
        ValueError: If no candidate has any gain, or too few are within `max_pose_error`.

    >>> best = select_views(gaussians, candidates, seen, count=3)
    >>> candidates[best.indices].names
    """
    choice = choose_views(
        gaussians,
        candidates,
        seen,
        count=count,
        criterion=criterion,
        screening=screening,
        max_pose_error=max_pose_error,
        regularization=regularization,
        targets=targets,
        space=space,
        weights=weights,
        costs=costs,
        pixel_weights=pixel_weights,
        settings=settings,
        max_memory=max_memory,
        progress=progress,
        group=group,
    )
    if useless := choice.gains.count(0):
        message = (
            f"{useless} of the {count} picks have no gain, and are only the lowest indices left"
        )
        warnings.warn(message, stacklevel=2)
    return Selection(
        torch.tensor(choice.indices, dtype=torch.int64, device=gaussians.device),
        torch.tensor(choice.gains, dtype=torch.float64, device=gaussians.device),
    )


def choose_views(
    gaussians: Gaussians,
    candidates: Cameras,
    seen: Hessian,
    *,
    count: int,
    criterion: CriterionLike = DEFAULT,
    screening: bool = True,
    max_pose_error: float | None = None,
    costs: Tensor | None = None,
    group: Any = None,
    **options: Any,
) -> Choice:
    """`select_views` with the reasons, and with no warning of picks that gain nothing."""
    ranks = Ranks(group)
    with ranks.together():
        check_type("candidates", candidates, Cameras)
        check_type("screening", screening, bool)
        count, prices = as_count(count, len(candidates)), as_costs(costs, len(candidates)).tolist()
        shared = count, prices, screening, max_pose_error
        scorer = start_scorer(gaussians, candidates, seen, criterion, ranks, *shared, **options)
        memory = options.get("max_memory")
        lost = lost_views(gaussians, candidates, seen, max_pose_error, count, memory)
    return choose_by(scorer, count, prices, ranks, lost, screening=screening, is_prepared=False)


def choose_by(
    scorer: Scorer,
    count: int,
    prices: list[float],
    ranks: Ranks,
    lost: dict[int, str],
    *,
    screening: bool,
    is_prepared: bool,
) -> Choice:
    """The picks among a scorer's cameras, which are added to its history."""
    chosen = scorer.criterion
    screens = screening and is_worth_sketching(chosen)
    if screens and scorer.pipeline.device.type == "cpu":
        scorer.pipeline.keep_scratch()
    elif count > 1:
        scorer.pipeline.keep_moments(chosen.structure.layout)
    if not is_prepared:
        chosen.prepare(ranks)
    with ranks.together():
        search = Greedy(scorer, prices, ranks, _start_screen(scorer) if screens else None)
    search.left = search.left[~np.isin(search.left, list(lost))]
    picks: list[int] = []
    gains: list[float] = []
    for pick, value in search.picks(count):
        if value <= 0 and not picks:
            raise ValueError(f"no candidate has any gain: {_likely_cause(chosen)}")
        picks.append(pick)
        gains.append(value)
    shares = None
    if chosen.new_space is not None:  # only the rank that scored a pick knows its share
        own = [chosen.new_space[pick] for pick in picks]
        shares = ranks.maximum(torch.tensor(own, dtype=torch.float64, device="cpu")).tolist()
    first_gains = search.first_gains.nan_to_num(neginf=0).tolist() if picks else []
    return Choice(picks, gains, shares, first_gains, lost)


def _start_screen(scorer: Scorer) -> Screen:
    sketch = Sketch(scorer.criterion)
    scorer.reserve = sketch.budget
    return Screen(sketch)


def _likely_cause(criterion: Criterion) -> str:
    pipeline = criterion.pipeline
    if not pipeline.count:
        return "the scene has no Gaussians"
    if not any(step.batch.first_slots[-1] for step in pipeline.steps("")):
        return (
            "none of them sees a Gaussian. The cameras and the scene may be in different "
            "coordinate frames, or the poses in another convention"
        )
    return criterion.why_no_gain()


def select_keyframes(
    gaussians: Gaussians,
    cameras: Cameras,
    *,
    count: int,
    structure: str = "diagonal",
    parameters: str | Iterable[str] | None = None,
    settings: RenderSettings | None = None,
    depth_weight: float = 0.0,
    **options: Any,
) -> Selection:
    """The `count` cameras that best stand for all: `select_views` from an empty history.

    `options` are those of `select_views`, and the other arguments those of `hessian`.

    >>> keyframes = cameras[select_keyframes(gaussians, cameras, count=10).indices]
    """
    with Ranks(options.get("group")).together():
        check_type("cameras", cameras, Cameras)
        nothing = hessian(
            gaussians,
            cameras[:0],
            structure=structure,
            parameters=parameters,
            settings=settings,
            depth_weight=depth_weight,
        )
    return select_views(gaussians, cameras, nothing, count=count, **options)


def removal_losses(
    gaussians: Gaussians,
    cameras: Cameras,
    *,
    criterion: CriterionLike = IOptimality.name,
    regularization: float | None = None,
    weights: Tensor | None = None,
    structure: str = "diagonal",
    parameters: str | Iterable[str] | None = None,
    settings: RenderSettings | None = None,
    pixel_weights: Tensor | None = None,
    depth_weight: float = 0.0,
    max_memory: int | None = None,
    progress: Progress | None = None,
) -> Tensor:
    """What dropping each camera from the set would lose: its gain given all the others, as [C].

    Nothing is subtracted, since that leaves rounding as large as the regularization. The others are
    summed by halves, which holds log2(C) Hessians at a time. The arguments are those of `hessian`
    and `score_views`.

    >>> spare = removal_losses(gaussians, keyframes).argmin()
    """
    check_progress(progress)
    pipeline, nothing = start_hessian(
        gaussians, cameras, structure, parameters, settings, pixel_weights, depth_weight, max_memory
    )
    pipeline.keep_moments(nothing.information.structure.layout)
    chosen = make_criterion(criterion)
    if chosen.needs_cameras:
        raise ValueError(f"criterion {criterion} only picks views: rank them by I, T or D")
    weights = as_gaussian_weights(weights, len(nothing), pipeline.device)
    chosen.bind(Problem(pipeline, nothing.information, regularization, weights))
    chosen.prepare(Ranks(None))
    losses = torch.empty(len(cameras), dtype=torch.float64, device=pipeline.device)

    def descend(views: range, others: Information) -> None:
        """`others` holds all cameras outside `views`, and is used up."""
        if len(views) == 1:
            chosen.history = others
            losses[views[0]] = Scorer(chosen, None, owns_history=True).gains(views)[0]
            if progress is not None:
                progress(views.stop, len(cameras))
            return
        first, second = views[: len(views) // 2], views[len(views) // 2 :]
        with_second = others.copy()
        with_second.add_views(pipeline, second)
        descend(first, with_second)
        del with_second
        others.add_views(pipeline, first)
        descend(second, others)

    if len(cameras):
        descend(range(len(cameras)), nothing.information)
    return losses
