"""Points spread over what a model's Gaussians cover."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ..scene.gaussians import Gaussians

_MOST = 600_000  # points
_LARGEST = 3_000  # points for one Gaussian: a sky must not take them all


class Surface(NamedTuple):
    """On the CPU, in float32. Each point stands for the same opaque area."""

    points: Tensor  # [n, 3], relative to the center that was asked for
    area: float


def sample_surface(gaussians: Gaussians, center: Tensor, radius: float, area: float) -> Surface:
    """Of the Gaussians that reach within `radius` of `center` [3]. `area` grows if it must."""
    means, log_scales, quats, logits, _ = (tensor.detach() for tensor in gaussians.tensors())
    offsets = (means.double() - center.to(means.device)).float()
    scales = log_scales.float().clamp(-40, 40).exp()
    least, most = scales.amin(1), scales.amax(1)
    # The integral of alpha across the two longest axes.
    areas = 2 * math.pi * logits.float().sigmoid() * most * (scales.sum(1) - least - most).abs()
    is_near = offsets.square().sum(1) < (radius + 2 * most).square()
    totals = (areas / area).clamp(max=_LARGEST).where(is_near, 0).cumsum(0, dtype=torch.float64)
    total = float(totals[-1]) if len(totals) else 0.0
    count, step = min(int(total), _MOST), max(1.0, total / _MOST)
    marks = (torch.arange(count, dtype=torch.float64, device=means.device) + 0.5) * step
    rows = torch.searchsorted(totals, marks)
    table = torch.cat([offsets[rows], scales[rows], normalize(quats[rows].float())], dim=1).cpu()
    offsets, scales, quats = table.split([3, 3, 4], dim=1)
    spread = torch.randn(count, 3, generator=torch.Generator().manual_seed(0), device="cpu")
    return Surface(offsets + _turned(scales * spread, quats), area * step)


def _turned(vectors: Tensor, quats: Tensor) -> Tensor:
    twice = 2 * torch.linalg.cross(quats[:, 1:], vectors)
    return vectors + quats[:, :1] * twice + torch.linalg.cross(quats[:, 1:], twice)
