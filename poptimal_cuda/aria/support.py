"""What each candidate would see of the target, how new that is, and which make diverse branches."""

import enum
import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..space.arguments import as_amounts, as_float32, as_span
from ..space.kernels import engine_for
from ..space.lenses import Views
from ..space.raymap import RayMap, occluders_of
from ..util.checks import as_integer, as_number, as_tensor, check_type
from .directions import ViewHistory, cover, lenses_for

_PARTS = 256  # partial sums for each candidate, over all states
_PART_CELLS = 512


class Reason(enum.IntFlag):
    """The bits of `reasons`. All but the last two are ARIA-NBV's."""

    VALID = 1 << 0
    POSE_NOT_FINITE = 1 << 1
    TARGET_CROP_EMPTY = 1 << 15
    TARGET_SUPPORT_TOO_LOW = 1 << 16
    TARGET_VISIBILITY_TOO_LOW = 1 << 17
    SEMIDENSE_SUPPORT_TOO_LOW = 1 << 18
    IN_OCCUPIED_CELL = 1 << 29
    PATH_BLOCKED = 1 << 30


class Support(NamedTuple):
    """Each is [Q], or [B, Q]. With f = p_surf where a cell is seen, and sums over the cells:"""

    u_vis: Tensor
    """sum f. With a map, this is "valid support"."""
    u_info: Tensor
    """sum log(1 + f / (n + direction_weight tr M + regularization))."""
    u_dir: Tensor
    """sum f (1 - d^T M d / tr M). It cannot tell front from back."""
    u_signed: Tensor
    """sum f / (1 + s), with s = (tr M + 2 d.m + d^T M d) / 4. It can, and never rises."""
    u_scone: Tensor
    """u_dir over the number of cells."""
    u_hat: Tensor
    """The mean of f, counting only cells whose novelty in u_dir passes the threshold."""
    valid: Tensor
    reasons: Tensor
    """In int64: `Reason.VALID`, or every reason that applies."""


class Branches(NamedTuple):
    indices: Tensor
    """[..., count], in the order picked; -1 once no valid candidate is left."""
    gains: Tensor
    """[..., count]: each pick's feature, given the picks before it."""


