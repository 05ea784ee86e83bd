"""Samples of Gaussians that are spread evenly, and that need no seed."""

from typing import NamedTuple

import torch
from torch import Tensor

from .gaussians import Gaussians

_MORTON_BITS = 10


class Appearance(NamedTuple):
    """How each Gaussian looks from among some cameras."""

    directions: Tensor  # [N, 3], at most of unit length
    squared_distances: Tensor  # [N]: to a typical one of the cameras
    areas: Tensor  # [N] in float64: the solid angle of its two longest axes, times its opacity

    @classmethod
    def of(cls, gaussians: Gaussians, eyes: Tensor) -> "Appearance":
        """`eyes` are the cameras' centers, [n, 3]."""
        means, middle = gaussians.means.detach(), eyes.mean(0)
        offsets = (means - middle.to(means)).float()
        spread = float((eyes - middle).square().sum(1).mean())
        squares = offsets.square().sum(1).add_(spread).clamp_(min=1e-30)
        log_scales = gaussians.log_scales.detach().float().clamp(min=-40)
        areas = (log_scales.sum(1) - log_scales.amin(1)).exp_()
        areas *= gaussians.logit_opacities.detach().float().sigmoid()
        return cls(offsets * squares.rsqrt()[:, None], squares, (areas / squares).double())


def even_sample(masses: Tensor, directions: Tensor, count: int) -> tuple[Tensor, float]:
    """About `count` rows, and the q for which each had a chance of min(1, its mass / q).

    They are taken at even steps along a space-filling curve through `directions` [N, 3], from -1
    to 1. Independent draws would leave holes in every wall.
    """
    quantum = _quantum(masses, count)
    order = _morton_codes(directions).argsort(stable=True)
    # Whole numbers add up alike on every device.
    steps = (masses[order] / quantum).clamp_(max=1).mul_(2**20).long()
    marks = steps.cumsum(0).add_(2**19) >> 20
    return order[marks.diff(prepend=marks.new_zeros(1)) > 0], quantum


def weighted_sample(
    gaussians: Gaussians, eyes: Tensor, weights: Tensor, count: int
) -> tuple[Tensor, Tensor]:
    """Rows and their chances: half by what each Gaussian hides, and half by how much it counts."""
    look = Appearance.of(gaussians, eyes)
    masses = look.areas / look.areas.sum().clamp(min=1e-300)
    masses += weights / weights.sum().clamp(min=1e-300)
    rows, quantum = even_sample(masses, look.directions, count)
    return rows, (masses[rows] / quantum).clamp_(max=1)


def grown(sample: Gaussians, chances: Tensor) -> Gaussians:
    """Large enough to hide what those left out would have hidden. `chances` is [n]."""
    log_scales = (sample.log_scales - 0.5 * chances.log()[:, None]).clamp_(max=25)
    return sample.replace(log_scales=log_scales.to(sample.log_scales))


def _quantum(masses: Tensor, count: int) -> float:
    stride = len(masses) // 65_536 + 1
    ordered = masses[::stride].sort().values.cpu()
    larger = torch.arange(len(ordered) - 1, -1, -1, device="cpu")
    room = count / stride - larger  # for those up to each one, if all larger ones are kept
    quanta = ordered.cumsum(0) / room
    fitting = quanta[(room > 0) & (quanta >= ordered)]
    return max(float(fitting[-1]), 1e-300) if count < len(masses) and len(fitting) else 1e-300


def _morton_codes(points: Tensor) -> Tensor:
    cells = ((points + 1) * 2 ** (_MORTON_BITS - 1)).int().clamp_(0, 2**_MORTON_BITS - 1)
    for shift, mask in ((16, 0x030000FF), (8, 0x0300F00F), (4, 0x030C30C3), (2, 0x09249249)):
        cells = (cells | cells << shift) & mask
    codes: Tensor = cells[:, 0] << 2 | cells[:, 1] << 1 | cells[:, 2]
    return codes
