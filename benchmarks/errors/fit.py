"""Fits the constants of `ErrorModel` on the captures set aside for that, and writes them.

    python -m benchmarks.errors.fit [MODELS]

With no folder of models it sets only the range of a PSNR, from the stored results of the maps.
"""

import argparse
import json
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import grid_sample

import poptimal_cuda as po
from poptimal_cuda.errors import ErrorModel
from poptimal_cuda.errors.advice import decibels
from poptimal_cuda.errors.calibration import FILE, Calibration
from poptimal_cuda.errors.evidence import TERMS

from ..quality.captures import Photos
from ..quality.trainer import renders
from ..store import FOLDER, Results
from .models import HELD_OUT, PICKS, WIDTH, Trained, next_views, trained, true_psnr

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
_RISE_RANGE = 1.5
_RIDGE = 2e-3  # chosen by leaving out each of these captures in turn


def minimize(loss: Callable[[Tensor], Tensor], start: Tensor) -> Tensor:
    values = start.clone().requires_grad_()
    solver = torch.optim.LBFGS(
        [values], max_iter=60, history_size=15, line_search_fn="strong_wolfe"
    )

    def step() -> Tensor:
        solver.zero_grad()
        (value := loss(values)).backward()
        return value

    solver.step(step)
    return values.detach()


