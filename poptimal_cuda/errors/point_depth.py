"""Rough depth images from the sparse points of a capture, before there is any model."""

import torch
from torch import Tensor
from torch.nn import functional

from ..scene.cameras import Cameras
from ..space.depth import DepthViews

SIZE = (12, 16)  # height and width
_PAIRS = 8_000_000  # of a camera and a point, where no tracks say which see which
_FEWEST_POINTS = 4000
_AT_ONCE = 200_000  # pairs
_PER_FRAME = 500  # observations, on average
_POWER = 3  # depths are averaged to the minus this, so that what is hidden counts for little
_NEAREST = 0.2  # of a frame's typical depth: anything nearer is a stray point


def depth_from_points(
    cameras: Cameras, points: Tensor, tracks: Tensor | None
) -> tuple[DepthViews, Tensor]:
    """Each camera's depth, and [C, h, w] whether a pixel has a point or only borrows its depth.

    `tracks` [m, 2] are pairs of a camera and a point that it sees. All is on the CPU.
    """
    origin = cameras.centers.mean(0)
    views = DepthViews.of(cameras, torch.empty(len(cameras), *SIZE, device="cpu"), origin)
    local = functional.pad((points - origin).float(), (0, 1), value=1)
    turned = views.rotations.clone()
    turned[:, :2] = (
        views.lenses[:, :2, None] * turned[:, :2] + views.lenses[:, 2:, None] * turned[:, 2:]
    )
    projections = torch.cat([turned, -turned @ views.centers[:, :, None]], dim=2)

    found, untracked = [], torch.ones(len(cameras), dtype=torch.bool, device="cpu")
    if tracks is not None:
        untracked[tracks[:, 0]] = False
        for some in _sample(tracks, _PER_FRAME * len(cameras)).split(_AT_ONCE):
            frames, rows = some.unbind(1)
            found.append(_framed(frames, (projections[frames] * local[rows, None]).sum(2).T))
    if len(rest := untracked.nonzero()[:, 0]):
        sample = _sample(local, max(_FEWEST_POINTS, _PAIRS // len(rest))).T.contiguous()
        for frames in rest.split(max(1, _AT_ONCE // sample.shape[1])):
            projected = (projections[frames].transpose(0, 1) @ sample).flatten(1)
            found.append(_framed(frames.repeat_interleave(sample.shape[1]), projected))
    pixels, z = (torch.cat(parts) for parts in zip(*found, strict=True))
    if not len(z):
        raise ValueError("no camera sees a point: they may be in different coordinate frames")

    frames, overall = pixels // (SIZE[0] * SIZE[1]), z.log().mean()
    counts, logs = (frames.bincount(weights, len(cameras)) for weights in (None, z.log()))
    typical = ((logs + overall) / (counts + 1)).exp()
    nearness = (typical[frames] / z).clamp_(1e-3, 1 / _NEAREST).pow_(_POWER)
    sums = torch.stack([pixels.bincount(w, views.depth.numel()).float() for w in (nearness, None)])
    sums = sums.view(2, len(cameras), *SIZE)
    has_points = sums[1] > 0
    around = functional.avg_pool2d(sums, 5, 1, 2)
    total, count = sums + 0.05 * around + 1e-4
    return views._replace(
        depth=typical[:, None, None] * (total / count).pow(-1 / _POWER)
    ), has_points


def _sample(rows: Tensor, count: int) -> Tensor:
    if len(rows) <= count:
        return rows
    return rows[
        torch.randint(len(rows), (count,), generator=torch.Generator().manual_seed(0), device="cpu")
    ]


def _framed(frames: Tensor, projected: Tensor) -> tuple[Tensor, Tensor]:
    """Of projections [3, n], those in frame: each one's pixel among all frames', and its z."""
    x, y, z = projected
    kept = (torch.minimum(torch.minimum(x, z - x), torch.minimum(y, z - y)) > 0).nonzero()[:, 0]
    x, y, z = projected[:, kept]
    column, row = (
        (part / z * n).long().clamp_(max=n - 1) for part, n in ((x, SIZE[1]), (y, SIZE[0]))
    )
    return (frames[kept] * SIZE[0] + row) * SIZE[1] + column, z
