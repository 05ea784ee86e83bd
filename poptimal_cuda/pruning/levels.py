"""Pruning to a share, a count or a PSNR, and several levels of detail from one run."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ..scene.cameras import Cameras
from ..scene.gaussians import Gaussians
from ..scene.settings import RenderSettings, resolve_settings
from ..util.checks import as_integer, as_number, check_type
from ..util.progress import Progress, check_progress
from .refit import Model, passes_for, shrink, surveyed
from .targets import Targets
from .viewpoints import choose_viewpoints

_STEPS = 112  # of fitting. Three times as many gain under 1 dB
_MOST_PSNR = 70  # dB; the original's renders are kept in half precision
_TRIALS = 6  # of a count, for a PSNR
_WINDOW = (0.1, 0.7)  # dB above the PSNR asked for, at which the search ends
_SLOPES = (2.0, 6.0, 15.0)  # dB for a doubling of the count: the least, the usual and the most
_REFIT_GAIN = 3.0  # by which fitting usually divides the error that the importances add up to


class Level(NamedTuple):
    """A pruned model, and how it does at views that it was not fitted at."""

    gaussians: Gaussians
    psnr: float
    """In dB, against the original's renders, from the mean squared error of all those views."""
    cameras: Cameras
    """Those views."""
    errors: Tensor
    """[C]: the mean squared error of each, on the CPU."""


def prune(
    gaussians: Gaussians,
    cameras: Cameras | None = None,
    *,
    keep: float | None = None,
    count: int | None = None,
    psnr: float | None = None,
    effort: float = 1.0,
    settings: RenderSettings | None = None,
    seed: int = 0,
    max_memory: int | None = None,
    progress: Progress | None = None,
) -> Gaussians:
    """Fewer Gaussians, refitted to look like these. It needs no photographs.

    Give one of `keep`, `count` and `psnr`.

    Args:
        cameras: The model should stay good near these, and may lose what they do not see. Without
            them it should stay good from all sides, or indoors from wherever a visitor can go.
        keep: The share of the Gaussians to keep, above 0 and up to 1.
        count: The number to keep.
        psnr: Keep as few as stay within this many dB of the original's renders at new views.
        effort: A factor on the steps of fitting. With 0 the Gaussians that stay are not fitted.
        seed: For the views.

    The other arguments are those of `hessian`.

    >>> save_gaussians(prune(gaussians, keep=0.2), "small.ply")
    """
    (level,) = levels_of_detail(
        gaussians,
        cameras,
        keep=None if keep is None else [keep],
        count=None if count is None else [count],
        psnr=None if psnr is None else [psnr],
        effort=effort,
        settings=settings,
        seed=seed,
        max_memory=max_memory,
        progress=progress,
    )
    return level.gaussians


@torch.no_grad()
def levels_of_detail(
    gaussians: Gaussians,
    cameras: Cameras | None = None,
    *,
    keep: Sequence[float] | None = None,
    count: Sequence[int] | None = None,
    psnr: Sequence[float] | None = None,
    effort: float = 1.0,
    settings: RenderSettings | None = None,
    seed: int = 0,
    max_memory: int | None = None,
    progress: Progress | None = None,
) -> list[Level]:
    """`prune` for each of some shares, counts or PSNRs, in their order.

    Each level is made from the next larger, and all are fitted to the original.

    >>> [level.psnr for level in levels_of_detail(gaussians, keep=[0.5, 0.2, 0.05])]
    """
    check_type("gaussians", gaussians, Gaussians)
    if cameras is not None:
        check_type("cameras", cameras, Cameras)
        if not len(cameras):
            raise ValueError("cameras must hold at least one camera or be None, got none")
    if not len(gaussians):
        raise ValueError("gaussians must hold something to prune, got none")
    goals = _goals(len(gaussians), keep, count, psnr)
    check_progress(progress)
    original = gaussians.detach().replace(sh=gaussians.sh.detach())
    settings = original.fitted(resolve_settings(settings, gaussians.settings))
    effort, seed = as_number("effort", effort, 0, 1000), as_integer("seed", seed, 0, 2**53)
    original.prepared().check()

    views = choose_viewpoints(original, cameras, seed)
    job = _Job(Targets(original, views, settings, max_memory), effort)
    ordered = sorted(set(goals), reverse=True)
    job.report_to(progress, views.batch_size, [int(goal) for goal in ordered], psnr is not None)
    trial = _Trial(
        Model.of(job.targets.original.scene), torch.zeros(len(views.check), device="cpu")
    )
    levels = {}
    for goal in ordered:
        trial = job.to_count(trial, int(goal)) if psnr is None else job.to_psnr(trial, goal)
        pruned = (
            original.clone()
            if len(trial.model) == len(original)
            else _as_gaussians(trial.model, job, original)
        )
        levels[goal] = Level(pruned, trial.psnr, views.check, trial.errors)
    job.finish()
    return [levels[goal] for goal in goals]


