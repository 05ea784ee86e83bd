"""Runs the methods on paired episodes, adds to a JSON file, and prints the tables.

    python -m benchmarks.moving.run [--motions bouncing] [--seeds 20] [--noise 0.002]
    python -m benchmarks.moving.run --speed

The rooms and objects are those that nothing was tuned on. A run that the file has is skipped.
"""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import torch

from .. import store
from ..paired import cell, markdown, samples
from .episodes import EVERY, Trial, measure
from .methods import METHODS
from .simulator import MOTIONS, Episode, shapes

ROOMS = ("hall", "office", "corridor")
MESHES = ("ycb_006_mustard_bottle", "ycb_035_power_drill")
SIZE, STEPS = 192, 500
_BASELINE = "tracking only"


def episode_of(motion: str, seed: int) -> Episode:
    return Episode(ROOMS[seed % len(ROOMS)], MESHES[seed % len(MESHES)], motion, seed)


def _record(key: store.Key, noise: float) -> store.Record:
    motion, seed, method = key
    return measure(episode_of(motion, seed), method, SIZE, STEPS, noise)


def tables(records: list[store.Record]) -> str:
    # The camera cannot resolve all that it could see, so the best run sets the mark.
    marks = [
        max((r["coverage"] for r in records if r["seed"] % len(MESHES) == place), default=0)
        for place in range(len(MESHES))
    ]
    for record in records:
        most = marks[record["seed"] % len(MESHES)]
        reached = np.flatnonzero(np.array(record["curve"]) >= 0.9 * most)
        record["steps"] = EVERY * (reached[0] + 1) if len(reached) else STEPS
        record["left"] = most - record["coverage"]
    notes = [
        f"{name}: {shapes()[name].visible_share():.0%} can be seen, and the mark is {mark:.0f}%"
        for name, mark in zip(MESHES, marks, strict=True)
    ]
    columns = {
        "coverage": ("coverage %", ".1f"),
        "left": ("short of the mark", ".1f"),
        "completeness": ("completeness cm", ".2f"),
        "auc": ("AUC", ".3f"),
        "steps": ("steps to 90% of it", ".0f"),
        "mapping": ("mapping %", ".0f"),
    }
    heading = ["motion", "method", "runs", *(title for title, _ in columns.values())]
    rows = []
    for motion in MOTIONS:
        for method in METHODS:
            if motion not in (found := samples(records, "coverage", method)):
                continue
            row = [cell(samples(records, k, method), [motion], f) for k, (_, f) in columns.items()]
            lead = cell(samples(records, "coverage", method, _BASELINE), [motion], "+.1f")
            rows.append(
                [motion, method, str(len(found[motion])), *row, lead * (method != _BASELINE)]
            )
    return "\n".join([markdown([*heading, "lead in coverage"], rows), "", *notes])


def speed(steps: int) -> None:
    trial = Trial(episode_of("bouncing", 0), "ours", 512)
    for step, _ in enumerate(trial.steps(steps), start=1):
        if step % STEPS == 0:
            seconds, memory = trial.seconds[-STEPS:], psutil.Process().memory_info().rss / 1e6
            print(
                f"to step {step}: {1 / np.mean(seconds):.0f} steps a second, the slowest "
                f"{1e3 * max(seconds):.0f} ms, {len(trial.mapper.gaussians):,} Gaussians, "
                f"{memory:.0f} MB"
            )


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--motions", nargs="+", choices=MOTIONS, default=MOTIONS)
    parser.add_argument("--methods", nargs="+", choices=list(METHODS), default=list(METHODS))
    parser.add_argument("--seeds", type=int, default=20, help="how many")
    parser.add_argument("--noise", type=float, default=0.0, help="of the depth at 1 m, in metres")
    parser.add_argument("--results", type=Path, default=store.FOLDER / "moving")
    parser.add_argument("--jobs", type=int, default=torch.get_num_threads())
    parser.add_argument(
        "--speed", action="store_true", help="instead time 5,000 steps at 512 x 512"
    )
    options = parser.parse_args(argv)
    if options.speed:
        return speed(10 * STEPS)
    results = store.Results(options.results / f"noise_{options.noise:g}.json", f"{SIZE} x {STEPS}")
    keys = [
        (m, s, method)
        for m in options.motions
        for s in range(options.seeds)
        for method in options.methods
    ]
    results.complete(keys, partial(_record, noise=options.noise), options.jobs)
    print(tables(results.read()))


if __name__ == "__main__":
    main()
