"""From which sides each cell has been seen."""

import math
from typing import Any

import torch
from torch import Tensor

from ..engine.memory import check_fits
from ..space.arguments import as_amounts, as_float32, as_points, as_span
from ..space.kernels import Bricks, Span, engine_for
from ..space.lenses import as_views
from ..space.raymap import RayMap, occluders_of
from ..util.checks import as_floats


class ViewHistory:
    """With d the unit vector from a cell to a camera, the weighted sums of 1, d and d d^T.

    Points are [V, 3], or a batch [B, V, 3] padded with NaN, and their device picks the back end.
    It can start from stored sums: `counts` is then the trace of `second_moment` unless given.

    Attributes:
        counts: [..., V].
        first_moment: [..., V, 3].
        second_moment: [..., V, 3, 3].
    """

    def __init__(
        self,
        points: Tensor,
        counts: Tensor | None = None,
        second_moment: Tensor | None = None,
        first_moment: Tensor | None = None,
    ) -> None:
        self.points = as_float32(as_points("points", points))
        shape = self.points.shape[:-1]

        def given(name: str, value: Tensor | None, *more: int) -> Tensor:
            if value is None:
                return self.points.new_zeros(*shape, *more)
            return (
                as_float32(as_floats(name, value, *shape, *more))
                .to(self.points.device)
                .nan_to_num(0)
            )

        self.first_moment = given("first_moment", first_moment, 3)
        self.second_moment = given("second_moment", second_moment, 3, 3)
        traces = self.second_moment.diagonal(dim1=-2, dim2=-1).sum(-1)
        self.counts = as_amounts(
            "counts", traces if counts is None else counts, self.points, *shape
        )

    def __repr__(self) -> str:
        return f"ViewHistory({list(self.counts.shape)}, on {self.points.device})"

    def copy(self) -> "ViewHistory":
        return ViewHistory(self.points, self.counts, self.second_moment, self.first_moment)

    def add(self, centers: Tensor, weights: Tensor | None = None) -> "ViewHistory":
        """Adds camera centers [..., K, 3] in place, with weights [..., K, V] that default to 1.

        A center that is not finite is padding.
        """
        centers = as_points("centers", centers).to(self.points.device)
        *batch, size = self.counts.shape
        if centers.ndim == 3:
            as_floats("centers", centers, *batch, "K", 3)
        if weights is not None:
            weights = as_amounts("weights", weights, self.points, *batch, centers.shape[-2], size)
        for k in range(centers.shape[-2]):
            offsets = (centers[..., k, None, :] - self.points).float()
            weight = offsets.isfinite().all(-1) * (1.0 if weights is None else weights[..., k, :])
            directions = torch.nn.functional.normalize(
                offsets.nan_to_num(0, 0, 0), dim=-1, eps=1e-30
            )
            self.counts += weight
            self.first_moment += (weighted := weight[..., None] * directions)
            self.second_moment.addcmul_(weighted[..., :, None], directions[..., None, :])
        return self

    def observe(
        self,
        cameras: Any,
        *,
        ray_map: RayMap | None = None,
        near: float = 0.01,
        far: float = math.inf,
    ) -> "ViewHistory":
        """Adds each camera, in place, to the cells that it sees."""
        views, span = as_views(cameras), as_span(near, far)
        lenses, occluders = (
            lenses_for(self.points, views),
            occluders_of(ray_map, self.points.device),
        )
        for k in range(lenses.shape[1]):
            seen = cover(self.points, lenses[:, k : k + 1], span, occluders)
            self.add(views.centers[..., k : k + 1, :], seen)
        return self


def lenses_for(points: Tensor, cameras: Any) -> Tensor:
    return as_views(cameras).lenses(points.device, len(points) if points.ndim == 3 else None)


def cover(points: Tensor, lenses: Tensor, span: Span, occluders: Bricks | None) -> Tensor:
    batch = points if points.ndim == 3 else points[None]
    shape = (len(batch), lenses.shape[1], batch.shape[1])
    check_fits("a mask for each camera", math.prod(shape), points.device, "take fewer at a time")
    visible = torch.empty(shape, dtype=torch.int8, device=points.device)
    engine_for(points.device).cover(batch, lenses.contiguous(), span, occluders, visible)
    return (visible if points.ndim == 3 else visible[0]).view(torch.bool)


def visibility(
    points: Tensor,
    cameras: Any,
    *,
    ray_map: RayMap | None = None,
    near: float = 0.01,
    far: float = math.inf,
) -> Tensor:
    """[..., K, V]: whether each of a few cameras has each point in view, and not hidden."""
    points = as_float32(as_points("points", points))
    return cover(
        points,
        lenses_for(points, cameras),
        as_span(near, far),
        occluders_of(ray_map, points.device),
    )
