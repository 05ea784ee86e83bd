"""From numbers between 0 and 1 to poses that follow some habits."""

import math

import torch
from torch import Tensor

from ...scene.cameras import Cameras
from ...scene.poses import unit_vectors
from ...space.depth import DepthViews
from .habits import Habits, Orbit
from .probes import ahead, nearness

DIMENSIONS = 6  # numbers for each pose
_PULLS = (1, 0.85, 0.72, 0.6, 0.5, 0.4)  # shares of its distance that a pose in an orbit may try


class Placer:
    """It works on the CPU, and renders nothing."""

    def __init__(self, habits: Habits) -> None:
        from scipy.spatial import KDTree  # it is slow to import

        self.habits, self.path = habits, KDTree(habits.path.numpy())
        if habits.orbit is None:
            free = habits.free
            assert free is not None
            places = free.places()
            # A range of heights may be narrower than a cell, so only their columns are kept.
            self.spots = places[self._allows(places, slack=free.cell)]

    def draw(self, draws: Tensor) -> tuple[Tensor, Tensor]:
        """Eyes and gazes [m, 3], for those of `draws` [n, DIMENSIONS] that give a possible pose."""
        orbit = self.habits.orbit
        eyes, gazes = self._within(draws) if orbit is None else self._round(orbit, draws)
        is_allowed = self._allows(eyes)
        eyes, gazes = eyes[is_allowed], gazes[is_allowed]
        is_clear = ~self.habits.probe.is_buried(eyes)
        return eyes[is_clear], gazes[is_clear]

    def _allows(self, eyes: Tensor, slack: float = 0.0) -> Tensor:
        habits, (low, high) = self.habits, self.habits.heights
        heights = eyes @ habits.frame[2]
        slack += 1e-9 * float(heights.abs().max()) if len(eyes) else 0  # for rounding
        allows = (heights >= low - slack) & (heights <= high + slack)
        if habits.free is not None:
            allows &= habits.free.contains(eyes)
        if habits.within < math.inf:
            gaps = torch.from_numpy(self.path.query(eyes[allows].numpy())[0])
            allows[allows.clone()] = gaps <= habits.within + slack
        return allows

    def _ways(self, turns: Tensor, sines: Tensor) -> Tensor:
        return unit_vectors(2 * math.pi * turns, sines.clamp(-1, 1)) @ self.habits.frame

    def _round(self, orbit: Orbit, draws: Tensor) -> tuple[Tensor, Tensor]:
        """Where the usual distance is out of reach, the farthest that is not."""
        habits = self.habits
        pulls = draws.new_tensor(_PULLS if habits.free and not habits.free.is_lone else [1])
        distances = orbit.distances.quantile(0.1 + 0.8 * draws[:, 2])[:, None] * pulls
        level = float(orbit.focus @ habits.frame[2])
        low, high = (
            ((height - level) / distances).clamp(*map(math.sin, habits.rises))
            for height in habits.heights
        )
        sines = low + (high - low) * draws[:, 1:2]
        ways = self._ways(draws[:, :1].expand_as(sines).flatten(), sines.flatten())
        eyes = orbit.focus + distances.view(-1, 1) * ways
        first = self._allows(eyes).view(distances.shape).byte().argmax(1)
        rows = torch.arange(len(draws), device="cpu") * len(pulls) + first
        return eyes[rows], -ways[rows]

    def _within(self, draws: Tensor) -> tuple[Tensor, Tensor]:
        habits, up = self.habits, self.habits.frame[2]
        assert habits.free is not None
        if not len(self.spots):
            return self.spots, self.spots
        eyes = self.spots[(draws[:, 2] * len(self.spots)).long()]
        eyes = eyes + habits.free.cell * (draws[:, 3:] - 0.5) @ habits.frame
        eyes += ((eyes @ up).clamp(*habits.heights) - eyes @ up)[:, None] * up
        low, high = map(math.sin, habits.rises)
        if habits.aims is None:
            return eyes, self._ways(draws[:, 0], low + (high - low) * draws[:, 1])
        offsets = (habits.aims[(draws[:, 0] * len(habits.aims)).long()] - eyes) @ habits.frame.T
        turns = torch.atan2(offsets[:, 1], offsets[:, 0]) / (2 * math.pi)
        return eyes, self._ways(turns, (offsets[:, 2] / offsets.norm(dim=1)).clamp(low, high))


def has_a_view(habits: Habits, cameras: Cameras) -> Tensor:
    """[C]: whether each sees enough, with nothing too near, and sees as far as its focus."""
    eyes, depths = cameras.centers, habits.probe.depths(cameras)
    shown = depths.isfinite().flatten(1).double().mean(1)
    is_good = (nearness(depths) > habits.room) & (shown >= habits.cover)
    if habits.overlap and habits.free:
        views = DepthViews.of(cameras, depths.float(), eyes[0])
        points = eyes[:, None] + views.rays() * depths.nan_to_num(posinf=0).flatten(1)[..., None]
        is_known = habits.free.is_known(points.flatten(0, 1)).view_as(depths) & depths.isfinite()
        is_good &= is_known.double().mean((1, 2)) >= habits.overlap
    if (orbit := habits.orbit) is not None:
        distances = (eyes - orbit.focus).norm(dim=1)
        needed = torch.maximum(orbit.reach * distances, distances - orbit.radius)
        is_good &= (shown > 0) & (ahead(depths) > needed)
    return is_good
