"""Fits the constants of `ErrorModel` on the captures set aside for that, and writes them.

python -m benchmarks.errors.fit MODELS
"""

import argparse
import json
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor

import poptimal_cuda as po
from poptimal_cuda.errors import ErrorModel
from poptimal_cuda.errors.calibration import FILE, Calibration
from poptimal_cuda.errors.evidence import CELL_TERMS, CONDITIONS, PIXEL_TERMS

from ..quality.captures import Photos
from ..quality.trainer import renders
from .models import PICKS, Trained, next_views, trained, true_psnr

KINDS = ("few", "many", "half")
# The variants teach it about other sizes, a camera's automatic exposure, and uneven distances.
CASES = [
    *((name, kind, seed) for name in ("garden", "redkitchen") for kind in KINDS for seed in (0, 1)),
    *(("mic", kind, 0) for kind in (*KINDS, "side")),
    *((name, kind, 0) for name in ("garden-small", "redkitchen-exposed") for kind in KINDS[:2]),
    ("garden", "side", 0),
    ("redkitchen-small", "few", 0),
    *(("playbot-small", kind, 0) for kind in ("few", "side")),
]
RISES = [
    *((name, kind, 0) for name in ("garden", "redkitchen") for kind in ("few", "half")),
    ("mic", "side", 0),
]
_PIXELS = 300  # of each view
_RIDGE = 2e-3  # chosen by leaving out each of these captures in turn


def minimize(loss: Callable[[Tensor], Tensor], start: Tensor) -> Tensor:
    values = start.clone().requires_grad_()
    solver = torch.optim.LBFGS([values], max_iter=150, line_search_fn="strong_wolfe")

    def step() -> Tensor:
        solver.zero_grad()
        (value := loss(values)).backward()
        return value

    solver.step(step)
    return values.detach()


