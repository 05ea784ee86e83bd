"""How sharp a photograph is, beside those that were taken near it."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..util.checks import as_tensor

_DIRECTIONS = ((0, 1), (1, 0), (1, 1), (1, -1))  # down and across
_COARSE = 6  # pixels to either side: blur of a few pixels hardly changes differences this wide
_ROWS = 64  # that are looked at, or up to twice as many
_NEIGHBORS = 10
_ROWS_AT_ONCE = 512  # of the distances between poses


def sharpness_of(image: Any) -> Tensor:
    """[4]: a photograph's fine detail over its coarse detail, across, down and on each diagonal.

    It does not depend on exposure, and a shaken camera lowers it along the shake. It does depend on
    what the photograph shows and on its size, so it means something only beside similar ones.

    Args:
        image: [H, W] or [H, W, 3], in any units.
    """
    if not isinstance(image, np.ndarray):
        image = as_tensor("image", image).detach().cpu().float().numpy()
    if image.ndim not in (2, 3) or image.shape[2:] not in ((), (3,)):
        raise ValueError(f"image must have shape [H, W] or [H, W, 3], got {list(image.shape)}")
    gray = image if image.ndim == 2 else image[:, :, 1]
    (height, width), ratios = gray.shape, []
    reach = min(_COARSE, (min(height, width) - 1) // 2)

    def shifted(down: int, across: int) -> Any:
        rows = slice(reach + down, height - reach + down, max(1, height // _ROWS))
        return gray[rows, reach + across : width - reach + across]

    twice = 2 * shifted(0, 0).astype(np.float32)
    for down, across in _DIRECTIONS:
        bends = [
            twice - shifted(n * down, n * across) - shifted(-n * down, -n * across)
            for n in (min(1, reach), reach)
        ]
        fine, coarse = (float(np.vdot(bend, bend)) for bend in bends)
        ratios.append((fine / coarse) ** 0.5 if coarse else 0.0)
    return torch.tensor(ratios, device="cpu")


def softness(sharpness: Tensor, poses: Tensor) -> Tensor:
    """[C], from 0 up: the logarithm of how much less sharp each is than its sharper neighbors.

    `sharpness` is [C, k], and the worst of the k counts. Neighbors are nearest in `poses` [C, n].
    """
    logs, count = sharpness.clamp(min=1e-6).log(), min(_NEIGHBORS, len(poses))
    nearest = torch.cat(
        [
            torch.cdist(some, poses).topk(count, largest=False).indices
            for some in poses.split(_ROWS_AT_ONCE)
        ]
    )
    usual = logs[nearest].quantile(0.75, dim=1)
    # A run of blurred frames has no sharp neighbor, so the whole capture is a yardstick too.
    usual = torch.maximum(usual, logs.quantile(0.75, dim=0) - 0.3)
    return (usual - logs).amax(1).clamp(min=0)
