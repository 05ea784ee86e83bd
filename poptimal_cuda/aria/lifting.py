"""From the feature maps of logged frames to features of points."""

import math
from typing import Any

import torch
from torch import Tensor

from ..space.arguments import as_amounts, as_float32, as_points
from ..space.kernels import engine_for
from ..space.lenses import as_views
from ..util.checks import as_floats, as_integer, as_number, as_tensor, check_choice
from ..util.units import MILLIMETRES, WRONG_UNIT, as_depths
from .bank import FeatureBank

_PAIRS = 1 << 19  # of a frame and a point, at a time


def lift_features(
    points: Tensor,
    feature_maps: Tensor,
    cameras: Any,
    *,
    observations: Tensor | None = None,
    depth: Tensor | None = None,
    is_range: bool = False,
    gate: str | None = None,
    tolerance: float = 0.1,
    zbuffer_size: int = 48,
    confidence: Tensor | None = None,
    frame_weights: Tensor | None = None,
    near: float = 0.01,
    far: float = math.inf,
    point_ids: Tensor | None = None,
    frame_ids: Tensor | None = None,
    source: str = "",
) -> FeatureBank:
    """Averages bilinear samples of maps [F, C, h, w] at points [N, 3], where they are seen.

    A map covers its camera's whole image, at any resolution. A point with a NaN is padding.

    Args:
        observations: [F, N]: whether each frame is known to have observed each point.
        depth: [F, H, W]: z, or with `is_range` the distance along the ray. A point is seen if it is
            within `tolerance` of its pixel's, as a share.
        gate: By default "observations" if they are given, else "depth", else "zbuffer": a point is
            seen unless another in its bin, of `zbuffer_size` each way, is nearer by `tolerance`.
            "none" takes every point in view.
        confidence: [N]. It is the same in each of a point's frames, so it only drops those with 0.
        frame_weights: [F].
        source: Kept in the result, as are `point_ids` [N] and `frame_ids` [F].
    """
    points, views = as_points("points", points, batched=False), as_views(cameras)
    size, frames, device = len(points), len(views), points.device
    maps = as_floats("feature_maps", feature_maps, frames, "C", "h", "w").detach()
    given = {"observations": observations, "depth": depth, "zbuffer": True, "none": True}
    gate = gate or next(name for name, value in given.items() if value is not None)
    check_choice("gate", gate, [name for name, value in given.items() if value is not None])
    if gate == "observations":
        observed = (
            as_floats(
                "observations",
                as_tensor("observations", observations).to(device, torch.float16),
                frames,
                size,
            )
            > 0
        )
    elif gate == "depth":
        depths = as_depths("depth", depth, frames, "H", "W")
    slack, bins = (
        as_number("tolerance", tolerance, 0, 1e9),
        as_integer("zbuffer_size", zbuffer_size, 1, 4096),
    )
    trust, worth = (
        points.new_ones(count, dtype=torch.float32)
        if value is None
        else as_amounts(name, value, points, count)
        for name, value, count in (
            ("confidence", confidence, size),
            ("frame_weights", frame_weights, frames),
        )
    )
    ids = _ids("point_ids", point_ids, size), _ids("frame_ids", frame_ids, frames)

    sums, totals = trust.new_zeros(size, maps.shape[1]), trust.new_zeros(size)
    in_view = torch.empty(frames, size, dtype=torch.bool, device=device)
    visible, counts = torch.empty_like(in_view), torch.zeros(size, dtype=torch.int64, device=device)
    compared = counts.new_zeros(2)  # points that have a depth, and those far in front of it
    step = max(1, _PAIRS // max(1, size))
    for run in (slice(first, first + step) for first in range(0, frames, step)):
        seen, sizes = views[run].project(points, near=near, far=far), views.sizes[run].to(device)
        x, y = (as_float32(seen.pixels[..., axis] / sizes[:, axis, None]) for axis in (0, 1))
        passes = seen.inside
        if gate == "observations":
            passes = passes & observed[run]
        elif gate == "depth":
            measured = (
                depths[run]
                .to(device)
                .flatten(1)
                .gather(1, _bins(x, y, depths.shape[2], depths.shape[1]))
            )
            ratios = (measured / (seen.distance if is_range else seen.depth)).where(passes, 0)
            compared += torch.stack(
                [((ratios > r) & ratios.isfinite()).sum() for r in (0, WRONG_UNIT)]
            )
            passes = passes & ((1 / ratios - 1).abs() <= slack)
        elif gate == "zbuffer":
            bin_indices, distances = _bins(x, y, bins, bins), seen.distance.where(passes, math.inf)
            nearest = distances.new_full((len(x), bins * bins), math.inf)
            nearest.scatter_reduce_(1, bin_indices, distances, "amin")
            passes = passes & (distances <= (1 + slack) * nearest.gather(1, bin_indices))
        in_view[run], visible[run] = seen.inside, passes
        weights = (worth[run, None] * (trust > 0)).where(passes, 0)
        engine_for(device).sample(maps[run].to(device, torch.float32), x, y, weights, sums)
        totals += weights.sum(0)
        counts += weights.sign().sum(0).long()
    if gate == "depth" and 10 * compared[1] > 9 * compared[0]:
        raise ValueError(f"depth is over {WRONG_UNIT} times that of the points: {MILLIMETRES}")
    features = sums.div_(totals.where(totals > 0, 1)[:, None])
    return FeatureBank(points, features, counts, trust, in_view, visible, *ids, gate, str(source))


def _bins(x: Tensor, y: Tensor, width: int, height: int) -> Tensor:
    """From shares of an image. What lies outside it goes to some bin."""
    column, row = (
        (n * share).clamp_(0, n - 1).floor_().nan_to_num_(0)
        for share, n in ((x, width), (y, height))
    )
    return row.long() * width + column.long()


def _ids(name: str, ids: Tensor | None, count: int) -> Tensor:
    given = torch.arange(count, device="cpu") if ids is None else ids
    if not isinstance(given, Tensor):
        given = torch.as_tensor(given, device="cpu")
    if given.shape != (count,) or given.is_floating_point():
        raise ValueError(
            f"{name} must be {count} integers, got {given.dtype} of shape {list(given.shape)}"
        )
    return given
