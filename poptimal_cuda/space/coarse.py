"""A small stand-in for a model, which hides what the model hides."""

import math

import torch
from torch import Tensor

from ..scene.gaussians import Gaussians

COUNT = 32_768  # enough for depth images of a few thousand pixels
_OPACITY = 0.9  # of a Gaussian that stands for several
_MORTON_BITS = 10


def coarse_model(gaussians: Gaussians, eyes: Tensor, count: int = COUNT) -> Gaussians:
    """About `count` colorless Gaussians, for renders of depth from near the points `eyes` [n, 3].

    Those that look large from there are kept. The others are sampled in proportion to their opacity
    times their apparent area, and grown to stand for those left out.
    """
    means, log_scales, quats, logits, sh = (t.detach() for t in gaussians.tensors())
    if len(means) <= count:
        plain = sh.new_zeros(len(means), 1, 3)
        return Gaussians(means, log_scales, quats, logits, plain, gaussians.settings)
    middle = eyes.mean(0)
    offsets = (means - middle.to(means)).float()
    spread = float((eyes - middle).square().sum(1).mean())
    squares = offsets.square().sum(1).add_(spread).clamp_(min=1e-30)  # a typical distance, squared
    log_scales = log_scales.float().clamp(min=-40)
    areas = (log_scales.sum(1) - log_scales.amin(1)).exp_()  # of the two longest axes
    masses = (areas * logits.float().sigmoid() / squares).double()
    quantum = _quantum(masses, count)

    # Evenly along a space-filling curve: independent draws would leave holes in every wall.
    order = _morton_codes(offsets * squares.rsqrt()[:, None]).argsort(stable=True)
    marks = (masses[order] / quantum).clamp_(max=1).cumsum(0).add_(0.5).floor_()
    rows = order[marks.diff(prepend=marks.new_zeros(1)) > 0]

    log_scales, logits = log_scales[rows], logits[rows].float()
    least, middling, most = log_scales.sort(1).values.unbind(1)
    wanted = (quantum * squares[rows] / _OPACITY).log()
    longest = torch.maximum(most, wanted / 2)
    second = wanted - longest
    grown = torch.stack([least + second - middling, second, longest], dim=1)
    grown = grown.gather(1, log_scales.argsort(1).argsort(1))
    is_grown = masses[rows] < quantum
    return gaussians.replace(
        means=means[rows],
        log_scales=grown.where(is_grown[:, None], log_scales),
        quats=quats[rows],
        logit_opacities=logits.masked_fill(is_grown, math.log(_OPACITY / (1 - _OPACITY))),
        sh=sh.new_zeros(len(rows), 1, 3),
    )


def _quantum(masses: Tensor, count: int) -> float:
    """The q for which min(1, mass / q) sums to `count`, from a sample."""
    stride = len(masses) // 65_536 + 1
    ordered = masses[::stride].sort().values.cpu()
    larger = torch.arange(len(ordered) - 1, -1, -1, device="cpu")
    room = count / stride - larger  # for those up to each one, if all larger ones are kept
    quanta = ordered.cumsum(0) / room
    return max(float(quanta[(room > 0) & (quanta >= ordered)][-1]), 1e-300)


def _morton_codes(points: Tensor) -> Tensor:
    """For [n, 3] from -1 to 1."""
    cells = ((points + 1) * 2 ** (_MORTON_BITS - 1)).int().clamp_(0, 2**_MORTON_BITS - 1)
    for shift, mask in ((16, 0x030000FF), (8, 0x0300F00F), (4, 0x030C30C3), (2, 0x09249249)):
        cells = (cells | cells << shift) & mask
    return cells[:, 0] << 2 | cells[:, 1] << 1 | cells[:, 2]
