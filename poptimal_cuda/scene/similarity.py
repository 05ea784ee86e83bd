"""Turns, shifts and scales Gaussians, so that they look the same from cameras moved with them."""

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ..util.rotations import quaternions_of
from .gaussians import Gaussians
from .poses import fibonacci_directions


def transformed(gaussians: Gaussians, similarity: NDArray[Any]) -> Gaussians:
    """`similarity` is [4, 4], as for `Cameras.transformed`."""
    scale = float(np.cbrt(np.linalg.det(similarity[:3, :3])))
    rotation = similarity[:3, :3] / (scale or math.nan)
    if not (scale > 0 and np.allclose(rotation @ rotation.T, np.eye(3), atol=1e-3)):
        raise ValueError(
            "its transform mirrors or stretches, and Gaussians take only an even scale"
        )
    w, x, y, z = quaternions_of(rotation[None])[0]
    product = [[w, x, y, z], [-x, w, z, -y], [-y, -z, w, x], [-z, y, -x, w]]
    # The coefficients that give, in each turned direction, the color that the old ones gave.
    directions, count = fibonacci_directions(40).numpy(), gaussians.sh.shape[1]
    before, after = (_harmonics(d)[:, :count] for d in (directions, directions @ rotation.T))
    mixing = np.linalg.lstsq(after, before, rcond=None)[0]
    means, log_scales, quats, _, sh = gaussians.tensors()
    exact = torch.from_numpy(similarity).to(means.device, torch.float64)
    moved = means.double() @ exact[:3, :3].T + exact[:3, 3]
    is_far = np.abs(similarity[:3, 3]).max() > 1e3 * scale  # as in map coordinates
    return gaussians.replace(
        means=moved if is_far else moved.to(means),
        log_scales=log_scales + math.log(scale),
        quats=quats @ quats.new_tensor(product),
        sh=sh.new_tensor(mixing) @ sh,
    )


def _harmonics(directions: NDArray[Any]) -> NDArray[Any]:
    """[n, 16]: the basis of 3DGS, but for a factor in each degree, which a turn leaves alone."""
    x, y, z = directions.T
    root, flat, skew = math.sqrt, x * x - y * y, 5 * z * z - 1
    first = [-y, z, -x]
    second = [2 * x * y, -2 * y * z, (3 * z * z - 1) / root(3), -2 * x * z, flat]
    third = [-root(5) * y * (3 * x * x - y * y), root(120) * x * y * z, -root(3) * y * skew]
    third += [root(2) * z * (skew - 2), -root(3) * x * skew, root(30) * z * flat]
    third += [-root(5) * x * (x * x - 3 * y * y)]
    return np.column_stack([np.ones_like(x), *first, *second, *third])
