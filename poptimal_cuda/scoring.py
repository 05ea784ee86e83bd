"""How much each candidate view would add to what has been seen."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ._checks import as_floats, as_tensor, check_rows, check_type
from ._distributed import Team
from ._gains import Gain, make_gain
from ._pipeline import Pipeline
from .cameras import Cameras
from .criteria import INTEGRATED
from .gaussians import Gaussians
from .hessians import Hessian, Progress, check_progress
from .settings import RenderSettings


class Scorer:
    """Scores the pipeline's cameras against a history that can grow."""

    def __init__(self, gain: Gain, progress: Progress | None, *, owns_history: bool) -> None:
        check_progress(progress)
        self.gain, self.pipeline = gain, gain.pipeline
        self.owns_history = owns_history
        self.prepared = False
        self.progress, self.done, self.total = progress, 0, 0

    def advance(self, done: int) -> None:
        self.done = done
        if self.progress is not None:
            self.progress(done, self.total)

    def gains(self, indices: Sequence[int]) -> Tensor:
        """For the cameras at `indices`."""
        gain, device = self.gain, self.pipeline.device
        if not indices or not len(gain.seen):
            return torch.zeros(len(indices), dtype=torch.float64, device=device)
        if not self.prepared:
            gain.refresh()
            self.prepared = True
        count = len(self.pipeline.sizes)
        measured = torch.empty(count, dtype=torch.float64, device=device)
        self._measure(indices, measured)
        gains = gain.finish(
            measured if indices == range(count) else measured[list(indices)], indices
        )
        if False in (finite := list(map(math.isfinite, gains.tolist()))):
            name = self.pipeline.names[indices[finite.index(False)]]
            raise ValueError(
                f"the gain of camera {name!r} overflows float32: "
                "raise regularization, or bring the scene's units nearer to 1"
            )
        return gains

    def _measure(self, indices: Sequence[int], measured: Tensor) -> None:
        for step in self.pipeline.moments(self.gain.structure.layout, indices, self.gain.reserve):
            self.gain.measure(step, measured)
            self.advance(self.done + len(step))

    def add(self, index: int) -> None:
        """Adds a camera to the history, which is copied first if it is still the caller's."""
        gain = self.gain
        if not self.owns_history:
            gain.seen, self.owns_history = gain.seen._copy(gain.seen.device), True
        for step in self.pipeline.moments(gain.structure.layout, [index]):
            gain.seen._add(step)
            touched = step.blended() if gain.structure.name == "block" else None
        del step  # its memory is the factoring's now
        if self.prepared:
            gain.refresh(touched)


def start_gain(
    gaussians: Gaussians,
    candidates: Cameras,
    seen: Hessian,
    criterion: str | float,
    regularization: float | None,
    weights: Tensor | None,
    pixel_weights: Tensor | None,
    settings: RenderSettings | None,
    max_memory: int | None,
) -> Gain:
    """Checks the arguments of `score_views`. The history is copied only if it has to move."""
    check_type("gaussians", gaussians, Gaussians)
    check_type("candidates", candidates, Cameras)
    check_type("seen", seen, Hessian)
    seen._check_use(gaussians, settings)
    rules = seen.settings._rules(seen.depth_weight)
    pipeline = Pipeline(gaussians._scene(), candidates, rules, max_memory, pixel_weights)
    history = seen if seen.device == pipeline.device else seen._copy(pipeline.device)
    return make_gain(criterion, pipeline, history, regularization, weights)


def as_targets(
    targets: Cameras | None, criterion: str | float, gaussians: Gaussians, like: Pipeline
) -> Pipeline | None:
    if targets is None:
        return None
    check_type("targets", targets, Cameras)
    if criterion != INTEGRATED or not len(targets):
        came = f"{len(targets)} with criterion {criterion!r}"
        raise ValueError(f"targets must be some cameras, for criterion {INTEGRATED!r}, got {came}")
    budget = None if like.budget_is_default else like.budget
    return Pipeline(gaussians._scene(), targets, like.rules, budget)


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
    criterion: str | float = "D",
    regularization: float | None = None,
    targets: Cameras | None = None,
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
            target views. "fisherrf" gives tr(H_view Sigma).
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
    team = Team(group)
    with team.together():
        gain = start_gain(
            gaussians,
            candidates,
            seen,
            criterion,
            regularization,
            weights,
            pixel_weights,
            settings,
            max_memory,
        )
        prices = None if costs is None else as_costs(costs, len(candidates))
        aimed = as_targets(targets, criterion, gaussians, gain.pipeline)
        team.describe(gain.pipeline, criterion, regularization, seen.structure, seen.parameters)
        scorer = Scorer(gain, progress, owns_history=False)
    gain.study(team, aimed)
    with team.together():
        mine = team.share(len(candidates))
        scorer.total = len(mine)
        gains = scorer.gains(mine)
    gains = team.gather(gains, len(candidates))
    return gains if prices is None else gains / prices.to(gains.device)
