"""A small copy of a scoring problem, whose gains rise and fall roughly as the real ones do.

It has a sample of the Gaussians, each grown to hide what those left out would have hidden, and
small images. Each keeps its real history, rescaled to the pixels that it now covers.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..criteria.base import as_gaussian_weights
from ..engine.information import Information
from ..raster.fingerprint import Fingerprint
from ..raster.hessians import Hessian
from ..scene.cameras import Cameras
from ..scene.gaussians import Gaussians
from ..scene.thinning import grown, weighted_sample
from ..space.coarse import count_for
from .gauge import Gauge

_SIDE = 80  # pixels, of a square with the small images' area
_SHARE = 0.5  # of the count that depth images need


class Miniature:
    """Takes the arguments of `Gauge` but for `settings`, once a `Gauge` has checked them."""

    def __init__(
        self,
        gaussians: Gaussians,
        pool: Cameras,
        seen: Hessian,
        *,
        targets: Cameras | None,
        weights: Tensor | None,
        **options: Any,
    ) -> None:
        self._factor = factor = min(1.0, _SIDE / math.sqrt(np.median(pool.sizes.prod(1))))
        model, values = gaussians.detach(), seen.information.values
        count, chances = int(_SHARE * count_for(model, pool)), values.new_ones(())
        if len(model) > count:
            weights = as_gaussian_weights(weights, len(model), model.device)
            if weights is None:
                weights = torch.ones(len(model), dtype=torch.float32, device=model.device)
            rows, chances = weighted_sample(model, pool.centers.detach(), weights, count)
            chances = chances.float()
            model, weights = grown(model[rows], chances), weights[rows] / chances
            values, chances = values[rows.to(seen.device)], chances[:, None]
        settings = gaussians.fitted(seen.settings)
        if factor < 1:  # or the blur would make splats that are now under a pixel hide far more
            settings = replace(settings, antialiased=True, inria_rules=False)
        history = Hessian(
            Information(values * (factor**2 / chances).to(values), seen.information.structure),
            settings,
            Fingerprint.of(model),
            seen.cameras and seen.cameras.scaled(factor),
        )
        targets, pool = targets and targets.scaled(factor), pool.scaled(factor)
        self._gauge = Gauge(model, pool, history, targets=targets, weights=weights, **options)

    def gains(self, cameras: Cameras) -> Tensor:
        return self._gauge.gains(cameras.scaled(self._factor))
