"""How far apart poses are, and spread samples of them."""

import torch
from torch import Tensor

from .cameras import Cameras

NEAR_COPY = 0.1  # poses within this many scene depths, or about 6 degrees, count as one


def pose_features(cameras: Cameras, depth: float, turning: float = 1.0) -> Tensor:
    """[C, 6] on the CPU. Their distances count a step in `depth`s, and `turning` for a radian."""
    viewmats = cameras.viewmats.detach().cpu().double()
    centers = -(viewmats[:, None, :3, 3] @ viewmats[:, :3, :3])[:, 0]
    return torch.cat([centers / depth, turning * viewmats[:, 2, :3]], dim=1)


def farthest_points(features: Tensor, count: int, apart: float = 0.0) -> list[int]:
    """Up to `count` rows of [n, k] by farthest-point sampling, all more than `apart` apart."""
    rows = features.cpu().numpy()
    if not len(rows):
        return []
    chosen, gaps = [0], ((rows - rows[0]) ** 2).sum(1)
    while len(chosen) < count and gaps[row := int(gaps.argmax())] > apart**2:
        chosen.append(row)
        gaps = gaps.clip(max=((rows - rows[row]) ** 2).sum(1))
    return chosen


def distinct_poses(cameras: Cameras, depth: float, count: int) -> list[int]:
    """The indices of up to `count` cameras that stand for all. Near copies do not add to them."""
    return farthest_points(pose_features(cameras, depth), count, NEAR_COPY)


def representatives(features: Tensor, count: int) -> list[int]:
    """Up to `count` rows, each the middle of a cluster. The farthest points would be its edge."""
    seeds = farthest_points(features, count)
    if not seeds:
        return []
    clusters = (features[:, None] - features[seeds]).norm(dim=2).argmin(1)
    rows = []
    for cluster in range(len(seeds)):
        members = (clusters == cluster).nonzero()[:, 0]
        offsets = (features[members] - features[members].mean(0)).norm(dim=1)
        # Both of a pair are as near to its middle, and rounding must not choose between them.
        rows.append(int(members[(offsets <= 1.001 * offsets.min()).nonzero()[0, 0]]))
    return rows
