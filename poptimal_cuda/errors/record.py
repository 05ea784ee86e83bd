"""What the seen views showed: each photograph, its residual and its depth, at a small size."""

import math
from collections.abc import Iterator, Sequence
from itertools import groupby, islice

import numpy as np
import torch
from torch import Tensor

from ..engine.memory import allocate
from ..raster.rendering import render
from ..scene.cameras import Cameras
from ..scene.gaussians import SH_DC, Gaussians
from ..scene.settings import RenderSettings
from ..space.depth import DepthViews
from ..util.checks import as_tensor
from ..util.units import as_images
from .planes import batch_size, grid_for, mean_depth, resized, shrunk_size

Photographs = Tensor | Sequence[Tensor | None]

_MOST_PIXELS = 16_000_000  # of all seen views together
_DEPTH_LONGEST = 64
NOISE = 0.03  # the residual that stands in where there is no photograph


class Record:
    """Attributes:
    planes: [3, C, h, w]: each photograph's brightness, its mean absolute residual, and the
        render's brightness. With no photograph the render stands in for it.
    views: The seen cameras with their depth, relative to `origin`.
    squared: [C]: each mean squared residual, or NaN where there is no photograph.
    depth, residual, brightness, spread: Typical of all the surface that was seen.
    enclosure: 1 if the views are filled with surface, and 0 for an object on a background.
    """

    def __init__(
        self,
        gaussians: Gaussians,
        cameras: Cameras,
        images: Photographs | None,
        settings: RenderSettings,
        max_memory: int | None,
    ) -> None:
        count, device = len(cameras), gaussians.device
        width, height = map(int, np.median(cameras.sizes, axis=0)) if count else (1, 1)
        most = max(width, height) * math.sqrt(_MOST_PIXELS / (max(count, 1) * width * height))
        cells, side = grid_for(height, width)
        size = shrunk_size(height, width, min(max(cells) * side, most))
        small = shrunk_size(*size, _DEPTH_LONGEST)
        shape = (3, count, *size)
        self.planes = allocate("the photographs", shape, torch.float32, device, "free some")
        geometry = self.planes.new_empty(count, 4, *small)  # depth, alpha and the first two planes
        self.squared = self.planes.new_full((count,), math.nan)
        self.has_photographs = False
        for run, own, photos in _paired(cameras, images, device, max_memory):
            color, depth, alpha = render(gaussians, own, settings=settings, max_memory=max_memory)
            brightness = _channel_mean(color.clamp_(0, 1))
            if photos is None:
                planes = [brightness, NOISE * alpha, brightness]
            else:
                self.has_photographs, residual = True, color.sub_(photos).abs_()
                planes = [_channel_mean(photos), _channel_mean(residual), brightness]
                self.squared[run] = residual.square_().mean((1, 2, 3))
            self.planes[:, run] = resized(torch.stack(planes, 1), size).transpose(0, 1)
            geometry[run] = torch.nn.functional.interpolate(
                torch.stack([depth, alpha, *planes[:2]], 1), small, mode="nearest-exact"
            )
        self._summarize(gaussians, geometry)
        depth = mean_depth(geometry[:, 0], geometry[:, 1], self.depth)
        self.origin = cameras[:1].centers.sum(0).cpu().double()
        self.views = DepthViews.of(cameras, depth, self.origin)

    def __len__(self) -> int:
        return len(self.squared)

    def _summarize(self, gaussians: Gaussians, geometry: Tensor) -> None:
        depth, alpha, brightness, residual = geometry.unbind(1)
        areas = alpha.sum((1, 2))
        known = self.squared.isfinite() | (not self.has_photographs)
        means = (alpha * torch.stack([residual, brightness, brightness.square()])).sum((2, 3))
        means[0] *= known
        numbers = [areas.sum(), (areas * known).sum(), depth.double().sum(), *means.sum(1)]
        area, known_area, *sums = torch.stack([number.double() for number in numbers]).tolist()
        if len(self) and len(gaussians) and not area:
            raise ValueError(
                "no seen camera sees a Gaussian: they may be in different coordinate frames"
            )
        self.residual = max(sums[1] / known_area, 1e-4) if known_area else NOISE
        self.enclosure = min(1.0, max(0.0, (area / max(1, alpha.numel()) - 0.5) / 0.3))
        if area:
            self.depth, self.brightness, square = sums[0] / area, sums[2] / area, sums[3] / area
        else:
            self.depth, self.brightness, square = _from_gaussians(gaussians)
        self.spread = math.sqrt(max(square - self.brightness**2, 1e-4))
        if self.has_photographs:
            self.planes[1] *= torch.where(known, 1, self.residual / NOISE)[:, None, None]


