"""Tells from photographs how a model was rendered in training, where no file says."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from ..scene.cameras import Cameras
from ..scene.gaussians import Gaussians
from ..scene.settings import Color, RenderSettings
from .fit import GOOD, Fit
from .likeness import BLACK, WHITE, render_pixels, render_thumbnails, squared_errors, stacked
from .listing import with_pinholes
from .photographs import Photograph, Pixels, pinholes_of

_CLEARLY = 10**0.05  # a ratio of squared errors: half a dB
_ROUNDING = 1e-6  # the squared error that a byte has
_PLAIN = 0.1  # the error that is left where a backdrop of one color shows
_WINDOW = 128  # pixels
_MORE = 10  # views
_BLURS = (0.3, 0.1)  # with antialiasing: Inria's and gsplat's, then Mip-Splatting's and Brush's


def learn(
    gaussians: Gaussians,
    cameras: Cameras,
    photographs: Sequence[Photograph],
    seen: Sequence[int],
    fit: Fit,
    settings: RenderSettings,
    *,
    background: bool,
    antialiasing: bool,
) -> tuple[RenderSettings, bool]:
    """`settings` with those two as the photographs show them, and whether they told the background.

    `cameras` are in the model's frame, at the size trained on.
    """
    count = int((fit.likeness.correlations >= 0.9 * fit.correlation).sum())
    _, _, renders, shown = fit.likeness.pick(slice(count))
    is_transparent, color = shown.alpha.min() < 0.99, None
    if background and not is_transparent:
        color = _backdrop(renders, shown)
    options = [settings]
    if antialiasing and fit.correlation >= GOOD:
        options += [replace(settings, antialiased=True, blur=blur) for blur in _BLURS]
    asks_color = background and is_transparent
    if asks_color or len(options) > 1:
        colors = [BLACK, WHITE] if asks_color else [color or settings.background]
        measure = partial(_errors, gaussians, cameras, photographs, colors)
        by_option = measure(options, fit.views[: min(count, 2)])
        option, best = divmod(int(by_option.mean(0).argmin()), len(colors))
        errors = by_option[:, option]
        # Only a view that was trained on shows the background well, so others are tried too.
        if asks_color and _contrast(errors) < _CLEARLY**6:
            others = [i for i in seen or range(len(photographs)) if photographs[i].find()]
            if others := [i for i in others[:: len(others) // _MORE + 1] if i not in fit.views[:2]]:
                errors = torch.cat([errors, measure([options[option]], others)[:, 0]])
            errors = errors[errors.amin(1).argsort()[:3]]
        if asks_color and _contrast(errors) > _CLEARLY**2:
            color = colors[int(errors.mean(0).argmin())]
        if _CLEARLY * by_option[:, option, best].mean() < by_option[:, 0, best].mean():
            settings = options[option]
    return replace(settings, background=color or settings.background), color is not None


def _errors(
    gaussians: Gaussians,
    cameras: Cameras,
    photographs: Sequence[Photograph],
    colors: list[Color],
    options: list[RenderSettings],
    views: list[int],
) -> Tensor:
    """[views, options, colors], at the size trained on, since a thumbnail shows no antialiasing."""
    windows = _windows(cameras[views], render_thumbnails(gaussians, cameras[views], options[0]))
    wanted = stacked(map(Photograph.read, [photographs[v] for v in views], pinholes_of(windows)))
    errors, targets = [], [_centered(wanted, color, wanted.inside) for color in colors]
    for settings in options:
        renders = render_pixels(gaussians, windows, settings)
        for color, target in zip(colors, targets, strict=True):
            errors.append(_squared_error(_centered(renders, color, wanted.inside), target))
    return torch.stack(errors, dim=1).unflatten(1, (len(options), len(colors)))


def _contrast(errors: Tensor) -> float:
    """Of [views, colors]: the error on the worse background, over that on the better."""
    by_color = errors.mean(0)
    return float(by_color.max() / by_color.min())


def _backdrop(renders: Pixels, photographs: Pixels) -> Color | None:
    """What opaque photographs show where the model lets light through, if that is one color.

    Where a poor model has holes, any bright room is nearer to white than to black, so nearer is
    not enough.
    """
    black, white = (squared_errors(renders, photographs, c).mean() for c in (BLACK, WHITE))
    through = (1 - renders.alpha) * photographs.inside
    left, total = photographs.color - renders.color, through.square().sum().clamp(min=1e-6)
    red, green, blue = ((through * left).sum((0, 1, 2)) / total).clamp(0, 1).tolist()
    other = round(red, 2), round(green, 2), round(blue, 2)
    for color, bound in ((other, min(black, white) / 3), (WHITE, black / _CLEARLY**2)):
        misses = (through * (renders.over(color) - photographs.color)).square().sum() / (3 * total)
        if misses < _PLAIN**2 and squared_errors(renders, photographs, color).mean() < bound:
            return color
    return None


def _windows(cameras: Cameras, thumbnails: Pixels) -> Cameras:
    """A part of each view, round the busiest of 8 x 8 blocks."""
    side, windows = min(_WINDOW, int(cameras.sizes.min())), []
    for camera, color in zip(pinholes_of(cameras), thumbnails.color, strict=False):
        busy = color.unflatten(1, (8, -1)).unflatten(0, (8, -1)).var((1, 3)).sum(-1)
        middle = (np.array(divmod(int(busy.argmax()), 8)[::-1]) + 0.5) / 8 * camera[4:]
        x, y = np.clip(middle - side / 2, 0, np.subtract(camera[4:], side)).round()
        windows.append(camera._replace(cx=camera.cx - x, cy=camera.cy - y, width=side, height=side))
    return with_pinholes(cameras, windows)


def _centered(images: Pixels, background: Color, inside: Tensor) -> Tensor:
    """[C, 3, pixels]: over the background, less each channel's mean."""
    color, alpha, inside = (part.flatten(1, 2).mT.contiguous() for part in (*images[:2], inside))
    channels = (color + (1 - alpha) * color.new_tensor(background)[:, None]) * inside
    return channels - channels.mean(2, keepdim=True)


def _squared_error(ours: Tensor, theirs: Tensor) -> Tensor:
    """[C], as a share of the photograph's variance, since an edge costs more where it stands out.

    Each channel may have a gain and an offset, or a dark photograph would favor dimmed splats.
    """
    gains = (ours * theirs).sum(2, True) / ours.square().sum(2, True).clamp(min=1e-9)
    errors, variances = (
        x.square().mean((1, 2)) + _ROUNDING for x in (gains * ours - theirs, theirs)
    )
    return errors / variances
