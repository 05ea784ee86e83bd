"""Operations on images of one channel, [..., H, W], and the batches that they come in."""

from collections.abc import Iterator
from itertools import groupby

import torch
from torch import Tensor
from torch.nn import functional

from ..engine.memory import budget_for, step_bytes
from ..scene.cameras import Cameras

_PIXEL_BYTES = 60  # of all the temporaries of a pixel
_CELLS = 25  # along the longer side
_WIDEST_CELL = 16  # working pixels


def batch_size(pixels: int, device: torch.device, max_memory: int | None) -> int:
    """How many views of that many pixels to work on at a time."""
    room = step_bytes(budget_for(max_memory, device) // 2, device)
    return max(1, room // (_PIXEL_BYTES * pixels))


def batches(cameras: Cameras, device: torch.device, max_memory: int | None) -> Iterator[slice]:
    """Runs of cameras of one size."""
    first = 0
    for (width, height), run in groupby(cameras.sizes.tolist()):
        end, step = first + len(list(run)), batch_size(width * height, device, max_memory)
        yield from (slice(start, min(start + step, end)) for start in range(first, end, step))
        first = end


def shrunk_size(height: int, width: int, longest: float) -> tuple[int, int]:
    factor = min(1, longest / max(height, width))
    return max(1, round(height * factor)), max(1, round(width * factor))


def grid_for(height: int, width: int) -> tuple[tuple[int, int], int]:
    """The rows and columns of cells on an image, and the side of a cell in working pixels.

    Views are compared at half their size, and at 400 pixels at most.
    """
    longest = max(height, width)
    cells = shrunk_size(height, width, min(_CELLS, longest / 4))
    return cells, min(_WIDEST_CELL, max(2, round(longest / 2 / max(cells))))


def resized(planes: Tensor, size: tuple[int, int]) -> Tensor:
    """[B, k, H, W] at another height and width: averaged if that is smaller."""
    if planes.shape[2:] == size:
        return planes
    # Down to about half the size, plain interpolation is an average too, and much faster.
    skips = planes.shape[2] > 2.2 * size[0] or planes.shape[3] > 2.2 * size[1]
    return functional.interpolate(planes, size, mode="bilinear", antialias=skips)


def pooled(planes: Tensor, side: int) -> Tensor:
    """[B, k, g]: the mean over each square cell of [B, k, H, W]."""
    rows = planes.unflatten(2, (-1, side)).sum(3)  # far faster on a CPU than avg_pool2d
    cells: Tensor = rows.unflatten(3, (-1, side)).sum(4)
    return cells.flatten(2).div_(side**2)


def slopes(images: Tensor) -> tuple[Tensor, Tensor]:
    """[B, H, W] each: by x and by y, for each pixel."""
    padded = functional.pad(images[:, None], (1, 1, 1, 1), mode="replicate")[:, 0].mul_(0.5)
    return padded[:, 1:-1, 2:] - padded[:, 1:-1, :-2], padded[:, 2:, 1:-1] - padded[:, :-2, 1:-1]


def edges_of(images: Tensor) -> Tensor:
    across, down = slopes(images)
    return across.abs_().add_(down.abs_())


def mean_depth(depth: Tensor, alpha: Tensor, usual: Tensor | float) -> Tensor:
    """From a render's two images. Where nothing is drawn, it is the `usual` depth."""
    return (depth + 0.02 * usual).div_(alpha + 0.02)
