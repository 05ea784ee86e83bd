"""One run of each experiment. A seed gives every method the same first views and the same start."""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.stats import spearmanr
from torch import Tensor

import poptimal_cuda as po

from . import methods
from .captures import Capture, load_capture
from .trainer import Recipe, evaluate, psnrs, renders, train


class Protocol(NamedTuple):
    first: int  # views
    last: int
    at_once: int
    patience: float  # before a pick, a fresh model trains this x steps_per_view x the views held


PROTOCOLS = {
    "ten": Protocol(2, 10, 1, 1),
    "twenty": Protocol(4, 20, 1, 1),
    "batch": Protocol(4, 20, 4, 1.5),
    "keyframes": Protocol(0, 10, 10, 0),
    "pools": Protocol(4, 12, 8, 1.875),
    "lingering": Protocol(0, 8, 8, 0),
}
EXPERIMENTS = (*PROTOCOLS, "correlation")
_POOLS_IN_ROOMS = Protocol(8, 32, 24, 0.9375)  # twelve views do not cover one


@dataclass(frozen=True)
class Size:
    width: int
    steps_per_view: int
    recipe: Recipe
    final_steps: tuple[tuple[str, int], ...] = ()  # by experiment, if not the recipe's

    def recipe_for(self, experiment: str) -> Recipe:
        return replace(self.recipe, steps=dict(self.final_steps).get(experiment, self.recipe.steps))


SIZES = {
    "tiny": Size(24, 1, Recipe(12, 100, 150, 4, 4, 6)),
    "quick": Size(
        100, 40, Recipe(1000, 2000, 5000, 50, 250, 6), (("pools", 700), ("lingering", 700))
    ),
    # The paper states steps in all. These are what is left of them after the last pick.
    "paper": Size(
        1600,
        100,
        Recipe(10_000, 100_000, 500_000, 100, 1000, 2),
        (("ten", 5600), ("twenty", 2600), ("batch", 4000), ("correlation", 2000)),
    ),
}


class Run(NamedTuple):
    experiment: str
    capture: str
    seed: int
    method: str


_load = lru_cache(maxsize=1)(load_capture)


@lru_cache(maxsize=1)
def _model_of(
    name: str,
    size: Size,
    device: str,
    views: tuple[int, ...],
    recipe: Recipe,
    seed: int,
    steps: int | None = None,
) -> po.Gaussians:
    """Kept, since the methods of one seed share it."""
    return train(_load(name, size.width, device), list(views), recipe, seed, steps)


def is_room(capture: str) -> bool:
    return capture in ("lounge", "redkitchen") or capture.endswith("-photos")


def first_views(capture: Capture, count: int, seed: int) -> list[int]:
    """One at random, and then the farthest."""
    cameras = capture.pool.cameras
    fit = methods.facing_origin(cameras).nonzero()[:, 0] if capture.uneven else range(len(cameras))
    first = [int(np.random.default_rng(seed).choice(fit))]
    return first + methods.farthest(cameras, first, count - 1, capture.uneven)


def choose(run: Run, size: Size, device: str) -> list[int]:
    """The views that a method ends with, in the order that it took them."""
    capture, protocol = _load(run.capture, size.width, device), PROTOCOLS[run.experiment]
    if run.experiment == "pools" and is_room(run.capture):
        protocol = _POOLS_IN_ROOMS
    cameras, recipe = capture.pool.cameras, size.recipe_for(run.experiment)
    held = first_views(capture, max(1, protocol.first), run.seed)
    match run.method:
        case "uniform":
            return held + methods.uniform(cameras, held, protocol.last - len(held))
        case "random":
            return held + methods.at_random(cameras, held, protocol.last - len(held), run.seed)
        case "farthest":
            return held + methods.farthest(cameras, held, protocol.last - len(held), capture.uneven)
    held, everything = held[: protocol.first], tuple(range(len(cameras)))
    while len(held) < protocol.last:
        if held:
            steps = round(protocol.patience * size.steps_per_view * len(held))
            model = _model_of(run.capture, size, device, tuple(held), recipe, run.seed, steps)
        else:
            model = _model_of(run.capture, size, device, everything, recipe, run.seed)
        left = [view for view in everything if view not in held]
        method = methods.BY_MODEL[run.method]
        held += [
            left[i] for i in method.pick(model, cameras[held], cameras[left], protocol.at_once)
        ]
    return held


def sparsification(errors: Tensor, doubts: Tensor) -> list[float]:
    """The mean error that is left as the most doubted pixels go by twentieths, relative to all."""
    kept = errors[doubts.argsort(stable=True)].double().cumsum(0)
    counts = (torch.arange(20, 0, -1, device=errors.device) * len(errors) // 20).clamp(min=1)
    return (kept[counts - 1] / counts / errors.double().mean()).tolist()


def correlate(run: Run, size: Size, device: str) -> dict[str, Any]:
    """Trains on ten random views, and sets the others' gains and variances against their errors."""
    capture, recipe = _load(run.capture, size.width, device), size.recipe_for(run.experiment)
    cameras, method = capture.pool.cameras, methods.BY_MODEL[run.method]
    held = methods.at_random(cameras, [], 10, run.seed)
    model = _model_of(run.capture, size, device, tuple(held), recipe, run.seed)
    others = capture.pool[[view for view in range(len(cameras)) if view not in held]]
    rendered = renders(model, others.cameras)
    quality = np.array(psnrs(rendered, others))
    gains = method.score(model, cameras[held], others.cameras).cpu().numpy()

    def by_tenths(ordered: np.ndarray) -> list[float]:
        return [ordered[: max(1, len(ordered) * tenth // 10)].mean() for tenth in range(1, 11)]

    found = {
        "spearman": spearmanr(gains, -quality).statistic,
        "by_gain": by_tenths(quality[np.argsort(-gains, kind="stable")]),
        "by_error": by_tenths(np.sort(quality)),
    }
    if run.method.startswith("D"):  # a row for each structure: the variance has no criterion
        variances = po.render_variance(model, others.cameras, method.history(model, cameras[held]))
        errors = (rendered - others.images).abs().mean(-1).flatten(1)
        curves = [
            [sparsification(error, doubt) for doubt in (variance, error)]
            for error, variance in zip(errors, variances.flatten(1), strict=True)
        ]
        ours, best = np.mean(curves, axis=0)
        # Removing pixels at random leaves the mean error as it is.
        found |= {"ause": (ours - best).mean(), "ause_by_chance": (1 - best).mean()}
        found |= {"sparsified": ours, "sparsified_at_best": best}
    return {name: np.round(value, 4).tolist() for name, value in found.items()}


def perform(run: Run, size: Size, device: str, with_lpips: bool = False) -> dict[str, Any]:
    if run.experiment == "correlation":
        return correlate(run, size, device)
    capture, views = _load(run.capture, size.width, device), choose(run, size, device)
    model = train(capture, views, size.recipe_for(run.experiment), run.seed)
    return {**evaluate(model, capture.test, with_lpips), "views": views}
