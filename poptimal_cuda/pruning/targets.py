"""The original's renders, which a smaller model is fitted to and judged by."""

import math
from collections.abc import Iterator, Sequence
from itertools import cycle

import numpy as np
import torch
from torch import Tensor

from ..engine.backend import Images, PackedCameras, RasterSettings, SceneTensors
from ..engine.inputs import PreparedScene
from ..engine.memory import budget_for
from ..engine.pipeline import Pipeline
from ..scene.cameras import Cameras
from ..scene.gaussians import Gaussians
from ..scene.settings import RenderSettings
from .importance import through_the_cap
from .viewpoints import Viewpoints

_LEAST_PIXELS = 7_000  # of a view's sample, on what the view shows
_PIXELS_EACH = 0.3  # more of them, for each Gaussian in frame
_CHECK_BATCH = 4  # views
# On one background alone, a hole in a surface of that color would cost nothing. So every third
# batch has it moved this far towards its opposite.
_CONTRAST = 0.35


class Targets:
    """Batches of views, each rendered at a sample of its pixels.

    A smaller image whose blur shrinks with it has exactly the colors that the full one has at those
    points. Averaging pixels instead would hide the fine detail that pruning is most likely to lose.

    Attributes:
        fit: The indices of the batches for fitting.
        check: Those of the others.
        is_place: Whether each view has only a small part of the scene in frame.
        batch_values: How many a batch for fitting has, over its views, pixels and channels.
    """

    def __init__(
        self,
        original: Gaussians,
        views: Viewpoints,
        settings: RenderSettings,
        max_memory: int | None,
    ) -> None:
        self.original = original.prepared()
        budget = budget_for(max_memory, original.device)
        self._room = budget // 2  # for renders that are kept
        self._scratch = None if max_memory is None else budget - self._room
        self._kept: dict[int, Tensor] = {}

        full = np.median(views.fit.sizes, axis=0)
        needed = _PIXELS_EACH * views.framed * len(original) / views.filled
        pixels = min(_LEAST_PIXELS / views.filled + needed, max(full.prod(), needed))
        size = np.maximum(1, np.round(full * math.sqrt(pixels / full.prod())))
        self._shape = (int(size[1]), int(size[0]), 3)
        self.is_place = views.is_place
        self.batch_values = views.batch_size * math.prod(self._shape)
        raster = through_the_cap(settings.raster())
        red, green, blue = (c + math.copysign(_CONTRAST, 0.5 - c) for c in raster.background)
        other = raster._replace(background=(red, green, blue))

        def split(
            cameras: Cameras, step: int, rasters: Sequence[RasterSettings]
        ) -> Iterator[tuple[PackedCameras, RasterSettings]]:
            small = cameras.resized(np.tile(size, (len(cameras), 1)))
            table, sizes, names = small.packed(self.original.origin)
            table, areas = table.to(original.device), size.prod() / cameras.sizes.prod(1)
            for first, rules in zip(range(0, len(cameras), step), cycle(rasters), strict=False):
                run = slice(first, first + step)
                blur = max(raster.blur * float(np.median(areas[run])), 1e-4)
                yield PackedCameras(table[run], sizes[run], names[run]), rules._replace(blur=blur)

        fit = list(split(views.fit, views.batch_size, (raster, other, raster)))
        self._batches = [*fit, *split(views.check, _CHECK_BATCH, (raster,))]
        self.fit, self.check = range(len(fit)), range(len(fit), len(self._batches))

    def pipeline(self, scene: SceneTensors, batch: int) -> Pipeline:
        """For a scene whose means are from the original's origin."""
        cameras, raster = self._batches[batch]
        names = ("means", "log_scales", "quats", "logit_opacities", "sh")
        given = dict(zip(names, scene[:5], strict=True))
        prepared = PreparedScene(scene, self.original.origin, given)
        return Pipeline(prepared, cameras, raster, self._scratch)

    def images(self, batch: int) -> Tensor:
        """[V, H, W, 3] of the original, in half precision if there was room to keep them."""
        if batch in self._kept:
            return self._kept[batch].float()
        images = self._render(self.original.scene, batch)
        if 2 * images.numel() <= self._room:
            self._kept[batch] = images.clamp(max=6e4).half()
            self._room -= 2 * images.numel()
        return images

    def errors(self, scene: SceneTensors, batches: Sequence[int]) -> Tensor:
        """Each view's mean squared error, for colors that a screen can show."""
        errors = []
        for batch in batches:
            difference = self._render(scene, batch).clamp_(0, 1) - self.images(batch).clamp_(0, 1)
            errors.append(difference.square_().mean((1, 2, 3)))
        return torch.cat(errors)

    def _render(self, scene: SceneTensors, batch: int) -> Tensor:
        pipeline = self.pipeline(scene, batch)
        images = scene.means.new_empty(len(pipeline.sizes), *self._shape)
        pipeline.render(Images(images))
        return images
