"""The mean, max and spread of point features over a target and over each candidate's frustum."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from ..space.arguments import as_float32, as_points, as_span
from ..space.boxes import Box
from ..space.kernels import Pools, engine_for
from ..util.checks import as_floats
from .directions import lenses_for


class Pool(NamedTuple):
    """[..., C] each, but for the count. An empty pool is zeros."""

    mean: Tensor
    max: Tensor
    std: Tensor
    """Over the count, not over one less."""
    count: Tensor  # type: ignore[assignment]


class Pooled(NamedTuple):
    target: Pool
    """Of the points in the box: [C]."""
    frustum: Pool
    """Of those in each camera's view, hidden or not: [Q, C]."""
    both: Pool
    """[Q, C]."""


def pool_features(
    points: Tensor,
    features: Tensor,
    cameras: Any,
    box: Any = None,
    *,
    near: float = 0.01,
    far: float = math.inf,
) -> Pooled:
    """Pools features [N, C] of points [N, 3], or a batch of both in which NaN points are padding.

    Without a box every point is the target's. It is differentiable in the features, and holds
    nothing of size cameras x points.
    """
    points = as_points("points", points)
    features = as_floats("features", features, *points.shape[:-1], "C")
    if not features.shape[-1] or features.device != points.device:
        came = f"{features.shape[-1]} on {features.device}"
        raise ValueError(
            f"features must have channels, on {points.device} as the points are, got {came}"
        )
    lenses, span, is_batch = lenses_for(points, cameras), as_span(near, far), points.ndim == 3
    coordinates = as_float32((points if is_batch else points[None]).mT)
    values = (features if is_batch else features[None]).float().contiguous()

    def pooled(admitted: Tensor, views: Tensor | None) -> Pool:
        mask = admitted.view(len(values), values.shape[1]).to(torch.int8)
        parts = pool(values, Pools(coordinates, views, mask, values.detach(), span))
        parts = tuple(part[:, 0] if views is None else part for part in parts)
        return Pool(*(parts if is_batch else (part[0] for part in parts)))

    is_real = coordinates.sum(1).isfinite()
    frustum = pooled(is_real, lenses)
    if box is None:
        return Pooled(pooled(is_real, None), frustum, frustum)
    inside = Box.of(box).contains(points)
    return Pooled(pooled(inside, None), frustum, pooled(inside, lenses))


class _Pool(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, features: Tensor, pools: Pools) -> tuple[Tensor, ...]:
        shape = (
            len(features),
            1 if pools.lenses is None else pools.lenses.shape[1],
            features.shape[2],
        )
        results = features.new_empty(3, *shape)
        best = features.new_empty(shape, dtype=torch.int64)
        counts = features.new_empty(shape[:2], dtype=torch.int64)
        engine_for(features.device).pool(pools, results, best, counts)
        mean, most, std = (result.clone() for result in results)
        ctx.pools, ctx.best = pools, best
        ctx.save_for_backward(features, mean, std, counts)
        ctx.mark_non_differentiable(counts)
        return mean, most, std, counts

    @staticmethod
    @once_differentiable
    def backward(
        ctx: Any, by_mean: Tensor, by_max: Tensor, by_std: Tensor, _: None
    ) -> tuple[Tensor, None]:
        features, mean, std, counts = ctx.saved_tensors
        gradients, members = torch.zeros_like(features), counts[..., None]
        if features.numel():
            gradients.scatter_add_(1, ctx.best, by_max * (members > 0))
            slopes = (by_std / (members * std)).where(std > 0, 0)
            terms = torch.stack([by_mean / members.clamp(min=1), slopes, mean], dim=2)
            engine_for(features.device).unpool(ctx.pools, terms.contiguous(), gradients)
        return gradients, None


pool: Callable[..., tuple[Tensor, ...]] = _Pool.apply
