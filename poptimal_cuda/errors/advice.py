"""Advice in decibels: the scene's PSNR now and after further photographs, and its worst regions."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..scene.cameras import Cameras
from ..space.depth import DepthViews, render_depth
from .calibration import Calibration
from .evidence import Examiner
from .overlap import Pairs, local_points
from .suspects import Suspect

_DEPTH_SIZE = (48, 36)  # of a pick's depth image
_MOST_REGIONS = 5
_RADIUS = 0.2  # of a region, in distances from the view that shows its center
_CENTERS = 256  # that are tried
_WORSE = 1.5  # dB under the scene's middle: anything better is no bad region
_LEAST_SHARE = 0.02
_LEAST_RISE = 0.3  # dB, for a pick to count as mending a region
_NOISE = 0.15  # dB between two trainings on the same views


class Estimate(NamedTuple):
    """In decibels. The truth should lie between `low` and `high` four times in five."""

    value: float
    low: float
    high: float


class Region(NamedTuple):
    """A ball in which the surface renders badly."""

    center: tuple[float, float, float]
    radius: float
    share: float
    """Of all the targets' squared error."""
    psnr: float
    view: int
    """The index of the target that shows most of its error."""
    pick: int | None
    """The index of the pick that does most for it, or None if none of them helps."""
    rise: float
    """Decibels that this pick alone would add there."""


class Advice(NamedTuple):
    psnr: list[Estimate]
    """Now, and then after each pick."""
    rises: list[Estimate]
    """From now to after each pick. They are surer than the PSNRs themselves."""
    regions: list[Region]
    suspects: list[Suspect]

    def as_dict(self) -> dict[str, list[dict[str, Any]]]:
        """Ready for `json.dumps`."""
        lists: dict[str, list[Any]] = self._asdict()
        return {name: [item._asdict() for item in items] for name, items in lists.items()}


class Cells(NamedTuple):
    """The g cells of B targets."""

    views: DepthViews
    squared: Tensor  # [B, g]: the expected squared error
    area: Tensor  # [B, g]
    floors: Tensor  # [B, 3, g]: the squares of its residual, of the usual one, and of its edges
    coverage: Tensor  # [B, 2, g]


class Prospect(NamedTuple):
    """The n cells of some targets, and what P picks would tell them. All are on the CPU."""

    points: Tensor  # [n, 3] in float64, in the world
    distances: Tensor  # [n]: from their own target
    views: Tensor  # [n]: the index of that target
    squared: Tensor  # [n]: this and the next three are those of `Cells`
    area: Tensor  # [n]
    floors: Tensor  # [3, n]
    coverage: Tensor  # [2, n]
    added: Tensor  # [P, 2, n]: the coverage by each pick

    @classmethod
    def of(
        cls, batches: list[Cells], rows: list[int], picks: Cameras, examiner: Examiner
    ) -> "Prospect":
        """`rows` are the indices of the batches' targets."""
        record, parts, counts = examiner.record, [], []
        how = (_DEPTH_SIZE, examiner.settings, examiner.max_memory)
        others = DepthViews.of(picks, render_depth(examiner.model, picks, *how), record.origin)
        for cells, squared, area, floors, coverage in batches:
            framed, visible, nearness = Pairs.of(cells, others).overlap(local_points(cells))
            # Where the model is bad, so is its idea of what hides what.
            visible = torch.lerp(visible, framed.float(), 0.3)
            added = torch.stack([visible * nearness, visible], 2).flatten(1, 2)
            offsets = (cells.rays() * cells.depth.flatten(1)[..., None]).mT
            own = torch.stack([offsets.norm(dim=1), squared, area], 1)
            planes = [offsets + cells.centers[..., None], own, floors, coverage, added]
            parts.append(torch.cat(planes, 1).transpose(0, 1).flatten(1))
            counts += [area.shape[1]] * len(area)
        table = torch.cat(parts, 1).cpu()
        points, own, floors, coverage, added = table.split([3, 3, 3, 2, 2 * len(picks)])
        views = torch.from_numpy(np.repeat(rows, counts))
        added = added.view(len(picks), 2, len(views))
        return cls(points.T + record.origin, own[0], views, own[1], own[2], floors, coverage, added)

    def mended(self, added: Tensor, constants: list[float] | Tensor) -> Tensor:
        """[..., n]: the squared errors once coverage has grown by `added` [..., 2, n].

        An error far above a floor can all be mended, and one far below it hardly at all. What can
        be falls as a power of what a cell has been told, and of the number of its views.
        """
        *factors, told_prior, views_prior, told_power, views_power = constants
        floor = sum(factor * own for factor, own in zip(factors, self.floors, strict=True))
        excess = self.squared.square() / (self.squared + floor)
        told = 1 + added[..., 0, :] / (self.coverage[0] + told_prior)
        views = 1 + added[..., 1, :] / (self.coverage[1] + views_prior)
        return self.squared - excess + excess / (told**told_power * views**views_power)

    def psnr(self, squared: Tensor) -> Tensor:
        """[..., targets], from squared errors [..., n]."""
        counts = self.views.unique_consecutive(return_counts=True)[1].tolist()
        return decibels(torch.stack([run.mean(-1) for run in squared.split(counts, -1)], -1))