def views_of(model: Trained) -> Photos:
    """Every second test view, and one that was trained on."""
    test, own = model.capture.test, model.photos[[len(model.views) // 2]]
    test = test[list(range(model.views[0] % 2, len(test), 2))]
    return Photos(test.cameras + own.cameras, torch.cat([test.images, own.images]))


class Sample(NamedTuple):
    """Of n pixels in each of a model's V `views_of`."""

    terms: Tensor  # [V, TERMS, n]
    conditions: Tensor  # [V, CONDITIONS, n]
    errors: Tensor  # [V, n]: the true ones
    psnr: Tensor  # [V]: the true one


def sample_pixels(errors: ErrorModel, model: Trained) -> Sample:
    views = views_of(model)
    evidence = errors.examiner.examine(views.cameras)
    differences = renders(model.gaussians, views.cameras) - views.images
    random, (count, height, width, _) = torch.Generator().manual_seed(0), differences.shape
    y, x = (torch.randint(size, (count, _PIXELS), generator=random) for size in (height, width))
    places = torch.stack([(x + 0.5) / width, (y + 0.5) / height], 2)[:, None] * 2 - 1

    def at(planes: Tensor) -> Tensor:
        planes = planes.unflatten(2, evidence.cells.depth.shape[1:]) if planes.ndim == 3 else planes
        return grid_sample(planes, places, padding_mode="border", align_corners=False)[:, :, 0]

    terms = torch.cat([at(evidence.working_terms), at(evidence.cell_terms)], 1)
    edges = at(evidence.edges[:, None])
    if evidence.thin is None:
        terms = torch.cat([edges, 0 * edges, terms], 1)
    else:
        terms = torch.cat(
            [edges, at(evidence.thin[:, None]), terms * at(evidence.surface[:, None])], 1
        )
    truth = differences[torch.arange(count)[:, None], y, x].abs().mean(2)
    return Sample(
        terms, at(evidence.conditions), truth, decibels(differences.square().mean((1, 2, 3)))
    )


def fit_weights(samples: list[Sample]) -> dict[str, list[float]]:
    """By Poisson's deviance, which is least at the expected error. Every model counts alike."""
    terms, conditions = (
        torch.cat([own[k] for own in samples]).transpose(0, 1).flatten(1) for k in (0, 1)
    )
    truth = torch.cat([own.errors for own in samples]).flatten()
    shares = torch.cat([torch.ones(own.errors.numel()) / own.errors.sum() for own in samples])
    middle = conditions.mean(1)
    middle[0] = 0
    centered = conditions - middle[:, None]

    def loss(table: Tensor) -> Tensor:
        expected = (2 * (table @ centered).sigmoid() * terms).sum(0) + 1e-4
        deviance = shares @ (expected - truth * expected.log()) / len(samples)
        return 100 * (deviance + _RIDGE * table[:, 1:].square().sum())

    start = torch.zeros(len(terms), len(conditions))
    start[:, 0] = -2
    table = minimize(loss, start)
    table[:, 0] -= table @ middle
    return dict(zip(TERMS, rounded(table), strict=True))


def rounded(values: Tensor) -> list:
    return values.double().round(decimals=3).tolist()


def misses(calibration: Calibration, sample: Sample) -> Tensor:
    """[V - 1]: the predicted less the true PSNR of each test view."""
    errors = (calibration.weigh(sample.conditions) * sample.terms).sum(1)
    return (decibels(calibration.squared * errors.square().mean(1)) - sample.psnr)[:-1]


def fit_maps(samples: list[Sample]) -> Calibration:
    calibration = Calibration(fit_weights(samples), 1, [], 0, _RISE_RANGE)
    offset = torch.cat([misses(calibration, own) for own in samples]).median()
    return calibration._replace(squared=rounded(10 ** (offset / 10)))


def level_range(method: str) -> float:
    """Four in five of the scenes' PSNRs missed by less, in the stored runs on held-out captures.

    The fitted captures miss by far less, even when each is left out in turn.
    """
    found = [
        run["scene_miss"]
        for run in Results(FOLDER / "errors/maps.json", str(WIDTH)).read()
        if run["method"] == method and run["case"].split(",")[0] in HELD_OUT
    ]
    return round(float(torch.tensor(found).quantile(0.8)), 1)


@cache
def true_rises(folder: Path, case: tuple) -> Tensor:
    """[PICKS, test views]."""
    before, *after = (true_psnr(trained(folder, *case, count)) for count in (0, *PICKS))
    return torch.stack(after) - before


def fit_mending(folder: Path, predictors: dict, calibration: Calibration) -> Calibration:
    cases = []
    for case in RISES:
        model, predictors[case].calibration = trained(folder, *case), calibration
        picks = model.capture.pool.cameras[next_views(folder, *case)]
        prospect = predictors[case].prospect(picks, model.capture.test.cameras)
        added = prospect.added.cumsum(0)[[count - 1 for count in PICKS]]
        cases.append((prospect, added, true_rises(folder, case)))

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

    start = torch.tensor([1.5, 1.5, 0.1, 0.1, 0.5, 1.5, 0.5]).log()
    best = minimize(loss, start)
    for case, (found, truth) in zip(RISES, rises(best), strict=True):
        print(case, "rises", rounded(found.mean(1)), "against", rounded(truth.mean(1)))
    return calibration._replace(mending=rounded(best.exp()))


def fit(folder: Path) -> dict[str, dict]:
    models, content = {case: trained(folder, *case) for case in CASES}, {}
    seen = {case: po.hessian(own.gaussians, own.photos.cameras) for case, own in models.items()}
    for name, has_photographs in (("with photographs", True), ("without", False)):
        predictors = {
            case: ErrorModel(
                own.gaussians, seen[case], images=own.photos.images if has_photographs else None
            )
            for case, own in models.items()
        }
        calibration = fit_maps([sample_pixels(predictors[case], models[case]) for case in CASES])
        content[name] = fit_mending(folder, predictors, calibration)._asdict()
    return content


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", type=Path, nargs="?", help="where trained models are kept")
    folder = parser.parse_args().models
    content = fit(folder) if folder else json.loads(FILE.read_text())
    for name, constants in content.items():
        constants["level_range"] = level_range(name)
    # One line for each list of numbers.
    lines = json.dumps(content, indent=1).split("[")
    rest = (
        "".join(head.split()).replace(",", ", ") + "]" + tail
        for head, tail in (line.split("]") for line in lines[1:])
    )
    FILE.write_text("[".join([lines[0], *rest]) + "\n")


if __name__ == "__main__":
    main()
