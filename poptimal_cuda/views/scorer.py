"""Runs a criterion over the candidates, against a history that can grow."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from ..criteria import make_criterion
from ..criteria.base import Context, Criterion, Problem, as_gaussian_weights
from ..criteria.custom import CriterionLike
from ..engine.ranks import Ranks
from ..raster.hessians import Hessian
from ..raster.pipelines import pipeline_for
from ..scene.cameras import Cameras
from ..scene.gaussians import Gaussians
from ..scene.settings import RenderSettings
from ..space.space_map import SpaceMap
from ..util.checks import check_type
from ..util.progress import Progress, check_progress


class Scorer:
    """Takes a criterion that is bound to its problem."""

    def __init__(
        self, criterion: Criterion, progress: Progress | None, *, owns_history: bool
    ) -> None:
        check_progress(progress)
        self.criterion, self.pipeline = criterion, criterion.pipeline
        self.owns_history = owns_history
        self.is_factorized = False
        self.reserve = 0  # bytes of the pipeline's budget that something else has taken
        self.progress, self.done, self.total = progress, 0, 0

    def advance(self, done: int) -> None:
        self.done = done
        if self.progress is not None:
            self.progress(done, self.total)

    def catch_up(self) -> None:
        """Factorizes the history, unless that is done."""
        if not self.is_factorized:
            self.criterion.factorize()
            self.is_factorized = True

    def gains(self, indices: Sequence[int]) -> Tensor:
        """For the cameras at `indices`."""
        return self.finish(self.measure(indices), indices)

    def measure(self, indices: Sequence[int]) -> Tensor:
        """What the criterion measures of those cameras."""
        criterion, device, count = self.criterion, self.pipeline.device, len(self.pipeline.sizes)
        if not indices or not len(criterion.history):
            return torch.zeros(len(indices), dtype=torch.float64, device=device)
        self.catch_up()
        measured = torch.empty(count, dtype=torch.float64, device=device)
        reserve = criterion.reserve + self.reserve
        for step in self.pipeline.moments(criterion.structure.layout, indices, reserve):
            criterion.measure(step, measured)
            self.advance(self.done + len(step))
        return measured if list(indices) == list(range(count)) else measured[list(indices)]

    def finish(self, measured: Tensor, indices: Sequence[int]) -> Tensor:
        """From those numbers to gains."""
        if not indices or not len(self.criterion.history):
            return measured
        gains = self.criterion.finish(measured, indices)
        if False in (finite := list(map(math.isfinite, gains.tolist()))):
            name = self.pipeline.names[indices[finite.index(False)]]
            raise ValueError(
                f"the gain of camera {name!r} overflows float32: "
                "raise regularization, or bring the scene's units nearer to 1"
            )
        return gains

    def add(self, index: int) -> None:
        """Adds a camera to the history, which is copied first if it is still the caller's."""
        criterion = self.criterion
        if not self.owns_history:
            criterion.history, self.owns_history = criterion.history.copy(), True
        for step in self.pipeline.moments(criterion.structure.layout, [index], self.reserve):
            criterion.history.add(step)
            touched = step.blended() if criterion.structure.name == "block" else None
        del step  # its memory is the factoring's now
        if self.is_factorized:
            criterion.factorize(touched)
        criterion.note_pick(index)


def start_scorer(
    gaussians: Gaussians,
    candidates: Cameras,
    seen: Hessian,
    criterion: CriterionLike,
    ranks: Ranks,
    *also_shared: object,
    regularization: float | None = None,
    targets: Cameras | None = None,
    space: SpaceMap | None = None,
    weights: Tensor | None = None,
    pixel_weights: Tensor | None = None,
    settings: RenderSettings | None = None,
    max_memory: int | None = None,
    progress: Progress | None = None,
) -> Scorer:
    """Checks the arguments of `score_views`. The ranks must agree on them and on `also_shared`."""
    check_type("gaussians", gaussians, Gaussians)
    check_type("candidates", candidates, Cameras)
    check_type("seen", seen, Hessian)
    seen.check_use(gaussians, settings)
    chosen, depth_weight = make_criterion(criterion), seen.depth_weight
    pipeline = pipeline_for(
        gaussians, candidates, seen.settings, max_memory, pixel_weights, depth_weight
    )
    has_moved = seen.device != pipeline.device
    history = seen.information.copy(pipeline.device) if has_moved else seen.information
    weights = as_gaussian_weights(weights, len(seen), pipeline.device)
    problem = Problem(pipeline, history, regularization, weights)
    if targets is not None:
        check_type("targets", targets, Cameras)
        if not chosen.takes_targets or not len(targets):
            came = f"{len(targets)} with criterion {criterion!r}"
            raise ValueError(
                f"targets must be some cameras, for criterion explore or I, got {came}"
            )
        problem.targets = pipeline_for(
            gaussians, targets, seen.settings, max_memory, None, depth_weight
        )
    if space is not None:
        check_type("space", space, SpaceMap)
        if not chosen.needs_cameras:
            raise ValueError(f"space is only for criterion explore, got criterion {criterion!r}")
    if chosen.needs_cameras:
        past = candidates[:0] if seen.cameras is None else seen.cameras
        problem.context = Context(gaussians, seen.settings, candidates, past, targets, space)
        also_shared += (past.viewmats, space and space.pack()[0])
    chosen.bind(problem)
    # A function's own repr has its address, which differs from rank to rank.
    named = criterion if isinstance(criterion, str | int | float) else chosen
    asked = (named, regularization, seen.structure, seen.parameters, weights, problem.targets)
    ranks.describe(pipeline, *asked, *also_shared)
    return Scorer(chosen, progress, owns_history=has_moved)
