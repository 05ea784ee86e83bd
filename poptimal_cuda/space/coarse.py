"""A small stand-in for a model, which hides what the model hides."""

import math

import torch
from torch import Tensor

from ..scene.cameras import Cameras
from ..scene.gaussians import Gaussians
from ..scene.thinning import Appearance, even_sample

COUNT = 32_768  # enough for depth images of a few thousand pixels
_FEWEST = 6144  # in a frame: several for each pixel
_OPACITY = 0.9  # of a Gaussian that stands for several


def count_for(gaussians: Gaussians, scouts: Cameras) -> int:
    """A count that leaves a few thousand in the frame of a view such as the `scouts`."""
    if len(gaussians) <= _FEWEST:
        return _FEWEST
    points = gaussians.means.detach()[:: len(gaussians) // 512 + 1].cpu().double().numpy()
    viewmats, Ks = scouts.matrices()
    x, y, z = (Ks @ (viewmats[:, :3, :3] @ points.T + viewmats[:, :3, 3:])).swapaxes(0, 1)
    width, height = scouts.sizes.T[:, :, None]
    share = ((x > 0) & (x < width * z) & (y > 0) & (y < height * z)).mean()
    return int(_FEWEST / max(share, _FEWEST / (2 * COUNT)))


def coarse_model(gaussians: Gaussians, eyes: Tensor, count: int = COUNT) -> Gaussians:
    """About `count` colorless Gaussians, for renders of depth from near the points `eyes` [n, 3].

    Those that look large from there are kept. The others are sampled in proportion to their opacity
    times their apparent area, and grown to stand for those left out.
    """
    means, log_scales, quats, logits, sh = (t.detach() for t in gaussians.tensors())
    if len(means) <= count:
        plain = sh.new_zeros(len(means), 1, 3)
        return Gaussians(means, log_scales, quats, logits, plain, gaussians.settings)
    directions, squares, masses = Appearance.of(gaussians, eyes)
    rows, quantum = even_sample(masses, directions, count)
    log_scales, logits = log_scales[rows].float().clamp_(min=-40), logits[rows].float()
    least, middling, most = log_scales.sort(1).values.unbind(1)
    wanted = squares[rows].log() + math.log(quantum / _OPACITY)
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
