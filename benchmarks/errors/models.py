"""The trained models that predictions are checked on. Each is trained once, and then kept."""

import json
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import torch

import poptimal_cuda as po

from ..quality.captures import Capture, Photos, load_capture
from ..quality.trainer import Recipe, psnrs, renders, train

WIDTH = 200
RECIPE = Recipe(800, 4000, 10_000, 40, 200, 6)
FITTED = ("garden", "redkitchen", "mic")  # the constants come from these alone
HELD_OUT = ("plush", "lounge", "chair")
REAL = ("garden", "redkitchen", "plush", "lounge")
SEEDS = (0, 1, 2)
PICKS = (2, 8, 16)


@cache
def capture_of(name: str) -> Capture:
    """NAME-small has half the width, and NAME-exposed a gain that depends on where a frame aims."""
    name, _, variant = name.partition("-")
    capture = load_capture(name, WIDTH // 2 if variant == "small" else WIDTH)
    if variant == "exposed":
        for photos in (capture.pool, capture.test):
            gains = (0.25 * (4 * photos.cameras.viewmats[:, 2, :3].sum(1)).sin()).exp().float()
            photos.images = (photos.images * gains[:, None, None, None]).clamp(max=1)
    return capture


def first_views(capture: Capture, kind: str, seed: int) -> list[int]:
    """From all over, 10 views for "few" and 60 for "many"; or 20 from one "half" of the poses, or
    10 from a "side" that holds a fifth of them."""
    random, total = np.random.default_rng([seed, 7]), len(capture.pool)
    if kind in ("half", "side"):
        centers, (parts, count) = (
            capture.pool.cameras.centers,
            {"half": (2, 20), "side": (5, 10)}[kind],
        )
        nearest = (centers - centers[random.integers(total)]).norm(dim=1).argsort()
        return sorted(random.choice(nearest[: total // parts].numpy(), count, False).tolist())
    runs = np.array_split(np.arange(total), {"few": 10, "many": 60}[kind])
    return [int(random.choice(run)) for run in runs]


@dataclass
class Trained:
    capture: Capture
    views: list[int]
    gaussians: po.Gaussians

    @property
    def photos(self) -> Photos:
        return self.capture.pool[self.views]


def true_psnr(model: Trained) -> torch.Tensor:
    """Of each test view."""
    test = model.capture.test
    return torch.tensor(psnrs(renders(model.gaussians, test.cameras), test))


def trained(folder: Path, name: str, kind: str, seed: int, picks: int = 0) -> Trained:
    """A model of `first_views`, or a fresh one of those and the first `picks` that it chooses."""
    capture = capture_of(name)
    ply = folder / f"{name}_{kind}_{seed}{f'_plus{picks}' * (picks > 0)}.ply"
    listing = ply.with_suffix(".json")
    if not listing.exists():
        views = first_views(capture, kind, seed)
        views += next_views(folder, name, kind, seed)[:picks] if picks else []
        folder.mkdir(parents=True, exist_ok=True)
        po.save_gaussians(train(capture, views, RECIPE, seed), ply)
        listing.write_text(json.dumps(views))
    gaussians = po.load_gaussians(ply).replace(settings=capture.settings)
    return Trained(capture, json.loads(listing.read_text()), gaussians)


def next_views(folder: Path, name: str, kind: str, seed: int) -> list[int]:
    if not (file := folder / f"{name}_{kind}_{seed}_picks.json").exists():
        model = trained(folder, name, kind, seed)
        cameras = model.capture.pool.cameras
        left = [view for view in range(len(cameras)) if view not in model.views]
        seen = po.hessian(model.gaussians, cameras[model.views])
        best = po.select_views(
            model.gaussians, cameras[left], seen, count=max(PICKS), criterion="explore"
        )
        file.write_text(json.dumps([left[place] for place in best.indices.tolist()]))
    return json.loads(file.read_text())
