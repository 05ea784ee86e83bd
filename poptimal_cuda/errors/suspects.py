"""Photographs that disagree with the model, and why."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from .planes import batch_size, resized, shrunk_size, slopes
from .record import Record

_FEWEST = 6  # photographs from which what is usual can be told
_DEVIATIONS = 3.5  # from the median, in robust standard deviations
_COARSE = 50  # pixels: at this size a badly posed photograph still lies over its render
# The least departure from the median that is worth a word.
_LEAST = {
    "blurred": 0.3,  # in the logarithm of the photograph's detail over the render's
    "shifted": 0.004,  # of the longer side
    "exposure": 0.04,  # of white
    "different": 0.7,  # in the logarithm of the squared residual: 3 dB
}


class Suspect(NamedTuple):
    index: int  # type: ignore[assignment]  # in place of the method of a tuple
    """Among the seen cameras."""
    name: str
    psnr: float
    """Of the render against this photograph."""
    usual_psnr: float
    """The median over all photographs."""
    cause: str
    """"blurred", "shifted" (its pose is off), "exposure", or else "different"."""


def find_suspects(record: Record, names: list[str], max_memory: int | None) -> list[Suspect]:
    rows = record.squared.cpu().isfinite().nonzero()[:, 0]
    if len(rows) < _FEWEST:
        return []
    signs = symptoms(record, max_memory)[rows]
    departures = signs - signs.median(0).values
    deviations = 1.48 * departures.abs().median(0).values
    limits = torch.maximum(_DEVIATIONS * deviations, signs.new_tensor(list(_LEAST.values())))
    # Blur can lower a residual, but a pose or an exposure that does is no fault.
    departures[:, 1:] *= departures[:, -1:] > 0
    levels = (signs[:, -1] * (-10 / math.log(10))).tolist()
    usual, causes = sorted(levels)[len(levels) // 2], list(_LEAST)
    suspects = []
    for index, psnr, excess in zip(
        rows.tolist(), levels, (departures / limits).tolist(), strict=True
    ):
        if max(excess) > 1:
            named = max(excess[:-1])  # any fault makes a photograph differ, so that comes last
            cause = causes[excess.index(named)] if named > 1 else causes[-1]
            suspects.append(Suspect(index, names[index], psnr, usual, cause))
    return sorted(suspects, key=lambda suspect: suspect.psnr)


def symptoms(record: Record, max_memory: int | None) -> Tensor:
    """[C, 4] on the CPU: how far each photograph shows each cause."""
    _, count, height, width = record.planes.shape
    step, found = batch_size(height * width, record.planes.device, max_memory), []
    for first in range(0, count, step):
        pairs = record.planes[::2, first : first + step].transpose(0, 1)
        across, down = slopes(pairs.flatten(0, 1))
        # Along four directions, since a shaken camera blurs along only one.
        bends = torch.stack(
            [*slopes(across)[:1], *slopes(down)[1:], *_diagonal_bends(across, down)], 1
        )
        detail = bends.square_().mean((2, 3)).add_(1e-8).log_().unflatten(0, (-1, 2))
        coarse = resized(pairs, shrunk_size(height, width, _COARSE))
        found.append(
            torch.cat([(detail[:, 1] - detail[:, 0]) / 2, _products(coarse).flatten(1)], 1)
        )
    table = torch.cat(found).cpu().double()
    softness = (table[:, :4] - table[:, :4].median(0).values).amax(1)
    shift, exposure = _explained(table[:, 4:].unflatten(1, (9, 9)))
    return torch.stack([softness, shift, exposure, record.squared.cpu().clamp(min=1e-10).log()], 1)


def _diagonal_bends(across: Tensor, down: Tensor) -> list[Tensor]:
    rising, falling = slopes(across + down), slopes(across - down)
    return [rising[0].add_(rising[1]).mul_(0.5), falling[0].sub_(falling[1]).mul_(0.5)]


def _products(pairs: Tensor) -> Tensor:
    """[B, 9, 9]: the mean products of what an affine warp, a gain and an offset would each do to
    the render, and of the residual. `pairs` [B, 2, h, w] are photographs and renders."""
    photo, render = pairs.unbind(1)
    _, height, width = photo.shape
    longest = max(height, width)
    x = (torch.arange(width, device=photo.device) + (1 - width) / 2) * (12**0.5 / width)
    y = (torch.arange(height, device=photo.device)[:, None] + (1 - height) / 2) * (12**0.5 / height)
    warps = [slope * (longest / 2) * by for slope in slopes(photo + render) for by in (1, x, y)]
    columns = torch.stack([*warps, render, torch.ones_like(render), photo - render], 1).flatten(2)
    return columns @ columns.mT / (height * width)


def _explained(products: Tensor) -> tuple[Tensor, Tensor]:
    """By least squares: the typical shift, in longer sides, and the change of brightness."""
    normal = products[:, :8, :8] + 1e-6 * torch.eye(8, device="cpu")
    fit = torch.linalg.solve(normal, products[:, :8, 8:])
    warp, tone = fit[:, :6], fit[:, 6:]
    change = (tone.mT @ normal[:, 6:, 6:] @ tone).flatten().clamp(min=0).sqrt()
    return warp.flatten(1).norm(dim=1), change
