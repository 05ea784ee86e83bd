"""Which frames of a capture to train on, chosen before there is any model.

Every frame stands for a view that should render well. Points of its rough depth image are told
something by each keyframe that sees them, and more from nearby, and a point's error falls with
all that it is told. The keyframes are those that leave the least error in all.
"""

import math

import torch
from torch import Tensor

from ..scene.cameras import Cameras
from ..scene.spacing import farthest_points, pose_features
from ..space.depth import DepthViews
from ..util.checks import as_floats, as_tensor, check_rows, check_type
from ..views.greedy import as_count
from ..views.selection import Selection
from .overlap import Pairs, local_points
from .point_depth import depth_from_points
from .sharpness import softness

# What a point has been told before any keyframe. It is so small that the worst served views decide:
# a larger one leaves out the extremes of a capture, and models then train worse.
_PRIOR = 2e-4
_SOFT = 0.25  # a frame this much softer than its neighbors, in logarithms, tells 1 / e as much
_BARE = 0.5  # the weight of a pixel that has no point
_NEAR_COPY = 0.03  # scene depths: frames this close are one view, so lingering wins no keyframes
_FEWEST_VIEWS, _FEWEST_SAMPLES = 256, 6144
_SAMPLES_PER_PICK = 12
_MOST_ENTRIES = 250_000_000  # of the table of frames and samples
_AT_ONCE = 250_000  # of its entries
_RIVALS = 24  # frames that are tried in a keyframe's place
_SWEEPS = 4
_GOLDEN = 0.618034


@torch.no_grad()
def choose_frames(
    cameras: Cameras,
    points: Tensor,
    *,
    count: int,
    tracks: Tensor | None = None,
    sharpness: Tensor | None = None,
) -> Selection:
    """The `count` frames to train on, the most useful first. It runs on the CPU.

    Each gain is the share of the scene's error that the frame should remove, after those before it.

    Args:
        points: [n, 3]: the capture's sparse points, as from structure from motion.
        tracks: [m, 2]: the index of a camera, and of a point that it sees. Without them, points
            are taken to hide one another.
        sharpness: [C] or [C, k], above 0 and higher for sharper, such as from `sharpness_of`.

    >>> sharpness = torch.stack([sharpness_of(photograph) for photograph in photographs])
    >>> keyframes = cameras[choose_frames(cameras, points, count=30, sharpness=sharpness).indices]
    """
    check_type("cameras", cameras, Cameras)
    cameras, count = Cameras.join([cameras]), as_count(count, len(cameras))
    points = as_floats("points", points, "n", 3).cpu().double()
    check_rows("points", points, points.isfinite(), "be finite")
    if not len(points):
        raise ValueError("points must hold at least one point, got none")
    tracks = None if tracks is None else _as_tracks(tracks, len(cameras), len(points))
    sharpness = None if sharpness is None else _as_sharpness(sharpness, len(cameras))
    if not count:
        return Selection(points.new_empty(0, dtype=torch.int64), points.new_empty(0))
    samples = max(_FEWEST_SAMPLES, _SAMPLES_PER_PICK * count)
    if len(cameras) * samples > _MOST_ENTRIES:
        raise ValueError(
            f"{count:,} of {len(cameras):,} frames is too many to choose at once: "
            "take every second frame first, or split the capture"
        )

    views, has_points = depth_from_points(cameras, points, tracks)
    poses = pose_features(cameras, float(views.depth.median()))
    targets = farthest_points(poses, max(_FEWEST_VIEWS, 3 * count), _NEAR_COPY)
    told = _table(views, targets, torch.where(has_points[targets], 1, _BARE), samples)
    if sharpness is not None:
        # Images of another size are of another sharpness, so they are nobody's neighbors.
        features = torch.cat([poses, torch.from_numpy(cameras.sizes)], dim=1)
        worth = (-((softness(sharpness, features) / _SOFT) ** 2)).exp().clamp(min=1e-7)
        told *= worth[:, None]
    chosen = _exchanged(told, _greedy(told, count)[0], poses)
    order, gains = _greedy(told[chosen], count)
    return Selection(torch.tensor(chosen, device="cpu")[order], points.new_tensor(gains))


def _as_tracks(tracks: Tensor, cameras: int, points: int) -> Tensor:
    tracks = as_tensor("tracks", tracks).cpu()
    if tracks.ndim != 2 or tracks.shape[1] != 2:
        raise ValueError(f"tracks must have shape [m, 2], got {list(tracks.shape)}")
    rows = tracks.long()
    valid = (rows == tracks) & (rows >= 0) & (rows < rows.new_tensor([cameras, points]))
    check_rows("tracks", tracks, valid, f"be a camera under {cameras} and a point under {points}")
    return rows


