"""Where a view's gain comes from: its part on each Gaussian."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from ..criteria.base import Criterion, Problem
from ..criteria.custom import BlockCriterion, Chunk, CriterionLike
from ..criteria.custom_runner import Custom
from ..criteria.fisherrf_score import FisherRFScore
from ..criteria.i_optimality import IOptimality
from ..criteria.p_optimality import POptimality
from ..engine.ranks import Ranks
from ..raster.hessians import Hessian
from ..scene.cameras import Cameras
from ..scene.gaussians import Gaussians
from .scorer import start_scorer


def gaussian_gains(
    gaussians: Gaussians,
    candidates: Cameras,
    seen: Hessian,
    *,
    criterion: CriterionLike = "D",
    regularization: float | None = None,
    targets: Cameras | None = None,
    weights: Tensor | None = None,
    pixel_weights: Tensor | None = None,
    max_memory: int | None = None,
) -> Iterator[Tensor]:
    """For each candidate in turn, [N] in float64 that add up to its gain in `score_views`.

    Only one is held at a time. The gains of T, A, I and other powers are not sums, and are shared
    out by each Gaussian's part in the change. A criterion with its own `total` gives what that
    would be passed, times the weights. The arguments are those of `score_views`.

    >>> best_for_each = torch.stack(list(gaussian_gains(gaussians, cameras, seen))).argmax(0)
    """
    ranks = Ranks(None)
    chosen = start_scorer(
        gaussians,
        candidates,
        seen,
        criterion,
        ranks,
        regularization=regularization,
        targets=targets,
        weights=weights,
        pixel_weights=pixel_weights,
        max_memory=max_memory,
    ).criterion
    is_users = type(chosen) is Custom
    if not is_users and (chosen.needs_cameras or math.isinf(chosen.power or 0)):
        raise ValueError(
            f"criterion {criterion} does not add up over Gaussians: use D, T, A, I or fisherrf"
        )
    if not len(gaussians):
        return (torch.zeros(0, dtype=torch.float64, device=gaussians.device) for _ in candidates)
    chosen.prepare(ranks)
    chosen.factorize()
    return _each_view(chosen, _in_torch(chosen), is_shared_out=not is_users)


def _each_view(chosen: Criterion, twin: Custom, is_shared_out: bool) -> Iterator[Tensor]:
    pipeline = chosen.pipeline
    measured = torch.zeros(len(pipeline.sizes), dtype=torch.float64, device=pipeline.device)
    for index in range(len(measured)):
        for step in pipeline.moments(chosen.structure.layout, [index], twin.reserve):
            parts = twin.gaussian_gains(step)
            if is_shared_out:
                chosen.measure(step, measured)
        if is_shared_out:
            parts *= chosen.finish(measured[[index]], [index]) / parts.sum().clamp(min=1e-300)
        yield parts


def _in_torch(chosen: Criterion) -> Custom:
    """The same criterion on the public interface, as the score kernel keeps only a view's sum."""
    if isinstance(chosen, Custom):
        return chosen
    regularization = chosen.regularization
    if isinstance(chosen, IOptimality):
        twin, regularization = Custom(_ScaledFall(chosen.scales)), 0
    elif isinstance(chosen, FisherRFScore):
        twin = Custom(lambda history, view: _trace(_solve(history, view)))
    else:
        assert chosen.power is not None
        twin = POptimality(chosen.power)
    twin.bind(Problem(chosen.pipeline, chosen.history, regularization, chosen.weights))
    twin.factorize()
    return twin


class _ScaledFall(BlockCriterion):
    """Criterion I: the fall in the trace of (S H S + 1)^-1, for the prior's deviations S."""

    regularization = 0.0

    def __init__(self, scales: Tensor) -> None:
        self.scales = scales

    def gains(self, chunk: Chunk) -> Tensor:
        count, parts, side, _ = chunk.view.shape
        scales = self.scales[chunk.rows].to(chunk.view)
        scales = torch.nn.functional.pad(scales, (0, parts * side - scales.shape[1]))
        rows, columns = scales.view(count, parts, side, 1), scales.view(count, parts, 1, side)
        before, added = chunk.history * rows * columns, chunk.view * rows * columns
        before.diagonal(dim1=2, dim2=3).add_(1)
        # A^-1 - (A + B)^-1 = (A + B)^-1 B A^-1, in which nothing cancels.
        return _trace(_solve(before + added, _solve(before, added).mT))


def _solve(blocks: Tensor, right: Tensor) -> Tensor:
    return right / blocks if blocks.shape[-1] == 1 else torch.linalg.solve_ex(blocks, right).result


def _trace(blocks: Tensor) -> Tensor:
    """[n]. Those that are taken here are negative only by rounding."""
    return blocks.diagonal(dim1=2, dim2=3).sum((1, 2)).clamp(min=0)