def advise(prospect: Prospect, calibration: Calibration, suspects: list[Suspect]) -> Advice:
    now = float(prospect.psnr(prospect.squared).mean())
    mended = prospect.mended(prospect.added.cumsum(0), calibration.mending)
    factor, level = calibration.rise_range, calibration.level_range
    rises = [
        Estimate(rise, rise / factor - _NOISE, rise * factor + _NOISE)
        for rise in (prospect.psnr(mended).mean(1) - now).clamp(min=0).tolist()
    ]
    levels = [
        Estimate(
            now + rise,
            now + rise - _both(level, rise - low),
            now + rise + _both(level, high - rise),
        )
        for rise, low, high in [Estimate(0, 0, 0), *rises]
    ]
    return Advice(levels, rises, _regions(prospect, calibration), suspects)


def _both(first: float, second: float) -> float:
    """The range of a sum of two errors that do not depend on each other."""
    return float((first**2 + second**2) ** 0.5)


def decibels(squared: Tensor) -> Tensor:
    return -10 * squared.clamp(1e-10, 1).log10()


def _regions(prospect: Prospect, calibration: Calibration) -> list[Region]:
    """Greedily, the balls that hold most of the error beyond what is usual for the scene."""
    squared, area = prospect.squared, prospect.area
    if not (is_surface := area > 0.25).any():
        return []
    usual = (squared / area)[is_surface].median()
    excess = (squared - usual * area).where(is_surface, 0)
    chances = excess.clamp(min=0).double().cumsum(0)
    marks = (torch.arange(_CENTERS, device="cpu") + 0.5) / _CENTERS * chances[-1]
    centers = torch.searchsorted(chances, marks).unique()
    local = (prospect.points - prospect.points[0]).float()
    radii = _RADIUS * prospect.distances[centers]
    balls = torch.cdist(local[centers], local) <= radii[:, None]
    balls = (balls & is_surface).float()
    regions = []
    for _ in range(_MOST_REGIONS):
        best = int((balls @ excess).argmax())
        inside = balls[best].clone()
        total, size = inside @ squared, inside @ area
        share = float(total / squared.sum())
        if share < _LEAST_SHARE or total < usual * size * 10 ** (_WORSE / 10):
            break
        balls[:, inside > 0] = 0
        balls[inside[centers] > 0] = 0
        rises = (
            10 * (total / (prospect.mended(prospect.added, calibration.mending) @ inside)).log10()
        )
        rise = float(rises.max()) if len(rises) else 0.0
        x, y, z = prospect.points[centers[best]].tolist()
        regions.append(
            Region(
                center=(x, y, z),
                radius=float(radii[best]),
                share=share,
                psnr=float(decibels(total / size)),
                view=int(prospect.views.bincount(inside * squared).argmax()),
                pick=int(rises.argmax()) if rise >= _LEAST_RISE else None,
                rise=rise if rise >= _LEAST_RISE else 0.0,
            )
        )
    return sorted(regions, key=lambda region: -region.share)
