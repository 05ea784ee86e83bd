"""Finds the frame in which a model fits its photographs, from a few small renders."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..scene.cameras import Cameras
from ..scene.gaussians import Gaussians
from ..scene.settings import resolve_settings
from . import likeness
from .frames import Frame
from .likeness import Likeness
from .photographs import Photograph, Pixels, pinholes_of

# Correlations of detail. Views that were trained on reach 0.8 to 0.97, and a wrong frame 0.4.
_CERTAIN, _GOOD, _LEAST, _PROMISING = 0.85, 0.75, 0.5, 0.3
_NUDGE = 0.1  # what shifting or zooming a true model's render may add
_FIRST, _BATCH, _MOST = 4, 6, 70  # views
_MOST_BLANK = 12  # photographs that show nothing, before the rest are taken to be so too


class Fit(NamedTuple):
    frame: Frame
    views: list[int]  # those that match best, from the best down
    likeness: Likeness  # of those
    is_displaced: bool = False  # whether they would match clearly better if shifted or zoomed

    @property
    def correlation(self) -> float:
        return float(self.likeness.correlations[0])

    @property
    def is_clear(self) -> bool:
        return self.correlation >= _CERTAIN or bool((self.likeness.correlations >= _GOOD).sum() > 1)

    @property
    def is_true(self) -> bool:
        """A poor model matches less well, but no shift or zoom mends it."""
        return self.correlation >= _LEAST and not self.is_displaced


def best_fit(
    gaussians: Gaussians,
    cameras: Cameras,
    photographs: Sequence[Photograph],
    seen: Sequence[int],
    frames: Iterable[Frame],
) -> Fit | None:
    """The first of `frames` that clearly fits, or else the best. None if no photograph can tell.

    The `seen` views are tried first. The others follow, since a model of two views matches few.
    """
    album = _Album(cameras, photographs)
    order = list(dict.fromkeys([*_spread(seen), *_spread(range(len(photographs)))]))
    if not (views := album.take(order, _FIRST)):
        return None
    trials = []
    for frame in frames:
        trials.append(trial := _Trial(gaussians, album, frame))
        if trial.add(views).correlation > _PROMISING and trial.search(order).is_clear:
            return trial.verdict()
    ranked = sorted(trials, key=lambda trial: -trial.fit.correlation)
    for trial in dict.fromkeys([*ranked[:2], trials[0]]):
        if trial.search(order).is_clear:
            return trial.verdict()
    return max(trials, key=lambda trial: trial.fit.correlation).verdict()


class _Album:
    """Thumbnails of the photographs, each read once."""

    def __init__(self, cameras: Cameras, photographs: Sequence[Photograph]) -> None:
        self.cameras, self._photographs = cameras, photographs
        self._thumbnails = pinholes_of(likeness.thumbnails(cameras))
        self._pixels: dict[int, Pixels | None] = {}

    def take(self, indices: Iterable[int], count: int) -> list[int]:
        """The first `count` whose photographs are there and show something."""
        taken, failures = [], 0
        for index in indices:
            if not self._photographs[index].find():
                continue
            if self._read(index):
                taken.append(index)
            else:
                failures += 1
            if len(taken) == count or failures == _MOST_BLANK:
                break
        return taken

    def _read(self, index: int) -> bool:
        if index not in self._pixels:
            self._pixels[index] = None
            with suppress(
                ValueError, OSError
            ):  # such as EXR, which trainers read and Pillow cannot
                pixels = likeness.stacked([self._photographs[index].read(self._thumbnails[index])])
                self._pixels[index] = pixels if likeness.has_detail(pixels) else None
        return self._pixels[index] is not None

    def pixels(self, views: list[int]) -> Pixels:
        return _joined([pixels for view in views if (pixels := self._pixels[view])])


class _Trial:
    """What is known so far of one frame."""

    def __init__(self, gaussians: Gaussians, album: _Album, frame: Frame) -> None:
        self._gaussians, self._album, self._frame = gaussians, album, frame
        self._results: dict[int, tuple[Tensor, Tensor, Pixels]] = {}
        self.correlations: dict[int, float] = {}
        self.fit: Fit
        self._first: Fit | None = None

    def search(self, order: list[int]) -> Fit:
        """A view that was trained on is likely to lie near the best so far, so those come first."""
        followed = set()
        while not self.fit.is_clear and len(self.correlations) < _MOST:
            best, indices = self.fit.views[0], order
            if self.fit.correlation > _PROMISING and best not in followed:
                followed.add(best)
                indices = _nearest(self._album.cameras, best)
            new = (index for index in indices if index not in self.correlations)
            if not (views := self._album.take(new, _BATCH)):
                break
            self.add(views)
        return self.fit

    def verdict(self) -> Fit:
        """A shift hardly shows in the views that look along it, which a search is bound to find.

        So the first views, which were not picked for matching, are nudged too.
        """
        fit, first = self.fit, self._first
        if first is None or first.is_clear:
            return fit
        nudged = likeness.nudged(first.likeness)
        are_mended = (nudged > _GOOD) & (nudged > first.likeness.correlations + 2 * _NUDGE)
        is_displaced = 2 * int(are_mended.sum()) >= max(3, len(are_mended))
        if not is_displaced and not fit.is_clear:
            gains = likeness.nudged(fit.likeness) - fit.likeness.correlations
            is_displaced = bool(gains[:2].min() > _NUDGE)
        return fit._replace(is_displaced=is_displaced)

    def add(self, views: list[int]) -> Fit:
        cameras = self._album.cameras[views].transformed(self._frame.to_model)
        settings = resolve_settings(None, self._gaussians.settings)
        renders = likeness.render_thumbnails(self._gaussians, cameras, settings)
        result = likeness.compare(renders, self._album.pixels(views))
        self.correlations |= dict(zip(views, result.correlations.tolist(), strict=True))
        for view, one in zip(views, (slice(i, i + 1) for i in range(len(views))), strict=True):
            rendered = Pixels._make(part[one] for part in renders)
            self._results[view] = result.correlations[one], result.psnrs[one], rendered
        best = sorted(self.correlations, key=lambda view: -self.correlations[view])[:_FIRST]
        correlations, psnrs, kept = zip(*(self._results[view] for view in best), strict=True)
        shown = _joined(list(kept)), self._album.pixels(best)
        self.fit = Fit(
            self._frame, best, Likeness(torch.cat(correlations), torch.cat(psnrs), *shown)
        )
        self._first = self._first or self.fit
        return self.fit


def _joined(stacks: list[Pixels]) -> Pixels:
    return Pixels._make(map(torch.cat, zip(*stacks, strict=True)))


def _spread(indices: Sequence[int]) -> list[int]:
    """In an order whose every beginning is spread over the whole."""
    bits = len(indices).bit_length()
    shares = (int(f"{i:0{bits}b}"[::-1], 2) for i in range(1 << bits))  # 0, 1/2, 1/4, 3/4 and so on
    return [
        indices[i]
        for i in dict.fromkeys(share * len(indices) >> bits for share in shares)
        if len(indices)
    ]


def _nearest(cameras: Cameras, view: int) -> list[int]:
    """All cameras, by how little they differ from that one in place and direction."""
    centers = cameras.centers.numpy()
    spread = np.linalg.norm(centers - centers.mean(0), axis=1).mean() or 1
    poses = np.hstack([centers / spread, cameras.matrices()[0][:, 2, :3]])
    return np.linalg.norm(poses - poses[view], axis=1).argsort().tolist()