def _as_sharpness(sharpness: Tensor, count: int) -> Tensor:
    values = as_tensor("sharpness", sharpness).cpu().float()
    values = as_floats("sharpness", values[:, None] if values.ndim == 1 else values, count, "k")
    check_rows("sharpness", values, (values >= 0) & (values < math.inf), "be finite and from 0 up")
    return values


def _table(views: DepthViews, targets: list[int], weights: Tensor, samples: int) -> Tensor:
    """[C, about `samples`]: what each frame tells points that are drawn by `weights` [T, h, w]."""
    each = min(weights[0].numel(), -(-samples // len(targets)))
    chances = weights.flatten(1).cumsum(1)
    starts = torch.arange(len(targets), device="cpu")[:, None] * _GOLDEN
    marks = (torch.arange(each, device="cpu") * _GOLDEN**2 + starts * 2**0.5) % 1 * chances[:, -1:]
    pixels = torch.searchsorted(chances, marks).clamp_(max=chances.shape[1] - 1)
    wanted = views.take(targets)
    points = local_points(wanted).gather(2, pixels[:, None].expand(-1, 4, -1))
    table = points.new_empty(len(views.depth), len(targets), each)
    step = max(1, _AT_ONCE // (len(table) * each))
    for run in (slice(first, first + step) for first in range(0, len(targets), step)):
        framed, visible, nearness = Pairs.of(wanted.take(run), views).overlap(points[run])
        kernel = nearness.div_(4 - 3 * nearness).square_()  # a quarter at a tenth of the depth
        # Depth from sparse points is rough, so a point that seems hidden may well be seen.
        table[:, run] = visible.lerp_(framed.float(), 0.3).mul_(kernel).transpose(0, 1)
    return table.flatten(1)


def _gains(told: Tensor, so_far: Tensor) -> Tensor:
    """[n]: how much each row of `told` would lower the mean error, which is _PRIOR / `so_far`."""
    errors, runs = _PRIOR / len(so_far) / so_far, told.split(max(1, _AT_ONCE // len(so_far)))
    return torch.cat([(run / (run + so_far)).mul_(errors).sum(1) for run in runs])


def _greedy(told: Tensor, count: int) -> tuple[list[int], list[float]]:
    """Gains only fall, so most frames are ruled out by an old one."""
    so_far = torch.full_like(told[0], _PRIOR)
    chosen: list[int] = []
    bounds, gains = _gains(told, so_far), []
    while len(chosen) < count:
        is_stale, width = bounds >= 0, 8
        while is_stale[best := int(bounds.argmax())]:
            rows = bounds.where(is_stale, -1).topk(min(width, int(is_stale.sum()))).indices
            bounds[rows], is_stale[rows], width = _gains(told[rows], so_far), False, 2 * width
        chosen.append(best)
        gains.append(float(bounds[best]))
        bounds[best] = -1
        so_far += told[best]
    return chosen, gains


def _exchanged(told: Tensor, chosen: list[int], poses: Tensor) -> list[int]:
    """Greedy picks crowd the middle, since the first did not know of the rest. This moves each to
    the best of the frames near it and of those that are most missed."""
    is_free = torch.ones(len(told), dtype=torch.bool, device="cpu")
    is_free[chosen] = False
    width = min(_RIVALS, len(told) - len(chosen))
    for _ in range(_SWEEPS if width else 0):
        so_far, before = told[chosen].sum(0).add_(_PRIOR), list(chosen)
        missed = _gains(told, so_far).where(is_free, -math.inf).topk(-(-width // 3)).indices
        for place, frame in enumerate(before):
            distances = (poses - poses[frame]).norm(dim=1).where(is_free, math.inf)
            # They reach half way to the next keyframe, however dense the frames are.
            reach = min(max(width, len(told) // len(chosen)), len(told) - len(chosen))
            near = distances.topk(reach, largest=False).indices[:: reach // width]
            rivals = torch.cat([near.new_tensor([frame]), near, missed[is_free[missed]]])
            so_far.sub_(told[frame]).clamp_(min=_PRIOR)
            chosen[place] = best = int(rivals[_gains(told[rivals], so_far).argmax()])
            is_free[frame], is_free[best] = True, False
            so_far += told[best]
        if chosen == before:
            break
    return chosen
