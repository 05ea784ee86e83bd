"""Runs each planner until it has covered 90% of a room, adds to the JSON file, and prints a table.

    python -m benchmarks.explorer.run [--cases office/drone] [--seeds 0 1] [--noise 0.01]

A seed gives every planner the same start.
"""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
import torch

from .. import store
from ..paired import cell, markdown, mean_and_error, samples
from ..rooms.fusion import psnr
from ..rooms.world import PATCH
from .course import collisions, course_of, shares_within
from .trial import Trial

HELD_OUT = ("flat7/ground", "shop7/ground", "office/ground")
METHODS = ("explorer", "frontier", "ActiveGS")
WIDTH, SPACING, COVERED = 64, 0.1, 0.9
_METRES, _FRAMES = 0.2, 1.5  # for each square metre of surface, at which a run is cut off


def explore(noise: float, key: store.Key) -> store.Record:
    case, seed, method = key
    trial = Trial(course := course_of(case, WIDTH), seed, method, SPACING, noise)
    area = len(course.surface) * PATCH**2
    while trial.step() and trial.coverage < COVERED:
        if trial.metres > _METRES * area or len(trial.poses) > _FRAMES * area:
            break
    gaussians, has_covered = trial.explorer.gaussians, trial.coverage >= COVERED
    # A miss counts against the explorer in full, and against the others only as far as they went.
    is_charged = method.startswith("explorer") and not has_covered
    return {
        "metres": round(max(trial.metres, is_charged * _METRES * area), 1),
        "frames": len(trial.poses),
        "coverage": round(100 * trial.coverage, 1),
        "missed": int(not has_covered),
        "psnr": round(psnr(gaussians, *course.tests), 2),
        "collisions": collisions(course.name, course.robot, trial.poses),
        "within": shares_within(course.name, gaussians),
    }


def table(records: list[store.Record]) -> str:
    cases, methods = (list(dict.fromkeys(r[key] for r in records)) for key in ("case", "method"))
    logs = [record | {"log": np.log(record["metres"])} for record in records]
    rows = []
    for method in methods:
        runs = [record for record in records if record["method"] == method]
        saved = ""
        if method != "explorer" and (ratios := samples(logs, "log", "explorer", method)):
            mean, error = mean_and_error(list(ratios.values()))
            saved = f"{100 * (1 - np.exp(mean)):.0f} ± {100 * np.exp(mean) * error:.0f}%"
        rows.append(
            [
                method,
                *(cell(samples(records, "metres", method), [case], ".0f") for case in cases),
                saved,
                cell(samples(records, "frames", method), cases, ".0f"),
                cell(samples(records, "psnr", method), cases, ".1f"),
                cell(samples(records, "psnr", "explorer", method), cases, "+.2f") * bool(saved),
                f"{sum(run['missed'] for run in runs)} of {len(runs)}",
                str(sum(run["collisions"] for run in runs)),
                "{:.1f}%, {:.1f}%".format(*np.min([run["within"] for run in runs], axis=0)),
            ]
        )
    heading = ["Explorer saves", "Frames", "PSNR", "Explorer's lead", "Under 90%", "Collisions"]
    return markdown(["Metres", *cases, *heading, "Within 5 and 20 cm, at worst"], rows)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--cases", nargs="+", default=HELD_OUT)
    parser.add_argument("--methods", nargs="+", default=METHODS)
    parser.add_argument("--seeds", nargs="+", type=int, default=range(10))
    parser.add_argument("--noise", type=float, default=0.0, help="as a share of each depth")
    parser.add_argument("--results", type=Path, default=store.FOLDER / "explorer")
    parser.add_argument("--jobs", type=int, default=torch.get_num_threads())
    options = parser.parse_args(argv)
    results = store.Results(options.results / f"noise_{options.noise:g}.json", "explorer")
    keys = [(c, seed, m) for seed in options.seeds for c in options.cases for m in options.methods]
    results.complete(keys, partial(explore, options.noise), options.jobs)
    print(table([record for record in results.read() if store.key_of(record) in keys]))


if __name__ == "__main__":
    main()