def _goals(
    size: int,
    keep: Sequence[float] | None,
    count: Sequence[int] | None,
    psnr: Sequence[float] | None,
) -> list[float]:
    """Counts, or PSNRs."""
    given = {"keep": keep, "count": count, "psnr": psnr}
    named = {name: values for name, values in given.items() if values is not None}
    if len(named) != 1:
        came = " and ".join(named) or "none"
        raise ValueError(f"one of keep, count and psnr must be given, got {came}")
    ((name, values),) = named.items()
    if not hasattr(values, "__len__") or not len(values):
        raise TypeError(f"{name} must be a list with a number for each level, got {values!r}")
    if name == "psnr":
        return [as_number(name, value, 1, _MOST_PSNR) for value in values]
    if name == "count":
        return [min(size, as_integer(name, value, 1, math.inf)) for value in values]
    shares = [as_number(name, value, -math.inf, math.inf) for value in values]
    if wrong := [share for share in shares if not 0 < share <= 1]:
        raise ValueError(
            f"keep must be a share above 0 and up to 1, got {wrong[0]:g} (a number of Gaussians "
            "goes in count)"
        )
    return [max(1, round(share * size)) for share in shares]


class _Trial(NamedTuple):
    model: Model
    errors: Tensor  # [C], on the CPU

    @property
    def psnr(self) -> float:
        return -10 * float(self.errors.mean().log10())


class _Job:
    def __init__(self, targets: Targets, effort: float) -> None:
        self.targets, self.steps = targets, math.ceil(effort * _STEPS)
        self.progress: Progress | None = None
        self.done = self.total = self.batch_size = 0

    def report_to(
        self, progress: Progress | None, batch_size: int, counts: list[int], is_search: bool
    ) -> None:
        """A search's length is not known, so its total is a guess that is never passed."""
        size = self.targets.original.scene.means.shape[0]
        if is_search:
            total = 3 * len(counts) * passes_for(size, size // 5 + 1, self.steps, self.targets)
        else:
            pairs = zip([size, *counts], counts, strict=False)
            total = sum(
                passes_for(old, new, self.steps, self.targets) for old, new in pairs if new < old
            )
        self.progress, self.batch_size, self.total = progress, batch_size, total * batch_size

    def tick(self) -> None:
        if self.progress is not None and self.done + self.batch_size < self.total:
            self.done += self.batch_size
            self.progress(self.done, self.total)

    def finish(self) -> None:
        if self.progress is not None:
            self.progress(self.total, self.total)

    def to_count(self, start: _Trial, count: int, haste: float = 1.0) -> _Trial:
        if count >= len(start.model):
            return start
        steps = math.ceil(self.steps / haste)
        model = shrink(start.model, count, steps, self.targets, self.tick)
        return _Trial(model, self.targets.errors(model.scene(), self.targets.check).cpu())

    def to_psnr(self, start: _Trial, goal: float) -> _Trial:
        """The secant method on the log of the count. Each trial starts from the smallest pass."""
        aim, passed, failed, last = goal + sum(_WINDOW) / 2, start, 0, start
        if math.isfinite(start.psnr):
            wanted = len(start.model) * 2 ** ((aim - start.psnr) / _SLOPES[1])
        else:
            passed = start._replace(model=surveyed(start.model, self.targets, self.tick))
            costs = passed.model.importance().sort().values.cpu().double().cumsum(0)
            wanted = int(
                (costs > _REFIT_GAIN * 10 ** (-aim / 10) * self.targets.batch_values).sum()
            )
        for attempt in range(_TRIALS):
            if not failed < (count := max(1, round(wanted))) < len(passed.model):
                count = round(math.sqrt(max(failed, 1) * len(passed.model)))
            if passed.psnr < goal + _WINDOW[1] or not failed < count < 0.99 * len(passed.model):
                break
            trial = self.to_count(passed, count, haste=1.5 if math.isfinite(passed.psnr) else 1)
            slope = (trial.psnr - last.psnr) / math.log2(count / len(last.model))
            slope = min(max(slope, _SLOPES[0]), _SLOPES[2]) if math.isfinite(slope) else _SLOPES[1]
            if trial.psnr >= goal + _WINDOW[0]:
                passed = trial
            else:
                failed = count
                aim += _WINDOW[1] * (attempt >= _TRIALS - 3)  # the last trials had better pass
            wanted, last = count * 2 ** min(max((aim - trial.psnr) / slope, -3), 2), trial
        return passed


def _as_gaussians(model: Model, job: _Job, original: Gaussians) -> Gaussians:
    means, scales, quats, opacities, sh = model.scene()[:5]
    if original.means.dtype is torch.float64:
        means = means + original.means.new_tensor(job.targets.original.origin)
    return Gaussians(means, scales, quats, opacities, sh, original.settings)
