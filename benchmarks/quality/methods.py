"""The rows of the tables. A method is given cameras and a model, and never an image."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

import poptimal_cuda as po
from poptimal_cuda.bench import inria
from poptimal_cuda.fisherrf import HRegSelector


def uniform(cameras: po.Cameras, held: list[int], count: int) -> list[int]:
    """Evenly spaced indices from the first held view. Each held view replaces the nearest."""
    size, total = len(cameras), len(held) + count
    grid = [(held[0] + place * size // total) % size for place in range(total)]
    for view in sorted(held, key=lambda view: view not in grid):
        grid.remove(min(grid, key=lambda at: min((at - view) % size, (view - at) % size)))
    return grid


def at_random(cameras: po.Cameras, held: list[int], count: int, seed: int) -> list[int]:
    order = np.random.default_rng([seed, 1]).permutation(len(cameras)).tolist()
    return [view for view in order if view not in held][:count]


def facing_origin(cameras: po.Cameras) -> Tensor:
    """[C]: whether the origin is in frame."""
    x, y, z = (cameras.Ks @ cameras.viewmats[:, :3, 3:])[:, :, 0].T
    return (x > 0) & (x < cameras.width * z) & (y > 0) & (y < cameras.height * z)


def farthest(cameras: po.Cameras, held: list[int], count: int, uneven: bool) -> list[int]:
    """By position. In an uneven pool by direction too, and only among those that face the scene."""
    places = cameras.centers
    if uneven:
        places = torch.cat([places / places.norm(dim=1).mean(), cameras.viewmats[:, 2, :3]], 1)
    allowed = facing_origin(cameras) if uneven else torch.ones(len(cameras), dtype=torch.bool)
    views = list(held)
    for _ in range(count):
        gaps = torch.cdist(places, places[views]).amin(1).where(allowed, -1)
        gaps[views] = -2
        views.append(int(gaps.argmax()))
    return views[len(held) :]


@dataclass
class Criterion:
    """One of ours, on the exact Hessian."""

    options: dict[str, Any]
    structure: str = "diagonal"
    parameters: tuple[str, ...] | None = None

    def history(self, model: po.Gaussians, seen: po.Cameras) -> po.Hessian:
        return po.hessian(model, seen, structure=self.structure, parameters=self.parameters)

    def pick(self, model: po.Gaussians, seen: po.Cameras, pool: po.Cameras, count: int) -> list:
        history = self.history(model, seen)
        return po.select_views(model, pool, history, count=count, **self.options).indices.tolist()

    def score(self, model: po.Gaussians, seen: po.Cameras, pool: po.Cameras) -> Tensor:
        return po.score_views(model, pool, self.history(model, seen), **self.options)


class FisherRF:
    """Its own numbers and defaults, through the drop-in."""

    def pick(self, model: po.Gaussians, seen: po.Cameras, pool: po.Cameras, count: int) -> list:
        cameras = [inria.camera_of(camera, model.device) for camera in seen + pool]
        scene, background = inria.scene_of(cameras, len(seen)), self._background(model)
        selector = HRegSelector(inria.arguments())
        picks = selector.nbvs(inria.Model(model), scene, count, inria.PIPE, background, bool)
        return [pick - len(seen) for pick in picks]

    def score(self, model: po.Gaussians, seen: po.Cameras, pool: po.Cameras) -> Tensor:
        selector, background = HRegSelector(inria.arguments()), self._background(model)
        with torch.no_grad():
            scorer = selector.scorer(inria.Model(model), seen, pool, background, max)
            return scorer.gains(range(len(pool)))

    @staticmethod
    def _background(model: po.Gaussians) -> Tensor:
        return model.means.new_tensor(model.settings.background)


def _papers(criterion: str | float, structure: str = "diagonal") -> Criterion:
    return Criterion({"criterion": criterion, "regularization": 1e-6}, structure)


BEST = "explore"
BY_POSE = ("uniform", "random", "farthest")
BY_MODEL: dict[str, Criterion | FisherRF] = {
    "FisherRF": FisherRF(),
    "A": _papers("A"),
    "E": _papers(-np.inf),  # at +inf nearly no view has a gain to pick by
    "T": _papers("T"),
    "D": _papers("D"),
    "D-block2": _papers("D", "block2"),
    "D-block": _papers("D", "block"),
    "I": Criterion({"criterion": "I"}),
    "explore": Criterion({"criterion": "explore"}),
}