def views_of(model: Trained) -> Photos:
    """The test views, and one that was trained on."""
    test, own = model.capture.test, model.photos[[len(model.views) // 2]]
    return Photos(test.cameras + own.cameras, torch.cat([test.images, own.images]))


def sample_pixels(errors: ErrorModel, model: Trained) -> tuple[Tensor, Tensor, Tensor]:
    """Of some pixels: the terms [terms, n], the conditions [conditions, n] and the error [n]."""
    views = views_of(model)
    evidence = errors.examiner.examine(views.cameras)
    truth = (renders(model.gaussians, views.cameras) - views.images).abs().mean(3)
    random, (_, height, width) = torch.Generator().manual_seed(0), truth.shape
    y, x = (torch.randint(size, (_PIXELS,), generator=random) for size in (height, width))
    places = torch.stack([x + 0.5, y + 0.5], 1) / torch.tensor(evidence.surface.shape[:0:-1])
    cells = torch.cat([evidence.cell_terms, evidence.conditions], 1)
    cell_terms, conditions = torch.nn.functional.grid_sample(
        cells.unflatten(2, evidence.cells.depth.shape[1:]),
        (2 * places - 1).expand(len(truth), 1, -1, 2),
        padding_mode="border",
        align_corners=False,
    )[:, :, 0].split([len(CELL_TERMS), len(CONDITIONS)], 1)
    pixel_terms = torch.stack([term[:, y, x] for term in evidence.pixel_terms], 1)
    terms = torch.cat([pixel_terms, cell_terms * evidence.surface[:, None, y, x]], 1)
    return *(part.transpose(0, 1).flatten(1) for part in (terms, conditions)), truth[
        :, y, x
    ].flatten()


def fit_weights(samples: list[tuple[Tensor, Tensor, Tensor]]) -> dict[str, list[float]]:
    """By Poisson's deviance, which is least at the expected error. Every model counts alike."""
    terms, conditions, truth = (torch.cat(parts, -1) for parts in zip(*samples, strict=True))
    shares = torch.cat([torch.ones_like(own) / own.sum() for *_, own in samples]) / len(samples)
    middle = conditions.mean(1)
    middle[0] = 0
    centered = conditions - middle[:, None]

    def loss(table: Tensor) -> Tensor:
        expected = (2 * (table @ centered).sigmoid() * terms).sum(0) + 1e-4
        return 100 * (
            shares @ (expected - truth * expected.log()) + _RIDGE * table[:, 1:].square().sum()
        )

    start = torch.zeros(len(terms), len(conditions))
    start[:, 0] = -2
    table = minimize(loss, start)
    table[:, 0] -= table @ middle
    return dict(zip(PIXEL_TERMS + CELL_TERMS, rounded(table), strict=True))


def rounded(values: Tensor) -> list:
    return values.double().round(decimals=3).tolist()


def fit_squared(models: dict, predictors: dict, calibration: Calibration) -> Calibration:
    moments, truths = [], []
    for case, model in models.items():
        predictors[case].calibration = calibration
        maps = predictors[case].render(model.capture.test.cameras)
        moments.append((maps.mean((1, 2)), maps.square().mean((1, 2))))
        truths.append(true_psnr(model))

    def misses(values: Tensor) -> list[Tensor]:
        logs = (calibration._replace(squared=values).log_squared_error(*own) for own in moments)
        return [-10 * log.exp().log10() - truth for log, truth in zip(logs, truths, strict=True)]

    best = minimize(lambda v: torch.cat(misses(v)).square().add(1).sqrt().mean(), torch.ones(2))
    # A new capture misses by more than those that were fitted: as much more as when each of these
    # is left out in turn.
    spread = 1.3 * float(torch.stack([own.mean() for own in misses(best)]).square().mean().sqrt())
    return calibration._replace(squared=rounded(best), level_range=round(1.28 * spread, 1))


def fit_mending(folder: Path, predictors: dict, calibration: Calibration) -> Calibration:
    cases = []
    for case in RISES:
        model, predictors[case].calibration = trained(folder, *case), calibration
        picks = model.capture.pool.cameras[next_views(folder, *case)]
        prospect = predictors[case].prospect(picks, model.capture.test.cameras)
        after = torch.stack([true_psnr(trained(folder, *case, count)) for count in PICKS])
        added = prospect.added.cumsum(0)[[count - 1 for count in PICKS]]
        cases.append((prospect, added, after - true_psnr(model)))

    def rises(logs: Tensor) -> list[tuple[Tensor, Tensor]]:
        return [
            (own.psnr(own.mended(added, logs.exp())) - own.psnr(own.squared), truth)
            for own, added, truth in cases
        ]

    def loss(logs: Tensor) -> Tensor:
        misses = [found - truth for found, truth in rises(logs)]
        of_scenes = torch.stack([miss.mean(1).square().mean() for miss in misses]).mean()
        of_views = torch.stack([miss.square().mean() for miss in misses]).mean()
        return of_scenes + 0.3 * of_views + 0.02 * (logs - start).square().sum()

    start = torch.tensor([1.5, 0.1, 0.5, 0.5, 0.3]).log()
    best = minimize(loss, start)
    for case, (found, truth) in zip(RISES, rises(best), strict=True):
        print(case, "rises", rounded(found.mean(1)), "against", rounded(truth.mean(1)))
    return calibration._replace(mending=rounded(best.exp()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", type=Path, help="the folder that trained models are kept in")
    folder = parser.parse_args().models
    models, content = {case: trained(folder, *case) for case in CASES}, {}
    seen = {case: po.hessian(own.gaussians, own.photos.cameras) for case, own in models.items()}
    for name, has_photographs in (("with photographs", True), ("without", False)):
        predictors = {
            case: ErrorModel(
                own.gaussians, seen[case], images=own.photos.images if has_photographs else None
            )
            for case, own in models.items()
        }
        weights = fit_weights([sample_pixels(predictors[case], models[case]) for case in CASES])
        calibration = predictors[CASES[0]].calibration._replace(weights=weights)
        calibration = fit_squared(models, predictors, calibration)
        content[name] = fit_mending(folder, predictors, calibration)._asdict()
    # One line for each list of numbers.
    lines = json.dumps(content, indent=1).split("[")
    rest = (
        "".join(head.split()).replace(",", ", ") + "]" + tail
        for head, tail in (line.split("]") for line in lines[1:])
    )
    FILE.write_text("[".join([lines[0], *rest]) + "\n")


if __name__ == "__main__":
    main()
