"""Maps of error, predicted PSNRs and forecasts, against the test views of trained models."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from scipy.stats import spearmanr
from skimage.filters import sobel
from torch import Tensor

import poptimal_cuda as po
from poptimal_cuda.errors import ErrorModel
from poptimal_cuda.scene.gaussians import SH_DC

from ..data import data_folder
from ..quality.protocols import sparsification
from ..quality.trainer import renders
from ..store import Key, Record
from .models import PICKS, Trained, capture_of, next_views, trained, true_psnr

OURS = ("with photographs", "without")
RIVALS = ("variance", "edges", "residuals")


def model_of(folder: Path, case: str, seed: int) -> Trained:
    name, kind = case.split(", ")
    if name != "chair":
        return trained(folder, name, kind, seed)
    splats, capture = data_folder("splats"), capture_of(name)
    figures = json.loads((splats / "chair_figures.json").read_text())[f"chair_{kind}"]
    views = figures.get("trained_on", list(range(len(capture.pool))))
    gaussians = po.load_gaussians(splats / f"chair_{kind}.ply")
    return Trained(capture, views, gaussians.replace(settings=capture.settings))


def predictor(model: Trained, method: str) -> ErrorModel:
    seen = po.hessian(model.gaussians, model.photos.cameras)
    images = model.photos.images if method == OURS[0] else None
    return ErrorModel(model.gaussians, seen, images=images)


def rival_map(model: Trained, method: str, rendered: Tensor) -> Tensor:
    gaussians, photos, cameras = model.gaussians, model.photos, model.capture.test.cameras
    if method == "variance":
        return po.render_variance(gaussians, cameras, po.hessian(gaussians, photos.cameras))
    if method == "edges":
        return torch.from_numpy(np.stack([sobel(image) for image in rendered.mean(3).numpy()]))
    # Each Gaussian is painted with the mean residual of the pixels that it showed in.
    residuals = (renders(gaussians, photos.cameras) - photos.images).abs().mean(3)
    gray = gaussians.replace(sh=torch.zeros(len(gaussians), 1, 3))
    total, weight = (
        po.hessian(gray, photos.cameras, parameters=["sh_dc"], pixel_weights=own).diagonal()
        for own in (residuals, None)
    )
    means = (total + 1e-3 * residuals.mean()) / (weight + 1e-3)
    black = replace(gaussians.settings, background=(0, 0, 0))
    painted = gray.replace(sh=(means[:, None] - 0.5) / SH_DC)
    return po.render(painted, cameras, settings=black).color[..., 0]


def judge_map(key: Key, folder: Path) -> Record:
    """AUSE and Pearson's coefficient are found for each view, and then averaged."""
    case, seed, method = key
    model = model_of(folder, case, seed)
    test, found = model.capture.test, {}
    rendered = renders(model.gaussians, test.cameras)
    truth = (rendered - test.images).abs().mean(3).flatten(1)
    if method in RIVALS:
        maps = rival_map(model, method, rendered).flatten(1)
    else:
        errors, psnrs = predictor(model, method), true_psnr(model)
        maps, (now,) = (
            errors.render(test.cameras).flatten(1),
            errors.advise(test.cameras[:0], test.cameras).psnr,
        )
        found = {
            "ratio": maps.mean() / truth.mean(),
            "view_miss": (errors.psnr(test.cameras) - psnrs).abs().mean(),
            "scene_miss": abs(now.value - psnrs.mean()),
            "psnr": psnrs.mean(),
        }
    pairs = list(zip(truth, maps, strict=True))
    found |= {
        "ause": np.mean(
            [np.subtract(sparsification(e, m), sparsification(e, e)) for e, m in pairs]
        ),
        "pearson": np.mean([torch.stack(pair).corrcoef()[0, 1].nan_to_num(0) for pair in pairs]),
        "spearman": spearmanr(maps.mean(1), truth.mean(1)).statistic,
    }
    return {name: round(float(value), 4) for name, value in found.items()}


def judge_forecast(key: Key, folder: Path) -> Record:
    """The rise after each number of picks is that of a fresh model, with the same seed."""
    case, seed, method = key
    name, kind = case.split(", ")
    model = trained(folder, name, kind, seed)
    picks = model.capture.pool.cameras[next_views(folder, name, kind, seed)]
    rises, found = predictor(model, method).advise(picks, model.capture.test.cameras).rises, {}
    for count in PICKS:
        truth = (true_psnr(trained(folder, name, kind, seed, count)) - true_psnr(model)).mean()
        value, low, high = rises[count - 1]
        numbers = {
            "true": truth,
            "forecast": value,
            "miss": abs(value - truth),
            "in_range": low <= truth <= high,
        }
        found |= {f"{what} {count}": round(float(number), 3) for what, number in numbers.items()}
    return found