def target_support_features(
    history: ViewHistory,
    p_surf: Tensor,
    cameras: Any,
    *,
    regularization: float = 1.0,
    near: float = 0.01,
    far: float = math.inf,
    direction_weight: float = 0.0,
    novelty_threshold: float = 0.5,
    ray_map: RayMap | None = None,
    start: Tensor | None = None,
    min_support: float = 0.0,
    min_visibility: float = 0.0,
    semidense_count: Tensor | float | None = None,
    min_semidense: float = 1.0,
) -> Support:
    """All features from one pass, which holds nothing of size candidates x cells.

    Args:
        history: The target's cells, and how they have been seen.
        p_surf: [..., V]: the chance that each is on the target's surface.
        cameras: The candidates: see `Views`.
        ray_map: With it, cells behind occupied ones are not seen, and a candidate in an occupied
            cell is invalid.
        start: [..., 3]: where the camera is now. With a map, a candidate is invalid if the straight
            way there meets an occupied cell.
        min_support: The sum of p_surf must pass this, and `u_vis` must pass `min_visibility`.
        semidense_count: The target's points, as a number or [B], which must reach `min_semidense`.

    >>> target_support_features(ViewHistory(cells).add(past), p_surf, candidates).u_info
    """
    check_type("history", history, ViewHistory)
    points, is_batch = history.points, history.points.ndim == 3
    chances = as_amounts("p_surf", p_surf, points, *points.shape[:-1])
    lenses = lenses_for(points, cameras)
    numbers = (
        as_number("regularization", regularization, 1e-15, 1e15),
        as_number("direction_weight", direction_weight, 0, 1e15),
        as_number("novelty_threshold", novelty_threshold, 0, 1),
    )
    tensors = (points, chances, history.counts, history.first_moment, history.second_moment)
    cells, *sums = (as_float32(tensor if is_batch else tensor[None]) for tensor in tensors)
    parts = max(1, min(-(-cells.shape[1] // _PART_CELLS), max(16, _PARTS // max(1, len(cells)))))
    partials = cells.new_empty(len(cells), parts, lenses.shape[1], 5, dtype=torch.float64)
    occluders = occluders_of(ray_map, points.device)
    engine_for(points.device).support(
        cells,
        lenses,
        as_span(near, far),
        occluders,
        sums[0],
        sums[1],
        sums[2],
        sums[3],
        numbers,
        partials,
    )
    vis, info, direction, signed, novel = partials.sum(1).float().unbind(-1)

    is_real, views = (cells[..., 0] + cells[..., 1] + cells[..., 2]).isfinite(), Views(lenses)
    count = is_real.sum(1, keepdim=True)
    support = (sums[0] * is_real).sum(1, keepdim=True)
    faults = {
        Reason.POSE_NOT_FINITE: ~views.valid,
        Reason.TARGET_CROP_EMPTY: count == 0,
        Reason.TARGET_SUPPORT_TOO_LOW: support
        <= as_number("min_support", min_support, 0, math.inf),
        Reason.TARGET_VISIBILITY_TOO_LOW: vis
        <= as_number("min_visibility", min_visibility, 0, math.inf),
    }
    if semidense_count is not None:
        given = as_tensor("semidense_count", semidense_count)
        known = as_amounts("semidense_count", given, points, *points.shape[:-2][: given.ndim])
        faults[Reason.SEMIDENSE_SUPPORT_TOO_LOW] = known[..., None] < min_semidense
    if ray_map is not None:
        faults[Reason.IN_OCCUPIED_CELL] = ray_map.occupancy(views.centers) > 0
        if start is not None:
            faults[Reason.PATH_BLOCKED] = ray_map.blocked(start, views.centers)
    elif start is not None:
        raise ValueError("start needs a ray_map to find the way in")
    reasons = torch.zeros_like(vis, dtype=torch.int64)
    for reason, applies in faults.items():
        reasons += int(reason) * applies
    valid, count = reasons == 0, count.clamp(min=1)
    results = (
        vis,
        info,
        direction,
        signed,
        direction / count,
        novel / count,
        valid,
        reasons + valid,
    )
    return Support(*(results if is_batch else (result[0] for result in results)))


def select_branches(
    history: ViewHistory,
    p_surf: Tensor,
    cameras: Any,
    *,
    count: int,
    directional: bool = False,
    **options: Any,
) -> Branches:
    """Picks valid candidates greedily by `u_info`, adding each one's f to a copy of the counts.

    With `directional` it picks by `u_signed` and adds the direction too, so a cell that a pick sees
    still counts from another side. Ties go to the lowest index. `options` are those of
    `target_support_features`.
    """
    check_type("history", history, ViewHistory)
    points, history = history.points, history.copy()
    lenses = lenses_for(points, cameras)
    views = Views(lenses if points.ndim == 3 else lenses[0])
    count, total = as_integer("count", count, 0, math.inf), lenses.shape[1]
    if count > total:
        raise ValueError(f"count must be at most the {total} candidates, got {count}")
    chances = as_amounts("p_surf", p_surf, points, *points.shape[:-1])
    span = as_span(options.get("near", 0.01), options.get("far", math.inf))
    places = torch.arange(total, device=points.device)
    taken = torch.zeros(views.shape, dtype=torch.bool, device=points.device)
    indices = torch.full((*views.shape[:-1], count), -1, device=points.device)
    gains = torch.zeros_like(indices, dtype=torch.float32)
    for rank in range(count):
        features = target_support_features(history, chances, views, **options)
        worths = (features.u_signed if directional else features.u_info).masked_fill(
            taken | ~features.valid, -1
        )
        best = worths.amax(-1, keepdim=True)
        pick = places.masked_fill(worths < best, total).amin(-1, keepdim=True)
        indices[..., rank], gains[..., rank] = (
            pick.masked_fill(best < 0, -1)[..., 0],
            best.clamp(min=0)[..., 0],
        )
        taken |= places == pick
        if rank + 1 == count:
            break
        lens = lenses.gather(1, pick.view(-1, 1, 1).expand(-1, 1, lenses.shape[2]))
        seen = chances[..., None, :] * cover(
            points, lens, span, occluders_of(options.get("ray_map"), points.device)
        )
        if directional:
            history.add(Views(lens).centers.view(*pick.shape, 3), seen)
        else:
            history.counts += seen[..., 0, :]
    return Branches(indices, gains)
