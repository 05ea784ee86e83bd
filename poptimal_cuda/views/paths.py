"""What the views along a path would add together."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain

import torch
from torch import Tensor

from ..criteria.base import Criterion
from ..criteria.custom import CriterionLike
from ..criteria.custom_runner import Custom
from ..engine.pipeline import Pipeline
from ..engine.ranks import Ranks
from ..engine.steps import Step
from ..raster.hessians import Hessian
from ..raster.pipelines import pipeline_for
from ..scene.cameras import Cameras
from ..scene.gaussians import Gaussians
from ..scene.settings import RenderSettings
from ..space.space_map import SpaceMap
from ..util.checks import as_floats, check_type
from ..util.progress import Progress, check_progress
from .legs import Leg, common_first, distinct_views, plan_legs
from .scorer import Scorer, start_scorer
from .scoring import as_costs
from .trail import Mark, Trail, has_joint_gain, joint_gain

_WORTH_KEEPING = 1.1  # uses of the average view. Under that, rendering again is cheaper


def score_paths(
    gaussians: Gaussians,
    paths: Iterable[Cameras],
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
) -> Tensor:
    """The joint gain of each path: [P] in float64. What its views have in common counts once.

    It is the sum of each view's gain, given `seen` and the views before it. Paths may differ in
    length. Those that start with the very same views share the work on them.

    Args:
        paths: A `Cameras` for each path, with its views in order.
        targets: By default, the distinct views of all the paths.
        costs: [P], such as lengths. The result is then the gain for each unit of cost.
        pixel_weights: [H, W], for every view.

    The other arguments are those of `score_views`.

    >>> best = paths[score_paths(gaussians, paths, seen, costs=lengths).argmax()]
    """
    paths = _as_paths(paths)
    prices = as_costs(costs, len(paths))
    check_progress(progress)
    views, routes = distinct_views(paths)
    if not len(views):
        pixel_weights = None
    elif pixel_weights is not None:
        size = views.shared_size("to take pixel_weights")
        pixel_weights = as_floats("pixel_weights", torch.as_tensor(pixel_weights).float(), *size)
    start = partial(
        start_scorer,
        gaussians,
        seen=seen,
        criterion=criterion,
        ranks=Ranks(None),
        regularization=regularization,
        targets=targets,
        space=space,
        weights=weights,
        pixel_weights=pixel_weights,
        settings=settings,
        max_memory=max_memory,
    )
    chosen = start(views).criterion
    gains = torch.zeros(len(paths), dtype=torch.float64, device=gaussians.device)
    if not len(views) or not len(gaussians):
        return gains
    chosen.prepare(Ranks(None))

    def scorer_for(route: list[int], before: Criterion) -> Scorer:
        cameras, weight = views[route], seen.depth_weight
        own = pipeline_for(gaussians, cameras, seen.settings, max_memory, pixel_weights, weight)
        return Scorer(before.with_candidates(own, cameras), None, owns_history=True)

    results: Iterable[tuple[list[int], Tensor]]
    if has_joint_gain(chosen):
        results = _at_the_ends(chosen, plan_legs(common_first(routes)))
    elif isinstance(chosen, Custom):  # it may keep a state of its own, which cannot be wound back
        results = (([index], _one_by_one(start(path))) for index, path in enumerate(paths))
    else:
        results = _along_the_way(chosen, plan_legs(routes), scorer_for)
    done = 0
    for ends, gain in results:
        for path in ends:
            gains[path] = gain
        if progress is not None:
            progress(done := done + len(ends), len(paths))
    if not gains.isfinite().all():
        raise ValueError(
            "the gain of a path overflows float32: raise regularization, or bring the scene's "
            "units nearer to 1"
        )
    return gains.clamp_(min=0) / prices.to(gains.device)


def _as_paths(paths: Iterable[Cameras]) -> list[Cameras]:
    if isinstance(paths, Cameras) or not isinstance(paths, Iterable):
        raise TypeError(
            f"paths must be a list with a Cameras for each path, got a {type(paths).__name__}"
        )
    paths = list(paths)
    for index, path in enumerate(paths):
        check_type(f"paths[{index}]", path, Cameras)
    return paths


def _at_the_ends(criterion: Criterion, legs: list[Leg]) -> Iterator[tuple[list[int], Tensor]]:
    """Views are only summed, and the criterion is consulted once for each path."""
    trail, marks = Trail(criterion.history), list[Mark]()
    gain = joint_gain(criterion, trail)
    for leg, steps in zip(legs, _moments(criterion, legs), strict=True):
        if leg.resumes:
            trail.rewind(marks.pop() if leg.closes else marks[-1])
        for step in steps:
            trail.note(step)
            trail.history.add(step)
        if leg.ends:
            yield leg.ends, gain()
        if leg.forks:
            marks.append(trail.mark())


def _moments(criterion: Criterion, legs: list[Leg]) -> Iterator[Iterator[Step]]:
    """Each leg's steps, which must be used up before the next leg's."""
    pipeline, layout = criterion.pipeline, criterion.structure.layout
    order = list(chain.from_iterable(leg.views for leg in legs))
    if len(order) > _WORTH_KEEPING * len(pipeline.sizes):
        pipeline.keep_moments(layout)
    if pipeline.cache is not None:  # which gives views in an order of its own
        return (pipeline.moments(layout, leg.views) for leg in legs)
    return _cut(pipeline, layout, order, [len(leg.views) for leg in legs])


def _cut(
    pipeline: Pipeline, layout: str, order: list[int], lengths: list[int]
) -> Iterator[Iterator[Step]]:
    """Full batches that run on across the legs, since a leg alone would not fill a GPU."""
    batches, left = pipeline.moments(layout, order), list[Step]()

    def take(count: int) -> Iterator[Step]:
        while count:
            step = left.pop() if left else next(batches)
            if count < len(step):
                left.append(step.part(count, len(step)))
                step = step.part(0, count)
            count -= len(step)
            yield step

    yield from map(take, lengths)
    next(batches, None)  # lets the pipeline hand its scratch back


def _along_the_way(
    criterion: Criterion, legs: list[Leg], scorer_for: Callable[[list[int], Criterion], Scorer]
) -> Iterator[tuple[list[int], Tensor]]:
    """For a criterion under which the order matters, each view is scored and then added."""
    trail, marks = Trail(criterion.history), list[tuple[Mark, Criterion, Tensor]]()
    criterion.history, criterion.pipeline.cache = trail.history, None
    total = trail.start.values.new_zeros((), dtype=torch.float64)
    for leg in legs:
        if leg.resumes:
            mark, criterion, total = marks.pop() if leg.closes else marks[-1]
            trail.rewind(mark)
        if leg.views:
            scorer = scorer_for(leg.views, criterion)
            criterion, total = scorer.criterion, total + _one_by_one(scorer, trail)
        if leg.ends:
            yield leg.ends, total
        if leg.forks:
            marks.append((trail.mark(), criterion, total))


def _one_by_one(scorer: Scorer, trail: Trail | None = None) -> Tensor:
    """The summed gains of all the scorer's candidates, each of which then joins its history."""
    pipeline, layout = scorer.pipeline, scorer.criterion.structure.layout
    pipeline.keep_moments(layout)
    for step in pipeline.moments(layout):  # as one batch, and not a view at a time
        if trail is not None:
            trail.note(step)
    total = torch.zeros((), dtype=torch.float64, device=pipeline.device)
    for index in range(len(pipeline.sizes)):
        total += scorer.gains([index])[0]
        scorer.add(index)
    pipeline.cache = None
    return total
