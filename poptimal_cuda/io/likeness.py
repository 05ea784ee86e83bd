"""How well a model's renders match photographs, at a size that costs next to nothing."""

import math
from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.fft import irfft2, rfft2

from ..raster.rendering import render
from ..scene.cameras import Cameras
from ..scene.gaussians import Gaussians
from ..scene.settings import Color, RenderSettings
from .photographs import Pixels

SIDE = 64  # pixels, each way, whatever an image's shape
BLACK, WHITE = (0.0, 0.0, 0.0), (1.0, 1.0, 1.0)
_FINEST, _COARSEST = 0.6, 2.0  # standard deviations in pixels, between which detail is compared
_FAINTEST = 0.003  # the root mean square of detail that is more than a byte's rounding
_FEWEST = 250  # pixels from which a correlation means something


class Likeness(NamedTuple):
    """For C views."""

    correlations: Tensor  # [C], of detail: near 1 for a view that was trained on, 0 by chance
    psnrs: Tensor  # [C], in dB, over the better of black and white
    renders: Pixels  # stacked
    photographs: Pixels

    def pick(self, views: slice) -> "Likeness":
        renders, photographs = (Pixels._make(part[views] for part in both) for both in self[2:])
        return Likeness(self.correlations[views], self.psnrs[views], renders, photographs)

    @classmethod
    def join(cls, parts: list["Likeness"]) -> "Likeness":
        correlations, psnrs, renders, photographs = zip(*parts, strict=True)
        return cls(torch.cat(correlations), torch.cat(psnrs), joined(renders), joined(photographs))


def thumbnails(cameras: Cameras) -> Cameras:
    return cameras.resized(np.full((len(cameras), 2), SIDE))


def stacked(images: Iterable[Pixels]) -> Pixels:
    return Pixels._make(map(torch.stack, zip(*images, strict=True)))


def joined(stacks: Iterable[Pixels]) -> Pixels:
    return Pixels._make(map(torch.cat, zip(*stacks, strict=True)))


def render_pixels(gaussians: Gaussians, cameras: Cameras, settings: RenderSettings) -> Pixels:
    color, _, alpha = render(gaussians, cameras, settings=replace(settings, background=BLACK))
    alpha = alpha.cpu()[..., None]
    return Pixels(color.cpu().clamp(0, 1), alpha, torch.ones_like(alpha))


def render_thumbnails(gaussians: Gaussians, cameras: Cameras, settings: RenderSettings) -> Pixels:
    # Most splats are far smaller than these pixels, and the usual blur alone would swell them.
    sharp = replace(settings, antialiased=True, blur=0.1)
    return render_pixels(gaussians, thumbnails(cameras), sharp)


def has_detail(photographs: Pixels) -> Tensor:
    """[C]: a blank picture says nothing of where it was taken."""
    both = torch.cat([photographs.color, photographs.alpha], dim=-1)
    return _detail(both, photographs.inside).square().mean((1, 2, 3)) > _FAINTEST**2


def compare(renders: Pixels, photographs: Pixels) -> Likeness:
    """Detail is compared, and not colors: exposure changes those, and any two rooms share them."""
    ours, theirs, error = _on_background(renders, photographs)
    # A model that was cropped, or trained under masks, matches only where both show something.
    shared = photographs.inside * (renders.alpha * photographs.alpha).square()
    scores = [_correlations(ours, theirs, weights) for weights in (photographs.inside, shared)]
    return Likeness(
        torch.maximum(*scores), -10 * error.clamp(min=1e-10).log10(), renders, photographs
    )


def nudged(view: Likeness) -> tuple[float, float]:
    """Of one view: the best correlation that a shift and a zoom give, and what they add.

    The shift is up to an eighth of the image, and the zoom up to 30%.
    """
    inside, zooms, reach = view.photographs.inside, _zooms(), SIDE // 8
    ours, theirs = (
        (_detail(image.mean(-1, keepdim=True), inside) * inside)[0, ..., 0]
        for image in _on_background(view.renders, view.photographs)[:2]
    )
    zoomed, size = zooms @ ours @ zooms.mT, (SIDE + 2 * reach,) * 2
    products = irfft2(rfft2(zoomed, size) * rfft2(theirs, size).conj(), size)
    products = products.roll((reach, reach), (1, 2))[:, : 2 * reach + 1, : 2 * reach + 1]
    correlations = products / (zoomed.norm(dim=(1, 2), keepdim=True) * theirs.norm() + 1e-6)
    best = float(correlations.max())
    return best, best - float(correlations[len(zooms) // 2, reach, reach])


def _on_background(renders: Pixels, photographs: Pixels) -> tuple[Tensor, Tensor, Tensor]:
    """Both over black or white, whichever brings each pair closer, and their squared errors."""
    errors = torch.stack([squared_errors(renders, photographs, color) for color in (BLACK, WHITE)])
    error, is_white = errors.min(0)
    ours, theirs = (
        p.color + (1 - p.alpha) * is_white.view(-1, 1, 1, 1) for p in (renders, photographs)
    )
    return ours, theirs, error


def squared_errors(renders: Pixels, photographs: Pixels, background: Color) -> Tensor:
    """[C]: their mean over each image."""
    differences = (renders.over(background).clamp(max=1) - photographs.over(background)).square()
    weights = photographs.inside
    return (differences * weights).mean((1, 2, 3)) / weights.mean((1, 2, 3)).clamp(min=1e-6)


def _correlations(ours: Tensor, theirs: Tensor, weights: Tensor) -> Tensor:
    a, b = _detail(ours, weights), _detail(theirs, weights)
    ab, aa, bb = ((weights * x * y).sum((1, 2, 3)) for x, y in ((a, b), (a, a), (b, b)))
    counts = weights.sum((1, 2, 3))
    floor = 3 * counts * (_FAINTEST / 3) ** 2
    return (ab / ((aa + floor) * (bb + floor)).sqrt()).where(counts >= _FEWEST, 0)


def _detail(images: Tensor, weights: Tensor) -> Tensor:
    """[C, SIDE, SIDE, n]: the difference of two blurs, each over the weighted pixels."""
    stacked = torch.cat([images * weights, weights], dim=-1).permute(0, 3, 1, 2)
    fine, coarse = (_blur(width) @ stacked @ _blur(width) for width in (_FINEST, _COARSEST))
    fine, coarse = (x[:, :-1] / x[:, -1:].clamp(min=1e-6) for x in (fine, coarse))
    return (fine - coarse).permute(0, 2, 3, 1)


@cache
def _blur(deviation: float) -> Tensor:
    offsets = np.subtract.outer(np.arange(SIDE), np.arange(SIDE)) / deviation
    weights = np.exp(-(offsets**2) / 2) * (np.abs(offsets) < 4) / (deviation * math.sqrt(math.tau))
    return torch.from_numpy(weights.astype(np.float32))


@cache
def _zooms() -> Tensor:
    """[13, SIDE, SIDE]: each resamples a line about its middle. The seventh changes nothing."""
    places = np.arange(SIDE) - (SIDE - 1) / 2
    offsets = np.geomspace(1 / 1.3, 1.3, 13)[:, None, None] * places[:, None] - places
    weights = np.sinc(offsets) * np.sinc(offsets / 2) * (np.abs(offsets) < 2)  # Lanczos
    return torch.from_numpy(weights.astype(np.float32))
