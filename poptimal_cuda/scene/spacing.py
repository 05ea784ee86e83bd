"""How far apart poses are, and spread samples of them."""

import numpy as np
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
    if not len(features):
        return []
    rows = (features - features[0]).cpu().double().numpy()
    # Of rows that are equally far, as on an orbit, rounding must not choose: the first one wins.
    favor = 1 - 1e-3 * np.arange(len(rows)) / len(rows)
    squares = (rows**2).sum(1)
    terms = np.vstack([-2 * rows.T, squares, np.ones(len(rows))]) * favor
    chosen, gaps = [0], squares * favor
    least = max(apart**2, 1e-12 * squares.max())  # what is less is rounding
    while len(chosen) < count and gaps[row := int(gaps.argmax())] > least:
        chosen.append(row)
        np.minimum(gaps, np.array([*rows[row], 1, squares[row]]) @ terms, out=gaps)
    return chosen


def distinct_poses(cameras: Cameras, depth: float, count: int) -> list[int]:
    """The indices of up to `count` cameras that stand for all. Near copies do not add to them."""
    return farthest_points(pose_features(cameras, depth), count, NEAR_COPY)


def representatives(features: Tensor, count: int) -> list[int]:
    """Up to `count` rows, each the middle of a cluster. The farthest points would be its edge."""
    seeds = farthest_points(features, count)
    if not seeds:
        return []
    rows = features.cpu().numpy()
    clusters = np.linalg.norm(rows[:, None] - rows[seeds], axis=2).argmin(1)
    is_member = clusters == np.arange(len(seeds))[:, None]
    middles = is_member @ rows / is_member.sum(1, keepdims=True)
    offsets = np.where(is_member, np.linalg.norm(rows - middles[clusters], axis=1), np.inf)
    # Both of a pair are as near to its middle, and rounding must not choose between them.
    chosen: list[int] = (offsets <= 1.001 * offsets.min(1, keepdims=True)).argmax(1).tolist()
    return chosen