def _from_gaussians(gaussians: Gaussians) -> tuple[float, float, float]:
    """With nothing seen: a typical depth, and the mean brightness and its mean square."""
    if not len(gaussians):
        return 1.0, 0.5, 0.3
    sample = gaussians[:: len(gaussians) // 1024 + 1].to("cpu")
    means = sample.means.double()
    radius = float((means - means.median(0).values).norm(dim=1).median())
    brightness = (SH_DC * sample.sh[:, 0].float().mean(1) + 0.5).clamp(0, 1)
    return 2 * radius or 1.0, float(brightness.mean()), float(brightness.square().mean())


def _channel_mean(images: Tensor) -> Tensor:
    red, green, blue = images.unbind(3)  # a reduction over so short an axis is several times slower
    return (red + green).add_(blue).div_(3)


def _paired(
    cameras: Cameras, images: Photographs | None, device: torch.device, max_memory: int | None
) -> Iterator[tuple[slice, Cameras, Tensor | None]]:
    """Batches of cameras and their photographs, both at the smaller of their two sizes."""
    if images is not None and not hasattr(images, "__len__"):
        raise TypeError(f"images must be a tensor or a list, got {type(images).__name__}")
    if images is not None and len(images) != len(cameras):
        raise ValueError(
            f"images must have one photograph for each of the {len(cameras)} cameras of seen, "
            f"got {len(images)}"
        )

    def read(index: int, width: int, height: int) -> tuple[tuple[int, int], Tensor | None]:
        if images is None or (photo := images[index]) is None:
            return (width, height), None
        photo = as_tensor(f"images[{index}]", photo)
        if photo.ndim != 3 or photo.shape[2] != 3 or not photo.numel():
            came = list(photo.shape)
            raise ValueError(f"images[{index}] must have shape [H, W, 3], got {came}")
        own_height, own_width, _ = photo.shape
        if abs(math.log(own_width / own_height * height / width)) > 0.02 + 2 / min(height, width):
            raise ValueError(
                f"the photograph of camera {cameras.names[index]!r} is {own_width} x {own_height}, "
                f"which is not the shape of its {width} x {height}"
            )
        return min((width, height), (own_width, own_height)), photo

    def kind(item: tuple[tuple[int, int], Tensor | None]) -> object:
        size, photo = item
        return size, None if photo is None else (photo.shape, photo.dtype, photo.device)

    first = 0
    items = (read(index, *size) for index, size in enumerate(cameras.sizes.tolist()))
    for _, alike in groupby(items, kind):
        for size, photo in alike:
            pixels = math.prod(size if photo is None else photo.shape[:2])
            more = [other for _, other in islice(alike, batch_size(pixels, device, max_memory) - 1)]
            run = slice(first, first := first + 1 + len(more))
            own, photos = cameras[run].resized(np.tile(size, (1 + len(more), 1))), None
            if photo is not None:
                photos = as_images("images", [photo, *more], device, "C", "H", "W", 3)
                photos = resized(photos.permute(0, 3, 1, 2), size[::-1]).permute(0, 2, 3, 1)
            yield run, own, photos
