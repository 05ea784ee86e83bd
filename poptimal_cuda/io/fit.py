"""Finds the frame in which a model fits its photographs, from a few small renders."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from ..scene.cameras import Cameras
from ..scene.gaussians import Gaussians
from ..scene.settings import resolve_settings
from . import likeness
from .frames import Frame
from .likeness import Likeness
from .photographs import Photograph, Pixels, pinholes_of

# Correlations of detail. Views that were trained on reach 0.55 to 0.97, and a wrong frame 0.45.
_CERTAIN, GOOD, _LEAST, _PROMISING = 0.85, 0.75, 0.5, 0.3
# What shifting and zooming a render adds: up to the first for a true model, however poor, and
# mostly over the second for one that was moved.
_IN_PLACE, _DISPLACED = 0.07, 0.2
_FIRST, _BATCH, _MOST = 4, 6, 70  # views
_VOTERS = _FIRST + _BATCH
_MOST_BLANK = 12  # photographs that show nothing, before the rest are taken to be so too


class Fit(NamedTuple):
    frame: Frame
    views: list[int]  # those that match best, from the best down
    likeness: Likeness  # of those
    matches: int  # how many views are like their photographs, and in place
    is_displaced: bool  # whether more would be so if shifted or zoomed

    @property
    def correlation(self) -> float:
        return float(self.likeness.correlations[0])

    @property
    def is_true(self) -> bool:
        return self.matches > 0 and not self.is_displaced

    @property
    def is_clear(self) -> bool:
        return self.is_true and (self.matches > 1 or self.correlation >= _CERTAIN)


class _View(NamedTuple):
    likeness: Likeness  # of this view alone
    correlation: float
    nudged: float  # its correlation after the best shift and zoom
    gain: float  # what those add

    @property
    def is_match(self) -> bool:
        # Nudging takes the whole image, so it says nothing of a model that covers a small part.
        is_part = self.correlation >= GOOD and self.nudged < _LEAST
        return self.correlation >= _LEAST and (self.gain < _IN_PLACE or is_part)

    @property
    def is_displaced(self) -> bool:
        return self.nudged >= _PROMISING and self.gain > _DISPLACED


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
        trials.append(trial := _Trial(gaussians, album, frame, views))
        if trial.fit.correlation > _PROMISING and trial.search(order).is_clear:
            return trial.fit
    ranked = sorted(trials, key=lambda trial: -trial.fit.correlation)
    for trial in dict.fromkeys([trials[0], *ranked[:2]]):
        if trial.search(order).is_clear:
            return trial.fit
    fits = (trial.fit for trial in trials)
    return max(fits, key=lambda fit: (fit.is_true, fit.is_displaced, fit.correlation))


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
            with suppress(ValueError, OSError):  # trainers read EXR, and Pillow cannot
                pixels = likeness.stacked([self._photographs[index].read(self._thumbnails[index])])
                self._pixels[index] = pixels if likeness.has_detail(pixels) else None
        return self._pixels[index] is not None

    def pixels(self, views: list[int]) -> Pixels:
        return likeness.joined([pixels for view in views if (pixels := self._pixels[view])])


class _Trial:
    """What is known so far of one frame."""

    def __init__(self, gaussians: Gaussians, album: _Album, frame: Frame, first: list[int]) -> None:
        self._gaussians, self._album, self._frame = gaussians, album, frame
        self._views: dict[int, _View] = {}
        self._add(first)

    def search(self, order: list[int]) -> Fit:
        """A view that was trained on is likely to lie near the best so far, so those come first."""
        followed = set()
        while not self._is_settled():
            best, indices = self.fit.views[0], order
            is_promising = self.fit.correlation > _PROMISING and best not in followed
            if is_promising and len(self._views) >= _VOTERS:
                followed.add(best)
                indices = _nearest(self._album.cameras, best)
            if not (
                views := self._album.take((i for i in indices if i not in self._views), _BATCH)
            ):
                break
            self._add(views)
        return self.fit

    def _is_settled(self) -> bool:
        count, fit = len(self._views), self.fit
        if count < _VOTERS:  # one match is not enough: scaling about a camera does not show in it
            return fit.is_displaced or fit.matches > 1
        return fit.is_displaced or fit.is_clear or count >= _MOST

    def _add(self, indices: list[int]) -> None:
        cameras = self._album.cameras[indices].transformed(self._frame.to_model)
        settings = resolve_settings(None, self._gaussians.settings)
        renders = likeness.render_thumbnails(self._gaussians, cameras, settings)
        compared, views = likeness.compare(renders, self._album.pixels(indices)), self._views
        for place, index in enumerate(indices):
            one, nudged = compared.pick(slice(place, place + 1)), (0.0, 0.0)
            if len(views) < _VOTERS or one.correlations >= _LEAST:
                nudged = likeness.nudged(one)
            views[index] = _View(one, float(one.correlations), *nudged)
        best = sorted(views, key=lambda i: (not views[i].is_match, -views[i].correlation))[:_FIRST]
        # A shift hardly shows in the views that look along it, which a search is bound to find.
        # So only the first views vote on that, as they were not picked for matching.
        first = list(views.values())[:_VOTERS]
        votes = sum(view.is_displaced - view.is_match for view in first)
        kept = Likeness.join([views[index].likeness for index in best])
        matches = sum(view.is_match for view in views.values())
        self.fit = Fit(self._frame, best, kept, matches, votes > 1)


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
